#pragma once

#include "compiler/ir/stage.h"
#include "dsl/print.h"

namespace kintile {

/// Prints a Dag and its parts. The algorithm and the pipeline name its params and tensors.
class DagPrinter {
 public:
  DagPrinter(const Algorithm& algorithm, const Pipeline& pipeline, const Dag& graph)
      : algorithm_(algorithm), pipeline_(pipeline), graph_(graph) {}

  /// A line for each node that has a label, is a reduction or has several readers, and then one for
  /// each output. `roots` are the values of the stage's outputs in this graph.
  std::string print(const Stage& stage, std::span<const NodeId> roots) const;

  /// "i", or "{i, j}"
  std::string names(VarSet vars) const;
  std::string affine(const Affine& form) const;
  /// "x(i, 2 * j + 1)"
  std::string access(int tensor, const std::vector<Affine>& index) const;
  /// A known value, a size, an index or a param. Empty for any other node.
  std::optional<Printed> leaf(const Node& node) const;

 private:
  Printed expression(const Node& node, const std::vector<Printed>& operands) const;

  const Algorithm& algorithm_;
  const Pipeline& pipeline_;
  const Dag& graph_;
};

}  // namespace kintile
