#include <cmath>

#include "compiler/analysis/combine.h"
#include "compiler/analysis/price.h"
#include "compiler/memory/sharing.h"
#include "machine/topology.h"
#include "targets/mesh/homes.h"
#include "targets/mesh/lockstep.h"
#include "targets/mesh/mesh_model.h"
#include "targets/mesh/turns.h"

namespace kintile::mesh {
namespace {

/// One instruction, over the whole run of one tile.
struct Totals {
  double runs = 0;
  double amount = 0;   ///< Cycles of a Compute; bytes of anything else.
  double longest = 0;  ///< Of the axes of a block that moves.

  double each() const { return runs > 0 ? amount / runs : 0; }
};

class MeshModel {
 public:
  MeshModel(const MappedStage& stage, const Blocking& blocking, const TileSample::Tile& tile,
            const MeshConstants& constants)
      : constants_(constants),
        stage_(stage),
        program_(stage.program),
        machine_(stage.machine),
        network_(stage.machine.network),
        blocking_(blocking),
        tile_(tile),
        dram_rate_(dram_bytes_per_cycle(stage.machine)),
        totals_(program_.code.size()),
        held_cycles_(program_.buffers.size()),
        by_scope_(program_.scopes.size()),
        costs_(program_.scopes.size()) {
    // On a torus every round trip goes all the way round.
    const Mesh mesh =
        network_.tori.empty() ? Mesh{machine_.mesh.rows, tile.cols} : router_grid(machine_);
    request_cycles_ = network_.link.latency_cycles * (mesh.rows + mesh.cols - 2) / 2.0;
    if (has_rings_or_depth(machine_))
      request_cycles_ = network_.link.latency_cycles * mean_hops(machine_);
    // Only the tiles that work use their own DRAM.
    if (machine_.dram.local)
      dram_rate_ *= static_cast<double>(stage.mapping.tiles.size()) / machine_.live_count();
    trip_cycles_ = network_.issue_cycles + 2 * network_.port.latency_cycles + request_cycles_;
    if (network_.die)
      trip_cycles_ +=
          network_.die_link.latency_cycles *
          ((mesh.rows - 1.0) / network_.die->rows + (mesh.cols - 1.0) / network_.die->cols) / 2;
  }

  Estimate run() {
    for (const TileSample::Part& part : tile_.parts) count(TripCounts(stage_, part));
    for (size_t at = 0; at < totals_.size(); ++at) {
      if (const auto* compute = program_.code[at].as<Compute>())
        add_compute(*compute, program_.code[at].scope, totals_[at]);
    }
    pace_ = usage_.busy(Engine::Matrix) >= usage_.busy(Engine::Vector) ? Engine::Matrix
                                                                       : Engine::Vector;
    for (int scope = 0; scope < std::ssize(by_scope_); ++scope) {
      const Usage& own = by_scope_[scope];
      ScopeCost& cost = costs_[scope];
      cost.work = std::max(own.busy(Engine::Matrix), own.busy(Engine::Vector));
      cost.paced = own.busy(pace_);
      if (is_mixed(scope)) waits_ += cost.work - cost.paced;
    }
    step_through_band();
    double steps = 0;
    for (size_t at = 0; at < totals_.size(); ++at) {
      const Instruction& instruction = program_.code[at];
      const Window* window = window_of(instruction);
      steps += totals_[at].runs * tile_.like_it *
               (window ? pieces_of(stage_, blocking_, *window, instruction.scope) : 1);
      if (totals_[at].runs == 0) continue;
      if (const auto* compute = instruction.as<Compute>())
        add_waits(*compute, instruction.scope, totals_[at]);
      if (const auto* store = instruction.as<Store>()) add_store(*store, instruction, totals_[at]);
      if (const auto* reduce = instruction.as<Reduce>())
        add_reduce(*reduce, instruction.scope, totals_[at]);
      if (instruction.as<Load>() || instruction.as<Gather>()) add_load(instruction, totals_[at]);
    }
    finish();
    return {usage_, steps};
  }

