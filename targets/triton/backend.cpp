#include "targets/triton/backend.h"

#include "support/files.h"
#include "targets/triton/model.h"
#include "targets/triton/module.h"
#include "targets/triton/slabs.h"
#include "targets/triton/worker.h"

namespace kintile::triton {
namespace {

TargetTraits gpu_traits(const MachineSpec& machine) {
  TargetTraits traits = described_traits(machine);
  traits.shared_memory = true;
  traits.grid_of_blocks = true;
  traits.any_sizes = true;
  traits.narrow_temporaries = true;
  // Whatever runs a tl.dot, it takes no other work with it.
  traits.matrix_engine_types = {DType::F32, DType::BF16, DType::F16};
  return traits;
}

class TritonExecutable final : public Executable {
 public:
  TritonExecutable(Plan plan, std::shared_ptr<Worker> worker)
      : Executable(std::move(plan)), worker_(std::move(worker)) {}

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           const std::vector<double>& params) const override {
    worker_->run(plan(), inputs, outputs, params);
  }

 private:
  std::shared_ptr<Worker> worker_;
};

class TritonTimer final : public DeviceTimer {
 public:
  explicit TritonTimer(std::shared_ptr<Worker> worker) : worker_(std::move(worker)) {}

  std::vector<double> time(const std::vector<Plan>& plans, double most_seconds) override {
    return worker_->time(plans, most_seconds);
  }

 private:
  std::shared_ptr<Worker> worker_;
};

class TritonBackend final : public Backend {
 public:
  explicit TritonBackend(const Machine& machine) : Backend(machine, gpu_traits(machine.spec())) {}

  std::optional<std::string> objection_to(const Directive& directive) const override {
    using Objection = std::optional<std::string>;
    const auto unless = [](bool is_fine, const char* reason) {
      return is_fine ? Objection() : Objection(reason);
    };
    return std::visit(
        Overloaded{
            [&](const GroupCall& call) {
              return unless(call.rows.value_or(1) == 1 && call.cols.value_or(1) == 1,
                            "a GPU's programs form no groups; leave group out");
            },
            [&](const DistributeCall& call) {
              return unless(!call.cyclic, "a GPU deals out the blocks itself; leave cyclic out");
            },
            [&](const FetchCall& call) {
              return unless(!call.at, "on a GPU, fetch sets the number of buffers; leave `at` out");
            },
            [](const RotateCall&) {
              return Objection(
                  "a GPU's programs pass no blocks to each other, so rotate has no meaning");
            },
            [](const PlaceCall&) {
              return Objection(
                  "a GPU keeps no tensor in shared memory between programs, so place has no "
                  "meaning");
            },
            [](const RegistersCall&) {
              return Objection("on a GPU, Triton chooses what registers hold; leave registers out");
            },
            [](const TileCall&) { return Objection(); },
            [](const StageCall&) { return Objection(); }},
        directive.call);
  }

  std::optional<Refusal> refusal_of(const MappedStage& stage) const override {
    /// Registers spill to memory, which is slow but right. Past this Triton compiles for minutes.
    constexpr double kMostOverflow = 4;
    const Kernels kernels(stage);
    if (std::optional<Refusal> refusal = refusal_to_split(stage, kernels)) return refusal;
    for (const Launch& launch : plan_launches(stage, kernels)) {
      const bool has_room = launch.shared_bytes <= static_cast<double>(spec().sram_bytes);
      if (has_room && launch.overflow <= kMostOverflow) continue;
      const std::string need =
          has_room ? fmt::format("{:.0f} registers for each of {} threads", launch.registers,
                                 32 * launch.warps)
                   : fmt::format("{} of shared memory and has {}", bytes_text(launch.shared_bytes),
                                 bytes_text(static_cast<double>(spec().sram_bytes)));
      return too_large(
          "the schedule does not fit on {}: a program needs {}\n  its blocks are {}; "
          "tile them smaller, or leave the sizes open",
          spec().name, need, blocks_text(stage, kernels.list[0]));
    }
    return {};
  }

  bool streams(const Plan& plan, const std::string& tensor) const override {
    return std::ranges::any_of(plan_slabs(plan).groups, [&](const SlabGroup& group) {
      return group.is_bounded && group.axes.contains(plan.pipeline.find_tensor(tensor));
    });
  }

  /// Triton lays out registers and shared memory itself.
  Layout choose_layout(const LayoutInput& input) const override {
    Layout layout;
    for (const Buffer& buffer : input.program.buffers)
      layout.buffers.push_back(
          {.in_place = static_cast<int>(input.program.code.size()), .type = buffer.type});
    return layout;
  }

