#include <cmath>

#include "compiler/analysis/price.h"
#include "targets/cpu/codegen/kernel_spec.h"
#include "targets/cpu/host_layout.h"
#include "targets/cpu/host_model.h"

namespace kintile::cpu {
namespace {

constexpr double kL1Bytes = 24 * 1024;
/// Blocks share the L2 cache with whatever streams through it.
constexpr double kUsableShareOfCache = 0.55;
constexpr int64_t kMostStreams = 16;
constexpr double kNearBytes = 1024;

// In cycles. Most are fitted to timings of about 700 schedules of 40 problems on one AVX2 core.
constexpr double kCallCycles = 230;
constexpr double kOuterCycles = 20;  // For each further call of a kernel within one block.
constexpr double kOpCycles = 0.42;
constexpr double kTileCycles = 28;  // To start and store a register block of kUsualTotals.
constexpr double kUsualAccumulators = 12;
constexpr double kRolledShare = 0.025;
constexpr double kRowCycles = 4;
constexpr double kFoldCycles = 5;
constexpr double kJointFoldCycles = 3;
constexpr double kRowFoldCycles = 8;
constexpr double kEdgeCycles = 2;
constexpr double kLineCycles = 0.23;  // What shows of a line from L2 inside a contraction.
constexpr double kConflictCycles = 0.15;
constexpr double kFarConflictCycles = 3;
// For each element of a copy.
constexpr double kCopyCycles = 0.1;
constexpr double kTransposeCycles = 0.35;
constexpr double kGatherCycles = 6;
// For each run of contiguous bytes, until the prefetcher has caught on.
constexpr double kCopiedRunCycles = 12;
constexpr double kViewedRunCycles = 19;
// For each row of a result that cores share, since each fetches on into the other's part.
constexpr double kSharedRowCycles = 250;
// For each byte. Reading in place overlaps with the arithmetic, so less of it shows.
constexpr double kCachedByte = 0.06;
constexpr double kCopiedByte = 0.15;
constexpr double kStreamedByte = 0.056;
constexpr double kManyRowsByte = 0.075;
constexpr double kPrefetchedByte = 0.07;
constexpr double kShortRowsByte = 0.11;
constexpr double kStridedByte = 0.3;
constexpr double kCrowdedByte = 0.03;
constexpr double kPastL1Byte = 0.0025;
constexpr double kSpilledByte = 0.04;
constexpr double kSpilledPanelByte = 0.02;
constexpr double kManyStreamsByte = 0.04;

class HostModel {
 public:
  HostModel(const MappedStage& stage, const Blocking& blocking, const TileSample::Tile& tile)
      : stage_(stage),
        program_(stage.program),
        machine_(stage.machine),
        tile_(tile),
        cache_bytes_(kUsableShareOfCache * static_cast<double>(stage.machine.sram_bytes)),
        working_bytes_(program_.scopes.size()),
        viewed_bytes_(program_.scopes.size()) {
    first_user_.resize(program_.buffers.size());
    for (auto at = program_.code.rbegin(); at != program_.code.rend(); ++at) {
      const auto* compute = at->as<Compute>();
      if (!compute) continue;
      for (const auto& [node, buffer] : compute->operands) {
        if (buffer != kNone) first_user_[buffer] = compute;
      }
      contracts_ |= compute->is_contraction();
      has_heavy_reduction_ |=
          compute->reduced() != 0 && stage_.prices[*compute].term_ops >= kOpsThatHideMemory;
      for (const int buffer : writes_of(*at)) first_user_[buffer] = compute;
    }
    for (int at = 0; at < std::ssize(program_.buffers); ++at) {
      const Buffer& buffer = program_.buffers[at];
      const double bytes = block_bytes(at, blocking.extents_in(buffer.scope));
      span_bytes_.push_back(bytes);
      const BufferLayout& layout = stage.layout.buffers[at];
      if (layout.replaces == kNone)
        (layout.in_place == kNone ? working_bytes_ : viewed_bytes_)[buffer.scope] += bytes;
    }
  }