 private:
  void count(const TripCounts& trips) {
    for (int at = 0; at < std::ssize(totals_); ++at) {
      const Instruction& instruction = program_.code[at];
      Totals& totals = totals_[at];
      if (const auto* compute = instruction.as<Compute>()) {
        const Price& price = stage_.prices[*compute];
        const double unmasked =
            price.masked_ops.empty() ? 0 : trips.unmasked_share(*compute, instruction.scope);
        trips.for_each_size(
            instruction.scope, compute->vars(), [&](const Extents& extents, double runs) {
              totals.runs += runs;
              totals.amount += runs * (1 - unmasked) *
                               compute_cycles(program_, *compute, price, machine_, extents);
              if (unmasked > 0)
                totals.amount += runs * unmasked *
                                 compute_cycles(program_, *compute, price, machine_, extents, true);
            });
        continue;
      }
      const Window* window = window_of(instruction);
      if (window ? stage_.layout.buffers[window->buffer].in_place == at : !instruction.as<Reduce>())
        continue;
      const Buffer& buffer =
          program_.buffers[window ? window->buffer : instruction.as<Reduce>()->buffer];
      trips.for_each_size(instruction.scope, buffer.vars, [&](const Extents& extents, double runs) {
        totals.runs += runs;
        for (const int var : Members{buffer.vars})
          totals.longest = std::max(totals.longest, static_cast<double>(extents[var]));
        totals.amount += runs * block_elements(buffer, extents) *
                         static_cast<double>(element_bytes(buffer.type));
      });
    }
  }

  /// The one loop that a band cuts short, if it holds no other.
  int band_scope() const {
    int found = kNone;
    for (const Instruction& instruction : program_.code) {
      const auto* begin = instruction.as<LoopBegin>();
      if (!begin || begin->fully_masked == kNone) continue;
      if (begin->fully_masked != mask_of(program_) ||
          (found != kNone && !program_.is_within(begin->body, found)))
        return kNone;
      if (tile_.parts[0].band->contains(stage_.nest.loops[program_.scopes[begin->body].loop].var))
        found = begin->body;
    }
    return found;
  }

  void step_through_band() {
    const int scope = tile_.parts[0].band ? band_scope() : kNone;
    if (scope == kNone) return;
    const BandBlocks band(*tile_.parts[0].band, stage_.nest.loops[program_.scopes[scope].loop].var,
                          blocking_.extents_in(scope));
    TransferTimes times{.slots = kMaxBuffers};
    for (int at = 0; at < std::ssize(totals_); ++at) {
      const Instruction& instruction = program_.code[at];
      if (const auto* reduce = instruction.as<Reduce>())
        times.each_combine += (reduce->to_all ? 3 : 1) * chain_cycles(totals_[at].each(), 1) / 2;
      const auto* load = instruction.as<Load>();
      if (!load || instruction.scope != scope || load->source != kNone) continue;
      const double bytes = totals_[at].each();
      times.shift = std::max(times.shift, chain_cycles(bytes, 1));
      times.load =
          std::max(times.load, chain_cycles(bytes, 1) + request_cycles_ * congestion() +
                                   machine_.dram.port.latency_cycles + dram_cycles(bytes, 1));
      times.each_stop =
          std::max(times.each_stop, (spread_cycles(bytes, 17) - spread_cycles(bytes, 1)) / 16);
      times.slots = std::min(times.slots, blocking_.num_stages(load->buffer));
      times.is_shared |= sharing_count(stage_, load->buffer) > 1;
    }
    lockstep_ = run_in_step(stage_, blocking_, scope, band, tile_.work, times);
    if (lockstep_.group_blocks > 0) masked_scope_ = scope;
  }

  /// About two links of each working tile carry it.
  void add_remote_dram(const Window& window, double bytes, double sharing) {
    if (!machine_.dram.local) return;
    column_bytes_ += bytes * remote_share(stage_, window, sharing) * mean_hops(machine_) /
                     (2 * static_cast<double>(stage_.mapping.tiles.size()));
  }

  double congestion() const { return network_.back_pressure ? constants_.back_pressure : 1; }
  double trips_of(int scope) const {
    const int parent = program_.scopes[scope].parent;
    return parent == kNone ? 1 : blocking_.entries(scope) / blocking_.entries(parent);
  }
  double num_stages_of(int buffer) const { return blocking_.num_stages(buffer); }

