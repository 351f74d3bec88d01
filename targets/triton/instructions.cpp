#include "targets/triton/instructions.h"

#include "compiler/analysis/affine.h"
#include "support/vectors.h"

namespace kintile::triton {
namespace {

std::string all_of(const std::vector<std::string>& conditions) { return join(conditions, " & "); }

}  // namespace

InstructionPrinter::InstructionPrinter(KernelScope& scope, const Workspace& workspace)
    : scope_(scope),
      workspace_(workspace),
      writers_(program_.buffers.size()),
      feeds_dot_(program_.buffers.size()),
      is_loaded_(program_.buffers.size()) {
  for (const auto* tensors : {&workspace.partials, &workspace.scratch}) {
    for (const auto& [buffer, tensor] : *tensors) scope.add_tensor(tensor);
  }
  for (const Instruction& instruction : program_.code) {
    for (const int buffer : writes_of(instruction)) ++writers_[buffer];
    if (const Window* window = window_of(instruction); window && !instruction.as<Store>())
      is_loaded_[window->buffer] = true;
    const auto* compute = instruction.as<Compute>();
    if (compute && compute->carry() != kNone) ++writers_[compute->carry()];
    if (const auto dot = compute ? scope.kernels.as_dot(scope.kernel, *compute) : std::nullopt)
      feeds_dot_[dot->left] = feeds_dot_[dot->right] = true;
  }
}

std::string InstructionPrinter::load_text(const std::string& pointers,
                                          const std::vector<std::string>& masks) const {
  return masks.empty() ? fmt::format("tl.load({})", pointers)
                       : fmt::format("tl.load({}, {}, 0)", pointers, scope_.mask_text(masks));
}

void InstructionPrinter::print(const Instruction& instruction, bool is_unmasked) {
  if (const auto* own = instruction.as<Load>()) load(*own);
  if (const auto* own = instruction.as<Gather>()) gather(*own);
  if (const auto* own = instruction.as<Compute>()) compute(*own, is_unmasked);
  if (const auto* own = instruction.as<Reduce>()) merge(*own);
  if (const auto* own = instruction.as<Alloc>()) {
    // All that is allocated and has a part in the kernel, but is not cleared, is a carry.
    const Axes axes = scope_.axes_of(program_.buffers[own->buffer].vars);
    terms_.begin(axes, {});
    write(own->buffer, terms_.print(scope_.graph.real(0)), axes);
  }
  if (const auto* own = instruction.as<Store>()) {
    const VarSet vars = program_.buffers[own->buffer].vars;
    const Axes axes = scope_.axes_of(vars);
    std::vector<std::string> indices;
    for (const Affine& form : scope_.stored_index(*own))
      indices.push_back(index_text(form, axes, false));
    const Term value = terms_.converted(operand(own->buffer, axes),
                                        scope_.plan.pipeline.tensors[own->tensor].type);
    store(address(scope_.module.tensors[own->tensor], indices), value.text, vars, vars, axes);
  }
}

const std::string& InstructionPrinter::name_of(int buffer) {
  const auto [entry, is_new] = names_.try_emplace(buffer);
  const Buffer& own = program_.buffers[buffer];
  const std::string stem =
      own.name.substr(0, own.name.ends_with(".carry") ? own.name.size() : own.name.rfind('.'));
  const bool has_tensor = scope_.plan.pipeline.find_tensor(stem) != kNone;
  if (is_new) entry->second = scope_.names.fresh(has_tensor ? stem + "_block" : stem);
  return entry->second;
}

InstructionPrinter::Value InstructionPrinter::read(int buffer) {
  if (!workspace_.scratch.contains(buffer)) return values_.at(buffer);
  const Buffer& own = program_.buffers[buffer];
  const Axes axes = scope_.axes_of(own.vars);
  const std::string name = scope_.names.fresh(name_of(buffer));
  scope_.code.define(name, load_text(scratch_address(buffer, axes), scope_.masks(own.vars, axes)));
  return {{name, own.type, set_of(axes)}, axes};
}

Term InstructionPrinter::operand(int buffer, const Axes& axes) {
  auto [term, own] = read(buffer);
  term.text = KernelScope::aligned(term.text, own, axes);
  return term;
}

void InstructionPrinter::write(int buffer, const Term& given, const Axes& axes) {
  const Buffer& own = program_.buffers[buffer];
  const bool is_in_memory = workspace_.scratch.contains(buffer);
  // An accumulator must have one type and shape throughout its loop.
  const bool is_updated = writers_[buffer] > 1 || is_in_memory;
  const bool may_stay =
      !is_updated && (given.scale != kNone || given.reach < inf) && given.type == own.type;
  Term term = given.is_literal ? terms_.spread(given) : given;
  if (!may_stay) term = terms_.converted(term, own.type);
  term = terms_.spread(term);
  if (is_in_memory) {
    // Other threads read the same elements, before and after.
    scope_.code.line("tl.debug_barrier()");
    store(scratch_address(buffer, axes), term.text, own.vars, ~VarSet{0}, axes);
    scope_.code.line("tl.debug_barrier()");
    return;
  }
  const std::string& name = name_of(buffer);
  if (is_updated) {
    scope_.code.line(name + " = " + term.text);
  } else {
    scope_.code.define(name, term.text);
  }
  term.text = name;
  term.is_atom = true;
  values_[buffer] = {term, axes};
}

std::string InstructionPrinter::index_text(const Affine& form, const Axes& axes, bool is_checked) {
  IndexExpr index = form.constant;
  for (const auto& [var, factor] : form.terms) {
    const IndexExpr lane = scope_.symbol_for(
        KernelScope::aligned(scope_.lanes[var].index, scope_.axes_of(bit(var)), axes));
    index +=
        lane * (factor.is_constant() ? factor : scope_.symbol_for("(" + scope_.text(factor) + ")"));
  }
  const std::string text = is_checked ? scope_.text(index) : scope_.offset_text(index);
  return index.atom() && index.atom()->kind == IndexExpr::Atom::Kind::Symbol ? text
                                                                             : "(" + text + ")";
}

std::string InstructionPrinter::address(const TensorNames& tensor,
                                        const std::vector<std::string>& indices) const {
  std::string text = tensor.name;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    // A stride may be 32 bits wide, and so may a constant.
    const bool is_constant = indices[axis].find_first_not_of("(-0123456789)") == std::string::npos;
    if (indices[axis] == "(0)") continue;
    text +=
        fmt::format(" + {} * {}",
                    is_constant ? fmt::format("tl.cast({}, INDEX)", indices[axis]) : indices[axis],
                    tensor.strides[axis]);
  }
  return text;
}

