#include "targets/mesh/hazards.h"

#include <numeric>

namespace kintile::mesh {
namespace {

struct SlotState {
  std::vector<int> writers;  ///< Several, if the block came in parts.
  std::vector<int> readers;  ///< Since then.
  std::vector<int> before;   ///< What the writers waited for.
};

/// Records a use, and returns the tasks that it waits for.
const std::vector<int>& record(SlotState& slot, Use::Mode mode, int task) {
  if (mode == Use::Mode::Read) {
    slot.readers.push_back(task);
    return slot.writers;
  }
  if (mode != Use::Mode::Append) {
    slot.before.swap(slot.readers.empty() ? slot.writers : slot.readers);
    slot.writers.clear();
    slot.readers.clear();
  }
  slot.writers.push_back(task);
  return slot.before;
}

/// By buffer: the others with which it shares memory.
std::vector<std::vector<int>> overlaid_buffers(const StagePlan& stage) {
  const auto bytes_of = [&](size_t buffer) {
    const BufferMemory& memory = stage.memory[buffer];
    const bool is_own = stage.layout.buffers[buffer].replaces == kNone;
    return Range{memory.offset, memory.slot_offset(is_own ? memory.num_stages : 0)};
  };
  std::vector<std::vector<int>> others(stage.memory.size());
  for (size_t a = 0; a < others.size(); ++a) {
    for (size_t b = 0; b < others.size(); ++b) {
      if (a != b && !bytes_of(a).clipped_to(bytes_of(b)).empty())
        others[a].push_back(static_cast<int>(b));
    }
  }
  return others;
}

}  // namespace

Hazards find_hazards(const Trace& trace, const StagePlan& stage) {
  const Layout& layout = stage.layout;
  const std::vector<std::vector<int>> overlaid = overlaid_buffers(stage);
  Hazards hazards{.first_task = {0}, .first_successor = {0}};
  std::vector<SlotState> num_stages(layout.buffers.size() * kMaxBuffers);
  std::vector<std::pair<int, int>> edges;
  std::vector<int> next;
  for (const TileTrace& tile : trace.tiles) {
    const int first = hazards.first_task.back();
    const auto count = static_cast<int>(tile.tasks.size());
    hazards.first_task.push_back(first + count);
    hazards.waits_for.resize(first + count);
    if (count == 0) continue;
    for (SlotState& slot : num_stages) {
      slot.writers.clear();
      slot.readers.clear();
    }
    edges.clear();
    next.assign(count + 1, 0);
    std::vector<int> tests(tile.test_count);
    const auto add_edge = [&](int earlier, int task) {
      edges.emplace_back(earlier, task);
      ++next[earlier + 1];
      ++hazards.waits_for[first + task];
    };
    for (int task = 0; task < count; ++task) {
      if (const int test = tile.tasks[task].test; test != kNone) tests[test] = task;
      if (const int test = tile.tasks[task].skipped_by; test != kNone) add_edge(tests[test], task);
      for (const Use& use : tile.uses_of(tile.tasks[task])) {
        const int replaced = layout.buffers[use.buffer].replaces;
        const int owner = replaced == kNone ? use.buffer : replaced;
        for (const int earlier :
             record(num_stages[owner * kMaxBuffers + use.slot], use.mode, task)) {
          if (earlier != task) add_edge(earlier, task);
        }
        if (use.mode != Use::Mode::Overwrite && use.mode != Use::Mode::Append) continue;
        for (const int other : overlaid[owner]) {
          for (const SlotState& slot :
               std::span(num_stages).subspan(other * kMaxBuffers, stage.memory[other].num_stages)) {
            for (const int earlier : slot.readers.empty() ? slot.writers : slot.readers)
              add_edge(earlier, task);
          }
        }
      }
    }
    next[0] = static_cast<int>(hazards.successors.size());
    std::partial_sum(next.begin(), next.end(), next.begin());
    hazards.first_successor.insert(hazards.first_successor.end(), next.begin() + 1, next.end());
    hazards.successors.resize(next.back());
    for (const auto& [earlier, later] : edges) hazards.successors[next[earlier]++] = first + later;
  }
  return hazards;
}

}  // namespace kintile::mesh
