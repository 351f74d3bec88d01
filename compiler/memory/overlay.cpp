#include "compiler/memory/overlay.h"

#include <numeric>

namespace kintile {

Overlay::Overlay(const Program& program, const Layout& layout, std::vector<double> bytes)
    : offsets_(bytes.size()) {
  std::vector<Range> live;
  live.reserve(bytes.size());
  for (size_t at = 0; at < bytes.size(); ++at) {
    live.push_back(program.buffers[at].live);
    if (const int owner = layout.buffers[at].replaces; owner != kNone)
      live[owner].end = std::max(live[owner].end, live[at].end);
  }
  const auto may_share = [&](int a, int b) {
    const int scope = program.buffers[a].scope;
    const bool in_one_body = scope == program.buffers[b].scope && scope != 0 &&
                             std::ranges::count(program.scopes, scope, &Scope::parent) == 0;
    return !live[a].empty() && !live[b].empty() && live[a].clipped_to(live[b]).empty() &&
           !in_one_body;
  };
  std::vector<int> order(bytes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int buffer) { return bytes[buffer]; });
  std::vector<int> placed;  // By offset.
  for (const int buffer : order) {
    if (bytes[buffer] == 0) break;
    double& offset = offsets_[buffer];
    const auto meets = [&](int other) {
      return offset < offsets_[other] + bytes[other] && offsets_[other] < offset + bytes[buffer];
    };
    for (const int other : placed) {
      if (meets(other) && !may_share(buffer, other)) offset = offsets_[other] + bytes[other];
    }
    for (const int other : placed) {
      if (!meets(other)) continue;
      int common = program.buffers[other].scope;
      while (!program.is_within(program.buffers[buffer].scope, common))
        common = program.scopes[common].parent;
      if (handover_ == kNone || program.scopes[common].depth > program.scopes[handover_].depth)
        handover_ = common;
    }
    placed.insert(
        std::ranges::upper_bound(placed, offset, {}, [&](int other) { return offsets_[other]; }),
        buffer);
    total_ = std::max(total_, offset + bytes[buffer]);
  }
}

}  // namespace kintile