std::vector<std::string> InstructionPrinter::indices_of(VarSet vars, const Axes& axes) const {
  std::vector<std::string> indices;
  for (const int var : Members{vars})
    indices.push_back(
        KernelScope::aligned(scope_.lanes[var].index, scope_.axes_of(bit(var)), axes));
  return indices;
}

std::string InstructionPrinter::scratch_address(int buffer, const Axes& axes) {
  std::vector<std::string> indices{"program"};
  for (const int var : Members{program_.buffers[buffer].vars}) {
    const IndexExpr& origin = origins_.at(buffer)[var].begin;
    const std::string index = indices_of(bit(var), axes)[0];
    indices.push_back(origin == 0 ? index : fmt::format("({} - ({}))", index, scope_.text(origin)));
  }
  return address(workspace_.scratch.at(buffer), indices);
}

std::vector<std::string> InstructionPrinter::in_range(const std::string& index,
                                                      const IndexExpr& size) {
  const bool is_constant = index.find_first_not_of("(-0123456789)") == std::string::npos;
  const std::string value = is_constant ? fmt::format("tl.cast({}, tl.int64)", index) : index;
  return {fmt::format("({} >= 0)", value), fmt::format("({} < {})", value, scope_.text(size))};
}

/// Of the programs that differ only in variables outside `own`, the first stores.
void InstructionPrinter::store(const std::string& pointers, const std::string& value, VarSet vars,
                               VarSet own, const Axes& axes) {
  std::vector<std::string> masks = scope_.masks(vars, axes);
  for (const auto& [var, place] : places) {
    if (!has(own, var)) masks.push_back(fmt::format("({} == 0)", place));
  }
  scope_.code.line(fmt::format("tl.store({}, {}{})", pointers, value,
                               masks.empty() ? "" : ", " + scope_.mask_text(masks)));
}