  /// The tiles that run an instruction as the sampled one does.
  double tiles_running(const Instruction& instruction) const {
    const VarSet first_part_only = instruction.first_part_only;
    const bool is_outside =
        masked_scope_ != kNone && !program_.is_within(instruction.scope, masked_scope_);
    double tiles = is_outside ? tile_.like_it_unmasked : tile_.like_it;
    for (const Split& split : stage_.mapping.splits) {
      if (is_subset(split.set, first_part_only)) tiles /= parts_with_work(stage_, split);
    }
    return std::max(tiles, 1.0);
  }

  void add_compute(const Compute& compute, int scope, const Totals& totals) {
    by_scope_[scope].busy(stage_.prices[compute].engine) += totals.amount;
    if (compute.start() != Compute::Start::Fresh)
      results_ = std::min(results_, blocking_.entries(program_.buffers[compute.out].scope));
    usage_.busy(stage_.prices[compute].engine) += totals.amount;
    last_step_ += totals.each();
    costs_[scope].step += totals.each();
    if (stage_.prices[compute].engine == Engine::Matrix && compute.start() == Compute::Start::Fresh)
      ahead_cycles_ += totals.each() * (num_stages_of(compute.out) - 1);
    for (const auto& [node, buffer] : compute.operands) {
      if (buffer != kNone) held_cycles_[buffer] += totals.amount;
    }
  }

  /// Work on another engine delays the pace-setter once as the pipeline fills, or every time if it
  /// holds an accumulator that has a single slot.
  void add_waits(const Compute& compute, int scope, const Totals& totals) {
    if (stage_.prices[compute].engine == pace_) return;
    const auto is_blocking = [&](int buffer) {
      return buffer != kNone && is_paced_accumulator(buffer);
    };
    const bool blocks =
        !program_.scopes[scope].in_reduction &&
        (is_blocking(compute.out) ||
         std::ranges::any_of(compute.operands, is_blocking, &std::pair<NodeId, int>::second));
    const bool repeats = blocks || has_mixed_loop_inside(scope);
    waits_ +=
        totals.each() + (repeats ? (totals.runs - 1) * (totals.each() - hide(totals.each())) : 0);
  }

  /// The part of a wait for which the matrix engine runs ahead into its free slots.
  double hide(double cycles) {
    const double covered = std::min(cycles, ahead_cycles_);
    ahead_cycles_ -= covered;
    return covered;
  }

  bool is_mixed(int scope) const {
    return by_scope_[scope].busy(Engine::Matrix) > 0 && by_scope_[scope].busy(Engine::Vector) > 0;
  }

  /// A loop that takes turns on both engines stops while either does longer work from outside it.
  bool has_mixed_loop_inside(int scope) const {
    for (int inner = scope + 1; inner < std::ssize(by_scope_); ++inner) {
      if (is_mixed(inner) && blocking_.entries(inner) > blocking_.entries(scope) &&
          program_.is_within(inner, scope))
        return true;
    }
    return false;
  }

  bool has_loop_inside(int scope) const {
    for (int inner = scope + 1; inner < std::ssize(by_scope_); ++inner) {
      if (program_.is_within(inner, scope) && trips_of(inner) > 1) return true;
    }
    return false;
  }

  bool is_paced_accumulator(int buffer) const {
    return num_stages_of(buffer) == 1 &&
           std::ranges::any_of(program_.code, [&](const Instruction& instruction) {
             const auto* compute = instruction.as<Compute>();
             return compute && compute->out == buffer && stage_.prices[*compute].engine == pace_;
           });
  }

  /// From the start of a transfer to its end at the last of `stops`.
  double chain_cycles(double bytes, double stops) const {
    const double packet = std::min(bytes, std::max(static_cast<double>(network_.packet_bytes),
                                                   bytes / std::clamp(stops, 16.0, 64.0)));
    const double relay =
        network_.link.latency_cycles +
        (network_.multicast ? 0
                            : network_.issue_cycles + 2 * network_.port.latency_cycles +
                                  packet / network_.port.bytes_per_cycle);
    return trip_cycles_ +
           bytes / std::min(network_.port.bytes_per_cycle, network_.link.bytes_per_cycle) +
           (stops - 1) * relay;
  }

  /// The same for a multicast, which in hardware is a tree.
  double spread_cycles(double bytes, double stops) const {
    return chain_cycles(bytes, network_.multicast ? 1 : stops);
  }