  double overflow(const MappedStage& stage, const Blocking&) const override {
    const Kernels kernels(stage);
    if (refusal_to_split(stage, kernels)) return inf;
    return least_overflow(stage, kernels);
  }

  Estimate estimate(const MappedStage& stage, const Blocking&,
                    const TileSample::Tile&) const override {
    Estimate estimate;
    for (const Launch& launch : plan_launches(stage, Kernels(stage)))
      estimate.usage.append(launch.usage);
    return estimate;
  }

  std::string notes(const Plan& plan, size_t stage) const override {
    const MappedStage view = plan.view(plan.stages[stage]);
    const Kernels kernels(view);
    const std::vector<Launch> launches = plan_launches(view, kernels);
    std::string text;
    for (size_t at = 0; at < launches.size(); ++at) {
      const Launch& launch = launches[at];
      text += fmt::format(
          "  # kernel {}: {:.0f} programs of {} warps, with blocks of {}; {} stages in {} of "
          "shared memory\n",
          at + 1, launch.programs, launch.warps, blocks_text(view, kernels.list[at]), launch.stages,
          bytes_text(launch.shared_bytes));
    }
    for (const SlabGroup& group : plan_slabs(plan).groups) {
      if (group.has_stage(stage))
        text += fmt::format("  # runs for one slab of {} at a time\n", group.dim);
    }
    return text;
  }

  /// A preset describes a card that need not be there.
  Report::Source timing() const override {
    return spec().name == "gpu" ? Report::Source::Measured : Report::Source::Modelled;
  }

  std::unique_ptr<Executable> build(Plan plan) const override {
    if (!is_measured()) {
      fail<ValueError>("kernels for {} take PyTorch's tensors; arrays need the machine gpu",
                       spec().name);
    }
    return std::make_unique<TritonExecutable>(std::move(plan), worker());
  }

  std::unique_ptr<DeviceTimer> device_timer(const std::vector<Array>& inputs,
                                            const std::vector<double>& params) const override {
    std::shared_ptr<Worker> own = worker();
    own->keep_inputs(inputs, params);
    return std::make_unique<TritonTimer>(std::move(own));
  }

  void emit(const Plan& plan, const std::string& folder) const override {
    const Module module = print_module(plan);
    write_file(folder + "/" + module.name + ".py", module.text);
  }

 private:
  /// It holds memory on the card, so it lasts only as long as those who use it.
  std::shared_ptr<Worker> worker() const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Worker> own = worker_.lock();
    if (!own) worker_ = own = std::make_shared<Worker>();
    return own;
  }

  static std::string blocks_text(const MappedStage& stage, const Kernel& kernel) {
    std::vector<std::string> blocks;
    for (size_t var = 0; var < stage.program.graph.vars.size(); ++var)
      blocks.push_back(
          fmt::format("{}={}", stage.program.graph.vars[var].name, kernel.blocks[var]));
    return join(blocks);
  }

  static std::optional<Refusal> refusal_to_split(const MappedStage& stage, const Kernels& kernels) {
    const Program& program = stage.program;
    for (const Partials& saved : kernels.partials) {
      const int var = *Members{saved.vars};
      const auto spreads_it = [&](const Spread& spread) {
        return std::ranges::count(spread.vars, var) > 0;
      };
      const Directive& call =
          stage.nest.directives[std::ranges::find_if(stage.nest.spreads, spreads_it)->directive];
      if (std::ssize(program.graph.vars) + std::popcount(kernels.split) > kMaxVars)
        return illegal(call, "with its parts, the stage has more than {} variables", kMaxVars);
      for (const int buffer : saved.buffers) {
        if (kernels.is_in_memory(buffer)) {
          return illegal(
              call,
              "on a GPU, the parts of '{}' merge block by block; tile its other dims outside '{}'",
              program.buffers[buffer].name, program.graph.vars[var].dim);
        }
      }
      const int begin = program.code[saved.position].as<LoopEnd>()->begin;
      for (int at = begin; at < saved.position; ++at) {
        const auto* compute = program.code[at].as<Compute>();
        for (const auto& [node, buffer] :
             compute ? compute->operands : decltype(compute->operands)()) {
          const bool is_outer = !program.is_within(program.buffers[buffer].scope,
                                                   program.code[begin].as<LoopBegin>()->body);
          if (program.graph[node].is_running && is_outer &&
              std::ranges::count(saved.buffers, buffer) == 0)
            return illegal(call,
                           "on a GPU, a sum over '{}' cannot be split inside an online reduction",
                           program.graph.vars[var].dim);
        }
      }
    }
    return {};
  }

  mutable std::mutex mutex_;
  mutable std::weak_ptr<Worker> worker_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(const Machine& machine) {
  return std::make_shared<const TritonBackend>(machine);
}

}  // namespace kintile::triton