void InstructionPrinter::load(const Load& load) {
  const Buffer& buffer = program_.buffers[load.buffer];
  const StoredTensor& tensor = scope_.plan.pipeline.tensors[load.tensor];
  Axes axes;
  for (const Affine& form : load.index)
    axes = joined(axes, scope_.axes_of(form.vars() & ~set_of(axes)));
  if (!feeds_dot_[load.buffer] || workspace_.scratch.contains(load.buffer))
    axes = scope_.axes_of(buffer.vars);
  std::vector<std::string> masks = scope_.masks(buffer.vars, axes);
  std::vector<std::string> indices;
  const std::vector<Affine> index = scope_.stored_index(load);
  for (size_t axis = 0; axis < load.index.size(); ++axis) {
    indices.push_back(index_text(index[axis], axes, load.clipped));
    if (load.clipped && !always_within(scope_.graph, load.index[axis], tensor.extents[axis]))
      masks = joined(masks, in_range(indices.back(), tensor.extents[axis]));
  }
  const std::string pointers = address(scope_.module.tensors[load.tensor], indices);
  std::string text = load_text(pointers, masks);
  if (const std::optional<std::string> blocks = descriptor_for(load, axes)) {
    std::vector<std::string> corner, sides;
    for (const Affine& form : index) {
      if (scope_.axes_of(form.vars()).empty()) {
        corner.push_back(index_text(form, axes, false));
      } else {
        sides.push_back(
            scope_.text(scope_.symbol_for(scope_.lanes[form.terms[0].var].first) + form.constant));
      }
    }
    corner = joined(corner, sides);
    text = fmt::format("_load({}, {}, {}, {})", *blocks, tuple_of(corner), pointers,
                       scope_.mask_text(masks));
  }
  terms_.begin(axes, {});
  write(load.buffer, {text, tensor.type, set_of(axes)}, axes);
}

/// The accelerator fills what lies outside the tensor with zeros, as the masks do.
std::optional<std::string> InstructionPrinter::descriptor_for(const Load& load, const Axes& axes) {
  constexpr size_t kMostAxes = 5;
  const StoredTensor& tensor = scope_.plan.pipeline.tensors[load.tensor];
  const VarSet vars = program_.buffers[load.buffer].vars;
  if (!feeds_dot_[load.buffer] || element_bytes(tensor.type) != 2 || load.clipped ||
      axes.size() != 2 || load.index.size() > kMostAxes ||
      workspace_.scratch.contains(load.buffer) || scope_.masks(vars, axes).empty()) {
    return {};
  }
  std::vector<std::string> block;
  VarSet seen = 0;
  for (size_t axis = 0; axis < load.index.size(); ++axis) {
    const Affine& form = load.index[axis];
    const Axes own = scope_.axes_of(form.vars());
    if (own.empty()) {
      // A scalar that is out of range may still give an index within the tensor.
      if (!scope_.masks(form.vars(), axes).empty() && form != Affine::of(form.terms[0].var))
        return {};
      block.emplace_back("1");
      continue;
    }
    const int var = own[0];
    if (form != Affine::of(var) || has(seen, var) || scope_.lanes[var].is_even.empty() ||
        scope_.graph.vars[var].extent != tensor.extents[axis])
      return {};
    seen |= bit(var);
    const auto constant = std::ranges::find(scope_.arguments, std::vector{scope_.lanes[var].count},
                                            &KernelScope::Argument::names);
    block.push_back(constant == scope_.arguments.end() ? scope_.lanes[var].count : constant->value);
  }
  const std::string& name = scope_.module.tensors[load.tensor].name;
  const auto [entry, is_new] = descriptors_.try_emplace(load.buffer);
  if (is_new) {
    const std::string blocks = scope_.names.fresh(name + "_blocks");
    const std::string is_flipped = scope_.names.fresh(uppercase(name + "_flipped"));
    entry->second = blocks + ", " + is_flipped;
    // The last slab may fill only a part of its memory.
    const Slab* slab = scope_.slab;
    const std::string filled =
        slab && slab->group.axes.contains(load.tensor)
            ? fmt::format(", {{{}: {}}}", slab->group.axes.at(load.tensor), slab->span)
            : "";
    scope_.arguments.push_back(
        {KernelScope::Argument::Kind::Plain,
         {blocks, is_flipped + ": tl.constexpr"},
         fmt::format("*plan.blocks({}, [{}]{})", name, join(block), filled)});
  }
  return entry->second;
}

