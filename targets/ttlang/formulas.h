// Turns a Compute's nodes into formulas that the chip's units and registers can run.
#pragma once

#include "targets/ttlang/dataflow.h"

namespace kintile::ttlang {

/// Appends the steps that a formula needs before it. What it cannot write, it notes in `refusal`.
class FormulaWriter {
 public:
  FormulaWriter(Dataflow& flow, const Dag& graph, const Shapes& shapes)
      : flow_(flow), graph_(graph), shapes_(shapes) {}

  std::vector<Step>* steps = nullptr;
  std::optional<Refusal> refusal;

  /// The node over all of `frame`. `operands` has the value of each node where the formula ends.
  Formula write(NodeId root, Frame frame, const std::map<NodeId, int>& operands);
  /// The value, turned and broadcast as `frame` needs.
  Formula spread(int value, Frame frame);
  /// Zero in the padding of the ragged ones among `vars`.
  Formula without_padding(Formula term, VarSet vars);
  /// Add, Maximum or Minimum.
  Formula merge(Op op, Formula a, Formula b);
  /// Over the sides of the term's frame that `kept` lacks.
  Formula reduce(Op op, Formula term, Frame kept);
  /// A Read of the formula, which gets a value of its own unless it is one.
  Formula stored(Formula formula, const std::string& name = "t");
  void assign(int value, Formula formula);
  /// The value that the reader fills from the array, in f32.
  int fetch(DeviceArray array, int depth_of);

  static Formula constant(double number, Frame frame) {
    return {.kind = Formula::Kind::Constant, .frame = frame, .number = number};
  }

 private:
  /// The branches of selects that a node is in: each condition, and whether it holds there.
  using Branches = std::vector<std::pair<NodeId, bool>>;

  Formula node(NodeId id, const Branches& branches);
  Formula elementwise(const Node& map, const Branches& branches);
  Formula table(NodeId id);
  /// 1 outside the branches, where it might make a NaN that no select here could discard.
  Formula guarded(Formula operand, const Branches& branches);
  bool may_make_nan(NodeId id) const;
  Formula select(Formula condition, Formula taken, Formula other);
  Formula compare(const char* op, Formula a, Formula b);
  Formula power(const Node& map, const Branches& branches);
  Formula erf(Formula x);
  static Formula call(const char* op, const Formula& a) {
    return {Formula::Kind::Call, a.frame, op, {a}};
  }
  Formula binary(const char* op, Formula a, Formula b);
  Formula scaled(const Formula& a, double factor) {
    return binary("*", a, constant(factor, a.frame));
  }
  /// The formula, or a Read of it if it would be costly to repeat.
  Formula reusable(Formula formula);

  Dataflow& flow_;
  const Dag& graph_;
  const Shapes& shapes_;
  // Of the formula that is being written.
  Frame frame_;
  const std::map<NodeId, int>* operands_ = nullptr;
  std::map<NodeId, int> uses_;
  std::map<std::pair<NodeId, Branches>, Formula> written_;
};

}  // namespace kintile::ttlang