  Estimate run() {
    for (const TileSample::Part& part : tile_.parts) {
      const TripCounts trips(stage_, part);
      for (int at = 0; at < std::ssize(program_.code); ++at) add(trips, at);
    }
    const double launch =
        stage_.mapping.tiles.size() > 1 ? 4 * machine_.network.port.latency_cycles : 0;
    usage_.cycles = launch + usage_.busy(Engine::Vector) + usage_.busy(Engine::Dma);
    return {usage_, 0};
  }

 private:
  double block_bytes(int buffer, const Extents& extents) const {
    return block_elements(program_.buffers[buffer], extents) *
           static_cast<double>(element_bytes(stage_.layout.buffers[buffer].type));
  }

  void add(const TripCounts& trips, int position) {
    const Instruction& instruction = program_.code[position];
    if (const auto* compute = instruction.as<Compute>()) {
      trips.for_each_size(
          instruction.scope, compute->vars(), [&](const Extents& extents, double runs) {
            usage_.busy(Engine::Vector) +=
                runs * arithmetic_cycles(*compute, stage_.layout.tilings[position], extents);
            usage_.busy(Engine::Dma) +=
                runs *
                cache_cycles(*compute, stage_.layout.tilings[position], instruction.scope, extents);
          });
    } else if (const Window* window = window_of(instruction)) {
      trips.for_each_size(instruction.scope, program_.buffers[window->buffer].vars,
                          [&](const Extents& extents, double runs) {
                            add_window(*window, position, extents, runs);
                          });
    } else if (const auto* reduce = instruction.as<Reduce>()) {
      trips.for_each_size(
          instruction.scope, program_.buffers[reduce->buffer].vars,
          [&](const Extents& extents, double runs) {
            const double bytes = block_bytes(reduce->buffer, extents) * tile_.like_it;
            usage_.noc_bytes += runs * bytes;
            usage_.busy(Engine::Dma) += runs * (2 * machine_.network.port.latency_cycles +
                                                3 * bytes / machine_.dram.port.bytes_per_cycle);
          });
    }
  }

  double arithmetic_cycles(const Compute& compute, const RegisterTiling& tiling,
                           const Extents& extents) const {
    if (compute.is_scatter()) return kCallCycles + scattered_elements(program_, compute, extents);
    const Cpu& cpu = host_cpu();
    const auto extent = [&](int var) { return var == kNone ? 1 : extents[var]; };
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const int64_t m = extent(tiling.m);
    const int64_t n = extent(tiling.n);
    const int64_t k = extent(tiling.k);
    const double calls = product_of(extents, compute.vars()) / (real(m) * real(n) * real(k));
    const double vectors = real(ceil_div(tiling.along ? k : n, cpu.lanes));
    double cycles = stage_.prices[compute].result_ops * kOpCycles * real(m) *
                    (tiling.along ? real(n) : vectors);
    if (!compute.is_contraction()) {
      // A vector outside a whole register block is masked, and has one chain of accumulators to
      // wait on.
      const double edge =
          tiling.along || compute.reduced() == 0
              ? 0
              : vectors - real(n / (int64_t{tiling.vectors} * cpu.lanes) * tiling.vectors);
      const double steps = tiling.along ? 1 : real(k);
      cycles += real(m) * (steps * (vectors * (stage_.prices[compute].term_ops + 1) * kOpCycles +
                                    edge * kEdgeCycles) +
                           (tiling.along ? kRowFoldCycles : kRowCycles));
    } else if (tiling.along) {
      const double accumulators =
          real(round_up(m, tiling.rows)) * real(round_up(n, tiling.vectors));
      cycles += accumulators *
                (vectors * cycles_per_vector(tiling, cpu, round_up(m, tiling.rows), kWhole) +
                 (tiling.vectors % kFoldedTogether == 0 ? kJointFoldCycles : kFoldCycles));
    } else {
      const double strips = real(ceil_div(m, tiling.rows));
      const double rows =
          real(tiling.rows >= 5 ? std::max<int64_t>(round_up(m, 2), 4) : round_up(m, tiling.rows));
      const int64_t whole = n / (int64_t{tiling.vectors} * cpu.lanes);
      const double edge = vectors - real(whole * tiling.vectors);
      cycles += (unrolls(compute, tiling) ? 1 : 1 + kRolledShare) * rows * real(k) *
                    (real(whole * tiling.vectors) * cycles_per_vector(tiling, cpu, kWhole, kWhole) +
                     edge * cycles_per_vector(tiling, cpu, kWhole, 1)) +
                strips *
                    (real(whole) * tiling.rows * tiling.vectors / kUsualAccumulators + 3 * edge) *
                    kTileCycles;
    }
    return kCallCycles + calls * (cycles + kOuterCycles);
  }

