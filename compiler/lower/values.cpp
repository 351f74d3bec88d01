#include "compiler/lower/values.h"

#include "compiler/analysis/affine.h"
#include "compiler/analysis/masks.h"
#include "compiler/analysis/scatter.h"

namespace kintile {
namespace {

/// One axis for each variable, but a tensor's own axis where a halo overlaps or the read is
/// clipped.
std::vector<BufferAxis> axes_of_read(const Dag& graph, const Node& read,
                                     const StoredTensor& tensor) {
  const Box whole = graph.whole_box();
  std::vector<BufferAxis> axes;
  VarSet placed = 0;
  for (size_t axis = 0; axis < read.index.size(); ++axis) {
    const Affine& form = read.index[axis];
    const bool overlaps = volume(whole, form.vars()) > static_cast<double>(form.over(whole).size());
    if (overlaps || (read.clipped && !always_within(graph, form, tensor.extents[axis]))) {
      axes.push_back({form, static_cast<int>(axis)});
      continue;
    }
    for (const int var : Members{form.vars() & ~placed}) axes.push_back({Affine::of(var)});
    placed |= form.vars();
  }
  return axes;
}

}  // namespace

ValueEmitter::ValueEmitter(Dag& graph, const EmitInput& input, LoopTree& tree,
                           const Formulas& formulas, std::function<void(NodeId, int)> emit_cut)
    : graph_(graph),
      input_(input),
      tree_(tree),
      formulas_(formulas),
      emit_cut_(std::move(emit_cut)) {}

Label ValueEmitter::label_of(NodeId id) const {
  const auto label = graph_.labels.find(id);
  return label == graph_.labels.end() ? Label{"t", false} : label->second;
}

int ValueEmitter::buffer_for(NodeId id, int scope) {
  const int buffer = tree_.add_buffer(label_of(id), graph_[id].type, graph_[id].free, scope);
  tree_.remember(id, scope, buffer);
  return buffer;
}

void ValueEmitter::bind_operands(Compute& compute, NodeId formula, int scope, NodeId inlined) {
  for (const NodeId leaf : formulas_.leaves_of({formula}, inlined)) {
    if (compute.has_operand(leaf)) continue;
    const int buffer =
        graph_[leaf].kind == Kind::Accumulator ? compute.out : materialise(leaf, scope);
    compute.operands.emplace_back(leaf, buffer);
  }
}

void ValueEmitter::append(int scope, Compute compute) {
  compute.unmasked =
      without_masks(graph_, compute.finish() != kNone ? compute.finish() : compute.term,
                    [&](NodeId id) { return compute.has_operand(id); });
  tree_.append(scope, std::move(compute));
}

void ValueEmitter::store(const StageOutput& output, NodeId value, int scope) {
  const Node& node = graph_[value];
  const bool computed = node.kind >= Kind::Map;
  int buffer = kNone;
  if (computed && node.free == output.vars()) {
    buffer = materialise(value, scope);
  } else {
    const StoredTensor& tensor = input_.pipeline.tensors[output.tensor];
    Compute copy{.kept = output.vars(), .term = value};
    bind_operands(copy, value, scope, formulas_.has_buffer(value) ? kNone : value);
    copy.out = buffer = tree_.add_buffer({tensor.name}, tensor.type, copy.kept, scope);
    append(scope, copy);
  }
  tree_.append(scope, Store{{buffer, output.tensor, output.index}});
}

void ValueEmitter::skip_unless(NodeId count, SkipUnless skip, int scope) {
  graph_.labels.emplace(count, Label{"visible", false});
  skip.buffer = materialise(count, scope);
  tree_.append(scope, skip);
}

int ValueEmitter::materialise(NodeId id, int scope) {
  const int home = tree_.hoisted(graph_[id].free | graph_[id].block_bound, scope,
                                 graph_[id].is_running ? statistics_scope : 0);
  if (const int known = tree_.find(id, scope); known != kNone) return known;
  if (formulas_.is_cut(id)) {
    emit_cut_(id, scope);
    return tree_.find(id, scope);
  }
  if (graph_[id].kind == Kind::Scan) return scan(id, home);
  if (graph_[id].kind == Kind::Read) return load(id, scope, home, true);
  if (graph_[id].kind == Kind::Gather) return gather(id, home);
  if (graph_[id].kind == Kind::Reduce) return accumulate(id, kNone, Compute::Start::Fresh, home);
  return map(id, home);
}

int ValueEmitter::load(NodeId id, int scope, int home, bool is_shared) {
  const Node& read = graph_[id];
  const StoredTensor& tensor = input_.pipeline.tensors[read.ref];
  if (const Fetch* fetch = input_.nest.fetch_of(tensor.name);
      fetch && (fetch->at & input_.nest.looped) != 0) {
    const int asked = tree_.hoisted(fetch->at, scope);
    if (asked != 0) home = asked;
  }
  const int buffer = tree_.add_buffer({tensor.name}, tensor.type, read.free, home,
                                      axes_of_read(graph_, read, tensor));
  if (is_shared) tree_.remember(id, home, buffer);
  tree_.append(home, Load{{buffer, read.ref, read.index}, read.clipped});
  return buffer;
}

int ValueEmitter::gather(NodeId id, int home) {
  const Node node = graph_[id];
  Gather gather{{kNone, node.ref, {}}, {}};
  if (!graph_.is_constant(node.operands[0], 1)) gather.wanted = materialise(node.operands[0], home);
  const StoredTensor& tensor = input_.pipeline.tensors[node.ref];
  VarSet direct = 0;
  bool in_range = true;
  for (const NodeId index : std::span(node.operands).subspan(1)) {
    std::optional<Affine> form = affine_of(graph_, index);
    if (form && !always_within(graph_, *form, tensor.extents[gather.index.size()])) {
      // As data it is checked once for each box, but along the last axis there would be no boxes.
      if (gather.index.size() + 1 < tensor.extents.size()) {
        form.reset();
      } else {
        in_range = false;
      }
    }
    (form ? direct : gather.indirect) |= form ? form->vars() : graph_[index].free;
    gather.index.push_back(form.value_or(Affine{}));
    gather.index_buffers.push_back(form ? kNone : materialise(index, home));
  }
  gather.is_boxed =
      in_range && !is_subset(direct, gather.indirect) && std::ranges::count(tensor.extents, 0) == 0;
  gather.buffer = tree_.add_buffer({tensor.name}, tensor.type, node.free, home);
  tree_.remember(id, home, gather.buffer);
  tree_.append(home, gather);
  return gather.buffer;
}

int ValueEmitter::map(NodeId id, int home) {
  Compute compute{.kept = graph_[id].free, .term = id};
  const NodeId contraction = formulas_.fusable_contraction(id, home);
  if (contraction != kNone) {
    compute = compute_of(contraction, {graph_[contraction].bound, Compute::Start::Fresh});
    std::get<Compute::Contraction>(compute.kind).finish = id;
    compute.operands.emplace_back(contraction, kNone);
  }
  bind_operands(compute, id, home, id);
  // An operand's reduction may have stored this very node.
  if (const int known = tree_.find(id, home); known != kNone) return known;
  if (contraction != kNone) bind_operands(compute, compute.term, home, compute.term);
  compute.out = buffer_for(id, home);
  append(home, compute);
  return compute.out;
}

int ValueEmitter::scan(NodeId id, int home) {
  const Node node = graph_[id];
  Compute compute{
      .kind = Compute::Scan{node.ref, node.op, node.reverse, node.exclusive, node.operands[1],
                            node.operands.size() > 2 ? node.operands[2] : kNone},
      .kept = node.free,
      .term = node.operands[0]};
  for (const NodeId formula : node.operands) bind_operands(compute, formula, home);
  compute.out = buffer_for(id, home);
  tree_.append(home, compute);
  return compute.out;
}

Compute ValueEmitter::compute_of(NodeId reduction, Compute::Accumulation accumulation) const {
  const Node& node = graph_[reduction];
  Compute compute{.kind = Compute::Reduction{accumulation, node.op, kNone, kNone, node.in_block},
                  .kept = node.free,
                  .term = node.operands[0]};
  if (node.contraction) {
    const VarSet a = graph_[graph_[compute.term].operands[0]].free;
    const VarSet b = graph_[graph_[compute.term].operands[1]].free;
    compute.kind = Compute::Contraction{accumulation, a & ~b, b & ~a};
  }
  return compute;
}

int ValueEmitter::accumulate(NodeId reduction, int accumulator, Compute::Start start, int scope,
                             bool own_loads) {
  const Compute::Accumulation accumulation{
      graph_[reduction].bound, start,
      formulas_.rescales_apart(reduction) ? kNone : graph_[reduction].rescale()};
  Compute compute = compute_of(reduction, accumulation);
  compute.out = accumulator;
  const std::optional<Scatter> scatter = as_scatter(graph_, reduction);
  if (scatter) compute.kind = Compute::Scatter{accumulation, scatter->var};
  if (const int rank = graph_[reduction].rank(); rank != kNone)
    compute.kind = Compute::Top{accumulation, rank};
  if (!compute.has_kernel()) {
    for (const NodeId side :
         scatter ? std::vector{scatter->index, scatter->term} : std::vector{compute.term})
      compute.operands.emplace_back(side, materialise(side, scope));
    if (accumulator == kNone) compute.out = buffer_for(reduction, scope);
    tree_.append(scope, compute);
    return compute.out;
  }
  for (const NodeId side : own_loads ? graph_[compute.term].operands : std::vector<NodeId>()) {
    if (graph_[side].kind == Kind::Read) {
      compute.operands.emplace_back(
          side, load(side, scope, tree_.hoisted(graph_[side].free, scope), false));
    } else if (const int known = tree_.find(side, scope);
               known != kNone && input_.traits.dot_product_gains.contains(graph_[side].type)) {
      // Dot products along another dim need other neighbours in each word.
      const int copy =
          tree_.add_buffer(label_of(side), graph_[side].type, graph_[side].free, scope);
      append(scope,
             {.out = copy, .kept = graph_[side].free, .term = side, .operands = {{side, known}}});
      compute.operands.emplace_back(side, copy);
    }
  }
  const NodeId kept = formulas_.term_to_keep(reduction, scope);
  const bool inline_term = kept != kNone || compute.is_contraction();
  bind_operands(compute, compute.term, scope, inline_term ? compute.term : kNone);
  bind_operands(compute, accumulation.rescale, scope);
  if (kept != kNone) std::get<Compute::Reduction>(compute.kind).term_out = buffer_for(kept, scope);
  if (accumulator == kNone) compute.out = buffer_for(reduction, scope);
  append(scope, compute);
  return compute.out;
}

void ValueEmitter::rescale(NodeId reduction, int accumulator, int scope) {
  const NodeId formula = graph_[reduction].rescale();
  if (formula == kNone) return;
  Compute compute{.out = accumulator, .kept = graph_[reduction].free, .term = formula};
  bind_operands(compute, formula, scope);
  append(scope, compute);
}

void ValueEmitter::expose_statistic(NodeId statistic, int accumulator, int scope) {
  const NodeId running = graph_.add({.kind = Kind::Running, .operands = {statistic}});
  const NodeId previous = graph_.add({.kind = Kind::Previous, .operands = {statistic}});
  graph_.labels.emplace(previous, Label{label_of(statistic).name + "_old", false});
  tree_.remember(running, scope, accumulator);
  append(scope, {.out = buffer_for(previous, scope),
                 .kept = graph_[statistic].free,
                 .term = running,
                 .operands = {{running, accumulator}}});
}

void ValueEmitter::clear(NodeId reduction, int accumulator, int scope) {
  const Node node = graph_[reduction];
  const NodeId identity = graph_.add({.type = node.type, .value = identity_of(node.op, node.type)});
  append(scope, {.out = accumulator, .kept = node.free, .term = identity});
}

}  // namespace kintile
