#include <cmath>

#include "compiler/analysis/price.h"
#include "targets/cpu/codegen/kernel_spec.h"
#include "targets/cpu/host_layout.h"
#include "targets/cpu/host_model.h"
#include "targets/cpu/shared_memory.h"

namespace kintile::cpu {
namespace {

constexpr double kL1Bytes = 24 * 1024;
/// The hardware prefetcher follows this many rows at once; near rows count as one.
constexpr int64_t kMostStreams = 16;
constexpr double kNearBytes = 1024;
/// The hardware prefetcher needs a few lines to catch on.
constexpr double kShortRunBytes = 256;
constexpr double kPageBytes = 4096;
/// The vectors in a typical register block.
constexpr double kUsualAccumulators = 12;

/// Of a kernel's axis, with the variables that are joined to it.
int64_t length_of(const RegisterTiling& tiling, int var, const Extents& extents) {
  int64_t length = 1;
  for (const int member : Members{tiling.axis_of(var)}) length *= extents[member];
  return length;
}

class HostModel {
 public:
  HostModel(const MappedStage& stage, const Blocking& blocking, const TileSample::Tile& tile,
            const HostConstants& constants)
      : constants_(constants),
        stage_(stage),
        blocking_(blocking),
        program_(stage.program),
        machine_(stage.machine),
        tile_(tile),
        cache_bytes_(constants_.usable_share_of_cache *
                     static_cast<double>(stage.machine.sram_bytes)),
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
    usage_.cycles =
        launch + std::max(usage_.busy(Engine::Vector) + usage_.busy(Engine::Dma), shared_cycles());
    return {usage_, 0};
  }

 private:
  /// A few cores cannot keep memory busy, and their constants already cover it.
  double shared_cycles() const {
    double bytes = 0;
    for (const Traffic& traffic : traffic_)
      bytes += traffic.tile_bytes > 0 ? bytes_past_l3(traffic, host_memory()) : 0;
    return memory_cycles(bytes, host_memory());
  }

  void note_traffic(int buffer, double tensor_bytes, double bytes) {
    double alike = 1;
    for (const Split& split : stage_.mapping.splits)
      alike *= (split.set & program_.buffers[buffer].vars) == 0 ? split.parts : 1;
    traffic_[buffer] = {tensor_bytes, traffic_[buffer].tile_bytes + bytes,
                        static_cast<double>(stage_.mapping.tiles.size()), alike};
  }

  double block_bytes(int buffer, const Extents& extents) const {
    return block_elements(program_.buffers[buffer], extents) *
           static_cast<double>(element_bytes(stage_.layout.buffers[buffer].type));
  }

