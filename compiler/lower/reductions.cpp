#include "compiler/lower/reductions.h"

#include "compiler/analysis/masks.h"
#include "compiler/lower/online.h"

namespace kintile {

ReductionEmitter::ReductionEmitter(Program& program, const EmitInput& input, LoopTree& tree,
                                   const Formulas& formulas)
    : program_(program),
      graph_(program.graph),
      input_(input),
      nest_(input.nest),
      tree_(tree),
      formulas_(formulas),
      values_(graph_, input, tree, formulas, [this](NodeId id, int scope) { emit(id, scope); }) {
  for (const NodeId id : graph_.reachable(formulas.roots())) {
    if (formulas.is_cut(id)) waiting_.insert(id);
  }
}

void ReductionEmitter::emit(NodeId wanted, int scope) {
  OpenLoop open = choose_members(wanted, scope);
  add_accumulators(open);
  program_.notes.push_back(describe(open));
  const int outer_statistics = values_.statistics_scope;
  sweep(open);
  reduce_across_tiles(open);
  values_.statistics_scope = outer_statistics;
  for (const auto& [member, accumulator] : open.accumulators)
    tree_.remember(member, open.home, accumulator);
}

/// The waiting reductions that need nothing from a loop that is still being emitted.
std::set<NodeId> ReductionEmitter::joinable() const {
  std::set<NodeId> ready = waiting_;
  std::erase_if(ready, [&](NodeId id) {
    const auto is_unfinished = [&](NodeId needed) { return unfinished_.contains(needed); };
    return std::ranges::any_of(finished_before(graph_, id), is_unfinished);
  });
  return ready;
}

ReductionEmitter::OpenLoop ReductionEmitter::choose_members(NodeId wanted, int scope) {
  VarSet closed = 0;
  for (const int var : Members{nest_.looped}) {
    if (program_.scopes[scope].innermost[var] == kNone) closed |= bit(var);
  }
  OpenLoop open{fuse_reductions(graph_, wanted, joinable(), closed), graph_[wanted].bound, scope,
                graph_.boolean(true), static_cast<int>(program_.buffers.size())};
  open.is_backward = input_.traits.large_accumulators &&
                     fuse_backward(graph_, open.fused, joinable(), input_.stage.batch);
  VarSet any_free = 0;
  for (const NodeId member : open.fused.members()) {
    waiting_.erase(member);
    open.bound |= graph_[member].bound;
    any_free |= graph_[member].free;
    open.fully_masked =
        graph_.map(Op::And, {open.fully_masked, fully_masked_where(graph_, member)});
  }
  if (graph_[open.fully_masked].is_uniform()) open.fully_masked = kNone;
  const int first_loop = tree_.next_loop(open.bound, 0);
  open.home =
      tree_.hoisted(any_free, first_loop == kNone ? scope : tree_.outside(first_loop, scope));
  return open;
}

void ReductionEmitter::add_accumulators(OpenLoop& open) {
  // The first block can overwrite an accumulator only if it is sure to run, and nothing reads the
  // accumulator first.
  const auto is_rotated = [&](const Loop& loop) {
    return has(open.bound, loop.var) && !loop.rotation.empty();
  };
  // A block in registers must have a value before its loop.
  const bool clears = input_.traits.grid_of_blocks || !open.fused.statistics.empty() ||
                      open.fully_masked != kNone || shared_test(open) ||
                      std::ranges::any_of(nest_.loops, is_rotated);
  open.start = clears ? Compute::Start::Continue : Compute::Start::FirstBlock;
  for (const NodeId member : open.fused.members()) {
    const int accumulator = open.accumulators[member] = tree_.add_buffer(
        values_.label_of(member), graph_[member].type, graph_[member].free, open.home);
    if (clears) values_.clear(member, accumulator, open.home);
  }
}

/// Null unless one mask on data hides the terms of all members.
const BlockTest* ReductionEmitter::shared_test(const OpenLoop& open) const {
  const std::vector<NodeId> members = open.fused.members();
  for (const NodeId member : members) {
    const BlockTest* own = formulas_.test_of(member);
    const auto hides = [&](NodeId id) {
      return formulas_.test_of(id) && implies(graph_, own->hidden, formulas_.test_of(id)->hidden);
    };
    if (own && std::ranges::all_of(members, hides)) return own;
  }
  return nullptr;
}

/// The loops that all members have come first; the others run inside them.
void ReductionEmitter::sweep(const OpenLoop& open) {
  VarSet shared = ~VarSet{0};
  for (const auto& [member, accumulator] : open.accumulators) {
    shared &= graph_[member].free | open.bound;
    unfinished_.insert(member);
  }
  int scope = open.home;
  for (int loop = tree_.next_loop(shared, scope); loop != kNone;
       loop = tree_.next_loop(shared, scope)) {
    scope = tree_.open(scope, loop, true);
  }
  if (const BlockTest* test = scope == open.home ? nullptr : shared_test(open)) {
    const VarSet tied = graph_[test->hidden].free;
    const VarSet reduced = graph_[open.fused.members()[0]].bound;
    int tested = scope;
    while (program_.scopes[tested].parent != open.home &&
           !has(tied, nest_.loops[program_.scopes[tested].loop].var))
      tested = program_.scopes[tested].parent;
    values_.skip_unless(test->count, {kNone, tied & ~reduced, tied & reduced, test->ends}, tested);
  }
  values_.statistics_scope = scope;
  for (const NodeId statistic : open.fused.statistics) {
    values_.expose_statistic(statistic, open.accumulators.at(statistic), scope);
    values_.accumulate(statistic, open.accumulators.at(statistic), open.start, scope);
  }
  std::vector<Sink> sinks;
  for (const NodeId member : open.fused.others) {
    const int accumulator = open.accumulators.at(member);
    if (formulas_.rescales_apart(member)) values_.rescale(member, accumulator, scope);
    // The products of a backward pass want one tensor laid out in different ways.
    sinks.push_back({graph_[member].free, [&, member, accumulator](int inner) {
                       values_.accumulate(member, accumulator, open.start, inner, open.is_backward);
                     }});
  }
  tree_.place(sinks, scope, true);
  tree_.forget_running(scope, open.first_buffer);
  for (; scope != open.home; scope = program_.scopes[scope].parent)
    tree_.close(scope, open.fully_masked);
  for (const auto& [member, accumulator] : open.accumulators) unfinished_.erase(member);
}

/// Tiles merge as blocks do: they move the running statistics, rescale, and add.
void ReductionEmitter::reduce_across_tiles(const OpenLoop& open) {
  if ((open.bound & nest_.distributed) == 0) return;
  values_.statistics_scope = open.home;
  for (const NodeId member : open.fused.members()) {
    const int accumulator = open.accumulators.at(member);
    const VarSet vars = graph_[member].bound & nest_.distributed;
    if (vars == 0) continue;
    if (std::ranges::count(open.fused.statistics, member) > 0)
      values_.expose_statistic(member, accumulator, open.home);
    values_.rescale(member, accumulator, open.home);
    const Node& node = graph_[member];
    const bool receives_parts =
        !input_.traits.shared_memory && (!input_.traits.network_reduction || node.rank() != kNone);
    const int incoming = receives_parts
                             ? tree_.add_buffer({values_.label_of(member).name + "_in", false},
                                                node.type, node.free, open.home)
                             : kNone;
    tree_.append(open.home, Reduce{accumulator, incoming, node.op, vars, true, node.rank()});
  }
  tree_.forget_running(open.home, open.first_buffer);
}

std::string ReductionEmitter::describe(const OpenLoop& open) const {
  const auto names = [&](const std::vector<NodeId>& ids) {
    return join_as(ids, [&](NodeId id) { return values_.label_of(id).name; });
  };
  std::vector<std::string> dims;
  for (const int var : Members{open.bound}) dims.push_back(graph_.vars[var].name);
  std::string note =
      fmt::format("one pass over {} computes {}", join(dims), names(open.fused.members()));
  if (!open.fused.statistics.empty())
    note += fmt::format("; totals are repaired online as {} moves", names(open.fused.statistics));
  for (const NodeId member : open.fused.others) {
    std::vector<NodeId> earlier = finished_before(graph_, member);
    std::erase_if(earlier, [&](NodeId id) { return graph_[id].bound != open.bound; });
    if (earlier.empty() || graph_[member].rescale() != kNone) continue;
    note += fmt::format("; {} takes a second pass, as no online rule lets it use an unfinished {}",
                        names({member}), names(earlier));
  }
  return note;
}

}  // namespace kintile
