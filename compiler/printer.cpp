// Prints a Plan: each stage's Program, with what the later passes decided.
#include "compiler/memory/sharing.h"
#include "compiler/pipeline.h"
#include "compiler/program_printer.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"

namespace kintile {
namespace {

class StagePrinter final : public ProgramPrinter {
 public:
  StagePrinter(const Plan& plan, const StagePlan& stage)
      : ProgramPrinter(plan.problem.algorithm, plan.pipeline, stage.nest, stage.program),
        plan_(plan),
        stage_(stage),
        view_(plan.view(stage)),
        blocking_(view_) {}

  std::string print() {
    const Stage& source = view_.source;
    if (source.outputs.empty()) return "";
    const auto tensor_name = [&](const StageOutput& output) {
      return plan_.pipeline.tensors[output.tensor].name;
    };
    const std::string tiles =
        plan_.traits().grid_of_blocks
            ? "a program for each block of the distributed dims"
            : fmt::format("{} of {} tiles, {} of SRAM each", stage_.mapping.tiles.size(),
                          plan_.machine.spec().live_count(),
                          bytes_text(static_cast<double>(stage_.sram_bytes)));
    std::string text = fmt::format("stage {}: {}\n", join_as(source.outputs, tensor_name), tiles);
    if (!source.func.empty()) {
      text += fmt::format(
          "  # {} is stored because {}\n", source.func,
          source.forced_because.empty() ? "the schedule stages it" : source.forced_because);
    }
    if (const std::vector<std::string> fused = fused_funcs(); !fused.empty())
      text += fmt::format("  # fused: {}\n", join(fused));
    for (const std::string& note : stage_.program.notes) text += fmt::format("  # {}\n", note);
    const auto var_name = [&](int var) { return stage_.program.graph.vars[var].name; };
    for (const Split& split : stage_.mapping.splits) {
      text += fmt::format("  take 1 of {} {} of {} over {}\n", split.parts,
                          split.cyclic ? "cyclic parts" : "parts", join_as(split.vars, var_name),
                          to_string(split.axis));
    }
    return text + code(1);
  }

 private:
  std::vector<std::string> fused_funcs() const {
    std::set<std::string> inlined;
    for (const auto& [node, label] : view_.source.graph.labels) inlined.insert(label.name);
    std::vector<std::string> fused;
    for (const Tensor& func : plan_.problem.algorithm.data().funcs) {
      if (inlined.contains(func.name()) && plan_.pipeline.find_tensor(func.name()) == kNone)
        fused.push_back(func.name());
    }
    return fused;
  }

  int num_stages(int buffer) const override { return stage_.memory[buffer].num_stages; }

  std::optional<int64_t> block_size(const LoopBegin& begin) const override {
    const Loop& loop = stage_.nest.loops[stage_.program.scopes[begin.body].loop];
    return blocking_.extents_in(begin.body)[loop.var];
  }

  bool is_in_place(const Window& window, int position) const override {
    return stage_.layout.buffers[window.buffer].in_place == position;
  }

  std::string load_verb(const Load& load, int position) const override {
    if (is_in_place(load, position)) return "view";
    if (load.source != kNone) return "copy";
    if (plan_.traits().shared_memory) return "pack";
    if (sharing_axes(view_, load.buffer).empty()) return "load";
    return may_shift(view_, load.buffer, num_stages(load.buffer)) ? "shift" : "multicast";
  }

  std::vector<std::string> load_notes(const Load& load) const override {
    std::vector<std::string> notes;
    if (num_stages(load.buffer) == 0) return notes;
    if (load.source != kNone) return {"from " + stage_.program.buffers[load.source].name};
    if (const std::vector<Axis> axes = sharing_axes(view_, load.buffer); !axes.empty())
      notes.push_back("over " + join_as(axes, [](Axis axis) { return to_string(axis); }, " and "));
    if (plan_.placements.find(load.tensor)) notes.emplace_back("from shards");
    return notes;
  }

  const Plan& plan_;
  const StagePlan& stage_;
  LaidOutStage view_;
  Blocking blocking_;
};

}  // namespace

std::string to_string(const Plan& plan) {
  const Problem& problem = plan.problem;
  std::string text =
      fmt::format("{} on {}: {}, {}\n", problem.algorithm.name(), to_string(plan.machine),
                  sizes_text(problem.algorithm, problem.sizes), to_string(problem.float_type));
  for (size_t at = 0; at < plan.stages.size(); ++at)
    text += StagePrinter(plan, plan.stages[at]).print() + plan.target->notes(plan, at);
  return text;
}

std::string statement_text(const Plan& plan, size_t stage, int position) {
  return StagePrinter(plan, plan.stages[stage]).statement(position);
}

}  // namespace kintile