  void add(const TripCounts& trips, int position) {
    const Instruction& instruction = program_.code[position];
    const double more = trips.runs_before_skip(position);
    if (const auto* compute = instruction.as<Compute>()) {
      trips.for_each_size(
          instruction.scope, compute->vars(), [&](const Extents& extents, double runs) {
            runs *= more;
            usage_.busy(Engine::Vector) +=
                runs * arithmetic_cycles(*compute, stage_.layout.tilings[position], extents);
            usage_.busy(Engine::Dma) +=
                runs *
                cache_cycles(*compute, stage_.layout.tilings[position], instruction.scope, extents);
          });
    } else if (const Window* window = window_of(instruction)) {
      trips.for_each_size(instruction.scope, program_.buffers[window->buffer].vars,
                          [&](const Extents& extents, double runs) {
                            add_window(*window, position, extents, runs * more);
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
    if (compute.is_scatter())
      return constants_.call_cycles + scattered_elements(program_, compute, extents);
    if (const auto* top = compute.as<Compute::Top>()) {
      // A block that has any new key is sorted again.
      constexpr double kSiftCycles = 8;
      const auto ranks = static_cast<double>(extents[top->rank]);
      return constants_.call_cycles +
             product_of(extents, compute.kept) *
                 (product_of(extents, top->reduced) / ranks + kSiftCycles * std::log2(ranks + 1));
    }
    const Cpu& cpu = host_cpu();
    const auto extent = [&](int var) { return length_of(tiling, var, extents); };
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const int64_t m = extent(tiling.m);
    const int64_t n = extent(tiling.n);
    const int64_t terms =
        extent(tiling.k) * (tiling.unrolled == kNone ? 1 : extents[tiling.unrolled]);
    const int64_t k = ceil_div(terms, tiling.group);
    const double calls = product_of(extents, compute.vars()) / (real(m) * real(n) * real(terms));
    const double vectors = real(ceil_div(tiling.along ? k : n, cpu.lanes));
    double cycles = stage_.prices[compute].result_ops * constants_.op_cycles * real(m) *
                    (tiling.along ? real(n) : vectors);
    if (!compute.is_contraction()) {
      // A vector outside a whole register block is masked, and has one chain of accumulators to
      // wait on.
      const double edge =
          tiling.along || compute.reduced() == 0
              ? 0
              : vectors - real(n / (int64_t{tiling.vectors} * cpu.lanes) * tiling.vectors);
      const double steps = tiling.along ? 1 : real(k);
      cycles += real(m) *
                (steps * (vectors * (stage_.prices[compute].term_ops + 1) * constants_.op_cycles +
                          edge * constants_.edge_cycles) +
                 (tiling.along ? constants_.row_fold_cycles : constants_.row_cycles));
    } else if (tiling.along) {
      const double accumulators =
          real(round_up(m, tiling.rows)) * real(round_up(n, tiling.vectors));
      cycles += accumulators *
                (vectors * cycles_per_vector(tiling, cpu, round_up(m, tiling.rows), kWhole) +
                 (tiling.vectors % kFoldedTogether == 0 ? constants_.joint_fold_cycles
                                                        : constants_.fold_cycles));
    } else if (tiling.in_tiles) {
      const double results = real(round_up(m, 2 * kTileSide)) * real(round_up(n, 2 * kTileSide));
      cycles += results / kTileSide *
                (real(round_up(k, kTileSide)) * cycles_per_vector(tiling, cpu, m, n) +
                 constants_.tile_cycles / kUsualAccumulators);
    } else {
      const double strips = real(ceil_div(m, tiling.rows));
      const double rows =
          real(tiling.rows >= 5 ? std::max<int64_t>(round_up(m, 2), 4) : round_up(m, tiling.rows));
      const int64_t whole = n / (int64_t{tiling.vectors} * cpu.lanes);
      const double edge = vectors - real(whole * tiling.vectors);
      cycles += (unrolls(compute, tiling) ? 1 : 1 + constants_.rolled_share) * rows * real(k) *
                    (real(whole * tiling.vectors) * cycles_per_vector(tiling, cpu, kWhole, kWhole) +
                     edge * cycles_per_vector(tiling, cpu, kWhole, 1)) +
                strips *
                    (real(whole) * tiling.rows * tiling.vectors / kUsualAccumulators + 3 * edge) *
                    constants_.tile_cycles;
    }
    const Price& price = stage_.prices[compute];
    return constants_.call_cycles + calls * (cycles + constants_.outer_cycles) +
           product_of(extents, price.side_vars) / cpu.lanes * price.side_ops * constants_.op_cycles;
  }

  /// True if the kernel knows the strides of both sides along the depth.
  bool unrolls(const Compute& compute, const RegisterTiling& tiling) const {
    return std::ranges::all_of(compute.operands, [&](const auto& operand) {
      const int buffer = operand.second;
      if (buffer == kNone || !has(program_.buffers[buffer].vars, tiling.k)) return true;
      const BufferLayout& layout = stage_.layout.buffers[buffer];
      return layout.panel_width != 0 || layout.interleaved_axis != kNone ||
             program_.buffers[buffer].axes[layout.lane_axis].form.factor_of(tiling.k) != 0;
    });
  }

  /// One buffer of a Compute, as the caches see it.
  struct Operand {
    int buffer;
    double bytes;
    bool in_place;  ///< It is read or written in its tensor.
    bool is_local;  ///< It is allocated in the Compute's own scope.
    /// The reuse distance: the bytes that are touched between two uses of one of its elements.
    double distance;
  };

  /// A contraction holds a few rows of one side in registers, and streams the other past them.
  struct Stream {
    double passes;       ///< Over the streamed side: one for each register block of the other.
    double plane_bytes;  ///< That one pass reads.
  };

  /// For operands that have left the nearest caches since they were last touched.
  double cache_cycles(const Compute& compute, const RegisterTiling& tiling, int scope,
                      const Extents& extents) const {
    double cycles = 0;
    const auto touch = [&](int buffer) {
      if (buffer == kNone) return;
      const Operand operand = operand_of(buffer, scope, extents);
      cycles += l2_spill_cycles(operand, compute);
      if (!compute.is_contraction()) {
        cycles += l1_spill_cycles(operand);
      } else if (buffer == compute.out) {
        return;
      } else if (has(program_.buffers[buffer].vars, tiling.along ? tiling.m : tiling.n)) {
        const Stream stream = stream_of(tiling, extents);
        cycles += stream_past_l2_cycles(operand, stream);
        cycles += prefetcher_overload_cycles(operand, stream, tiling, extents);
        cycles += stream_past_l1_cycles(operand, stream);
      } else {
        cycles += set_conflict_cycles(operand, tiling, extents);
      }
    };
    touch(compute.out);
    touch(compute.term_out());
    touch(compute.carry());
    for (const auto& [node, buffer] : compute.operands) touch(buffer);
    return cycles;
  }

  Operand operand_of(int buffer, int scope, const Extents& extents) const {
    const double bytes = block_bytes(buffer, extents);
    const double working = working_bytes_[scope];
    const bool is_local = program_.buffers[buffer].scope == scope;
    return {buffer, bytes, stage_.layout.buffers[buffer].in_place != kNone, is_local,
            is_local ? std::max(working, bytes) : working + span_bytes_[buffer]};
  }

  static Stream stream_of(const RegisterTiling& tiling, const Extents& extents) {
    const auto extent = [&](int var) { return length_of(tiling, var, extents); };
    const int64_t passes =
        tiling.along ? ceil_div(extent(tiling.n), tiling.vectors)
                     : ceil_div(extent(tiling.m), tiling.in_tiles ? 2 * kTileSide : tiling.rows);
    return {static_cast<double>(passes),
            sizeof(float) * static_cast<double>(extent(tiling.k)) / tiling.group *
                static_cast<double>(extent(tiling.along ? tiling.m : tiling.n))};
  }

  /// The share of a working set that misses L2: none if it fits, and all at twice the size.
  double spilled_share(double bytes) const {
    return std::clamp(bytes / cache_bytes_ - 1, 0.0, 1.0);
  }

  /// The operand has left L2. The first touch of a block in a tensor is charged to its window.
  double l2_spill_cycles(const Operand& operand, const Compute& compute) const {
    if (operand.in_place && operand.is_local && first_user_[operand.buffer] == &compute) return 0;
    return operand.bytes * constants_.spilled_byte * spilled_share(operand.distance);
  }

  /// The operand has left L1, and the kernel has too little arithmetic to hide that.
  double l1_spill_cycles(const Operand& operand) const {
    return operand.distance > kL1Bytes ? operand.bytes * constants_.past_l1_byte : 0;
  }

  /// The streamed side outgrows L2, so each pass fetches it again.
  double stream_past_l2_cycles(const Operand& operand, Stream stream) const {
    return (operand.is_local ? stream.passes - 1 : stream.passes) * operand.bytes *
           constants_.spilled_panel_byte * spilled_share(stream.plane_bytes);
  }

  /// The streamed side outgrows L1, so each pass reads it from L2.
  double stream_past_l1_cycles(const Operand& operand, Stream stream) const {
    return stream.plane_bytes > kL1Bytes
               ? stream.passes * operand.bytes / kLineBytes * constants_.line_cycles
               : 0;
  }

  /// The streamed side has more distant rows than the hardware prefetcher can follow.
  double prefetcher_overload_cycles(const Operand& operand, Stream stream,
                                    const RegisterTiling& tiling, const Extents& extents) const {
    const bool overloads = operand.in_place && !tiling.along && extents[tiling.k] > kMostStreams &&
                           depth_step_bytes(operand.buffer, tiling.k) > kNearBytes;
    return overloads ? stream.passes * operand.bytes * constants_.many_streams_byte : 0;
  }

  /// The held side's rows fall on few cache sets, so each register block reads them again.
  double set_conflict_cycles(const Operand& operand, const RegisterTiling& tiling,
                             const Extents& extents) const {
    if (!operand.in_place || tiling.along) return 0;
    const double span =
        depth_step_bytes(operand.buffer, tiling.k) * static_cast<double>(extents[tiling.k]);
    if (span <= kL1Bytes) return 0;
    const auto blocks = static_cast<double>(
        ceil_div(extents[tiling.n], int64_t{tiling.vectors} * host_cpu().lanes));
    const double reach = std::min(span / static_cast<double>(machine_.sram_bytes), 1.0);
    return blocks * operand.bytes / sizeof(float) / tiling.rows *
           (constants_.conflict_cycles + constants_.far_conflict_cycles * reach * reach);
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

  /// The elements of a block that lie one after another in its tensor.
  double run_of(const Window& window, const Extents& extents) const {
    const Shape& strides = stage_.pipeline.tensors[window.tensor].strides;
    int64_t run = 1;
    for (VarSet left = program_.buffers[window.buffer].vars, before = 0; left != before;) {
      for (const int var : Members{before = left}) {
        const int64_t stride = std::abs(stride_along(window, strides, var));
        if (stride > run) continue;
        run += stride * (extents[var] - 1);
        left &= ~bit(var);
      }
    }
    return static_cast<double>(run);
  }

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
      for (int inner = var, outer = 0; (outer = stage_.layout.joins.outer_of(inner)) != kNone &&
                                       stride_along(window, tensor.strides, outer) ==
                                           static_cast<int64_t>(block.row_bytes / each);
           inner = outer)
        block.row_bytes *= static_cast<double>(extents[outer]);
      block.run_bytes =
          std::max(block.row_bytes, std::min(each * run_of(window, extents), kPageBytes));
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

  using Constant = double HostConstants::*;

  /// Which cost each byte has that is read in place.
  /// `prefetcher` is the contraction that would prefetch the next block, or null.
  Constant viewed_byte(int buffer, const Footprint& block, const RegisterTiling* prefetcher,
                       bool is_prefetched, const Extents& extents) const {
    if (!prefetcher)
      return waits_unaided(buffer) ? &HostConstants::copied_byte : &HostConstants::streamed_byte;
    if (stage_.layout.buffers[buffer].streams_along_rows && block.row_bytes >= kLongRowBytes)
      return extents[prefetcher->k] > kMostStreams / 2 ? &HostConstants::many_rows_byte
                                                       : &HostConstants::streamed_byte;
    const bool in_turn =
        prefetcher->k == block.row_var ||
        (prefetcher->n == block.row_var &&
         extents[prefetcher->n] <= int64_t{prefetcher->vectors} * host_cpu().lanes);
    const double rows_at_once =
        prefetcher->k == block.row_var ? 1 : static_cast<double>(extents[prefetcher->k]);
    if (is_streamed_unaided(block.row_bytes, rows_at_once)) return &HostConstants::streamed_byte;
    if (is_prefetched) return &HostConstants::prefetched_byte;
    return in_turn && block.run_bytes > block.row_bytes ? &HostConstants::short_rows_byte
                                                        : &HostConstants::strided_byte;
  }

  double copy_cycles(const Window& window, int position, const Footprint& block,
                     const Extents& extents) const {
    const int lane_axis = stage_.layout.buffers[window.buffer].lane_axis;
    const auto* gather = program_.code[position].as<Gather>();
    const double each = gather && !moves_boxes(program_, stage_.layout, *gather)
                            ? constants_.gather_cycles
                        : block.transposes ? constants_.transpose_cycles
                                           : constants_.copy_cycles;
    const double spill = spilled_share(span_bytes_[window.buffer]);
    const Buffer& buffer = program_.buffers[window.buffer];
    double row = lane_axis == kNone ? block.elements : 1;
    for (int axis = lane_axis; axis != kNone; axis = joined_axis(buffer, stage_.layout.joins, axis))
      row *= static_cast<double>(buffer.axes[axis].form.extent(extents));
    const double words =
        block.elements / static_cast<double>(stage_.layout.buffers[window.buffer].lane_stride());
    return constants_.call_cycles + words * (each + constants_.row_cycles / row) +
           spill * block.bytes * constants_.spilled_byte;
  }

  /// The share of a block's visits that find it still in L2, from the step before of a loop that it
  /// does not vary with.
  double revisited_share(const Buffer& buffer) const {
    for (int scope = buffer.scope; scope != 0; scope = program_.scopes[scope].parent) {
      const int loop = program_.scopes[scope].loop;
      const auto trips = static_cast<double>(blocking_.trips(loop));
      if (has(buffer.vars, stage_.nest.loops[loop].var) || trips == 1) continue;
      const Extents extents = blocking_.extents_in(scope);
      double touched = 0;
      for (int at = 0; at < std::ssize(program_.buffers); ++at) {
        const BufferLayout& layout = stage_.layout.buffers[at];
        if (layout.replaces == kNone)
          touched += layout.in_place == kNone ? span_bytes_[at] : block_bytes(at, extents);
      }
      return (1 - 1 / trips) * (1 - spilled_share(touched));
    }
    return 0;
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
      cycles += in_place ? 0 : block.bytes * constants_.cached_byte;
    } else if (program_.code[position].as<Gather>() && in_place && prefetcher) {
      Extents one_call{};
      one_call.fill(1);
      for (const int var : {prefetcher->m, prefetcher->n, prefetcher->k}) {
        if (var != kNone) one_call[var] = extents[var];
      }
      const double first = block_bytes(window.buffer, one_call);
      cycles += block.bytes * constants_.prefetched_byte + first * constants_.first_box_byte;
    } else {
      const Constant fetched =
          is_prefetched ? &HostConstants::prefetched_byte : &HostConstants::copied_byte;
      const Constant each =
          in_place ? viewed_byte(window.buffer, block, prefetcher, is_prefetched, extents)
                   : fetched;
      // What is fetched early must survive until it is used.
      const int scope = program_.buffers[window.buffer].scope;
      const double filled = (working_bytes_[scope] + viewed_bytes_[scope]) / l2_bytes;
      const double crowding = is_prefetched && each == &HostConstants::prefetched_byte
                                  ? std::max(2 * filled - 1, 0.0)
                              : has_heavy_reduction_ && !contracts_ ? filled
                                                                    : 0;
      const bool waits =
          !in_place && !contracts_ && block.row_var != kNone && block.run_bytes < kShortRunBytes;
      const double run_cycles =
          (in_place ? constants_.viewed_run_cycles : constants_.copied_run_cycles) +
          (waits ? constants_.short_run_cycles : 0);
      const double missed = in_place ? 1 - revisited_share(program_.buffers[window.buffer]) : 1;
      cycles += missed * block.bytes *
                (constants_.*each + std::min(crowding, 1.0) * constants_.crowded_byte +
                 run_cycles / block.run_bytes);
    }
    if (program_.code[position].as<Store>() && block.row_var != kNone) {
      const int64_t span = stage_.mapping.spans[block.row_var];
      if (span < program_.graph.vars[block.row_var].size)
        cycles += block.elements / static_cast<double>(span) * constants_.shared_row_cycles;
    }
    usage_.busy(Engine::Dma) += runs * cycles;
    note_traffic(window.buffer, block.tensor_bytes, runs * block.bytes);
    usage_.dram_bytes += runs * block.bytes * tile_.like_it;
  }

  const HostConstants& constants_;
  const MappedStage& stage_;
  const Blocking& blocking_;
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
  std::vector<Traffic> traffic_ = std::vector<Traffic>(program_.buffers.size());  ///< By buffer.
  Usage usage_;
};

}  // namespace

Estimate model_host(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile, const HostConstants& constants) {
  return HostModel(stage, blocking, tile, constants).run();
}

}  // namespace kintile::cpu
