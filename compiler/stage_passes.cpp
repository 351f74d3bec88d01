#include "compiler/stage_passes.h"

namespace kintile {
namespace {

/// A mapping of a large mesh takes megabytes.
constexpr size_t kMostKeptMappings = 64;

/// Tiles that have one place on an axis may differ on another, as `Tiles` snakes through a group.
std::optional<Refusal> check_rotations(const Program& program, const Nest& nest,
                                       const Mapping& mapping) {
  for (const Instruction& instruction : program.code) {
    const auto* reduce = instruction.as<Reduce>();
    for (int scope = instruction.scope; reduce && scope != 0;
         scope = program.scopes[scope].parent) {
      const Loop& loop = nest.loops[program.scopes[scope].loop];
      if (loop.rotation.empty()) continue;
      const auto first_shard = [&](int tile) {
        return mapping.first_shard(loop, mapping.tiles[tile].coords);
      };
      for (const std::vector<int>& group : reduction_groups(mapping, reduce->vars)) {
        if (std::ranges::count(group, first_shard(group[0]), first_shard) == std::ssize(group))
          continue;
        return illegal(
            nest.directives[loop.rotated_by],
            "tiles that combine '{}' would be at different blocks; rotate over the same axes "
            "that the dims are distributed over, or not at all",
            program.buffers[reduce->buffer].name);
      }
    }
  }
  return {};
}

}  // namespace

StagePasses::StagePasses(const Target& target, const Pipeline& pipeline, size_t stage,
                         DType float_type, const Directives& place_calls, std::vector<Nest> nests)
    : target_(target),
      pipeline_(pipeline),
      stage_(stage),
      float_type_(float_type),
      place_calls_(place_calls),
      nests_(std::move(nests)) {}

OrRefusal<std::shared_ptr<const DistributedStage>> StagePasses::distribute(const Nest& nest,
                                                                           const Program& program) {
  if (distributed_.size() > kMostKeptMappings) distributed_.clear();
  std::shared_ptr<const DistributedStage>& known = distributed_[mapping_key(nest, program)];
  if (known) return known;
  OrRefusal<Mapping> mapping = map_stage(stage(), nest, target_, program.graph, mask_of(program));
  if (!mapping) return mapping.refusal();
  DistributedStage distributed{std::move(*mapping), {}};
  if (!place_calls_.empty()) {
    std::vector<Nest> nests = nests_;
    nests.resize(pipeline_.stages.size(), nest);
    distributed.placements = place_tensors(pipeline_, place_calls_, nests, target_);
  }
  return known = std::make_shared<const DistributedStage>(std::move(distributed));
}

OrRefusal<CompiledStage> StagePasses::run(const Nest& nest, bool is_frugal) {
  std::shared_ptr<const LoweredStage>& lowered = lowered_[{LoweringKey(nest), is_frugal}];
  if (!lowered) {
    auto made = lower_stage(pipeline_, stage(), nest, target_, float_type_, is_frugal);
    if (!made) return made.refusal();
    lowered = std::make_shared<const LoweredStage>(std::move(*made));
  }
  const Program& program = lowered->program;

  auto mapped = distribute(nest, program);
  if (!mapped) return mapped.refusal();
  const std::shared_ptr<const DistributedStage>& distributed = *mapped;
  if (auto refusal = check_rotations(program, nest, distributed->mapping)) return *refusal;

  std::shared_ptr<const Layout>& layout =
      layouts_[{lowered.get(), nest.registers,
                place_calls_.empty() ? std::nullopt : std::optional(mapping_key(nest, program))}];
  if (!layout) {
    const auto resident = [&](const Window& window) {
      return is_resident(window, distributed->mapping, distributed->placements);
    };
    layout = std::make_shared<const Layout>(
        target_.choose_layout({pipeline_, nest, program, lowered->prices, resident}));
  }
  return CompiledStage{lowered, distributed, layout};
}

MappedStage StagePasses::view(const Nest& nest, const CompiledStage& compiled) const {
  const auto& [lowered, distributed, layout] = compiled;
  return {
      pipeline_, stage(),          distributed->placements, target_.spec(),       target_.traits(),
      nest,      lowered->program, lowered->prices,         distributed->mapping, *layout};
}

}  // namespace kintile