void InstructionPrinter::gather(const Gather& gather) {
  const VarSet vars = program_.buffers[gather.buffer].vars;
  const StoredTensor& tensor = scope_.plan.pipeline.tensors[gather.tensor];
  const TensorNames& names = scope_.module.tensors[gather.tensor];
  const Axes axes = scope_.axes_of(vars);
  terms_.begin(axes, {});
  std::vector<std::string> wanted = scope_.masks(vars, axes);
  if (gather.wanted != kNone) wanted.push_back(operand(gather.wanted, axes).text);
  std::vector<std::string> indices;
  std::vector<std::string> inside;
  for (size_t axis = 0; axis < gather.index.size(); ++axis) {
    const int buffer = gather.index_buffers[axis];
    indices.push_back(buffer == kNone
                          ? index_text(gather.index[axis], axes, true)
                          : terms_.converted(operand(buffer, axes), DType::Int64).atom());
    if (buffer != kNone || !always_within(scope_.graph, gather.index[axis], tensor.extents[axis]))
      inside = joined(inside, in_range(indices.back(), tensor.extents[axis]));
  }
  if (!inside.empty()) {
    const std::string name = scope_.names.fresh(names.name + "_inside");
    scope_.code.define(name, all_of(inside));
    scope_.code.line(fmt::format("_check_index({}{}, \"an index of '{}' is out of range\")", name,
                                 wanted.empty() ? "" : fmt::format(" | ~({})", all_of(wanted)),
                                 names.name));
    wanted.push_back(name);
    checks_indices = true;
  }
  // The condition may vary along axes that the indices do not.
  const Term pointers{address(names, indices), DType::Int64, 0};
  const std::string all =
      axes.empty() ? pointers.text
                   : fmt::format("tl.broadcast_to({}, {})", pointers.text, scope_.shape(axes));
  write(gather.buffer, {load_text(all, wanted), tensor.type, set_of(axes)}, axes);
}

void InstructionPrinter::compute(const Compute& compute, bool is_unmasked) {
  if (const std::optional<Dot> dot = scope_.kernels.as_dot(scope_.kernel, compute))
    return contract(compute, *dot);
  // While partial results are merged, their blocks have the parts as axes too.
  VarSet vars = compute.vars();
  for (const auto& [node, buffer] : compute.operands) {
    if (values_.contains(buffer)) vars |= set_of(values_.at(buffer).axes);
  }
  const Axes axes = scope_.axes_of(vars);
  if (compute.is_scatter()) return scatter(compute, axes);
  if (compute.as<Compute::Scan>()) return scan(compute, axes);
  if (const auto* top = compute.as<Compute::Top>(); top && has(set_of(axes), top->rank)) {
    if (compute.start() == Compute::Start::Fresh) clear(compute);
    const Axes own = scope_.axes_of(vars & ~bit(top->rank));
    return keep_best(compute.out, scope_.axes_of(compute.kept), top->rank,
                     operand(compute.operands[0].second, own), own, compute.reduced());
  }
  begin(compute, {compute.term}, axes);
  Term term = terms_.print(is_unmasked ? compute.unmasked->formula : compute.term);
  if (compute.as<Compute::Map>()) return write(compute.out, term, axes);
  if (const int kept = compute.term_out(); kept != kNone) {
    // The sum is of the terms before they are rounded.
    if (!term.is_literal && program_.buffers[kept].type != term.type) {
      const std::string name = scope_.names.fresh(name_of(kept) + "_f32");
      scope_.code.define(name, term.text);
      term.text = name;
      term.is_atom = true;
    }
    write(kept, term, axes);
    if (program_.buffers[kept].type == term.type) term = operand(kept, axes);
  }
  reduce(compute, term, axes);
}

void InstructionPrinter::begin(const Compute& compute, const std::vector<NodeId>& roots,
                               const Axes& axes) {
  std::map<NodeId, Term> operands;
  for (const NodeId root : roots) {
    const std::vector<NodeId> nodes = formula_nodes(scope_.graph, compute, root);
    for (const auto& [node, buffer] : compute.operands) {
      if (std::ranges::binary_search(nodes, node)) operands[node] = operand(buffer, axes);
    }
  }
  terms_.begin(axes, std::move(operands));
}

Term InstructionPrinter::within(const Term& term, VarSet vars, const Axes& axes, Op op) {
  VarSet masked = 0;
  for (const int var : scope_.axes_of(vars))
    masked |= scope_.lanes[var].mask.empty() ? 0 : bit(var);
  return terms_.or_identity(term, scope_.masks(vars, axes), masked, op);
}