  /// For one block to cross a DRAM port, when `tiles` want one at once.
  double dram_cycles(double bytes, double tiles) const {
    const int64_t unit =
        machine_.dram.page_bytes != 0 ? machine_.dram.page_bytes : network_.packet_bytes;
    const double packet = std::min(bytes, static_cast<double>(unit));
    return std::max(bytes * tiles / dram_rate_, packet / machine_.dram.port.bytes_per_cycle);
  }

  void note_buffering(int buffer, double held_cycles) {
    double& longest = costs_[program_.buffers[buffer].scope].buffering;
    longest = std::max(longest, held_cycles / num_stages_of(buffer));
  }

  /// On a torus, what DRAM sends goes most of the way round the columns of the tiles that read it.
  void add_column_load(int buffer, double bytes, bool is_shared) {
    if (network_.tori.empty()) return;
    const auto columns = static_cast<double>(machine_.mesh.cols);
    const std::vector<Axis> axes =
        is_shared && machine_.dram.relayed ? sharing_axes(stage_, buffer) : std::vector<Axis>();
    const bool in_first = std::ranges::any_of(axes, [](Axis axis) { return axis != Rows; });
    const double in_group =
        in_first ? std::min(static_cast<double>(stage_.nest.group_cols), columns) : 1;
    column_bytes_ += bytes * (constants_.share_of_rows +
                              constants_.share_of_column /
                                  std::clamp(tile_.like_it, 1.0, std::floor(columns / in_group)));
  }

  void add_load(const Instruction& instruction, const Totals& totals) {
    const Window& window = *window_of(instruction);
    if (window.source != kNone) {
      const double copying = totals.runs * copy_cycles(machine_, totals.each());
      usage_.busy(Engine::Dma) += copying;
      held_cycles_[window.source] += copying;
      return note_buffering(window.buffer, copying + held_cycles_[window.buffer]);
    }
    const double tiles = instruction.scope == masked_scope_
                             ? std::max(lockstep_.all_blocks / totals.runs, 1.0)
                             : tiles_running(instruction);
    const double num_stages = num_stages_of(window.buffer);
    double sharing = std::min(static_cast<double>(sharing_count(stage_, window.buffer)), tiles);
    const bool shifts = instruction.as<Load>() && sharing > 1 &&
                        may_shift(stage_, window.buffer, static_cast<int>(num_stages));
    double first_hand = 1 / sharing;
    if (shifts) {
      // On a ring longer than the row that shares it, one new shard enters at each step.
      const auto shards = static_cast<double>(stage_.mapping.shard_count(
          stage_.nest.loops[program_.scopes[program_.buffers[window.buffer].scope].loop]));
      if (shards > sharing) first_hand *= (shards + sharing - 1) / shards;
    }
    if (instruction.scope == masked_scope_ && sharing > 1) {
      first_hand = lockstep_.fetched_blocks / lockstep_.group_blocks;
      if (!shifts) sharing = 1 / first_hand;
    }
    const Placement* placement = stage_.placements.find(window.tensor);
    const double source_bytes = totals.amount * tiles * first_hand;
    (placement ? usage_.noc_bytes : usage_.dram_bytes) += source_bytes;
    usage_.noc_bytes += totals.amount * tiles - source_bytes;
    bytes_in_ += totals.amount;
    if (shifts || !network_.multicast) bytes_out_ += totals.amount * (1 - first_hand);
    const double pieces = pieces_of(stage_, blocking_, window, instruction.scope);
    if (placement) bytes_out_ += source_bytes / homes_at_once(stage_, window, *placement, pieces);
    usage_.busy(Engine::Dma) += totals.runs * pieces * network_.issue_cycles * (shifts ? 2 : 1);

    const bool may_be_at_hand = machine_.dram.local && !placement && sharing == 1;
    const double on_links = totals.each() * (may_be_at_hand ? remote_share(stage_, window, 1) : 1);
    double latency =
        spread_cycles(on_links, shifts ? 1 : sharing) +
        (shifts ? 0 : request_cycles_ * congestion()) + (pieces - 1) * network_.issue_cycles +
        (placement ? 0 : machine_.dram.port.latency_cycles + dram_cycles(totals.each(), 1));
    if (machine_.dram.relayed && !placement && sharing > 1 && !shifts) {
      // The relay reads a block and then sends it, one block at a time.
      latency +=
          std::max(chain_cycles(totals.each(), 1), dram_cycles(totals.each(), tiles / sharing));
      relay_cycles_ = std::max(relay_cycles_, totals.runs * latency);
    }
    const double queue =
        placement ? 0 : totals.each() * (shifts ? tiles : tiles / sharing) / dram_rate_;
    const double behind =
        sharing > 1 && !shifts && num_stages > 1 ? constants_.shared_queue * queue : 0;
    // A slot is taken from the request until its last reader is done.
    if (!placement)
      dram_latency_ = std::max(dram_latency_, (totals.runs / num_stages - 1) * latency);
    note_buffering(window.buffer, totals.runs * (latency + behind) + held_cycles_[window.buffer]);
    if (!placement && num_stages > 1)
      covered_cycles_ =
          std::min(covered_cycles_, (num_stages - 1) * held_cycles_[window.buffer] / totals.runs);
    if (!placement) {
      costs_[instruction.scope].add_load(source_bytes / dram_rate_, totals.runs,
                                         trips_of(instruction.scope), num_stages, latency);
      add_column_load(window.buffer, source_bytes, sharing > 1 && !shifts);
      add_remote_dram(window, source_bytes, sharing);
    }
    // With one slot, every tile asks at the same moment each time, and waits for half of them.
    if (num_stages == 1) burst_cycles_ += queue;
    if (num_stages == 1 && totals.runs > 1)
      note_buffering(window.buffer, totals.runs * latency + (totals.runs - 1) * burst_cycles_ / 2 +
                                        held_cycles_[window.buffer]);
    shares_loads_ |= sharing > 1;
    first_queue_ += queue;
    first_bytes_ += totals.each();
    first_latency_ =
        std::max(first_latency_, latency - totals.each() / network_.port.bytes_per_cycle);
  }