  /// True if the kernel knows the strides of both sides along the depth.
  bool unrolls(const Compute& compute, const RegisterTiling& tiling) const {
    return std::ranges::all_of(compute.operands, [&](const auto& operand) {
      const int buffer = operand.second;
      if (buffer == kNone || !has(program_.buffers[buffer].vars, tiling.k)) return true;
      const BufferLayout& layout = stage_.layout.buffers[buffer];
      return layout.panel_width != 0 ||
             program_.buffers[buffer].axes[layout.lane_axis].form.factor_of(tiling.k) != 0;
    });
  }

  /// For operands that have left the nearest caches since they were last touched.
  double cache_cycles(const Compute& compute, const RegisterTiling& tiling, int scope,
                      const Extents& extents) const {
    const double working = working_bytes_[scope];
    double cycles = 0;
    const auto touch = [&](int buffer) {
      if (buffer == kNone) return;
      const double bytes = block_bytes(buffer, extents);
      const bool in_place = stage_.layout.buffers[buffer].in_place != kNone;
      const bool is_local = program_.buffers[buffer].scope == scope;
      const double distance = is_local ? std::max(working, bytes) : working + span_bytes_[buffer];
      if (distance > cache_bytes_ && !(in_place && is_local && first_user_[buffer] == &compute)) {
        cycles += bytes * kSpilledByte * std::min(distance / cache_bytes_ - 1, 1.0);
      }
      if (distance > kL1Bytes && !compute.is_contraction()) cycles += bytes * kPastL1Byte;
      if (!compute.is_contraction() || buffer == compute.out) return;
      // One side is read again for each register block of the other.
      const bool is_streamed =
          has(program_.buffers[buffer].vars, tiling.along ? tiling.m : tiling.n);
      const double passes = tiling.along
                                ? static_cast<double>(ceil_div(extents[tiling.n], tiling.vectors))
                                : static_cast<double>(ceil_div(extents[tiling.m], tiling.rows));
      const double plane = 4 * static_cast<double>(extents[tiling.k]) *
                           static_cast<double>(extents[tiling.along ? tiling.m : tiling.n]);
      if (is_streamed && plane > cache_bytes_)
        cycles += (is_local ? passes - 1 : passes) * bytes * kSpilledPanelByte *
                  std::min(plane / cache_bytes_ - 1, 1.0);
      // Going down more distant rows than the prefetcher can follow, it waits for each.
      if (is_streamed && in_place && !tiling.along && extents[tiling.k] > kMostStreams &&
          depth_step_bytes(buffer, tiling.k) > kNearBytes) {
        cycles += passes * bytes * kManyStreamsByte;
      }
      if (is_streamed && plane > kL1Bytes) cycles += passes * bytes / kLineBytes * kLineCycles;
      if (!is_streamed && in_place && !tiling.along &&
          depth_step_bytes(buffer, tiling.k) * static_cast<double>(extents[tiling.k]) > kL1Bytes) {
        // Its rows fall on few cache sets, so each register block reads them again.
        const auto blocks = static_cast<double>(
            ceil_div(extents[tiling.n], int64_t{tiling.vectors} * host_cpu().lanes));
        const double reach =
            std::min(depth_step_bytes(buffer, tiling.k) * static_cast<double>(extents[tiling.k]) /
                         static_cast<double>(machine_.sram_bytes),
                     1.0);
        cycles += blocks * bytes / sizeof(float) / tiling.rows *
                  (kConflictCycles + kFarConflictCycles * reach * reach);
      }
    };
    touch(compute.out);
    touch(compute.term_out());
    touch(compute.carry());
    for (const auto& [node, buffer] : compute.operands) touch(buffer);
    return cycles;
  }