void InstructionPrinter::clear(const Compute& compute) {
  const Axes kept = scope_.axes_of(compute.kept);
  const DType type = is_float(program_.buffers[compute.out].type) ? DType::F32 : DType::Int64;
  writers_[compute.out] = 2;
  terms_.begin(kept, {});
  write(compute.out,
        terms_.print(scope_.graph.add({.type = type, .value = identity_of(compute.op(), type)})),
        kept);
}

std::pair<std::string, std::string> InstructionPrinter::counted_range(const Compute& count,
                                                                      int var) {
  const Axes axes = scope_.axes_of(count.vars() | bit(var));
  begin(count, {count.term}, axes);
  const Term holds = terms_.converted(terms_.print(count.term), DType::Bool);
  const std::string visible = scope_.names.fresh("visible");
  scope_.code.define(visible,
                     all_of(joined({holds.atom()}, scope_.masks(count.vars() | bit(var), axes))));
  const auto extreme = [&](const char* function, const std::string& other) {
    return fmt::format("{}(tl.where({}, {}, {}))", function, visible, indices_of(bit(var), axes)[0],
                       other);
  };
  return {extreme("tl.min", scope_.text(scope_.extents[var])), extreme("tl.max", "-1")};
}

void InstructionPrinter::reduce(const Compute& compute, const Term& term, const Axes& axes) {
  const VarSet reduced = compute.reduced();
  Term total = terms_.reduced(within(term, reduced, axes, compute.op()), reduced, compute.op());
  const Axes kept = scope_.axes_of(compute.kept);
  begin(compute, {compute.rescale()}, kept);
  if (compute.start() == Compute::Start::Fresh) {
    total.is_moderate = compute.is_contraction();
    return write(compute.out, total, kept);
  }
  const Term before = compute.rescale() == kNone ? operand(compute.out, kept)
                                                 : terms_.plain(terms_.print(compute.rescale()));
  if (compute.carry() == kNone)
    return write(compute.out, terms_.apply(compute.op(), {before, total}), kept);
  const std::string sum = scope_.names.fresh("total");
  const std::string lost = scope_.names.fresh("lost");
  scope_.code.line(fmt::format("{}, {} = _add_carrying({}, {}, {})", sum, lost, before.text,
                               operand(compute.carry(), kept).text, total.text));
  write(compute.out, {sum, DType::F32, set_of(kept)}, kept);
  write(compute.carry(), {lost, DType::F32, set_of(kept)}, kept);
}

/// With one axis for each of `groups`. Lanes that pad the sum are zero, as the other operand's may
/// be anything.
std::string InstructionPrinter::dot_operand(int buffer, const std::vector<Axes>& groups,
                                            VarSet reduced, DType type) {
  Axes axes;
  std::vector<std::string> counts;
  for (const Axes& group : groups) {
    axes = joined(axes, group);
    if (!group.empty())
      counts.push_back(join_as(group, [&](int var) { return scope_.lanes[var].count; }, " * "));
  }
  Term term = terms_.converted(operand(buffer, axes), type);
  const std::vector<std::string> masks =
      is_loaded_[buffer] ? std::vector<std::string>() : scope_.masks(reduced, axes);
  if (!masks.empty())
    term = {fmt::format("tl.where({}, {}, tl.zeros([], {}))", all_of(masks), term.text,
                        triton_type(term.type))};
  return counts.size() == axes.size()
             ? term.text
             : fmt::format("_flattened({}, [{}])", term.text, join(counts));
}

void InstructionPrinter::contract(const Compute& compute, const Dot& dot) {
  const Axes batch = scope_.axes_of(dot.batch), rows = scope_.axes_of(dot.rows);
  const Axes cols = scope_.axes_of(dot.cols), depth = scope_.axes_of(dot.depth);
  const std::string left = dot_operand(dot.left, {batch, rows, depth}, compute.reduced(), dot.type);
  const std::string right =
      dot_operand(dot.right, {batch, depth, cols}, compute.reduced(), dot.type);
  const Axes kept = scope_.axes_of(compute.kept);
  const Axes own = joined(joined(batch, rows), cols);
  const bool is_flat = batch.size() <= 1 && rows.size() == 1 && cols.size() == 1;
  const bool adds = compute.start() != Compute::Start::Fresh;
  const bool adds_itself = adds && is_flat && own == kept && is_float(dot.type);
  Term total{fmt::format("_dot({}, {}, {}, PRECISION)", left, right,
                         adds_itself ? operand(compute.out, kept).text : "None"),
             is_float(dot.type) ? DType::F32 : DType::Int32, set_of(kept)};
  if (!is_flat) total.text += fmt::format(".reshape({})", scope_.shape(own));
  total.text = KernelScope::aligned(total.text, own, kept);
  terms_.begin(kept, {});
  if (adds && !adds_itself) total = terms_.apply(Op::Add, {operand(compute.out, kept), total});
  total.is_moderate = true;
  write(compute.out, total, kept);
}