  void add_store(const Store& store, const Instruction& instruction, const Totals& totals) {
    const double tiles = tiles_running(instruction);
    const bool placed = stage_.placements.find(store.tensor) != nullptr;
    (placed ? usage_.noc_bytes : usage_.dram_bytes) += totals.amount * tiles;
    const double dram = placed ? 0 : totals.amount * tiles / dram_rate_;
    costs_[instruction.scope].add_store(dram, totals.runs);
    if (totals.runs > 1) store_backlog_ += dram / totals.runs;
    if (shares_loads_ && results_ < inf && results_ > 1)
      waits_ += (results_ - 1) *
                std::max(dram / results_ - constants_.steps_past_stores * covered_cycles_, 0.0);
    bytes_out_ += totals.amount;
    if (!placed) add_remote_dram(store, totals.amount * tiles, inf);
    if (!placed && machine_.dram.local) stored_locally_ += totals.amount;
    const double pieces = pieces_of(stage_, blocking_, store, instruction.scope);
    usage_.busy(Engine::Dma) += totals.runs * pieces * network_.issue_cycles;
    const double leaving = std::max(totals.each() / network_.port.bytes_per_cycle,
                                    (pieces - 1) * network_.issue_cycles);
    if (is_paced_accumulator(store.buffer)) waits_ += (totals.runs - 1) * leaving;
    note_buffering(store.buffer,
                   totals.runs * (network_.issue_cycles + network_.port.latency_cycles + leaving));
    // A loop that also loads spreads its stores out.
    const bool streams = costs_[instruction.scope].one_load > 0;
    const double last_bytes =
        streams ? totals.each() : totals.amount / std::min(results_, totals.runs);
    last_store_ += std::max(last_bytes / network_.port.bytes_per_cycle,
                            placed ? 0 : dram_cycles(last_bytes, tiles));
    own_last_store_ += last_bytes / network_.port.bytes_per_cycle;
    last_stored_bytes_ += placed ? 0 : last_bytes * tiles;
    last_latency_ = trip_cycles_ + (placed ? (pieces - 1) * network_.issue_cycles
                                           : machine_.dram.port.latency_cycles);
  }

