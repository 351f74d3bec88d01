#include "compiler/program_printer.h"

namespace kintile {

std::string ProgramPrinter::code(int depth) {
  std::string text;
  for (int position = 0; position < std::ssize(program_.code); ++position) {
    const Instruction& instruction = program_.code[position];
    std::string line = statement(position);
    if (line.empty()) continue;
    if (instruction.first_part_only != 0) {
      line +=
          fmt::format("  [first part of {} only]", dag_printer_.names(instruction.first_part_only));
    }
    text +=
        fmt::format("{:{}}{}\n", "", 2 * (depth + program_.scopes[instruction.scope].depth), line);
  }
  return text;
}

std::string ProgramPrinter::statement(int position) {
  position_ = position;
  return std::visit([this](const auto& what) { return this->text_of(what); },
                    program_.code[position].what);
}

std::string ProgramPrinter::block(int buffer) const {
  const auto axis_text = [&](const BufferAxis& axis) { return dag_printer_.affine(axis.form); };
  return fmt::format("{}[{}]", name_of(buffer), join_as(program_.buffers[buffer].axes, axis_text));
}

std::string ProgramPrinter::text_of(const Alloc& alloc) const {
  // Other buffers are declared by the line that fills them.
  const auto adds_to_it = [&](const Instruction& at) {
    return at.as<Compute>() && at.as<Compute>()->out == alloc.buffer &&
           at.as<Compute>()->start() == Compute::Start::FirstBlock;
  };
  if (std::ranges::none_of(program_.code, adds_to_it)) return "";
  const int depth = num_stages(alloc.buffer);
  return fmt::format("alloc {} {}{}", block(alloc.buffer),
                     to_string(program_.buffers[alloc.buffer].type),
                     depth > 1 ? fmt::format(" x{}", depth) : "");
}

std::string ProgramPrinter::text_of(const Load& load) const {
  std::vector<std::string> notes = load_notes(load);
  if (const int depth = num_stages(load.buffer); depth > 1)
    notes.push_back(fmt::format("{} in flight", depth));
  return fmt::format("{} = {} {}{}", block(load.buffer), load_verb(load, position_),
                     dag_printer_.access(load.tensor, load.index),
                     notes.empty() ? "" : "  [" + join(notes) + "]");
}

std::string ProgramPrinter::text_of(const Store& store) const {
  return fmt::format("store {} = {}{}", dag_printer_.access(store.tensor, store.index),
                     name_of(store.buffer), is_in_place(store, position_) ? "  [in place]" : "");
}

std::string ProgramPrinter::text_of(const Gather& gather) const {
  std::vector<std::string> indices;
  for (size_t axis = 0; axis < gather.index.size(); ++axis) {
    const int buffer = gather.index_buffers[axis];
    indices.push_back(buffer == kNone ? dag_printer_.affine(gather.index[axis]) : name_of(buffer));
  }
  return fmt::format("{} = gather {}({}){}{}", block(gather.buffer),
                     pipeline_.tensors[gather.tensor].name, join(indices),
                     gather.wanted == kNone ? "" : " where " + name_of(gather.wanted),
                     gather.source == kNone ? "" : "  [from " + name_of(gather.source) + "]");
}

std::string ProgramPrinter::text_of(const Compute& compute) {
  Printed value = formula(compute, compute.term, {});
  if (compute.term_out() != kNone)
    value.text = fmt::format("{} = {}", name_of(compute.term_out()), value.text);
  if (const auto* scan = compute.as<Compute::Scan>()) {
    std::vector operands{value, formula(compute, scan->initial, {})};
    if (scan->decay != kNone) operands.push_back(formula(compute, scan->decay, {}));
    value = print_scan(scan->op, dag_printer_.names(bit(scan->var)), scan->reverse, scan->exclusive,
                       operands);
  }
  if (const auto* top = compute.as<Compute::Top>()) {
    return fmt::format("{} = top({}, {}, {}{})", block(compute.out),
                       dag_printer_.names(top->reduced), dag_printer_.names(bit(top->rank)),
                       top->start == Compute::Start::Fresh ? "" : name_of(compute.out) + " and ",
                       value.text);
  }
  if (compute.reduced() != 0) {
    value = {fmt::format("{}({}, {})",
                         compute.is_contraction() ? "contract" : reduction_name(compute.op()),
                         dag_printer_.names(compute.reduced()), value.text)};
  }
  if (compute.start() != Compute::Start::Fresh) {
    const Printed old = compute.rescale() == kNone ? Printed{name_of(compute.out)}
                                                   : formula(compute, compute.rescale(), {});
    value = print_op(compute.op(), DType::F32, {old, value});
  }
  if (compute.finish() != kNone) value = formula(compute, compute.finish(), value);
  if (compute.carry() != kNone) value.text += "  [compensated]";
  return fmt::format("{} = {}", block(compute.out), value.text);
}

std::string ProgramPrinter::text_of(const Reduce& reduce) const {
  return fmt::format("combine {} by {} over {}, to {}", name_of(reduce.buffer),
                     reduce.rank == kNone ? reduction_name(reduce.op) : "top",
                     dag_printer_.names(reduce.vars), reduce.to_all ? "all" : "the first");
}

std::string ProgramPrinter::text_of(const SkipUnless& skip) const {
  const std::string text = fmt::format("skip this block unless {} > 0", name_of(skip.buffer));
  return skip.ends == kNone
             ? text
             : text + fmt::format("; {} may stop there", program_.graph.vars[skip.ends].name);
}

std::string ProgramPrinter::text_of(const LoopBegin& begin) {
  const Loop& loop = nest_.loops[program_.scopes[begin.body].loop];
  std::string text = "for " + program_.graph.vars[loop.var].name;
  if (const std::optional<int64_t> size = block_size(begin)) text += fmt::format(" by {}", *size);
  if (!loop.rotation.empty())
    text += ", rotated over " + join_as(loop.rotation, [](Axis axis) { return to_string(axis); });
  if (begin.fully_masked != kNone) text += ", skipping " + formula({}, begin.fully_masked, {}).text;
  return text + ":";
}

Printed ProgramPrinter::formula(const Compute& compute, NodeId id, const Printed& accumulator) {
  constexpr int kLargestPrinted = 2000;
  const Node& node = program_.graph[id];
  const auto operand = std::ranges::find(compute.operands, id, &std::pair<NodeId, int>::first);
  if (operand != compute.operands.end())
    return operand->second == kNone ? accumulator : Printed{name_of(operand->second)};
  if (const std::optional<Printed> leaf = dag_printer_.leaf(node)) return *leaf;
  // A formula that reuses its parts can be exponentially long as text.
  if (++printed_nodes_ > kLargestPrinted * (position_ + 1)) return {"..."};
  std::vector<Printed> operands;
  operands.reserve(node.operands.size());
  for (const NodeId part : node.operands) operands.push_back(formula(compute, part, accumulator));
  return print_op(node.op, node.type, operands);
}

}  // namespace kintile