void InstructionPrinter::scatter(const Compute& compute, const Axes& axes) {
  const int into = compute.as<Compute::Scatter>()->into;
  const Axes kept = scope_.axes_of(compute.kept);
  if (compute.start() == Compute::Start::Fresh) clear(compute);
  terms_.begin(axes, {});
  const Term place = terms_.apply(Op::Equal, {operand(compute.operands[0].second, axes),
                                              terms_.print(scope_.graph.index(into))});
  const std::string lands = scope_.names.fresh("lands");
  scope_.code.define(lands, all_of(joined({place.atom()}, scope_.masks(compute.reduced(), axes))));
  // No index lands in most blocks.
  scope_.code.open(fmt::format("if _any({})", lands));
  const Term terms =
      terms_.or_identity(operand(compute.operands[1].second, axes), {lands}, place.vars, Op::Add);
  const Term total = terms_.reduced(terms, compute.reduced(), Op::Add);
  terms_.begin(kept, {});
  write(compute.out, terms_.apply(Op::Add, {operand(compute.out, kept), total}), kept);
  scope_.code.close();
}

void InstructionPrinter::exchange(int partials) {
  const Partials& saved = scope_.kernels.partials[partials];
  VarSet parts = 0;
  for (const int var : Members{saved.vars}) parts |= bit(scope_.parts_var(var));
  for (const int buffer : saved.buffers) {
    const Buffer& own = program_.buffers[buffer];
    const TensorNames& tensor = workspace_.partials.at(buffer);
    if (saved.kernel == scope_.number) {
      const Axes axes = scope_.axes_of(own.vars);
      std::vector<std::string> indices;
      for (const int var : Members{saved.vars}) indices.push_back(places.at(var));
      const std::string pointers = address(tensor, joined(indices, indices_of(own.vars, axes)));
      std::string value = operand(buffer, axes).text;
      if (scope_.slab) {
        const std::string is_later = fmt::format("({} > 0)", scope_.text(scope_.slab_range.begin));
        const std::string total = scope_.names.fresh(name_of(buffer) + "_so_far");
        scope_.code.define(
            total,
            value + " + " + load_text(pointers, joined(scope_.masks(own.vars, axes), {is_later})));
        scope_.code.line("tl.debug_barrier()");
        value = total;
      }
      store(pointers, value, own.vars, own.vars | saved.vars, axes);
    }
    if (std::ranges::count(scope_.kernel.merges, std::pair(partials, buffer)) == 0) continue;
    const Axes axes = scope_.axes_of(own.vars | parts);
    const std::string pointers =
        address(tensor, joined(indices_of(parts, axes), indices_of(own.vars, axes)));
    terms_.begin(axes, {});
    write(buffer,
          {load_text(pointers, scope_.masks(own.vars | parts, axes)), own.type, set_of(axes)},
          axes);
  }
}

void InstructionPrinter::merge(const Reduce& reduce) {
  VarSet parts = 0;
  for (const int var : Members{reduce.vars & scope_.kernels.split})
    parts |= bit(scope_.parts_var(var));
  if (parts == 0) return;
  const auto [term, axes] = read(reduce.buffer);
  const Axes kept = scope_.axes_of(set_of(axes) & ~parts);
  if (reduce.rank != kNone && has(set_of(axes), reduce.rank)) {
    const Term keys = variable("parts", term);
    clear({.kind = Compute::Top{{}, reduce.rank}, .out = reduce.buffer, .kept = set_of(kept)});
    return keep_best(reduce.buffer, kept, reduce.rank, keys, axes, parts | bit(reduce.rank));
  }
  terms_.begin(axes, {});
  const Term total = terms_.reduced(within(term, parts, axes, reduce.op), parts, reduce.op);
  terms_.begin(kept, {});
  write(reduce.buffer, total, kept);
}

}  // namespace kintile::triton
