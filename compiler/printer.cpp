#include "compiler/memory/sharing.h"
#include "compiler/pipeline.h"
#include "dsl/nodes.h"
#include "dsl/print.h"
#include "dsl/signature.h"

namespace kintile {
namespace {

class StagePrinter {
 public:
  StagePrinter(const Plan& plan, const Stage& source, const StagePlan& stage)
      : plan_(plan),
        source_(source),
        stage_(stage),
        program_(stage.program),
        graph_(stage.program.graph),
        view_(plan.view(stage)),
        blocking_(view_) {}

  std::string print() {
    const auto tensor_name = [&](const StageOutput& output) {
      return plan_.pipeline.tensors[output.tensor].name;
    };
    if (source_.outputs.empty()) return "";
    text_ = fmt::format("stage {}: {} of {} tiles, {} of SRAM each\n",
                        join_as(source_.outputs, tensor_name), stage_.mapping.tiles.size(),
                        plan_.machine.spec().live_count(),
                        bytes_text(static_cast<double>(stage_.sram_bytes)));
    if (!source_.func.empty()) {
      line(0, fmt::format("# {} is stored because {}", source_.func,
                          source_.forced_because.empty() ? "the schedule stages it"
                                                         : source_.forced_because));
    }
    print_fused();
    for (const std::string& note : program_.notes) line(0, "# " + note);
    for (const Split& split : stage_.mapping.splits) {
      line(0, fmt::format("take 1 of {} {} of {} over {}", split.parts,
                          split.cyclic ? "cyclic parts" : "parts",
                          join_as(split.vars, [&](int var) { return graph_.vars[var].name; }),
                          to_string(split.axis)));
    }
    for (position_ = 0; position_ < std::ssize(program_.code); ++position_) {
      const Instruction& instruction = program_.code[position_];
      std::string statement = std::visit(*this, instruction.what);
      if (statement.empty()) continue;
      if (instruction.first_part_only != 0)
        statement += fmt::format("  [first part of {} only]", names(instruction.first_part_only));
      line(program_.scopes[instruction.scope].depth, statement);
    }
    return text_;
  }

  std::string statement(int position) {
    position_ = position;
    return std::visit(*this, program_.code[position].what);
  }

  std::string operator()(const Alloc& alloc) const {
    const Buffer& buffer = program_.buffers[alloc.buffer];
    const int num_stages = stage_.memory[alloc.buffer].num_stages;
    // Other buffers are declared by the line that fills them.
    const auto adds_to_it = [&](const Instruction& at) {
      return at.as<Compute>() && at.as<Compute>()->out == alloc.buffer &&
             at.as<Compute>()->start() == Compute::Start::FirstBlock;
    };
    if (std::ranges::none_of(program_.code, adds_to_it)) return "";
    return fmt::format("alloc {} {}{}", block(alloc.buffer), to_string(buffer.type),
                       num_stages > 1 ? fmt::format(" x{}", num_stages) : "");
  }

  std::string operator()(const Load& load) const {
    return fmt::format("{} = {} {}{}", block(load.buffer), load_verb(load), access(load),
                       load_note(load));
  }

  std::string operator()(const Store& store) const {
    return fmt::format(
        "store {} = {}{}", access(store), program_.buffers[store.buffer].name,
        stage_.layout.buffers[store.buffer].in_place == position_ ? "  [in place]" : "");
  }

  std::string operator()(const Gather& gather) const {
    std::vector<std::string> indices;
    for (size_t axis = 0; axis < gather.index.size(); ++axis) {
      const int buffer = gather.index_buffers[axis];
      indices.push_back(buffer == kNone ? affine(gather.index[axis])
                                        : program_.buffers[buffer].name);
    }
    return fmt::format(
        "{} = gather {}({}){}", block(gather.buffer), plan_.pipeline.tensors[gather.tensor].name,
        join(indices),
        gather.wanted == kNone ? "" : " where " + program_.buffers[gather.wanted].name);
  }

  std::string operator()(const Compute& compute) const {
    Printed value = formula(compute, compute.term, {});
    if (compute.term_out() != kNone)
      value.text = fmt::format("{} = {}", program_.buffers[compute.term_out()].name, value.text);
    if (compute.reduced() != 0) {
      value = {fmt::format("{}({}, {})",
                           compute.is_contraction() ? "contract" : reduction_name(compute.op()),
                           names(compute.reduced()), value.text)};
    }
    if (compute.start() != Compute::Start::Fresh) {
      const Printed old = compute.rescale() == kNone ? Printed{program_.buffers[compute.out].name}
                                                     : formula(compute, compute.rescale(), {});
      value = print_op(compute.op(), DType::F32, {old, value});
    }
    if (compute.finish() != kNone) value = formula(compute, compute.finish(), value);
    if (compute.carry() != kNone) value.text += "  [compensated]";
    return fmt::format("{} = {}", block(compute.out), value.text);
  }

  std::string operator()(const Reduce& reduce) const {
    return fmt::format("combine {} by {} over {}, to {}", program_.buffers[reduce.buffer].name,
                       reduction_name(reduce.op), names(reduce.vars),
                       reduce.to_all ? "all" : "the first");
  }

