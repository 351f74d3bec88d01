#include "compiler/memory/fit.h"

namespace kintile {
namespace {

struct Remedy {
  int directive = kNone;
  int64_t size = 0;
  double kept_fraction = 0;
};

/// The tile call that has to shrink least.
Remedy find_remedy(const MappedStage& stage) {
  Remedy best;
  for (const Loop& loop : stage.nest.loops) {
    const auto* call =
        loop.directive == kNone ? nullptr : stage.nest.directives[loop.directive].as<TileCall>();
    if (!call) continue;
    Nest nest = stage.nest;
    const MappedStage resized = stage.with(nest);
    const int64_t now = call->size.value_or(kWhole);
    int64_t fits = 0;
    for (int64_t too_large = now; too_large - fits > 1;) {
      const int64_t size = (fits + too_large) / 2;
      nest.resize(stage.program.graph, loop.directive, size);
      (Blocking(resized).sram_bytes() <= static_cast<double>(stage.traits.memory_bytes)
           ? fits
           : too_large) = size;
    }
    const double kept_fraction = static_cast<double>(fits) /
                                 static_cast<double>(std::min(now, stage.mapping.spans[loop.var]));
    if (kept_fraction > best.kept_fraction) best = {loop.directive, fits, kept_fraction};
  }
  return best;
}

std::string advice_without_remedy(const MappedStage& stage) {
  std::vector<std::string> calls;
  for (size_t var = 0; var < stage.mapping.spans.size(); ++var) {
    if (has(stage.nest.looped, static_cast<int>(var)) || stage.mapping.spans[var] <= 1) continue;
    calls.push_back(fmt::format("tile({})", stage.program.graph.vars[var].dim));
  }
  if (stage.placements.bytes() >= stage.traits.memory_bytes)
    return "the placed tensors alone fill it; spread them over more tiles, or leave them in DRAM";
  if (!calls.empty()) return fmt::format("some dims are held whole; add {}", join(calls, " or "));
  const auto shrinkable = [&](const Loop& loop) {
    return std::min(loop.size, stage.mapping.spans[loop.var]) > 1;
  };
  if (std::ranges::any_of(stage.nest.loops, shrinkable))
    return "no single size makes it fit; leave the sizes open";
  return "its blocks are single elements already, so it needs a machine with more SRAM";
}

/// Lists the buffers, and names a change that would fit.
Refusal explain_overflow(const MappedStage& stage) {
  constexpr size_t kMostListed = 6;
  const Blocking blocking(stage);
  std::vector<std::pair<double, std::string>> lines;
  for (const Placement& placement : stage.placements.list) {
    const auto bytes = static_cast<double>(placement.bytes);
    lines.emplace_back(bytes,
                       fmt::format("{}  placed, {}", stage.pipeline.tensors[placement.tensor].name,
                                   bytes_text(bytes)));
  }
  for (int buffer = 0; buffer < std::ssize(stage.program.buffers); ++buffer) {
    const BufferMemory memory = memory_of(stage, blocking, buffer);
    if (memory.num_stages == 0 || stage.layout.buffers[buffer].replaces != kNone) continue;
    lines.emplace_back(memory.bytes(),
                       fmt::format("{}  {} x {}", stage.program.buffers[buffer].name,
                                   memory.num_stages, bytes_text(memory.slot_bytes)));
  }
  std::ranges::stable_sort(lines, std::greater(), &std::pair<double, std::string>::first);
  if (lines.size() > kMostListed) {
    lines.resize(kMostListed);
    lines.emplace_back(0, "...");
  }

  const Remedy remedy = find_remedy(stage);
  const Directives& directives = stage.nest.directives;
  std::string subject = "the schedule";
  if (remedy.directive != kNone) {
    subject = describe(directives[remedy.directive]);
  } else if (stage.placements.bytes() >= stage.traits.memory_bytes) {
    subject = describe(stage.placements.list.back().directive);
  } else if (const auto own = std::ranges::find(directives, false, &Directive::is_derived);
             own != directives.end()) {
    subject = describe(*own);
  }
  const Coord tile = stage.mapping.tiles.empty() ? Coord{0, 0} : stage.mapping.tiles[0].coords.tile;
  return too_large(
      "{} does not fit on {}: tile {} needs {} of SRAM and has {}\n  {}\n  {}", subject,
      stage.machine.name, to_string(tile), bytes_text(blocking.sram_bytes()),
      bytes_text(static_cast<double>(stage.traits.memory_bytes)),
      join_as(
          lines, [](const auto& line) { return line.second; }, "\n  "),
      remedy.directive == kNone
          ? advice_without_remedy(stage)
          : fmt::format("the largest size for {} that fits is {}",
                        directives[remedy.directive].as<TileCall>()->dim, remedy.size));
}

}  // namespace

std::optional<Refusal> check_fit(const MappedStage& stage, const Blocking& blocking) {
  if (memory_overflow(stage, blocking) > 1) return explain_overflow(stage);
  for (const Instruction& instruction : stage.program.code) {
    const auto* compute = instruction.as<Compute>();
    const Extents extents = blocking.extents_in(instruction.scope);
    for (const int var : Members{compute ? compute->vars() : 0}) {
      if (extents[var] <= kMaxBlockExtent) continue;
      return too_large("a block has {} elements along '{}', and the limit is {}; tile that dim",
                       extents[var], stage.program.graph.vars[var].dim, kMaxBlockExtent);
    }
  }
  return {};
}

}  // namespace kintile