  /// Between groups, all the tiles of a row or a column send over the same link.
  double crowding_cycles(const Reduce& reduce, double bytes) const {
    const Grid& grid = stage_.mapping.grid;
    const bool crosses = std::ranges::any_of(stage_.mapping.splits, [&](const Split& split) {
      return split.axis == Groups && split.parts > 1 && (split.set & reduce.vars) != 0;
    });
    const int abreast = grid.count(2 * grid.count(Cols) <= machine_.mesh.cols ? Cols : Rows);
    return crosses ? std::max(bytes * abreast / slowest_link_rate(machine_) -
                                  bytes / network_.port.bytes_per_cycle,
                              0.0)
                   : 0;
  }

  void add_reduce(const Reduce& reduce, int scope, const Totals& totals) {
    double group = 1;
    for (const Split& split : stage_.mapping.splits) {
      if ((split.set & reduce.vars) != 0) group *= parts_with_work(stage_, split);
    }
    if (group == 1) return;
    const bool is_ring = stage_.mapping.fixed_blocks.empty() &&
                         combines_in_pieces(machine_, reduce, totals.each(), totals.longest, group);
    const double bytes = totals.each() / (is_ring ? group : 1);
    const double levels = is_ring              ? group - 1
                          : network_.reduction ? 1
                                               : std::ceil(std::log2(group));
    const double merge = network_.reduction ? 0 : merge_cycles(machine_, bytes / sizeof(float));
    const double hop = chain_cycles(bytes, network_.reduction ? group : 1) -
                       constants_.nearer_in_group * request_cycles_ +
                       (is_ring || network_.reduction ? 0 : crowding_cycles(reduce, bytes));
    const double back = !is_ring        ? (reduce.to_all ? spread_cycles(bytes, group - 1) : 0)
                        : reduce.to_all ? levels * hop
                                        : chain_cycles(levels * bytes, 1);
    const double latency = levels * (hop + merge) + back;
    if (network_.back_pressure) costs_[scope].blocked_reduces += totals.runs;
    usage_.busy(Engine::Vector) += totals.runs * levels * merge;
    usage_.noc_bytes += totals.amount * tile_.like_it * (group - 1) / group *
                        (reduce.to_all ? 2 : 1 + (is_ring ? 1 / group : 0));
    bytes_in_ += totals.runs * bytes * levels * (is_ring ? 2 : 1);
    bytes_out_ += totals.amount * ((reduce.to_all ? 1 : 0) + (is_ring ? 1 : 0));
    const double num_stages = num_stages_of(reduce.buffer);
    // An accumulator that all need holds up the next; those that only one tile needs travel
    // together.
    const double shown = reduce.to_all ? latency : std::max(latency - longest_reduce_, 0.0);
    longest_reduce_ = reduce.to_all ? 0 : std::max(longest_reduce_, latency);
    const double each = std::max(shown - (pace_ == Engine::Vector ? levels * merge : 0), 0.0);
    const double exposed =
        (each - hide(each)) * (reduce.to_all || is_ring ? 1 : 1 - constants_.senders_ahead);
    waits_ += each + (num_stages == 1 ? (totals.runs - 1) * exposed : 0);
    last_step_ += shown;
    costs_[scope].reduces += totals.runs * shown;
    // One ring at a time goes through the buffer that receives the pieces.
    note_buffering(reduce.buffer, totals.runs * latency * (is_ring ? num_stages : 1));
  }

  /// Tiles that share no load drift apart, so the first store while the last still work.
  double last_store_after(double drift) const {
    // Under a mask, few of them finish together.
    if (masked_scope_ != kNone) return own_last_store_ + (last_store_ - own_last_store_) / 3;
    return shares_loads_ ? last_store_ : std::max(own_last_store_, last_store_ - drift);
  }

  /// DRAM's own cycles, and those for which it idles.
  double dram_path(double dram, const Turns& turns) const {
    // It stays busy only while enough requests are in flight.
    const double reading = soft_max(dram - last_stored_bytes_ / dram_rate_, dram_latency_,
                                    constants_.latency_sharpness);
    const double tail = turns.idle_dram_cycles > 0 ? turns.last_step : last_step_;
    return reading * congestion() + turns.idle_dram_cycles +
           std::max(last_store_after(tail) + tail / 2 - constants_.stores_behind * store_backlog_,
                    last_store_);
  }

