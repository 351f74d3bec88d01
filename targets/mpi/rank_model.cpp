#include "targets/mpi/rank_model.h"

#include <cmath>

#include "compiler/analysis/price.h"
#include "compiler/memory/sharing.h"

namespace kintile::mpi {
namespace {

constexpr double kCachedBytes = 128 << 10;
constexpr double kSharedCacheBytes = 1 << 20;

class RankModel {
 public:
  RankModel(const MappedStage& stage, const TileSample::Tile& tile, const RankConstants& constants)
      : constants_(constants),
        stage_(stage),
        program_(stage.program),
        machine_(stage.machine),
        tile_(tile) {
    for (const Instruction& instruction : program_.code) {
      const auto* compute = instruction.as<Compute>();
      if (compute && compute->is_contraction()) common_ &= compute->kept;
    }
  }

  Estimate run() {
    for (const TileSample::Part& part : tile_.parts) {
      const TripCounts trips(stage_, part);
      for (const Instruction& instruction : program_.code) {
        if (const auto* compute = instruction.as<Compute>())
          add_compute(trips, *compute, instruction.scope);
        if (window_of(instruction) || instruction.as<Reduce>()) add_transfer(trips, instruction);
      }
    }
    Usage& usage = estimate_.usage;
    usage.cycles = usage.busy(Engine::Vector) + usage.busy(Engine::Dma);
    return estimate_;
  }

 private:
  double bytes_of(int buffer, const Extents& extents) const {
    const Buffer& block = program_.buffers[buffer];
    return block_elements(block, extents) * static_cast<double>(element_bytes(block.type));
  }

  /// Accumulators are too large for a core's cache, so each call fetches them and writes them back.
  /// Each strip of a product reads all of its other operand, which may be too large as well.
  void add_compute(const TripCounts& trips, const Compute& compute, int scope) {
    trips.for_each_size(scope, compute.vars(), [&](const Extents& extents, double runs) {
      double fetched =
          compute.start() == Compute::Start::Fresh ? 0 : 2 * bytes_of(compute.out, extents);
      if (compute.is_contraction()) {
        const bool cuts_rows = (compute.rows() & common_) != 0;
        const double operand =
            sizeof(float) *
            product_of(extents, compute.reduced() | (cuts_rows ? compute.cols() : compute.rows()));
        const double strips = std::ceil(
            product_of(extents, cuts_rows ? compute.rows() : compute.cols()) / kStripRows);
        fetched += strips * operand *
                   (operand <= kCachedBytes        ? 0
                    : operand <= kSharedCacheBytes ? constants_.shared_cache_slowdown
                                                   : constants_.memory_slowdown);
      }
      estimate_.usage.busy(Engine::Vector) +=
          runs * (compute_cycles(program_, compute, stage_.prices[compute], machine_, extents) +
                  fetched / machine_.sram_bytes_per_cycle);
      estimate_.steps += runs * tile_.like_it;
    });
  }

  void add_transfer(const TripCounts& trips, const Instruction& instruction) {
    const Window* window = window_of(instruction);
    const int buffer = window ? window->buffer : instruction.as<Reduce>()->buffer;
    const bool is_placed = window && stage_.placements.find(window->tensor);
    // Whether a shard is the rank's own is not known here; one that no other rank needs mostly is.
    const bool travels =
        machine_.tile_count() > 1 &&
        (!window || (instruction.as<Store>() ? !is_placed : sharing_count(stage_, buffer) > 1));
    trips.for_each_size(
        instruction.scope, program_.buffers[buffer].vars, [&](const Extents& extents, double runs) {
          const double bytes = bytes_of(buffer, extents);
          const NetworkSpec& network = machine_.network;
          Usage& usage = estimate_.usage;
          usage.busy(Engine::Dma) +=
              runs * (machine_.vector.startup_cycles + bytes / machine_.dram.port.bytes_per_cycle +
                      (travels ? network.issue_cycles + bytes / network.port.bytes_per_cycle : 0));
          (travels ? usage.noc_bytes : usage.dram_bytes) += runs * bytes * tile_.like_it;
          estimate_.steps += runs * tile_.like_it;
        });
  }

  const RankConstants& constants_;
  const MappedStage& stage_;
  const Program& program_;
  const MachineSpec& machine_;
  const TileSample::Tile& tile_;
  VarSet common_ = ~VarSet{0};  ///< What all products keep, and strips therefore cut.
  Estimate estimate_;
};

}  // namespace

Estimate model_rank(const MappedStage& stage, const TileSample::Tile& tile,
                    const RankConstants& constants) {
  return RankModel(stage, tile, constants).run();
}

}  // namespace kintile::mpi
