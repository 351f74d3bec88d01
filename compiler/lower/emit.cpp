#include "compiler/lower/emit.h"

#include "compiler/analysis/intervals.h"
#include "compiler/analysis/masks.h"
#include "compiler/analysis/scatter.h"
#include "compiler/lower/blocks.h"
#include "compiler/lower/fused_loop.h"
#include "compiler/lower/loop_tree.h"
#include "compiler/lower/online.h"

namespace kintile {
namespace {

/// Work that needs every loop over `vars` open.
struct Sink {
  VarSet vars;
  std::function<void(int scope)> emit;
};

/// One axis for each variable, but a tensor's own axis where a halo overlaps or the read is
/// clipped.
std::vector<BufferAxis> axes_of_read(const Graph& graph, const Node& read, const Shape& shape) {
  const Box whole = graph.whole_box();
  std::vector<BufferAxis> axes;
  VarSet placed = 0;
  for (size_t axis = 0; axis < read.index.size(); ++axis) {
    const Affine& form = read.index[axis];
    const Range reach = form.over(whole);
    if (volume(whole, form.vars()) > static_cast<double>(reach.size()) || reach.begin < 0 ||
        reach.end > shape[axis]) {
      axes.push_back({form, static_cast<int>(axis)});
      continue;
    }
    for (const int var : Members{form.vars() & ~placed}) axes.push_back({Affine::of(var)});
    placed |= form.vars();
  }
  return axes;
}

class Emitter {
 public:
  Emitter(Program& program, const EmitInput& input, std::span<const NodeId> roots)
      : program_(program),
        graph_(program.graph),
        input_(input),
        nest_(input.nest),
        tree_(program, input.nest) {
    for (size_t at = 0; at < roots.size(); ++at) {
      const NodeId value = stored_value(roots[at], input.stage.outputs[at]);
      roots_.push_back(value);
    }
    cuts_ = cut_into_blocks(graph_, roots_);
    for (const NodeId id : graph_.reachable(roots_)) {
      if (is_cut(id)) waiting_.insert(id);
    }
  }

  void run() {
    std::vector<Sink> sinks;
    for (size_t at = 0; at < roots_.size(); ++at) {
      const StageOutput& output = input_.stage.outputs[at];
      sinks.push_back({output.vars(), [&, at](int scope) { store(output, roots_[at], scope); }});
    }
    emit_sinks(sinks, 0, false);
    tree_.flatten();
  }

 private:
  NodeId stored_value(NodeId value, const StageOutput& output) {
    const StoredTensor& tensor = input_.pipeline.tensors[output.tensor];
    const NodeId narrow = graph_.cast(tensor.type, value);
    if (graph_[narrow].kind == Kind::Map) graph_.labels.emplace(narrow, tensor.name);
    return narrow;
  }

  bool is_cut(NodeId id) const {
    return (graph_[id].bound & (nest_.looped | nest_.distributed)) != 0;
  }

  std::string name_of(NodeId id) const {
    const auto label = graph_.labels.find(id);
    return label == graph_.labels.end() ? "t" : label->second;
  }

  int buffer_for(NodeId id, int scope) {
    const int buffer = tree_.add_buffer(name_of(id), graph_[id].type, graph_[id].free, scope);
    tree_.remember(id, scope, buffer);
    return buffer;
  }

  /// Sinks that need the same loop next share it.
  void emit_sinks(const std::vector<Sink>& sinks, int scope, bool in_reduction) {
    std::map<int, std::vector<Sink>> by_loop;
    for (const Sink& sink : sinks) by_loop[tree_.next_loop(sink.vars, scope)].push_back(sink);
    for (const auto& [loop, group] : by_loop) {
      if (loop == kNone) {
        for (const Sink& sink : group) sink.emit(scope);
        continue;
      }
      const int body = tree_.open(scope, loop, in_reduction);
      emit_sinks(group, body, in_reduction);
      tree_.close(body);
    }
  }

