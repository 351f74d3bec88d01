// An algorithm at given sizes, cut into stages.
#pragma once

#include <kintile/algorithm.h>
#include <kintile/machine.h>

#include <set>

#include "compiler/ir/dag.h"

namespace kintile {

struct TileShard {
  Coord tile;
  Box box;  ///< By the tensor's axes.
};

/// Bytes that a tile reads from DRAM for a later kernel.
struct ReadAhead {
  Coord tile;
  int64_t bytes;
};

/// What the kernels around this one, in a graph, have settled. Tensors go by name.
struct Surroundings {
  /// Of placed tensors, in place of the even cuts that their `place` calls would make.
  std::map<std::string, std::vector<TileShard>> shards;
  /// Where DRAM belongs to tiles, these lie in all of theirs, whichever tile needs them.
  std::set<std::string> interleaved;
  std::vector<ReadAhead> reads_ahead;
};

struct Problem {
  Algorithm algorithm;
  Sizes sizes;  ///< Of every dim.
  DType float_type = DType::F32;
  /// In elements, for the inputs and then the outputs. Those that are left out are row-major.
  std::vector<Shape> strides;
  /// Leaves the sizes open, for code that takes them at run time. `sizes` then only guide choices,
  /// and arrays are row-major.
  bool any_sizes = false;
  /// See TargetTraits.
  bool narrow_temporaries = false;
  bool cuts_blocks_short = false;
  Surroundings surroundings{};
};

/// What sizes that are left open must satisfy.
struct Requirement {
  IndexExpr holds;
  std::string text;
};

enum class Role : uint8_t { Input, Output, Temporary };

/// A tensor that exists whole, in DRAM or sharded over SRAM.
struct StoredTensor {
  std::string name;
  Role role;
  DType type;
  bool declared_type;
  std::vector<std::string> dims;
  Shape shape;
  Shape strides;
  /// The same two, for any sizes.
  std::vector<IndexExpr> extents;
  std::vector<IndexExpr> steps;
  /// See Surroundings.
  std::vector<TileShard> shards;
  bool is_interleaved = false;
};

struct StageOutput {
  int tensor;
  std::vector<Affine> index;
  NodeId value;
  /// If set, nothing reads an element for which this is false, so it need not be stored.
  NodeId wanted = kNone;
  int wanted_along = kNone;  ///< A whole variable, whose first indices are the wanted ones.

  VarSet vars() const {
    VarSet set = 0;
    for (const Affine& form : index) set |= form.vars();
    return set;
  }
};

/// Such a part of a reduced dim is whole, so that a block kernel may unroll it.
inline bool is_short_inner_part(const Var& var) {
  constexpr int64_t kMostUnrolledSteps = 8;
  return var.name != var.dim && var.unit == 1 && var.extent.is_constant() &&
         var.size <= kMostUnrolledSteps;
}

/// One loop nest. Its outputs are whole before the next stage starts.
struct Stage {
  /// The Func that it stores, or empty for the outputs that have no stage of their own.
  std::string func;
  /// Why it cannot be fused, if it cannot.
  std::string forced_because;
  Dag graph;
  std::vector<StageOutput> outputs;  ///< Without the empty ones.
  VarSet reduced = 0;
  /// Independent instances of the work, which run one at a time unless the schedule tiles them.
  VarSet batch = 0;
  /// No schedule cuts these, as a kernel needs all of each: a rank, or the steps of a short scan.
  VarSet whole = 0;
  /// Of variables that have room for any data: the share, from their start, that usual data needs.
  std::map<int, double> usual_shares;
  /// They keep its reads in range, and matter only if it has something to store.
  std::vector<Requirement> requirements;

  std::vector<NodeId> roots() const {
    std::vector<NodeId> values;
    values.reserve(outputs.size());
    for (const StageOutput& output : outputs) values.push_back(output.value);
    return values;
  }
};

struct Pipeline {
  /// The inputs, the outputs, then the temporaries.
  std::vector<StoredTensor> tensors;
  std::vector<Stage> stages;
  /// The algorithm's, once its scans and routed products are expanded.
  std::vector<Tensor> funcs;
  /// Of each dim. One that is left open is the symbol whose id is the dim's place in the algorithm.
  std::map<std::string, IndexExpr> sizes;
  std::vector<Requirement> requirements;

  int find_tensor(const std::string& name) const {
    const auto found = std::ranges::find(tensors, name, &StoredTensor::name);
    return found == tensors.end() ? kNone : static_cast<int>(found - tensors.begin());
  }
};

}  // namespace kintile