  void finish() {
    usage_.port_cycles = std::max(bytes_in_, bytes_out_) / network_.port.bytes_per_cycle;
    // DRAM traffic fans out from the edge.
    const double from_edge =
        machine_.dram.local ? 0
                            : usage_.dram_bytes * machine_.dram.port.bytes_per_cycle / dram_rate_;
    usage_.link_cycles = std::max({bytes_out_ - stored_locally_, column_bytes_, from_edge}) /
                         slowest_link_rate(machine_);
    const double dram = usage_.dram_bytes / dram_rate_;
    const Turns turns = take_turns(program_, blocking_, costs_, constants_);
    if (turns.has_several) first_queue_ *= constants_.needed_first;
    const double start =
        first_latency_ + std::max(first_queue_, first_bytes_ / network_.port.bytes_per_cycle);
    double computing = std::max(usage_.busy(pace_) + waits_, usage_.busy(Engine::Vector));
    if (masked_scope_ != kNone) {
      computing = lockstep_.cycles - std::min(first_latency_, lockstep_.cycles / 2);
      // The walk takes a block's work as one step, so it misses the turns within a block.
      if (has_loop_inside(masked_scope_)) computing += usage_.busy(Engine::Vector) / 4;
    }
    // Nothing is loaded ahead into memory that another buffer still has.
    if (const std::optional<Overlay>& overlay = blocking_.overlay();
        overlay && overlay->innermost_handover() != kNone)
      computing +=
          (blocking_.entries(overlay->innermost_handover()) - 1) * (start + own_last_store_);
    // Tiles that load for themselves sometimes all ask at once.
    if (!shares_loads_ && (pace_ == Engine::Matrix || !turns.has_several))
      computing = soft_max(computing, std::min(dram, computing), constants_.burst_sharpness);
    const double moving =
        std::max({usage_.port_cycles, usage_.link_cycles, usage_.busy(Engine::Dma), relay_cycles_});
    const double in_turn = (turns.has_several ? start : 0) + turns.cycles +
                           (turns.ends_on_dram ? 0 : last_store_after(last_step_));
    const double longest = std::max({start + computing + last_store_after(first_queue_),
                                     first_latency_ + moving + last_step_, in_turn,
                                     first_latency_ + std::max(dram, dram_path(dram, turns))});
    const double all =
        usage_.busy(Engine::Matrix) + usage_.busy(Engine::Vector) + dram + usage_.port_cycles;
    usage_.cycles = machine_.launch_cycles + longest + last_latency_ +
                    constants_.interference * std::max(all - longest, 0.0);
  }

  const MeshConstants& constants_;
  const MappedStage& stage_;
  const Program& program_;
  const MachineSpec& machine_;
  const NetworkSpec& network_;
  const Blocking& blocking_;
  const TileSample::Tile& tile_;
  double dram_rate_;
  double trip_cycles_;  ///< For an empty message to cross half the mesh.
  double request_cycles_;
  std::vector<Totals> totals_;
  std::vector<double> held_cycles_;  ///< By buffer: the time of those that read it.
  std::vector<Usage> by_scope_;
  std::vector<ScopeCost> costs_;
  double results_ = inf;  ///< How many accumulators of the outermost reduction the tile finishes.
  Usage usage_;
  bool shares_loads_ = false;
  Engine pace_ = Engine::Matrix;  ///< The busier engine.
  double waits_ = 0;              ///< Cycles for which it idles.
  double burst_cycles_ = 0, ahead_cycles_ = 0, longest_reduce_ = 0, column_bytes_ = 0;
  double covered_cycles_ = inf;  ///< The work that the blocks in flight give.
  double store_backlog_ = 0, relay_cycles_ = 0, dram_latency_ = 0;
  int masked_scope_ = kNone;  ///< If not kNone, `lockstep_` has its loop's time and traffic.
  Lockstep lockstep_;
  double bytes_in_ = 0, bytes_out_ = 0, stored_locally_ = 0;
  double first_latency_ = 0, first_queue_ = 0, first_bytes_ = 0;
  double own_last_store_ = 0, last_step_ = 0, last_store_ = 0, last_stored_bytes_ = 0,
         last_latency_ = 0;
};

}  // namespace

Estimate model_mesh(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile, const MeshConstants& constants) {
  return MeshModel(stage, blocking, tile, constants).run();
}

}  // namespace kintile::mesh