  void store(const StageOutput& output, NodeId value, int scope) {
    const Node& node = graph_[value];
    const bool computed = node.kind == Kind::Map || node.kind == Kind::Reduce;
    int buffer = kNone;
    if (computed && node.free == output.vars()) {
      buffer = materialise(value, scope);
    } else {
      const StoredTensor& tensor = input_.pipeline.tensors[output.tensor];
      Compute copy{.kept = output.vars(), .term = value};
      bind_operands(copy, {value}, scope, cuts_.has_buffer(value) ? kNone : value);
      copy.out = buffer = tree_.add_buffer(tensor.name, tensor.type, copy.kept, scope);
      append(scope, copy);
    }
    tree_.append(scope, Store{{buffer, output.tensor, output.index}});
  }

  /// The buffer that holds a node for the current block, computed now if need be.
  int materialise(NodeId id, int scope) {
    if (const int known = tree_.find(id, scope); known != kNone) return known;
    if (is_cut(id)) {
      run_fused_loop(id, scope);
      return tree_.find(id, scope);
    }
    const int home =
        tree_.hoisted(graph_[id].free, scope, graph_[id].is_running ? state_scope_ : 0);
    switch (graph_[id].kind) {
      case Kind::Read: return load(id, scope, home, true);
      case Kind::Gather: return gather(id, home);
      case Kind::Reduce: return reduce(id, kNone, Compute::Start::Fresh, home);
      default: return map(id, home);
    }
  }

  int load(NodeId id, int scope, int home, bool is_shared) {
    const Node& read = graph_[id];
    const StoredTensor& tensor = input_.pipeline.tensors[read.ref];
    if (const Fetch* fetch = nest_.fetch_of(tensor.name);
        fetch && (fetch->at & nest_.looped) != 0) {
      const int asked = tree_.hoisted(fetch->at, scope);
      if (asked != 0) home = asked;
    }
    const int buffer = tree_.add_buffer(tensor.name, tensor.type, read.free, home,
                                        axes_of_read(graph_, read, tensor.shape));
    if (is_shared) tree_.remember(id, home, buffer);
    tree_.append(home, Load{{buffer, read.ref, read.index}, read.clipped});
    return buffer;
  }

  int gather(NodeId id, int home) {
    const Node node = graph_[id];
    Gather gather{{kNone, node.ref, {}}, {}};
    if (!graph_.is_constant(node.operands[0], 1))
      gather.wanted = materialise(node.operands[0], home);
    for (const NodeId index : std::span(node.operands).subspan(1)) {
      const std::optional<Affine> form = affine_of(graph_, index);
      gather.index.push_back(form.value_or(Affine{}));
      gather.index_buffers.push_back(form ? kNone : materialise(index, home));
    }
    const StoredTensor& tensor = input_.pipeline.tensors[node.ref];
    gather.buffer = tree_.add_buffer(tensor.name, tensor.type, node.free, home);
    tree_.remember(id, home, gather.buffer);
    tree_.append(home, gather);
    return gather.buffer;
  }

  /// The nodes with buffers at which a formula ends. `inlined` is evaluated even if it has one.
  std::vector<NodeId> leaves_of(const std::vector<NodeId>& formulas, NodeId inlined) const {
    std::set<NodeId> seen;
    std::vector<NodeId> leaves;
    for (std::vector<NodeId> open = formulas; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (id == kNone || !seen.insert(id).second || graph_[id].is_uniform()) continue;
      if (id != inlined && cuts_.has_buffer(id)) {
        leaves.push_back(id);
      } else {
        open.insert(open.end(), graph_[id].operands.begin(), graph_[id].operands.end());
      }
    }
    // The widest pass goes first, as it takes the others along. Then the narrowest values do, as a
    // row reduction can store its terms on the way.
    const auto order = [&](NodeId id) {
      const int rank = std::popcount(graph_[id].free);
      return std::tuple(!is_cut(id), is_cut(id) ? -rank : rank, id);
    };
    std::ranges::sort(leaves, {}, order);
    return leaves;
  }

  void bind_operands(Compute& compute, const std::vector<NodeId>& formulas, int scope,
                     NodeId inlined) {
    for (const NodeId leaf : leaves_of(formulas, inlined)) {
      if (std::ranges::count(compute.operands, leaf, &std::pair<NodeId, int>::first) > 0) continue;
      const int buffer =
          graph_[leaf].kind == Kind::Accumulator ? compute.out : materialise(leaf, scope);
      compute.operands.emplace_back(leaf, buffer);
    }
  }

