#include "targets/cpu/backend.h"

#include <unistd.h>

#include "targets/cpu/dot_products.h"
#include "targets/cpu/export/export_c.h"
#include "targets/cpu/host.h"
#include "targets/cpu/host_layout.h"
#include "targets/cpu/host_model.h"
#include "targets/cpu/tile_test.h"

namespace kintile::cpu {
namespace {

/// True if two accumulators reduce one block along its different sides, as in a gradient.
bool has_fused_backward(const Program& program) {
  std::map<int, VarSet> reduced_in_scope;
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (!compute || !compute->is_contraction() || compute->start() == Compute::Start::Fresh)
      continue;
    VarSet& others = reduced_in_scope[instruction.scope];
    if ((others & compute->kept) != 0) return true;
    others |= compute->reduced();
  }
  return false;
}

/// The longest block over its limit. A sum's limit is low, because the error of a float accumulator
/// grows with the number of terms that are added to it one by one.
double overlong(const MappedStage& stage, const Blocking& blocking, const Cpu& cpu) {
  constexpr double kMostTermsInTurn = 16384;
  double worst = 0;
  for (size_t at = 0; at < stage.program.code.size(); ++at) {
    const auto* compute = stage.program.code[at].as<Compute>();
    if (!compute) continue;
    const Extents extents = blocking.extents_in(stage.program.code[at].scope);
    for (const int var : Members{compute->vars()})
      worst = std::max(worst, static_cast<double>(extents[var]) / kMaxBlockExtent);
    const RegisterTiling& tiling = stage.layout.tilings[at];
    if (compute->op() != Op::Add || tiling.k == kNone) continue;
    worst = std::max(worst, product_of(extents, tiling.axis_of(tiling.k)) /
                                (kMostTermsInTurn * (tiling.along ? cpu.lanes : 1)));
  }
  return worst;
}

/// Of one member of the batch, in f32.
double output_bytes(const Stage& stage) {
  double bytes = 0;
  for (const StageOutput& output : stage.outputs)
    bytes += sizeof(float) * volume(stage.graph.whole_box(), output.vars() & ~stage.batch);
  return bytes;
}

TargetTraits host_traits(const MachineSpec& machine, const Cpu& cpu) {
  TargetTraits traits = core_traits(machine);
  traits.shared_memory = true;
  traits.dot_product_gains = dot_product_gains(cpu);
  traits.large_accumulators = true;
  traits.cuts_blocks_short = true;
  // Its rates for vector work and memory are guesses, and its data may be in a cache.
  traits.exact_rates = false;
  // A cache spills rather than overflows, so the limit is the computer's memory.
  static const int64_t installed_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  traits.memory_bytes = installed_bytes;
  traits.partition_grain = traits.block_grain;
  // Memory is plentiful, and caches cut a sum into many small blocks.
  traits.longest_plain_sum = 256;
  return traits;
}

class HostBackend final : public Backend {
 public:
  HostBackend(const Machine& machine, const Cpu& cpu)
      : Backend(machine, host_traits(machine.spec(), cpu)), cpu_(cpu) {}

  Layout choose_layout(const LayoutInput& input) const override {
    Layout layout = host_layout(input, cpu_);
    const bool runs_tiles_here = host_cpu().dots == Dots::Tiles &&
                                 std::ranges::any_of(layout.tilings, &RegisterTiling::in_tiles);
    if (!runs_tiles_here || tiles_pass_self_test()) return layout;
    return host_layout(input, describe_cpu(cpu_.isa, Dots::Bf16));
  }

  double overflow(const MappedStage& stage, const Blocking& blocking) const override {
    // Blocks may spill the cache this many times over, so that an accumulator can span a long loop.
    constexpr double kMostSpill = 16;
    double room = kMostSpill * static_cast<double>(spec().sram_bytes);
    if (blocking.sram_bytes() > room && has_fused_backward(stage.program))
      room += output_bytes(stage.source);
    return std::max(blocking.sram_bytes() / room, overlong(stage, blocking, cpu_));
  }

  Estimate estimate(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile) const override {
    return model_host(stage, blocking, tile);
  }

  Report::Source timing() const override { return Report::Source::Measured; }
  double measured_clock_hz() const override { return host_clock_hz(); }

  std::unique_ptr<Executable> build(Plan plan) const override {
    return build_for_host(std::move(plan));
  }

  void emit(const Plan& plan, const std::string& folder) const override {
    export_c(plan, cpu_, folder);
  }

 private:
  Cpu cpu_;
};

}  // namespace

TargetTraits core_traits(const MachineSpec& machine) {
  TargetTraits traits = described_traits(machine);
  traits.has_caches = true;
  traits.alignment_bytes = KT_LINE_BYTES;
  traits.block_grain = 2 * machine.vector.lanes;
  return traits;
}

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu) {
  return std::make_shared<const HostBackend>(machine, cpu);
}

}  // namespace kintile::cpu
