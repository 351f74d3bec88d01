#include "targets/cpu/pieces.h"

#include <cmath>
#include <deque>

namespace kintile::cpu {
namespace {

/// Starting a piece takes a few thousand cycles, and finds its first blocks cold.
constexpr double kLeastCycles = 200'000;
constexpr double kSmallestShare = 1.0 / 16;
/// Of what is left, so that a core of half the speed still ends its first piece in time.
constexpr double kShareOfRest = 1.0 / 3;

/// The outermost loops of the variables that a work item may be cut along.
std::vector<Loop> loops_to_cut(const MappedStage& stage) {
  const std::vector<Instruction>& code = stage.program.code;
  std::vector<Loop> loops;
  for (const Loop& loop : stage.nest.loops) {
    const auto is_inside = [&](const Instruction& at) {
      const bool is_free =
          at.as<Alloc>() || at.as<LoopBegin>() || at.as<LoopEnd>() ||
          (at.as<Load>() && stage.layout.buffers[at.as<Load>()->buffer].in_place != kNone);
      return is_free || stage.program.scopes[at.scope].innermost[loop.var] != kNone;
    };
    if (stage.nest.first_loop(loop.var) == &loop && loop.rotation.empty() && !loop.block_cyclic &&
        !has(stage.source.reduced | stage.source.whole, loop.var) &&
        std::ranges::all_of(code, is_inside))
      loops.push_back(loop);
  }
  return loops;
}

/// Only the order of magnitude matters.
double rough_cycles(const Program& program, const Box& box) {
  constexpr double kProductsEachCycle = 32, kBytesEachCycle = 8;
  double most = 0;
  for (const Instruction& instruction : program.code) {
    if (const auto* compute = instruction.as<Compute>())
      most = std::max(most, volume(box, compute->vars()) / kProductsEachCycle);
    if (const Window* window = window_of(instruction)) {
      const Buffer& buffer = program.buffers[window->buffer];
      most = std::max(most, volume(box, buffer.vars) *
                                static_cast<double>(element_bytes(buffer.type)) / kBytesEachCycle);
    }
  }
  return most;
}

/// Cuts about `share` off the first item. False if it is a single block.
bool cut_first(std::deque<WorkItem>& items, const std::vector<Loop>& loops, double share) {
  for (const Loop& loop : loops) {
    Range& range = items.front().box[loop.var];
    const int64_t blocks = ceil_div(range.size(), loop.size);
    if (blocks < 2) continue;
    const int64_t taken =
        std::clamp<int64_t>(std::llround(share * static_cast<double>(blocks)), 1, blocks - 1);
    WorkItem first = items.front();
    first.box[loop.var].end = range.begin += taken * loop.size;
    items.push_front(std::move(first));
    return true;
  }
  return false;
}

std::vector<TileWork> pieces_of(const Program& program, const std::vector<Loop>& loops,
                                const TileWork& work) {
  const auto cycles = [&](const WorkItem& item) { return rough_cycles(program, item.box); };
  double left = 0;
  for (const WorkItem& item : work.items) left += cycles(item);
  const double least = std::max(kLeastCycles, left * kSmallestShare);
  std::vector<TileWork> pieces;
  for (std::deque<WorkItem> rest(work.items.begin(), work.items.end()); !rest.empty();) {
    const double wanted = left < 2 * least ? inf : std::max(left * kShareOfRest, least);
    TileWork& piece = pieces.emplace_back(TileWork{work.coords, {}});
    for (double got = 0; !rest.empty() && got < 0.67 * wanted; rest.pop_front()) {
      while (got + cycles(rest.front()) > 1.5 * wanted &&
             cut_first(rest, loops, (wanted - got) / cycles(rest.front()))) {
      }
      got += cycles(rest.front());
      left -= cycles(rest.front());
      piece.items.push_back(std::move(rest.front()));
    }
  }
  return pieces;
}

}  // namespace

std::vector<std::vector<TileWork>> cut_into_pieces(const MappedStage& stage) {
  const std::vector<TileWork>& tiles = stage.mapping.tiles;
  if (tiles.size() == 1) return {tiles};
  const std::vector<Loop> loops = loops_to_cut(stage);
  std::vector<std::vector<TileWork>> pieces;
  pieces.reserve(tiles.size());
  for (const TileWork& work : tiles) pieces.push_back(pieces_of(stage.program, loops, work));
  return pieces;
}

}  // namespace kintile::cpu