  /// Of a buffer that lies in its tensor.
  double depth_step_bytes(int buffer, int k) const {
    const Window& window = *window_of(program_.code[stage_.layout.buffers[buffer].in_place]);
    const StoredTensor& tensor = stage_.pipeline.tensors[window.tensor];
    return static_cast<double>(std::abs(stride_along(window, tensor.strides, k)) *
                               element_bytes(tensor.type));
  }

  /// How a window's block lies in its tensor.
  struct Footprint {
    double elements;
    double bytes;
    double tensor_bytes;
    int row_var = kNone;  ///< Along which it is contiguous.
    double row_bytes;
    double run_bytes;  ///< Longer than a row if the rows adjoin.
    bool transposes = false;
  };

  Footprint footprint_of(const Window& window, const Extents& extents) const {
    const Buffer& buffer = program_.buffers[window.buffer];
    const int lane_axis = stage_.layout.buffers[window.buffer].lane_axis;
    const StoredTensor& tensor = stage_.pipeline.tensors[window.tensor];
    const auto each = static_cast<double>(element_bytes(tensor.type));
    const double elements = block_elements(buffer, extents);
    Footprint block{elements, elements * each, each, kNone, each, each};
    for (const int var : Members{buffer.vars}) {
      const int64_t size = program_.graph.vars[var].size;
      const int64_t stride = std::abs(stride_along(window, tensor.strides, var));
      block.tensor_bytes *= static_cast<double>(size);
      block.transposes |= stride > 1 && extents[var] > 1 && lane_axis != kNone &&
                          buffer.axes[lane_axis].form.factor_of(var) != 0;
      if (stride != 1 || size == 1) continue;
      block.row_var = var;
      block.row_bytes = each * static_cast<double>(extents[var]);
      block.run_bytes =
          std::max(block.row_bytes, extents[var] == size ? std::min(block.bytes, 4096.0) : 0);
    }
    return block;
  }

  /// True if a contraction reads it with too little work to hide its way from memory.
  bool waits_unaided(int buffer) const {
    const Compute* user = first_user_[buffer];
    const VarSet vars = program_.buffers[buffer].vars;
    return user && user->is_contraction() && (vars & user->reduced()) != 0 &&
           volume(whole_, user->kept & ~vars) <= kLittleReuse;
  }

  /// `prefetcher` is the contraction that would prefetch the next block, or null.
  double viewed_byte(int buffer, const Footprint& block, const RegisterTiling* prefetcher,
                     bool is_prefetched, const Extents& extents) const {
    if (!prefetcher) return waits_unaided(buffer) ? kCopiedByte : kStreamedByte;
    if (stage_.layout.buffers[buffer].streams_along_rows && block.row_bytes >= kLongRowBytes)
      return extents[prefetcher->k] > kMostStreams / 2 ? kManyRowsByte : kStreamedByte;
    const bool in_turn =
        prefetcher->k == block.row_var ||
        (prefetcher->n == block.row_var &&
         extents[prefetcher->n] <= int64_t{prefetcher->vectors} * host_cpu().lanes);
    const double rows_at_once =
        prefetcher->k == block.row_var ? 1 : static_cast<double>(extents[prefetcher->k]);
    if (is_streamed_unaided(block.row_bytes, rows_at_once)) return kStreamedByte;
    if (is_prefetched) return kPrefetchedByte;
    return in_turn && block.run_bytes > block.row_bytes ? kShortRowsByte : kStridedByte;
  }

