#include "compiler/fuse/access.h"

#include <kintile/errors.h>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/intervals.h"
#include "compiler/analysis/masks.h"
#include "dsl/signature.h"
#include "support/text.h"

namespace kintile {
namespace {

/// Adds the affine forms that a guard shows to be at least zero.
void collect_facts(const Dag& graph, Guard guard, int depth, std::vector<Affine>& facts) {
  constexpr int kDeepest = 12;
  const Node& node = graph[guard.condition];
  if (node.kind != Kind::Map || depth > kDeepest) return;
  if (node.op == Op::Not)
    return collect_facts(graph, {node.operands[0], !guard.holds}, depth + 1, facts);
  if (node.op == (guard.holds ? Op::And : Op::Or)) {
    for (const NodeId side : node.operands)
      collect_facts(graph, {side, guard.holds}, depth + 1, facts);
  }
  if (node.op != Op::Less && node.op != Op::LessEqual) return;
  const std::optional<Affine> low = affine_of(graph, node.operands[guard.holds ? 0 : 1]);
  const std::optional<Affine> high = affine_of(graph, node.operands[guard.holds ? 1 : 0]);
  if (!low || !high) return;
  facts.push_back(high->plus(*low, -1));
  if ((node.op == Op::Less) == guard.holds) facts.back().constant += -1;
}

bool follows_from(const Dag& graph, const Affine& form, const std::vector<Affine>& facts) {
  return never_negative(graph, form) || std::ranges::any_of(facts, [&](const Affine& fact) {
           return never_negative(graph, form.plus(fact, -1));
         });
}

/// Exact for an affine index. For another it tries the first and the last point.
std::optional<int64_t> value_out_of_range(const Dag& graph, NodeId index, int64_t size) {
  std::vector<int64_t> values;
  Box box = graph.whole_box();
  if (const std::optional<Affine> form = affine_of(graph, index)) {
    values = {form->over(box).begin, form->over(box).end - 1};
  } else {
    for (const bool last : {false, true}) {
      for (size_t var = 0; var < box.size(); ++var) {
        const int64_t at = last ? graph.vars[var].size - 1 : 0;
        box[var] = {at, at + 1};
      }
      const Interval value = interval_of(graph, index, box);
      if (value.low == value.high) values.push_back(value.low);
    }
  }
  const auto found =
      std::ranges::find_if(values, [&](int64_t value) { return value < 0 || value >= size; });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

bool check_range(const Dag& graph, const Problem& problem, const Access& access) {
  const Box whole = graph.whole_box();
  bool in_range = true;
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const NodeId index = access.indices[axis];
    const int64_t size = access.shape[axis].value();
    const std::optional<int64_t> outside = value_out_of_range(graph, index, size);
    if (outside && access.guards.empty()) {
      fail<ValueError>("{}: axis {} of '{}' has size {}, but is read at index {} (sizes: {})",
                       problem.algorithm.name(), axis, access.tensor, size, *outside,
                       sizes_text(problem.algorithm, problem.sizes));
    }
    in_range &= !outside && (affine_of(graph, index) ||
                             interval_of(graph, index, whole).is_inside(0, size - 1));
  }
  return in_range;
}

bool require_range(Stage& stage, const Access& access) {
  const Dag& graph = stage.graph;
  bool in_range = true;
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const IndexExpr& size = access.shape[axis];
    const std::optional<Affine> form = affine_of(graph, access.indices[axis]);
    if (form && always_within(graph, *form, size)) continue;
    if (!form || !access.guards.empty()) {
      const Interval values = widest_interval(graph, access.indices[axis]);
      in_range &= values.low >= 0 && size.is_constant() && values.high < size.value();
      continue;
    }
    const RangeExpr range = form->over(graph.open_box());
    IndexExpr holds = both(is_at_most(0, range.begin), is_at_most(range.end, size));
    for (const int var : Members{form->vars()})
      holds = either(holds, is_equal(graph.vars[var].extent, 0));
    if (std::ranges::count(stage.requirements, holds, &Requirement::holds) == 0) {
      stage.requirements.push_back(
          {holds, fmt::format("axis {} of {} is read within its size", axis, access.tensor)});
    }
  }
  return in_range;
}

NodeId make_read(Dag& graph, const Access& access, bool in_range, int tensor, DType type) {
  std::vector<Affine> facts;
  for (const Guard& guard : access.guards) collect_facts(graph, guard, 0, facts);
  Node read{.kind = Kind::Read, .type = type, .ref = tensor, .clipped = !in_range};
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const std::optional<Affine> form = affine_of(graph, access.indices[axis]);
    if (form &&
        (in_range ||
         (follows_from(graph, *form, facts) &&
          follows_from(graph, Affine{{}, access.shape[axis] - 1}.plus(*form, -1), facts)))) {
      read.index.push_back(*form);
    }
  }
  if (read.index.size() == access.indices.size()) return graph.add(std::move(read));

  NodeId wanted = graph.boolean(true);
  for (const auto [condition, holds] : in_range ? Guards{} : access.guards) {
    wanted = graph.map(Op::And, {wanted, holds ? condition : graph.map(Op::Not, {condition})});
  }
  // The condition only decides whether a bad index is an error. Other variables of its own would
  // repeat each element, and hide a contraction.
  VarSet own = 0;
  for (const NodeId index : access.indices) own |= graph[index].free;
  if (const VarSet others = graph[wanted].free & ~own;
      others != 0 && is_quick_to_test(graph, wanted))
    wanted = graph.map(Op::Less, {graph.integer(0), graph.count_in_block(others, wanted)});
  Node gather{.kind = Kind::Gather, .type = type, .operands = {wanted}, .ref = tensor};
  gather.operands.insert(gather.operands.end(), access.indices.begin(), access.indices.end());
  return graph.add(std::move(gather));
}

}  // namespace kintile
