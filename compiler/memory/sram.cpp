#include "compiler/memory/sram.h"

#include <cmath>

namespace kintile {
namespace {

/// An odd number of cache lines, so that a column spreads over all the cache's sets.
int64_t skewed(int64_t elements, DType type) {
  const int64_t line = 64 / element_bytes(type);
  return elements <= line ? elements : (ceil_div(elements, line) | 1) * line;
}

double bytes_with(const MappedStage& stage, const Nest& nest) {
  const MappedStage changed{stage.pipeline, stage.placements, stage.machine, nest,
                            stage.program,  stage.mapping,    stage.layout};
  return Blocking(changed).sram_bytes();
}

struct Remedy {
  int directive = kNone;
  int64_t size = 0;
  double kept_share = 0;
};

/// The tile call that has to shrink least.
Remedy find_remedy(const MappedStage& stage) {
  Remedy best;
  for (const Loop& loop : stage.nest.loops) {
    const auto* call =
        loop.directive == kNone ? nullptr : stage.nest.directives[loop.directive].as<TileCall>();
    if (!call) continue;
    Nest nest = stage.nest;
    const int64_t now = call->size.value_or(kWhole);
    int64_t fits = 0;
    for (int64_t too_large = now; too_large - fits > 1;) {
      const int64_t size = (fits + too_large) / 2;
      nest.resize(stage.program.graph, loop.directive, size);
      (bytes_with(stage, nest) <= static_cast<double>(stage.machine.sram_bytes) ? fits
                                                                                : too_large) = size;
    }
    const double kept_share = static_cast<double>(fits) /
                              static_cast<double>(std::min(now, stage.mapping.spans[loop.var]));
    if (kept_share > best.kept_share) best = {loop.directive, fits, kept_share};
  }
  return best;
}

std::string advice_without_remedy(const MappedStage& stage) {
  std::vector<std::string> calls;
  for (size_t var = 0; var < stage.mapping.spans.size(); ++var) {
    if (has(stage.nest.looped, static_cast<int>(var)) || stage.mapping.spans[var] <= 1) continue;
    calls.push_back(fmt::format("tile({})", stage.program.graph.vars[var].dim));
  }
  if (stage.placements.bytes() >= stage.machine.sram_bytes)
    return "the placed tensors alone fill it; spread them over more tiles, or leave them in DRAM";
  if (!calls.empty()) return fmt::format("some dims are held whole; add {}", join(calls, " or "));
  const auto shrinkable = [&](const Loop& loop) {
    return std::min(loop.size, stage.mapping.spans[loop.var]) > 1;
  };
  if (std::ranges::any_of(stage.nest.loops, shrinkable))
    return "no single size makes it fit; leave the sizes open";
  return "its blocks are single elements already, so it needs a machine with more SRAM";
}

}  // namespace

Blocking::Blocking(const MappedStage& stage) : stage_(stage) {
  Extents extents{};
  std::ranges::copy(stage.mapping.spans, extents.begin());
  for (const Loop& loop : stage.nest.loops) {
    const int64_t shards = stage.mapping.shard_count(loop);
    const int64_t shard = ceil_div(extents[loop.var], shards);
    trips_.push_back(shards * ceil_div(shard, loop.size * stage.mapping.cyclic_parts(loop)));
    blocks_.push_back(extents[loop.var] = std::min(shard, loop.size));
  }
  num_stages_.reserve(stage.program.buffers.size());
  for (const Buffer& buffer : stage.program.buffers)
    num_stages_.push_back(
        static_cast<int>(std::clamp<double>(entries(buffer.scope), 1, buffer.num_stages)));
  fit_buffering();
  for (size_t at = 0; at < num_stages_.size(); ++at) {
    if (stage.layout.buffers[at].replaces != kNone)
      num_stages_[at] = num_stages_[stage.layout.buffers[at].replaces];
  }
}

void Blocking::fit_buffering() {
  const Program& program = stage_.program;
  std::vector<std::tuple<int, double, int>> spare;
  sram_bytes_ = static_cast<double>(stage_.placements.bytes());
  for (int at = 0; at < std::ssize(program.buffers); ++at) {
    if (stage_.layout.buffers[at].replaces != kNone) continue;
    const BufferMemory memory = memory_of(stage_, *this, at);
    sram_bytes_ += memory.bytes();
    if (program.buffers[at].may_give_way && memory.num_stages > 1)
      spare.emplace_back(program.scopes[program.buffers[at].scope].depth, memory.slot_bytes, at);
  }
  const auto capacity = static_cast<double>(stage_.machine.sram_bytes);
  if (sram_bytes_ <= capacity) return;
  std::ranges::sort(spare);
  const std::pair wanted(num_stages_, sram_bytes_);
  for (const auto& [depth, bytes, buffer] : spare) {
    // Small buffers free too little to be worth a wait.
    if (sram_bytes_ <= capacity || bytes < capacity / 256) continue;
    sram_bytes_ -= bytes * (std::exchange(num_stages_[buffer], 1) - 1);
  }
  if (sram_bytes_ > capacity) std::tie(num_stages_, sram_bytes_) = wanted;
}

Extents Blocking::extents_in(int scope) const {
  const std::vector<int>& innermost = stage_.program.scopes[scope].innermost;
  Extents extents;  // Not cleared: the search makes millions of these.
  for (size_t var = 0; var < innermost.size(); ++var) {
    extents[var] = innermost[var] == kNone ? stage_.mapping.spans[var] : blocks_[innermost[var]];
  }
  return extents;
}

double Blocking::entries(int scope) const {
  auto count = static_cast<double>(stage_.mapping.most_items);
  for (; scope != 0; scope = stage_.program.scopes[scope].parent)
    count *= static_cast<double>(trips_[stage_.program.scopes[scope].loop]);
  return count;
}

BufferMemory memory_of(const MappedStage& stage, const Blocking& blocking, int buffer) {
  constexpr double kLargestStride = 0x1p60;
  const Buffer& block = stage.program.buffers[buffer];
  const BufferLayout& layout = stage.layout.buffers[buffer];
  BufferMemory memory;
  if (layout.in_place != kNone) return memory;
  const Extents extents = blocking.extents_in(block.scope);
  const auto extent_of = [&](int axis) { return block.axes[axis].form.extent(extents); };

  double elements = 1;
  if (layout.lane_axis != kNone) {
    const int64_t row = extent_of(layout.lane_axis);
    memory.strides[layout.lane_axis] = 1;
    elements = static_cast<double>(layout.panel_width != 0     ? layout.panel_width
                                   : stage.machine.has_cores() ? skewed(row, layout.type)
                                                               : row);
  }
  for (int axis = static_cast<int>(block.axes.size()); axis-- > 0;) {
    if (axis == layout.lane_axis) continue;
    memory.strides[axis] = static_cast<int64_t>(std::min(elements, kLargestStride));
    elements *= static_cast<double>(extent_of(axis));
  }
  if (layout.panel_width != 0) {
    memory.panel_stride =
        skewed(static_cast<int64_t>(std::min(elements, kLargestStride)), layout.type);
    elements = static_cast<double>(memory.panel_stride) *
               static_cast<double>(ceil_div(extent_of(layout.lane_axis), layout.panel_width));
  }
  const auto alignment = static_cast<double>(alignment_bytes(stage.machine));
  memory.slot_bytes =
      std::ceil(elements * static_cast<double>(element_bytes(layout.type)) / alignment) * alignment;
  memory.num_stages = blocking.num_stages(buffer);
  return memory;
}

void refuse_overflow(const MappedStage& stage) {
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
  } else if (stage.placements.bytes() >= stage.machine.sram_bytes) {
    subject = describe(stage.placements.list.back().directive);
  } else if (const auto own = std::ranges::find(directives, false, &Directive::is_derived);
             own != directives.end()) {
    subject = describe(*own);
  }
  const Coord tile = stage.mapping.tiles.empty() ? Coord{0, 0} : stage.mapping.tiles[0].coords.tile;
  fail<FitError>("{} does not fit on {}: tile {} needs {} of SRAM and has {}\n  {}\n  {}", subject,
                 stage.machine.name, to_string(tile), bytes_text(blocking.sram_bytes()),
                 bytes_text(static_cast<double>(stage.machine.sram_bytes)),
                 join_as(
                     lines, [](const auto& line) { return line.second; }, "\n  "),
                 remedy.directive == kNone
                     ? advice_without_remedy(stage)
                     : fmt::format("the largest size for {} that fits is {}",
                                   directives[remedy.directive].as<TileCall>()->dim, remedy.size));
}

}  // namespace kintile