  double copy_cycles(const Window& window, int position, const Footprint& block,
                     const Extents& extents) const {
    const int lane_axis = stage_.layout.buffers[window.buffer].lane_axis;
    const double each = program_.code[position].as<Gather>() ? kGatherCycles
                        : block.transposes                   ? kTransposeCycles
                                                             : kCopyCycles;
    const double spill = std::clamp(span_bytes_[window.buffer] / cache_bytes_ - 1, 0.0, 1.0);
    const double row =
        lane_axis == kNone
            ? block.elements
            : static_cast<double>(
                  program_.buffers[window.buffer].axes[lane_axis].form.extent(extents));
    return kCallCycles + block.elements * (each + kRowCycles / row) +
           spill * block.bytes * kSpilledByte;
  }

  void add_window(const Window& window, int position, const Extents& extents, double runs) {
    const Footprint block = footprint_of(window, extents);
    const std::vector<int>& prefetches = stage_.layout.prefetches;
    const auto found = std::ranges::find(prefetches, position);
    const RegisterTiling* prefetcher =
        found == prefetches.end() ? nullptr : &stage_.layout.tilings[found - prefetches.begin()];
    const auto l2_bytes = static_cast<double>(machine_.sram_bytes);
    const bool is_prefetched =
        prefetcher && 2 * block.bytes <= l2_bytes && block.bytes < block.tensor_bytes;
    const bool in_place = stage_.layout.buffers[window.buffer].in_place == position;

    double cycles = in_place ? 0 : copy_cycles(window, position, block, extents);
    if (block.tensor_bytes <= cache_bytes_) {
      cycles += in_place ? 0 : block.bytes * kCachedByte;
    } else {
      const double fetched = is_prefetched ? kPrefetchedByte : kCopiedByte;
      const double each =
          in_place ? viewed_byte(window.buffer, block, prefetcher, is_prefetched, extents)
                   : fetched;
      // What is fetched early must survive until it is used.
      const int scope = program_.buffers[window.buffer].scope;
      const double filled = (working_bytes_[scope] + viewed_bytes_[scope]) / l2_bytes;
      const double crowding = is_prefetched && each == kPrefetchedByte
                                  ? std::max(2 * filled - 1, 0.0)
                              : has_heavy_reduction_ && !contracts_ ? filled
                                                                    : 0;
      cycles += block.bytes * (each + std::min(crowding, 1.0) * kCrowdedByte +
                               (in_place ? kViewedRunCycles : kCopiedRunCycles) / block.run_bytes);
    }
    if (program_.code[position].as<Store>() && block.row_var != kNone) {
      const int64_t span = stage_.mapping.spans[block.row_var];
      if (span < program_.graph.vars[block.row_var].size)
        cycles += block.elements / static_cast<double>(span) * kSharedRowCycles;
    }
    usage_.busy(Engine::Dma) += runs * cycles;
    usage_.dram_bytes += runs * block.bytes * tile_.like_it;
  }

  const MappedStage& stage_;
  const Program& program_;
  const MachineSpec& machine_;
  const TileSample::Tile& tile_;
  Box whole_ = program_.graph.whole_box();
  double cache_bytes_;
  bool contracts_ = false;
  bool has_heavy_reduction_ = false;
  /// By buffer. What reaches a tensor first is charged with its window.
  std::vector<const Compute*> first_user_;
  std::vector<double> span_bytes_;     ///< By buffer.
  std::vector<double> working_bytes_;  ///< By scope: of the buffers that it allocates.
  std::vector<double> viewed_bytes_;   ///< By scope: of those that lie in their tensors.
  Usage usage_;
};

}  // namespace

Estimate model_host(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile) {
  return HostModel(stage, blocking, tile).run();
}

}  // namespace kintile::cpu
