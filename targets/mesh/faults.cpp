#include "targets/mesh/faults.h"

namespace kintile::mesh {
namespace {

std::string tile_text(const Plan& plan, int tile) {
  return "tile " + to_string(plan.machine.spec().coord_of(tile));
}

/// "k[0:128, 0:64] (ring.cpp:12: rotate(j, Tiles))"
std::string block_text(const StagePlan& stage, const Trace& trace, const Transfer& transfer) {
  const Program& program = stage.program;
  const Buffer& buffer = program.buffers[transfer.buffer];
  const auto range_text = [](Range range) { return fmt::format("{}:{}", range.begin, range.end); };
  const std::string block =
      fmt::format("{}[{}]", buffer.name, join_as(trace.region_of(transfer, program), range_text));
  const int cause = cause_of(stage, transfer);
  return cause == kNone ? block
                        : fmt::format("{} ({})", block, describe(stage.nest.directives[cause]));
}

std::vector<int> parties_of(const Transfer& transfer) {
  std::vector<int> tiles = transfer.senders;
  tiles.insert(tiles.end(), transfer.receivers.begin(), transfer.receivers.end());
  return tiles;
}

int find_task(const Trace& trace, int tile, int transfer) {
  const std::vector<Task>& tasks = trace.tiles[tile].tasks;
  const auto found = std::ranges::find(tasks, transfer, &Task::transfer);
  return found == tasks.end() ? kNone : static_cast<int>(found - tasks.begin());
}

std::string_view verb(const Transfer& transfer, int tile) {
  return std::ranges::count(transfer.senders, tile) > 0 ? "send" : "receive";
}

}  // namespace

void check_sram(const Plan& plan, const StagePlan& stage, const Trace& trace) {
  const int64_t capacity = plan.machine.sram_bytes();
  if (plan.traits().shared_memory) return;
  for (int tile = 0; tile < std::ssize(trace.tiles); ++tile) {
    for (const Use& use : trace.tiles[tile].uses) {
      const int64_t end = stage.memory[use.buffer].slot_offset(use.slot + 1);
      if (end <= capacity) continue;
      fail<RunError>(
          "SRAM overflow on {}: slot {} of '{}' ends at byte {}, and the tile has {} bytes",
          tile_text(plan, tile), use.slot, stage.program.buffers[use.buffer].name, end, capacity);
    }
  }
}

void check_messages(const Plan& plan, const StagePlan& stage, const Trace& trace) {
  std::vector<size_t> joined(trace.transfers.size());
  for (const TileTrace& tile : trace.tiles) {
    for (const Task& task : tile.tasks) {
      if (task.transfer != kNone) ++joined[task.transfer];
    }
  }
  for (int at = 0; at < std::ssize(joined); ++at) {
    const Transfer& transfer = trace.transfers[at];
    if (joined[at] == transfer.senders.size() + transfer.receivers.size()) continue;
    std::vector<int> parties = parties_of(transfer);
    std::ranges::stable_partition(parties,
                                  [&](int tile) { return find_task(trace, tile, at) != kNone; });
    const std::string waiting =
        joined[at] == 0 ? ""
                        : fmt::format(", and {} waits to {} it", tile_text(plan, parties[0]),
                                      verb(transfer, parties[0]));
    fail<RunError>("dropped message: {} never {}s {}{}", tile_text(plan, parties.back()),
                   verb(transfer, parties.back()), block_text(stage, trace, transfer), waiting);
  }
}

void report_deadlock(const Plan& plan, const StagePlan& stage, const Trace& trace,
                     const std::function<bool(int, int)>& is_posted,
                     const std::function<bool(int, int)>& is_done) {
  constexpr size_t kMostLines = 12;
  // Tasks wait only for earlier ones, so a tile's first unfinished task has reached its transfer.
  const auto stuck_at = [&](int tile) {
    int task = 0;
    while (task < std::ssize(trace.tiles[tile].tasks) && is_done(tile, task)) ++task;
    return task < std::ssize(trace.tiles[tile].tasks) ? trace.tiles[tile].tasks[task].transfer
                                                      : kNone;
  };
  int tile = 0;
  while (stuck_at(tile) == kNone) ++tile;
  std::vector<std::string> lines;
  for (std::set<int> seen; seen.insert(tile).second && lines.size() < kMostLines;) {
    const int stuck = stuck_at(tile);
    const Transfer& transfer = trace.transfers[stuck];
    const std::vector<int> parties = parties_of(transfer);
    const int late = *std::ranges::find_if(
        parties, [&](int other) { return !is_posted(other, find_task(trace, other, stuck)); });
    lines.push_back(fmt::format("{} waits for {} to {} {}", tile_text(plan, tile),
                                tile_text(plan, late), verb(transfer, late),
                                block_text(stage, trace, transfer)));
    tile = late;
  }
  fail<RunError>("deadlock:\n  {}", join(lines, "\n  "));
}

}  // namespace kintile::mesh
