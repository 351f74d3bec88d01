// One stage's SPMD loop nest over blocks. Every tile runs the same Program, and it holds no block
// size, mesh size or peer: those are the Plan's.
#pragma once

#include <variant>

#include "compiler/ir/nest.h"
#include "machine/rates.h"

namespace kintile {

/// The body of a loop. Scope 0 is the body of the loop over the tile's shares.
struct Scope {
  int parent = kNone;
  int loop = kNone;  ///< In Nest::loops.
  int depth = 0;
  /// For each variable, the loop that sets its range here, or kNone for the share's whole range.
  std::vector<int> innermost;
  /// The loop belongs to a reduction's pass.
  bool in_reduction = false;
};

/// A buffer's axis is one variable, or a tensor's axis where blocks overlap or reach outside it.
struct BufferAxis {
  Affine form;
  int tensor_axis = kNone;
};

/// A block in SRAM. It covers the ranges that its variables have in its scope.
struct Buffer {
  std::string name;
  DType type;
  std::vector<BufferAxis> axes;
  VarSet vars;
  int scope;
  /// How many instances may be in flight, so that engines and transfers overlap.
  int num_stages = 1;
  /// No call asked for them, so they may become one where the blocks would not fit otherwise.
  bool may_give_way = false;
};

/// Moves on to the buffer's next slot.
struct Alloc {
  int buffer;
};

/// A block of a stored tensor.
struct Window {
  int buffer;
  int tensor;
  std::vector<Affine> index;
};

/// Becomes a DRAM read, a multicast, a shift or nothing, as the regions of the tiles compare.
struct Load : Window {
  bool clipped = false;
};

struct Store : Window {};

/// A load element by element, with each index checked.
struct Gather : Window {
  std::vector<int> index_buffers;  ///< For each axis; kNone where `index` holds.
  int wanted = kNone;              ///< A bool buffer; elements that are not wanted are zero.
};

/// A formula without its tests of indices, and the condition under which it may stand in.
struct Unmasked {
  NodeId when;
  NodeId formula;
};

/// One call of a block kernel: out = finish(rescale(out) (+) reduce(term)).
struct Compute {
  enum class Start : uint8_t {
    Fresh,       ///< Overwrites `out`.
    FirstBlock,  ///< Overwrites it in the first block of the reduced variables.
    Continue,
  };

  int out = kNone;
  VarSet kept = 0;
  VarSet reduced = 0;  ///< Zero for an elementwise map.
  Op op = Op::Add;
  Start start = Start::Fresh;
  NodeId term = kNone;
  NodeId rescale = kNone;
  NodeId finish = kNone;
  int term_out = kNone;  ///< A buffer that gets each term as it is reduced.
  /// A buffer with what rounding took from each element of `out`, as a share of that element, so
  /// that a rescale need not touch it. It needs no first value: the share of zero is ignored.
  int carry = kNone;
  /// The buffer behind each node where the formulas end; kNone for the accumulator that `finish`
  /// reads.
  std::vector<std::pair<NodeId, int>> operands;
  /// Stands for `finish`, or else `term`, in blocks that no mask touches.
  std::optional<Unmasked> unmasked;

  /// Of a Scatter, the variable that it adds into. Its operands are the index and the term.
  int scatter = kNone;
  /// The kept variables that only one side of a contraction has. Zero for other work.
  VarSet rows = 0;
  VarSet cols = 0;
  ContractionRate rate{};
  Engine engine = Engine::Vector;
  /// Simple vector operations for each term, and for each element of `out`.
  double term_ops = 0;
  double result_ops = 0;

  bool is_contraction() const { return rows != 0; }
};

/// Reduces a buffer over the tiles that hold other parts of `vars`.
struct Reduce {
  int buffer;
  int incoming;  ///< kNone where the parts are added as they arrive.
  Op op;
  VarSet vars;
  bool to_all = true;  ///< Otherwise only the tile with the first part gets the accumulator.
};

struct LoopBegin {
  int body;                     ///< Its scope.
  NodeId fully_masked = kNone;  ///< A block is skipped if this holds all over it.
  int end = kNone;
};

struct LoopEnd {
  int begin;
};

struct Instruction {
  std::variant<Alloc, Load, Store, Gather, Compute, Reduce, LoopBegin, LoopEnd> what;
  int scope;
  /// Distributed variables on which it does not depend. Only their first part's tile runs it.
  VarSet first_part_only = 0;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
};

struct Program {
  Graph graph;
  std::vector<Scope> scopes;
  std::vector<Buffer> buffers;
  std::vector<Instruction> code;
  /// What fused and what did not, in words.
  std::vector<std::string> notes;

  /// True if `scope` is `outer` or inside it.
  bool is_within(int scope, int outer) const {
    while (scope != kNone && scope != outer) scope = scopes[scope].parent;
    return scope == outer;
  }
};

/// The buffers that an instruction reads, and those that it writes.
std::vector<int> reads_of(const Instruction& instruction);
std::vector<int> writes_of(const Instruction& instruction);

Engine engine_of(const Instruction& instruction);

/// The Window of a Load, a Store or a Gather; otherwise null.
const Window* window_of(const Instruction& instruction);

/// The nodes of a Compute's formulas that its kernel evaluates or reads, operands first.
std::vector<NodeId> formula_nodes(const Graph& graph, const Compute& compute, NodeId root);

}  // namespace kintile
