// A stage's formulas with every fused Func inlined. Equal nodes are one node, and a node's
// operands have lower ids than it has.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "compiler/ir/box.h"
#include "dsl/scalar.h"

namespace kintile {

using NodeId = int;

struct Var {
  std::string name;
  /// What a schedule calls it. The parts of a factored dim share this.
  std::string dim;
  /// Where sizes are left open, this is only the one that heuristics go by.
  int64_t size;
  IndexExpr extent = size;
  /// How far one step moves along its dim.
  IndexExpr unit = 1;
};

enum class Kind : uint8_t {
  Constant,
  Size,  ///< Passed to kernels even where it is known, so that they serve every shape.
  Param,
  Index,
  Read,    ///< Of a stored tensor, at affine indices.
  Gather,  ///< Operands: the condition under which it is read, then one index for each axis.
  Map,
  Reduce,    ///< Operands: the term, then the rescale if it is online.
  Scan,      ///< Operands: the term, the initial value, then the decay if it has one.
  Running,   ///< The unfinished result of the reduction that is its operand, this block included.
  Previous,  ///< The same, before this block.
  Accumulator,  ///< In a rescale: the reduction's own accumulator so far.
};

struct Node {
  Kind kind = Kind::Constant;
  DType type = DType::F32;
  Op op = Op::Add;
  std::vector<NodeId> operands;
  Scalar value;
  int ref = kNone;            ///< The variable, param or tensor. See also `rank`.
  std::vector<Affine> index;  ///< Of a Read.
  bool clipped = false;       ///< A Read that is out of range only where a select discards it.
  bool contraction = false;   ///< A sum whose term is the product of two matrices.
  /// A Reduce over only the ranges that its variables have where it is computed. No loop and no
  /// other tile adds to it.
  bool in_block = false;
  bool reverse = false;  ///< Of a Scan, as in the language.
  bool exclusive = false;
  VarSet bound = 0;  ///< What a Reduce runs over.
  VarSet free = 0;   ///< What it varies with. `add` fills this in from the operands.

  /// Of a uniform integer or bool that reads no param, unless it goes through floats or a hash.
  /// `add` fills this in for all but a Size.
  std::optional<IndexExpr> formula{};

  // Derived by `add`.
  bool has_open_size = false;  ///< It depends on a size that is left open.
  bool has_data = false;       ///< It reads a tensor or a reduction.
  bool has_param = false;
  bool is_running = false;  ///< It changes from one block of a reduction to the next.
  VarSet block_bound = 0;   ///< What the reductions in a block under it run over.
  int tree_size = 1;        ///< Saturating.

  /// The same for every element of a call.
  bool is_uniform() const { return !has_data && free == 0; }
  /// Its `value` holds for every call.
  bool is_known() const { return is_uniform() && !has_param && !has_open_size; }
  /// Of a maximum that keeps not one term but the greatest few, from the greatest on: the variable
  /// that counts them. Otherwise kNone.
  int rank() const { return kind == Kind::Reduce ? ref : kNone; }
  NodeId rescale() const { return operands.size() > 1 ? operands[1] : kNone; }
};

/// What a node's buffer is called.
struct Label {
  std::string name;
  bool is_func = true;  ///< Otherwise the compiler made the name up.
};

class Dag {
 public:
  std::vector<Var> vars;
  std::map<NodeId, Label> labels;

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  Box whole_box() const;
  /// The same, for any sizes.
  BoxExpr open_box() const;

  NodeId add(Node node);
  NodeId real(double value);
  NodeId integer(int64_t value);
  NodeId boolean(bool value);
  NodeId index(int var);
  /// `dim` keeps equal sizes of different dims apart, so that kernels do not depend on the tie.
  NodeId size_of(const IndexExpr& size, int dim = kNone);
  /// Operands must already be promoted. Folds constants, and selects whose condition is known.
  NodeId map(Op op, std::vector<NodeId> operands);
  NodeId cast(DType type, NodeId operand);
  /// A cast that stays even if the type does. A uniform float is worked out in f64, so it rounds.
  NodeId round_to(DType type, NodeId operand);
  NodeId reduce(Op op, VarSet bound, NodeId term);
  /// The term itself if `bound` is empty.
  NodeId reduce_in_block(Op op, VarSet bound, NodeId term);
  /// How often the condition holds in the block of `vars`.
  NodeId count_in_block(VarSet vars, NodeId condition);
  /// `sum`, or zero where an open size leaves one of `summed` empty. A factor that was moved out of
  /// an empty sum may be NaN.
  NodeId zero_if_empty(VarSet summed, NodeId sum);

  /// Rebuilds what is under `roots`, operands first, and updates them. `change` gets each node
  /// once its operands are rebuilt, and returns what stands for it.
  void rewrite(std::span<NodeId> roots, const std::function<NodeId(NodeId)>& change);
  NodeId replace(NodeId root, NodeId from, NodeId to);

  /// The nodes under `roots`, in order of id.
  std::vector<NodeId> reachable(std::span<const NodeId> roots) const;

  /// The value of a uniform node.
  Scalar evaluate(NodeId id, std::span<const double> params) const;

  bool is_constant(NodeId id, double value) const;
  bool is_map(NodeId id, Op op) const {
    return nodes_[id].kind == Kind::Map && nodes_[id].op == op;
  }

 private:
  std::optional<IndexExpr> formula_for(const Node& node) const;
  Scalar apply(const Node& node, std::span<const Scalar> operands) const;

  std::vector<Node> nodes_;
  std::unordered_multimap<uint64_t, NodeId> by_hash_;
};

/// An operation on formulas of sizes. Empty if an operand is, or if the result has no such formula.
std::optional<IndexExpr> apply_to_formulas(Op op, DType type,
                                           std::span<const std::optional<IndexExpr>> operands);

constexpr uint64_t hash_step(uint64_t hash, uint64_t value) {
  return std::rotl((hash ^ value) * 0x9e3779b97f4a7c15, 29);
}

}  // namespace kintile