  void append(int scope, Compute compute) {
    const auto is_operand = [&](NodeId id) {
      return std::ranges::count(compute.operands, id, &std::pair<NodeId, int>::first) > 0;
    };
    compute.unmasked =
        without_masks(graph_, compute.finish != kNone ? compute.finish : compute.term, is_operand);
    tree_.append(scope, std::move(compute));
  }

  /// The contraction whose kernel can compute this map as it stores, or kNone.
  NodeId fusable_contraction(NodeId id, int scope) const {
    if (!input_.one_engine || graph_[id].kind != Kind::Map) return kNone;
    for (const NodeId leaf : leaves_of({id}, id)) {
      const Node& node = graph_[leaf];
      if (node.contraction && !is_cut(leaf) && std::has_single_bit(node.bound) &&
          node.free == graph_[id].free && cuts_.one_reader[leaf] &&
          tree_.find(leaf, scope) == kNone) {
        return leaf;
      }
    }
    return kNone;
  }

  int map(NodeId id, int home) {
    Compute compute{.kept = graph_[id].free, .term = id};
    if (const NodeId contraction = fusable_contraction(id, home); contraction != kNone) {
      compute = reduction_of(contraction);
      compute.finish = id;
      compute.operands.emplace_back(contraction, kNone);
    }
    bind_operands(compute, {id}, home, id);
    // An operand's reduction may have stored this very node.
    if (const int known = tree_.find(id, home); known != kNone) return known;
    if (compute.finish != kNone) bind_operands(compute, {compute.term}, home, compute.term);
    compute.out = buffer_for(id, home);
    append(home, compute);
    return compute.out;
  }

  Compute reduction_of(NodeId id) const {
    const Node& node = graph_[id];
    Compute compute{
        .kept = node.free, .reduced = node.bound, .op = node.op, .term = node.operands[0]};
    if (node.contraction) {
      const VarSet a = graph_[graph_[compute.term].operands[0]].free;
      const VarSet b = graph_[graph_[compute.term].operands[1]].free;
      compute.rows = a & ~b;
      compute.cols = b & ~a;
    }
    return compute;
  }

  /// A long loop overlaps the steps of such a formula better than a contraction's epilogue can.
  bool is_heavy(NodeId id) const {
    const std::vector<NodeId> leaves = leaves_of({id}, id);
    Compute formula;
    for (const NodeId leaf : leaves) formula.operands.emplace_back(leaf, kNone);
    return std::ranges::any_of(formula_nodes(graph_, formula, id), [&](NodeId node) {
      return graph_[node].kind == Kind::Map && is_transcendental(graph_[node].op) &&
             graph_[node].op != Op::Div && !graph_[node].is_uniform() &&
             std::ranges::count(leaves, node) == 0;
    });
  }

  /// What a row reduction should store beside its result: its term, or the term once rounded.
  NodeId term_to_keep(NodeId id, int scope) const {
    const NodeId term = graph_[id].operands[0];
    if (graph_[id].contraction || graph_[term].kind != Kind::Map || !cuts_.has_buffer(term) ||
        graph_[term].free != (graph_[id].free | graph_[id].bound) ||
        tree_.find(term, scope) != kNone ||
        (fusable_contraction(term, scope) != kNone && !is_heavy(term))) {
      return kNone;
    }
    const std::vector<NodeId>& users = cuts_.users[term];
    const NodeId other = users[users[0] == id ? users.size() - 1 : 0];
    const bool only_rounded = users.size() == 2 && graph_.is_map(other, Op::Cast) &&
                              is_float(graph_[other].type) && is_float(graph_[term].type) &&
                              cuts_.has_buffer(other) && std::ranges::count(roots_, term) == 0;
    return only_rounded && tree_.find(other, scope) == kNone ? other : term;
  }

