#include "targets/cpu/export/c_blocks.h"

#include "support/vectors.h"
#include "targets/cpu/export/c_uniforms.h"
#include "targets/cpu/layout.h"

namespace kintile::cpu {

BlockPrinter::BlockPrinter(CScope& scope, const ShapedStage& stage, Listings& listings,
                           std::vector<Slot> slots, const std::vector<IndexExpr>& tensors)
    : scope_(scope),
      stage_(stage),
      program_(stage.program),
      listings_(listings),
      slots_(std::move(slots)),
      tensors_(tensors),
      held_(program_.buffers.size()),
      calls_(choose_calls(stage)) {
  std::vector<NodeId> nodes;
  for (const auto& [plain, unmasked] : calls_) {
    for (const std::optional<KernelCall>* call : {&plain, &unmasked}) {
      if (!*call) continue;
      for (const auto& [word, node] : (*call)->uniforms) nodes.push_back(node);
    }
  }
  uniforms_ = define_uniforms(scope, program_.graph, nodes);
  for (const auto& [dim, size] : stage.pipeline.sizes) {
    if (!size.is_constant()) largest_size_ = greatest(largest_size_, size);
  }
  largest_size_ = scope.let("largest_size", largest_size_);
}

void BlockPrinter::print(const Do& step, const std::vector<const For*>& loops) {
  const Instruction& instruction = program_.code[step.position];
  if (const auto* alloc = instruction.as<Alloc>()) {
    held_[alloc->buffer] = step.box;
    return;
  }
  const std::optional<KernelCall>& plain = calls_[step.position].plain;
  if (!plain && (instruction.as<Load>() || instruction.as<Store>())) return;
  scope_.when(step.only_if, [&] {
    if (instruction.as<Compute>()) return compute(step, loops);
    if (instruction.as<Reduce>()) return reduce(*instruction.as<Reduce>());
    if (const auto* skip = instruction.as<SkipUnless>()) {
      // A kept dim that is distributed brings a loop over work items.
      const bool has_loop =
          !loops.empty() || std::ranges::any_of(stage_.mapping.splits, [&](const Split& split) {
            return (split.set & stage_.source.reduced) == 0;
          });
      return scope_.code.line(fmt::format("if ({} == 0) {};", element(skip->buffer, step.box),
                                          has_loop ? "continue" : "return KT_OK"));
    }
    if (const auto* own = instruction.as<Gather>())
      return moves_boxes(program_, stage_.layout, *own) ? gather_boxes(*own, plain, step.box)
                                                        : gather(*own, step.box);
    copy(*window_of(instruction), *plain, step.box);
  });
}

std::vector<std::string> BlockPrinter::variable_names() const {
  std::vector<std::string> names;
  for (const Var& var : program_.graph.vars) names.push_back(var.name);
  return names;
}

std::string BlockPrinter::address_at(const Address& address, const BoxExpr& box) {
  std::string text = address_by_steps(address, box);
  for (const auto& [buffer, bytes, size] : address.lookups)
    text += fmt::format(" + kt_lookup({}, {}, {})", element(buffer, box), scope_.text(size),
                        scope_.text(bytes));
  return text;
}

std::string BlockPrinter::address_by_steps(const Address& address, const BoxExpr& box) {
  const int buffer = address.origin;
  const int tensor = buffer - static_cast<int>(slots_.size());
  const bool is_in_slot = buffer != kNone && tensor < 0;
  // A slot starts with the first element of its block. An address may go by variables or by axes.
  IndexExpr offset = address.offset;
  if (is_in_slot) {
    BoxExpr region;
    region_of(program_.buffers[buffer], held_[buffer], region);
    for (size_t axis = 0; axis < region.size(); ++axis) {
      offset = offset - region[axis].begin * stage_.shapes[buffer].strides[axis] *
                            element_bytes(stage_.layout.buffers[buffer].type);
    }
  }
  for (const auto& [dim, bytes] : address.steps) offset += box[dim].begin * bytes;
  if (buffer == kNone) return scope_.text(offset);

  std::string base = scope_.text(is_in_slot ? slots_[buffer].address : tensors_[tensor]);
  if (offset == 0) return base;
  const int64_t unit = element_bytes(is_in_slot ? stage_.layout.buffers[buffer].type
                                                : stage_.pipeline.tensors[tensor].type);
  const IndexExpr elements = floor_div(offset, unit);
  return fmt::format(
      "{} + {}", base,
      scope_.text(elements.terms().size() == 1
                      ? offset
                      : IndexExpr::of(IndexExpr::Atom::Kind::Product, {unit, elements})));
}

void BlockPrinter::compute(const Do& step, const std::vector<const For*>& loops) {
  const InstructionCalls& calls = calls_[step.position];
  const Compute& own = *program_.code[step.position].as<Compute>();
  if (!calls.plain) return own.is_scatter() ? scatter(own, step) : keep_top(own, step);
  const std::optional<NextBlock>& next = calls.plain->next_block;
  const std::string prefetch =
      next && next->address.lookups.empty() ? aim(*next, step.box, loops) : "";
  const auto print_call = [&](const KernelCall& chosen) {
    call(chosen, step.box, variable_names(), step.is_fresh, prefetch);
  };
  if (step.is_unmasked.is_constant())
    return print_call(step.is_unmasked == 1 ? *calls.unmasked : *calls.plain);
  scope_.when(step.is_unmasked, [&] {
    scope_.code.comment("No mask touches this block.");
    print_call(*calls.unmasked);
    scope_.code.otherwise();
    print_call(*calls.plain);
  });
}

void BlockPrinter::copy(const Window& window, const KernelCall& kernel, const BoxExpr& box) {
  const Buffer& buffer = program_.buffers[window.buffer];
  BoxExpr region;
  region_of(buffer, box, region);
  clip_region(buffer, stage_.pipeline.tensors[window.tensor].extents, region);
  std::vector<std::string> names;
  for (size_t axis = 0; axis < region.size(); ++axis) {
    const BufferAxis& along = buffer.axes[axis];
    if (along.tensor_axis == kNone) {
      names.push_back(program_.graph.vars[along.form.terms[0].var].name);
      continue;
    }
    names.push_back(stage_.pipeline.tensors[window.tensor].dims[along.tensor_axis]);
    region[axis].begin = scope_.let(names.back() + "_begin", region[axis].begin);
    region[axis].end = scope_.let(names.back() + "_end", region[axis].end);
  }
  call(kernel, region, names, 1, "");
}

std::string BlockPrinter::aim(const NextBlock& block, const BoxExpr& box,
                              const std::vector<const For*>& loops) {
  constexpr std::array kReadings{"KT_PACKED", "KT_ROW_BY_ROW", "KT_ROWS_AT_ONCE"};
  std::vector<LoopState<IndexExpr>> states;
  for (const For* loop : loops) states.push_back(*loop);
  BoxExpr next = box;
  const IndexExpr has_next = guess_next_block(states, next);
  if (has_next == 0) return "";
  for (const auto& [var, bytes] : block.address.steps) {
    const std::string& name = program_.graph.vars[var].name;
    if (next[var].begin == box[var].begin) continue;
    next[var].end = scope_.let(name + "_next_end", next[var].end);
    next[var].begin = scope_.let(name + "_next", next[var].begin);
  }
  const IndexExpr now = scope_.define("this_block", address_at(block.address, box));
  const IndexExpr then =
      choose(has_next, scope_.define("next_block", address_at(block.address, next)), now);
  std::string name = scope_.names.local("ahead");
  scope_.code.define(
      "kt_prefetch", name,
      fmt::format("kt_aim({}, (kt_block){{{}, {}, {}, {}}}, {}, {})", scope_.text(now),
                  scope_.text(then), scope_.text(next[block.run_var].size() * block.element_bytes),
                  scope_.text(block.other_var == kNone ? 1 : next[block.other_var].size()),
                  scope_.text(block.other_bytes), kReadings.at(block.reading),
                  stage_.machine.sram_bytes));
  return name;
}

std::string BlockPrinter::kernel_of(const KernelCall& kernel) {
  std::string name = listings_.name_of(kernel.spec);
  if (kernel.narrow_up_to == 0) return name;
  KernelSpec narrow = kernel.spec;
  narrow.narrow_integers = true;
  return fmt::format("{} <= {} ? {} : {}", scope_.text(largest_size_), kernel.narrow_up_to,
                     listings_.name_of(narrow), name);
}

void BlockPrinter::call(const KernelCall& kernel, const BoxExpr& box,
                        const std::vector<std::string>& dim_names, IndexExpr is_fresh,
                        const std::string& prefetch) {
  std::array<IndexExpr, 3> extents;
  for (const KernelAxis axis : {kM, kN, kK})
    extents[axis] = kernel.extent_of(kernel.dims[axis], box);
  BoxExpr corner = box;
  int opened = 0;
  for (const int dim : joined(kernel.outer_kept, kernel.outer_reduced)) {
    RangeExpr range = box[dim];
    if (range.size() == 1) continue;
    const bool is_reduced = std::ranges::count(kernel.outer_reduced, dim) > 0;
    if (is_reduced) {
      // An empty reduction is one call with no terms, which leaves its identity.
      extents[kK] = choose(is_below(range.begin, range.end), extents[kK], 0);
      range.end = greatest(range.end, range.begin + 1);
    }
    corner[dim].begin = scope_.open_loop(dim_names[dim] + "_at", range);
    if (is_reduced) is_fresh = both(is_fresh, is_equal(corner[dim].begin, range.begin));
    ++opened;
  }

  const auto text = [&](const IndexExpr& expr) { return scope_.text(expr); };
  scope_.code.line(fmt::format("kt_call({}, (const int64_t[]){{", kernel_of(kernel)));
  scope_.code.more(fmt::format("{}, {}, {},", join_as(extents, text), text(is_fresh),
                               prefetch.empty()
                                   ? "KT_NO_PREFETCH"
                                   : fmt::format("KT_PREFETCH({}, {})", prefetch,
                                                 address_at(kernel.next_block->address, corner))));
  for (size_t at = 0; at < kernel.addresses.size(); ++at) {
    const size_t word = kFirstOperand + at * kWordsPerOperand;
    const auto uniform =
        std::ranges::find(kernel.uniforms, word, &std::pair<size_t, NodeId>::first);
    scope_.code.more(
        fmt::format("{}, {}{}",
                    uniform == kernel.uniforms.end() ? address_at(kernel.addresses[at], corner)
                                                     : uniforms_.at(uniform->second),
                    join_as(std::span(kernel.words).subspan(word + 1, kWordsPerOperand - 1), text),
                    at + 1 < kernel.addresses.size() ? "," : "});"));
  }
  while (opened-- > 0) scope_.code.close();
}

std::string BlockPrinter::element(int buffer, const BoxExpr& point) {
  return fmt::format("KT_AT({}, {})", c_type(stage_.layout.buffers[buffer].type),
                     address_at(buffer_address(stage_, buffer), point));
}

int BlockPrinter::lane_var_of(int buffer) const {
  const int axis = stage_.layout.buffers[buffer].lane_axis;
  return axis == kNone ? kNone : program_.buffers[buffer].axes[axis].form.terms[0].var;
}

void BlockPrinter::for_points(VarSet vars, int innermost, BoxExpr box,
                              const std::function<void(BoxExpr)>& fill) {
  if (vars == 0) return fill(box);
  const VarSet outer = innermost == kNone ? vars : vars & ~bit(innermost);
  const int var = outer == 0 ? innermost : *Members{outer};
  const bool loops = box[var].size() != 1;
  if (loops) box[var].begin = scope_.open_loop(program_.graph.vars[var].name + "_at", box[var]);
  box[var].end = box[var].begin + 1;
  for_points(vars & ~bit(var), innermost, box, fill);
  if (loops) scope_.code.close();
}

void BlockPrinter::gather(const Gather& gather, const BoxExpr& box) {
  const StoredTensor& tensor = stage_.pipeline.tensors[gather.tensor];
  CWriter& code = scope_.code;
  const auto copy_one = [&](const BoxExpr& point) {
    if (gather.wanted != kNone) code.open("if (" + element(gather.wanted, point) + ")");
    IndexExpr offset = 0;
    for (size_t axis = 0; axis < gather.index.size(); ++axis) {
      const int buffer = gather.index_buffers[axis];
      const IndexExpr index =
          scope_.define(tensor.dims[axis] + "_index",
                        buffer == kNone ? scope_.text(gather.index[axis].over(point).begin)
                                        : element(buffer, point));
      code.line(fmt::format("if ((uint64_t){} >= (uint64_t)({})) return KT_BAD_INDEX;",
                            scope_.text(index), scope_.text(tensor.extents[axis])));
      offset += index * tensor.steps[axis];
    }
    code.line(fmt::format("{} = {}[{}];", element(gather.buffer, point),
                          scope_.tensors[gather.tensor].name, scope_.text(offset)));
    if (gather.wanted == kNone) return;
    code.otherwise();
    code.line(element(gather.buffer, point) + " = 0;");
    code.close();
  };
  for_points(program_.buffers[gather.buffer].vars, lane_var_of(gather.buffer), box, copy_one);
}

void BlockPrinter::gather_boxes(const Gather& gather, const std::optional<KernelCall>& copy,
                                const BoxExpr& box) {
  const StoredTensor& tensor = stage_.pipeline.tensors[gather.tensor];
  std::vector<std::string> faults;
  IndexExpr has_boxes = 1;
  for (const IndexExpr& size : tensor.extents) has_boxes = both(has_boxes, is_below(0, size));
  const auto refuse = [&](const BoxExpr& point) {
    scope_.code.line(gather.wanted == kNone ? "return KT_BAD_INDEX;"
                                            : fmt::format("if ({}) return KT_BAD_INDEX;",
                                                          element(gather.wanted, point)));
  };
  for_points(gather.indirect, kNone, box, [&](const BoxExpr& point) {
    for (size_t axis = 0; axis < gather.index.size(); ++axis) {
      if (gather.index_buffers[axis] == kNone) continue;
      faults.push_back(fmt::format("(uint64_t){} >= (uint64_t)({})",
                                   element(gather.index_buffers[axis], point),
                                   scope_.text(tensor.extents[axis])));
    }
    scope_.code.open("if (" + join(faults, " || ") + ")");
    for_points(program_.buffers[gather.buffer].vars & ~gather.indirect, kNone, point, refuse);
    scope_.code.close();
  });
  if (copy) scope_.when(has_boxes, [&] { call(*copy, box, variable_names(), 1, ""); });
}

void BlockPrinter::keep_top(const Compute& compute, const Do& step) {
  const int rank = compute.as<Compute::Top>()->rank;
  const int along = *Members{std::bit_floor(compute.reduced())};
  const auto keys = [&](int buffer, int var, const BoxExpr& point) {
    const Address address = buffer_address(stage_, buffer);
    return fmt::format("(kt_keys){{{}, {}, {}}}", address_at(address, point),
                       scope_.text(point[var].size()), scope_.text(address.bytes_along(var)));
  };
  for_points(compute.kept & ~bit(rank), kNone, step.box, [&](const BoxExpr& row) {
    scope_.when(step.is_fresh,
                [&] { scope_.code.line("kt_clear_keys(" + keys(compute.out, rank, row) + ");"); });
    for_points(compute.reduced() & ~bit(along), kNone, row, [&](const BoxExpr& line) {
      scope_.code.line(fmt::format("kt_keep_greatest({}, {});", keys(compute.out, rank, line),
                                   keys(compute.operands[0].second, along, line)));
    });
  });
}

void BlockPrinter::scatter(const Compute& compute, const Do& step) {
  const int into = compute.as<Compute::Scatter>()->into;
  const int index = compute.operands[0].second;
  const int term = compute.operands[1].second;
  const int lane = lane_var_of(compute.out);
  scope_.when(step.is_fresh, [&] {
    for_points(compute.kept, lane, step.box, [&](const BoxExpr& point) {
      scope_.code.line(element(compute.out, point) + " = 0;");
    });
  });
  const DType type = stage_.layout.buffers[term].type;
  const auto add_one = [&](const BoxExpr& point) {
    const std::string value = element(term, point);
    scope_.code.line(fmt::format(
        "{} += {};", element(compute.out, point),
        type == DType::F32 ? value : fmt::format("kt_from_{}({})", to_string(type), value)));
  };
  // One index covers the points of the kept variables that it lacks.
  const VarSet covered = compute.kept & ~program_.buffers[index].vars & ~bit(into);
  for_points(compute.vars() & ~covered & ~bit(into), kNone, step.box, [&](BoxExpr point) {
    const IndexExpr place = scope_.symbols.add(program_.graph.vars[into].name + "_index", false);
    scope_.code.define("int64_t", scope_.text(place), element(index, point));
    const RangeExpr range = std::exchange(point[into], {place, place + 1});
    scope_.when(both(is_at_most(range.begin, place), is_below(place, range.end)),
                [&] { for_points(covered, has(covered, lane) ? lane : kNone, point, add_one); });
  });
}

void BlockPrinter::reduce(const Reduce& reduce) {
  std::string over;
  for (const Split& split : stage_.mapping.splits)
    over += (split.set & reduce.vars) != 0 ? '1' : '0';
  const Slot& slot = slots_[reduce.buffer];
  IndexExpr row_bytes = slot.bytes;
  for (const auto& [var, bytes] : buffer_address(stage_, reduce.buffer).steps) {
    if (var != reduce.rank) row_bytes = least(row_bytes, bytes);
  }
  const bool is_top = reduce.rank != kNone;
  scope_.code.line(fmt::format(
      R"(if (!kt_reduce(tile, "{}", kt_{}_{}, {}, (kt_slot){{{}, {}, {}}}, {})) return tile->stage->status;)",
      over, is_top ? "top" : reduction_name(reduce.op),
      is_float(program_.buffers[reduce.buffer].type) ? "floats" : "integers",
      scope_.text(slot.address), scope_.text(slot.bytes),
      scope_.text(is_top ? program_.graph.vars[reduce.rank].extent : 0),
      scope_.text(is_top ? row_bytes : 0), reduce.to_all ? 1 : 0));
}

}  // namespace kintile::cpu
