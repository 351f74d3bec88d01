#include "compiler/fuse/selection.h"

#include "compiler/analysis/intervals.h"

namespace kintile {

using enum Selection::Kind;

bool fits_key(const Dag& graph, NodeId term) {
  return is_float(graph[term].type) || widest_interval(graph, term).is_inside(INT32_MIN, INT32_MAX);
}

NodeId select_by_key(Dag& graph, Selection::Kind kind, const Candidates& candidates, int rank) {
  const bool is_real = is_float(graph[candidates.term].type);
  NodeId term = candidates.term;
  if (kind == ArgMin)
    term = is_real ? graph.map(Op::Neg, {term}) : graph.map(Op::BitXor, {term, graph.integer(-1)});
  if (is_real) term = graph.map(Op::ToKey, {term});
  // The index counts down, so that the first of equal terms has the greatest key.
  const NodeId half = graph.integer(32);
  const NodeId low = graph.integer(UINT32_MAX);
  const NodeId key = graph.map(Op::BitOr, {graph.map(Op::ShiftLeft, {term, half}),
                                           graph.map(Op::BitXor, {candidates.index, low})});
  const NodeId best = graph.add({.kind = Kind::Reduce,
                                 .type = DType::Int64,
                                 .op = Op::Maximum,
                                 .operands = {key},
                                 .ref = rank,
                                 .bound = candidates.bound,
                                 .free = rank == kNone ? 0 : bit(rank)});
  graph.labels.emplace(key, Label{"key", false});
  graph.labels.emplace(best, Label{"best", false});
  if (kind != Top) return graph.map(Op::BitXor, {graph.map(Op::BitAnd, {best, low}), low});
  const NodeId value = graph.map(Op::ShiftRight, {best, half});
  return is_real ? graph.map(Op::FromKey, {value}) : value;
}

NodeId select_by_comparing(Dag& graph, Selection::Kind kind, const Candidates& candidates,
                           const Candidates& rivals, int rank) {
  const auto& [term, index, bound] = candidates;
  if (rank == kNone) {
    const NodeId best =
        graph.reduce(kind == ArgMax ? Op::Maximum : Op::Minimum, rivals.bound, rivals.term);
    return graph.reduce(Op::Minimum, bound,
                        graph.map(Op::Select, {graph.map(Op::Equal, {term, best}), index,
                                               graph.integer(INT64_MAX)}));
  }
  const NodeId wins_tie = graph.map(Op::And, {graph.map(Op::Equal, {term, rivals.term}),
                                              graph.map(Op::Less, {rivals.index, index})});
  const NodeId is_ahead = graph.map(Op::Or, {graph.map(Op::Less, {term, rivals.term}), wins_tie});
  const NodeId place = graph.reduce(Op::Add, rivals.bound, graph.cast(DType::Int64, is_ahead));
  return graph.reduce(Op::Add, bound,
                      graph.map(Op::Select, {graph.map(Op::Equal, {place, graph.index(rank)}),
                                             kind == Top ? term : index, graph.integer(0)}));
}

}  // namespace kintile