  /// Reduces one block into `accumulator`, or into a new buffer for kNone.
  int reduce(NodeId id, int accumulator, Compute::Start start, int scope) {
    Compute compute = reduction_of(id);
    compute.out = accumulator;
    compute.start = start;
    if (const std::optional<Scatter> scatter = as_scatter(graph_, id)) {
      compute.scatter = scatter->var;
      for (const NodeId side : {scatter->index, scatter->term})
        compute.operands.emplace_back(side, materialise(side, scope));
      if (accumulator == kNone) compute.out = buffer_for(id, scope);
      tree_.append(scope, compute);
      return compute.out;
    }
    // Products that cross want a tensor laid out in different ways, so each loads its own.
    for (const NodeId side :
         backward_.contains(id) ? graph_[compute.term].operands : std::vector<NodeId>()) {
      if (graph_[side].kind == Kind::Read)
        compute.operands.emplace_back(
            side, load(side, scope, tree_.hoisted(graph_[side].free, scope), false));
    }
    const NodeId kept = term_to_keep(id, scope);
    const bool inline_term = kept != kNone || compute.is_contraction();
    bind_operands(compute, {compute.term}, scope, inline_term ? compute.term : kNone);
    if (!rescales_apart(id)) {
      compute.rescale = graph_[id].rescale();
      bind_operands(compute, {compute.rescale}, scope, kNone);
    }
    if (kept != kNone) compute.term_out = buffer_for(kept, scope);
    if (accumulator == kNone) compute.out = buffer_for(id, scope);
    append(scope, compute);
    return compute.out;
  }

  /// A matrix engine cannot rescale its own accumulator. Nor can the kernel of a reduction over
  /// several variables: it is called many times for one block, and the rescale is due only once.
  bool rescales_apart(NodeId id) const {
    return (graph_[id].contraction && !input_.one_engine) || !std::has_single_bit(graph_[id].bound);
  }

  void rescale(NodeId id, int accumulator, int scope) {
    if (graph_[id].rescale() == kNone) return;
    Compute compute{.out = accumulator, .kept = graph_[id].free, .term = graph_[id].rescale()};
    bind_operands(compute, {compute.term}, scope, kNone);
    append(scope, compute);
  }

  /// Copies a running statistic's accumulator, and lets others read it before and after the update
  /// that follows.
  void expose_state(NodeId statistic, int accumulator, int scope) {
    const NodeId running = graph_.add({.kind = Kind::Running, .operands = {statistic}});
    const NodeId previous = graph_.add({.kind = Kind::Previous, .operands = {statistic}});
    graph_.labels.emplace(previous, name_of(statistic) + "_old");
    tree_.remember(running, scope, accumulator);
    append(scope, {.out = buffer_for(previous, scope),
                   .kept = graph_[statistic].free,
                   .term = running,
                   .operands = {{running, accumulator}}});
  }

  struct OpenLoop {
    FusedLoop fused;
    VarSet bound;
    int home;
    NodeId fully_masked;
    int first_buffer;
    Compute::Start start;
    std::map<NodeId, int> accumulators;
  };

  void run_fused_loop(NodeId wanted, int scope) {
    OpenLoop open = begin_fused_loop(wanted, scope);
    const int outer_state = state_scope_;
    sweep(open);
    reduce_across_tiles(open);
    state_scope_ = outer_state;
    for (const auto& [member, accumulator] : open.accumulators)
      tree_.remember(member, open.home, accumulator);
  }

  OpenLoop begin_fused_loop(NodeId wanted, int scope) {
    VarSet closed = 0;
    for (const int var : Members{nest_.looped}) {
      if (program_.scopes[scope].innermost[var] == kNone) closed |= bit(var);
    }
    OpenLoop open{fuse_reductions(graph_, wanted, joinable(), closed), graph_[wanted].bound, scope,
                  graph_.boolean(true), static_cast<int>(program_.buffers.size())};
    if (input_.has_room && fuse_backward(graph_, open.fused, joinable(), input_.stage.batch))
      backward_.insert(open.fused.others.begin(), open.fused.others.end());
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

    // The first block can overwrite the accumulator only if it is sure to run, and nothing reads it
    // first.
    const auto is_rotated = [&](const Loop& loop) {
      return has(open.bound, loop.var) && !loop.rotation.empty();
    };
    const bool fill = !open.fused.statistics.empty() || open.fully_masked != kNone ||
                      std::ranges::any_of(nest_.loops, is_rotated);
    open.start = fill ? Compute::Start::Continue : Compute::Start::FirstBlock;
    for (const NodeId member : open.fused.members()) {
      const Node node = graph_[member];
      const int accumulator = open.accumulators[member] =
          tree_.add_buffer(name_of(member), node.type, node.free, open.home);
      const NodeId identity =
          graph_.add({.type = node.type, .value = identity_of(node.op, node.type)});
      if (fill) append(open.home, {.out = accumulator, .kept = node.free, .term = identity});
    }
    note_fused_loop(open);
    return open;
  }