  std::string operator()(const LoopBegin& begin) const {
    const Loop& loop = stage_.nest.loops[program_.scopes[begin.body].loop];
    std::string text = fmt::format("for {} by {}", graph_.vars[loop.var].name,
                                   blocking_.extents_in(begin.body)[loop.var]);
    if (!loop.rotation.empty())
      text += ", rotated over " + join_as(loop.rotation, [](Axis axis) { return to_string(axis); });
    if (begin.fully_masked != kNone)
      text += ", skipping " + formula({}, begin.fully_masked, {}).text;
    return text + ":";
  }

  std::string operator()(const LoopEnd&) const { return ""; }

 private:
  void line(int depth, const std::string& statement) {
    text_ += std::string(2 * (static_cast<size_t>(depth) + 1), ' ') + statement + '\n';
  }

  void print_fused() {
    std::set<std::string> inlined;
    for (const auto& [node, label] : source_.graph.labels) inlined.insert(label.name);
    std::vector<std::string> fused;
    for (const Tensor& func : plan_.problem.algorithm.data().funcs) {
      if (inlined.contains(func.name()) && plan_.pipeline.find_tensor(func.name()) == kNone)
        fused.push_back(func.name());
    }
    if (!fused.empty()) line(0, "# fused: " + join(fused));
  }

  std::string names(VarSet vars) const {
    std::vector<std::string> parts;
    for (const int var : Members{vars}) parts.push_back(graph_.vars[var].name);
    return parts.size() == 1 ? parts[0] : "{" + join(parts) + "}";
  }

  std::string affine(const Affine& form) const {
    std::vector<std::string> parts;
    for (const auto& [var, factor] : form.terms)
      parts.push_back((factor == 1 ? "" : fmt::format("{} * ", to_string(factor))) +
                      graph_.vars[var].name);
    if (form.constant != 0 || parts.empty()) parts.push_back(to_string(form.constant));
    return join(parts, " + ");
  }

  std::string block(int buffer) const {
    const Buffer& held = program_.buffers[buffer];
    return fmt::format("{}[{}]", held.name, join_as(held.axes, [&](const BufferAxis& axis) {
                         return affine(axis.form);
                       }));
  }

  std::string access(const Window& window) const {
    return fmt::format("{}({})", plan_.pipeline.tensors[window.tensor].name,
                       join_as(window.index, [&](const Affine& form) { return affine(form); }));
  }

  std::string load_verb(const Load& load) const {
    if (stage_.layout.buffers[load.buffer].in_place == position_) return "view";
    if (plan_.traits().shared_memory) return "pack";
    if (sharing_axes(view_, load.buffer).empty()) return "load";
    return may_shift(view_, load.buffer, stage_.memory[load.buffer].num_stages) ? "shift"
                                                                                : "multicast";
  }

  std::string load_note(const Load& load) const {
    const int num_stages = stage_.memory[load.buffer].num_stages;
    std::vector<std::string> notes;
    const std::vector<Axis> axes = sharing_axes(view_, load.buffer);
    if (num_stages > 0 && !axes.empty())
      notes.push_back("over " + join_as(axes, [](Axis axis) { return to_string(axis); }, " and "));
    if (num_stages > 0 && plan_.placements.find(load.tensor)) notes.emplace_back("from shards");
    if (num_stages > 1) notes.push_back(fmt::format("{} in flight", num_stages));
    return notes.empty() ? "" : "  [" + join(notes) + "]";
  }

  Printed formula(const Compute& compute, NodeId id, const Printed& accumulator) const {
    constexpr int kLargestPrinted = 2000;
    const Node& node = graph_[id];
    const auto leaf = std::ranges::find(compute.operands, id, &std::pair<NodeId, int>::first);
    if (leaf != compute.operands.end())
      return leaf->second == kNone ? accumulator : Printed{program_.buffers[leaf->second].name};
    if (node.is_known()) return print_constant(node.value, node.type);
    if (node.kind == Kind::Size) return {fmt::format("size({})", to_string(*node.formula))};
    if (node.kind == Kind::Index) return {graph_.vars[node.ref].name};
    if (node.kind == Kind::Param) return {plan_.problem.algorithm.params()[node.ref].name()};
    // A formula that reuses its parts can be exponentially long as text.
    if (++printed_nodes_ > kLargestPrinted * (position_ + 1)) return {"..."};
    std::vector<Printed> operands;
    for (const NodeId operand : node.operands)
      operands.push_back(formula(compute, operand, accumulator));
    return print_op(node.op, node.type, operands);
  }

  const Plan& plan_;
  const Stage& source_;
  const StagePlan& stage_;
  const Program& program_;
  const Graph& graph_;
  LaidOutStage view_;
  Blocking blocking_;
  std::string text_;
  int position_ = 0;
  mutable int printed_nodes_ = 0;
};

}  // namespace

std::string to_string(const Plan& plan) {
  const Problem& problem = plan.problem;
  std::string text =
      fmt::format("{} on {}: {}, {}\n", problem.algorithm.name(), to_string(plan.machine),
                  sizes_text(problem.algorithm, problem.sizes), to_string(problem.float_type));
  for (size_t at = 0; at < plan.stages.size(); ++at)
    text += StagePrinter(plan, plan.pipeline.stages[at], plan.stages[at]).print() +
            plan.target->notes(plan, at);
  return text;
}

std::string statement_text(const Plan& plan, size_t stage, int position) {
  return StagePrinter(plan, plan.pipeline.stages[stage], plan.stages[stage]).statement(position);
}

}  // namespace kintile
