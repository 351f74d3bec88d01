#include "dsl/arrays.h"
#include "graph/passes/passes.h"
#include "support/integers.h"

namespace kintile::graph {

int64_t bytes_of(const SizedBuffer& buffer) {
  return element_count(buffer.shape) * element_bytes(buffer.type);
}

void drop_unused_steps(SizedGraph& graph) {
  std::vector<bool> is_read(graph.buffers.size());
  for (const View& result : graph.results) is_read[result.buffer] = true;
  const auto is_wanted = [&](const View& view) {
    return is_read[view.buffer] && element_count(view.shape) > 0;
  };
  std::vector<Step> kept;
  for (size_t at = graph.steps.size(); at-- > 0;) {
    Step& step = graph.steps[at];
    // A step without results is a framework's assertion.
    if (!step.outputs.empty() && std::ranges::none_of(step.outputs, is_wanted)) continue;
    for (const View& view : step.inputs) is_read[view.buffer] = true;
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  graph.steps = std::move(kept);
}

std::vector<Lifetime> lifetimes_of(const SizedGraph& graph) {
  std::vector<Lifetime> lifetimes(graph.buffers.size());
  for (int at = 0; at < std::ssize(graph.steps); ++at) {
    for (const std::vector<View>* views : {&graph.steps[at].inputs, &graph.steps[at].outputs}) {
      for (const View& view : *views) {
        Lifetime& lifetime = lifetimes[view.buffer];
        lifetime = {lifetime.first == kNone ? at : lifetime.first, at};
      }
    }
  }
  return lifetimes;
}

Arena reuse_buffers(const SizedGraph& graph) {
  constexpr int64_t kCacheLine = 64;
  std::vector<Lifetime> lifetimes = lifetimes_of(graph);
  for (const View& result : graph.results) lifetimes[result.buffer] = {};
  std::multimap<int, int> by_start;
  for (int at = 0; at < std::ssize(graph.buffers); ++at) {
    if (graph.buffers[at].origin == Origin::Computed && lifetimes[at].first != kNone)
      by_start.emplace(lifetimes[at].first, at);
  }
  const auto room = [&](int buffer) {
    return round_up(bytes_of(graph.buffers[buffer]) + 1, kCacheLine);
  };
  Arena arena{.offsets = std::vector<int64_t>(graph.buffers.size(), kNone)};
  std::map<int64_t, int> live;  // By offset.
  // The lowest gap that fits is the likeliest to be in the cache still.
  for (const auto& [step, buffer] : by_start) {
    std::erase_if(
        live, [&, now = step](const auto& entry) { return lifetimes[entry.second].last < now; });
    int64_t offset = 0;
    for (const auto& [start, other] : live) {
      if (start - offset >= room(buffer)) break;
      offset = start + room(other);
    }
    live[arena.offsets[buffer] = offset] = buffer;
    arena.bytes = std::max(arena.bytes, offset + room(buffer));
  }
  return arena;
}

}  // namespace kintile::graph
