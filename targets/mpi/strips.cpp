#include "targets/mpi/strips.h"

#include <numeric>

#include "machine/cpu.h"
#include "targets/mpi/rank_model.h"

namespace kintile::mpi {
namespace {

class StripCutter {
 public:
  StripCutter(const StagePlan& stage, const Trace& trace, int tile, int threads)
      : stage_(stage),
        program_(stage.program),
        trace_(trace),
        tile_(trace.tiles[tile]),
        threads_(threads) {}

  Strips run() const {
    Strips strips{{}, std::vector(tile_.tasks.size(), kNone)};
    std::map<StripLoop, int> known;
    for (size_t at = 0; at < tile_.tasks.size();) {
      if (tile_.tasks[at].kind != Task::Kind::Compute) {
        ++at;
        continue;
      }
      const auto [entry, is_new] = known.emplace(choose_loop(std::span(tile_.tasks).subspan(at)),
                                                 static_cast<int>(known.size()));
      const auto& [loop, number] = *entry;
      if (is_new) strips.loops.emplace_back(loop).is_scratch = find_scratch(loop);
      strips.loop_at[at] = number;
      at += loop.positions.size();
    }
    return strips;
  }

 private:
  BoxView box_of(const Task& task) const { return trace_.box_of(task, program_); }

  /// For as many of the first tasks as keep a common variable. It has no scratch buffers yet.
  StripLoop choose_loop(std::span<const Task> tasks) const {
    constexpr int64_t kLeastExtent = 16;
    const BoxView first = box_of(tasks[0]);
    VarSet common = ~VarSet{0};
    std::vector<int> positions;
    for (const Task& task : tasks) {
      // Within one pass over the code, no slot is used for two blocks.
      if (task.kind != Task::Kind::Compute ||
          (!positions.empty() && task.position <= positions.back()))
        break;
      VarSet shared = 0;
      for (const int var : Members{common & program_.code[task.position].as<Compute>()->kept}) {
        if (first[var].size() >= kLeastExtent && box_of(task)[var] == first[var])
          shared |= bit(var);
      }
      if (shared == 0) break;
      common = shared;
      positions.push_back(task.position);
    }
    if (positions.empty()) return {{tasks[0].position}};
    tasks = tasks.first(positions.size());
    const int var = choose_var(tasks, common);
    return {std::move(positions), var, choose_size(tasks, var)};
  }

  /// The longest; but one that runs along vector lanes only if no other is long enough.
  int choose_var(std::span<const Task> tasks, VarSet choices) const {
    const auto merit = [&](int var) {
      const auto along_lanes = [&](const Task& task) {
        return stage_.layout.tilings[task.position].lane_var() == var;
      };
      const int64_t extent = box_of(tasks[0])[var].size();
      return std::pair(extent >= 2 * kStripRows && std::ranges::none_of(tasks, along_lanes),
                       extent);
    };
    int best = kNone;
    for (const int var : Members{choices})
      best = best == kNone || merit(var) > merit(best) ? var : best;
    return best;
  }

  /// Short enough to give each thread a strip, and long enough to be worth a call.
  int64_t choose_size(std::span<const Task> tasks, int var) const {
    constexpr double kLeastStripCycles = 3e4;
    int64_t grain = 1;
    double cycles = 0;
    for (const Task& task : tasks) {
      grain = std::lcm(grain, grain_of(task.position, var));
      cycles += task.cycles;
    }
    const int64_t extent = box_of(tasks[0])[var].size();
    const auto worthwhile = static_cast<int64_t>(static_cast<double>(extent) *
                                                 std::min(kLeastStripCycles / cycles, 1.0));
    return round_up(std::max(std::min(kStripRows, ceil_div(extent, threads_)), worthwhile), grain);
  }

  /// Strips must start at multiples of this, to keep panels and register blocks whole.
  int64_t grain_of(int position, int var) const {
    const RegisterTiling& tiling = stage_.layout.tilings[position];
    const Compute& compute = *program_.code[position].as<Compute>();
    int64_t grain = tiling.lane_var() == var ? host_cpu().lanes : 1;
    if (compute.is_contraction())
      grain *= tiling.lane_var() == var ? tiling.vectors : tiling.m == var ? tiling.rows : 1;
    const auto keep_panels = [&](int buffer) {
      if (buffer != kNone)
        grain = std::lcm(grain, std::max<int64_t>(panel_width(stage_, buffer, var), 1));
    };
    for (const auto& [node, buffer] : compute.operands) keep_panels(buffer);
    for (const int buffer : {compute.out, compute.term_out(), compute.carry()}) keep_panels(buffer);
    return grain;
  }

  std::vector<bool> find_scratch(const StripLoop& loop) const {
    std::vector<bool> is_scratch(program_.buffers.size());
    if (loop.var == kNone) return is_scratch;
    is_scratch.flip();
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const Instruction& instruction = program_.code[at];
      if (instruction.as<Alloc>()) continue;
      const bool is_inside = std::ranges::count(loop.positions, at) > 0;
      for (const std::vector<int>& buffers : {reads_of(instruction), writes_of(instruction)}) {
        for (const int buffer : buffers) {
          if (!is_inside || program_.buffers[buffer].scope != instruction.scope)
            is_scratch[owner_of(stage_, buffer)] = false;
        }
      }
    }
    for (int buffer = 0; buffer < std::ssize(is_scratch); ++buffer)
      is_scratch[buffer] = is_scratch[owner_of(stage_, buffer)];
    return is_scratch;
  }

  const StagePlan& stage_;
  const Program& program_;
  const Trace& trace_;
  const TileTrace& tile_;
  int64_t threads_;
};

}  // namespace

Strips cut_strips(const StagePlan& stage, const Trace& trace, int tile, int threads) {
  return StripCutter(stage, trace, tile, threads).run();
}

int64_t panel_width(const StagePlan& stage, int buffer, int var) {
  const BufferLayout& layout = stage.layout.buffers[buffer];
  return layout.panel_width != 0 &&
                 has(stage.program.buffers[buffer].axes[layout.lane_axis].form.vars(), var)
             ? layout.panel_width
             : 0;
}

}  // namespace kintile::mpi