  /// The waiting reductions that need nothing from a pass that is still being emitted.
  std::set<NodeId> joinable() const {
    std::set<NodeId> ready = waiting_;
    std::erase_if(ready, [&](NodeId id) {
      const auto is_unfinished = [&](NodeId needed) { return unfinished_.contains(needed); };
      return std::ranges::any_of(finished_before(graph_, id), is_unfinished);
    });
    return ready;
  }

  /// The loops that all members have come first; the others run inside them.
  void sweep(const OpenLoop& open) {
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
    state_scope_ = scope;
    for (const NodeId statistic : open.fused.statistics) {
      expose_state(statistic, open.accumulators.at(statistic), scope);
      reduce(statistic, open.accumulators.at(statistic), open.start, scope);
    }
    std::vector<Sink> sinks;
    for (const NodeId member : open.fused.others) {
      if (rescales_apart(member)) rescale(member, open.accumulators.at(member), scope);
      sinks.push_back({graph_[member].free, [&, member](int inner) {
                         reduce(member, open.accumulators.at(member), open.start, inner);
                       }});
    }
    emit_sinks(sinks, scope, true);
    tree_.forget_running(scope, open.first_buffer);
    for (; scope != open.home; scope = program_.scopes[scope].parent)
      tree_.close(scope, open.fully_masked);
    for (const auto& [member, accumulator] : open.accumulators) unfinished_.erase(member);
  }

  /// The merge across tiles is the one across blocks: move the running statistics, rescale, and
  /// add.
  void reduce_across_tiles(const OpenLoop& open) {
    if ((open.bound & nest_.distributed) == 0) return;
    state_scope_ = open.home;
    for (const NodeId member : open.fused.members()) {
      const int accumulator = open.accumulators.at(member);
      const VarSet vars = graph_[member].bound & nest_.distributed;
      if (vars == 0) continue;
      if (std::ranges::count(open.fused.statistics, member) > 0)
        expose_state(member, accumulator, open.home);
      rescale(member, accumulator, open.home);
      const Node& node = graph_[member];
      const int incoming = input_.receives_parts ? tree_.add_buffer(name_of(member) + "_in",
                                                                    node.type, node.free, open.home)
                                                 : kNone;
      tree_.append(open.home, Reduce{accumulator, incoming, node.op, vars});
    }
    tree_.forget_running(open.home, open.first_buffer);
  }

  void note_fused_loop(const OpenLoop& open) {
    const auto names = [&](const std::vector<NodeId>& ids) {
      return join_as(ids, [&](NodeId id) { return name_of(id); });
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
      note +=
          fmt::format("; {} takes a second pass, as no online rule lets it use an unfinished {}",
                      name_of(member), names(earlier));
    }
    program_.notes.push_back(note);
  }

  Program& program_;
  Graph& graph_;
  const EmitInput& input_;
  const Nest& nest_;
  LoopTree tree_;
  std::vector<NodeId> roots_;
  BlockCuts cuts_;
  std::set<NodeId> waiting_;     ///< Cut reductions that no pass has computed yet.
  std::set<NodeId> unfinished_;  ///< Those whose pass is being emitted.
  std::set<NodeId> backward_;    ///< Those in a pass with sums over other variables.
  int state_scope_ = 0;          ///< Where the accumulators of that pass change.
};

}  // namespace

void emit_loops(Program& program, const EmitInput& input, std::span<const NodeId> roots) {
  Emitter(program, input, roots).run();
}

}  // namespace kintile
