// The passes between a stage's Nest and its block sizes, for `make_plan` and the search alike.
#pragma once

#include "compiler/lower/lower.h"
#include "compiler/memory/sram.h"

namespace kintile {

struct DistributedStage {
  Mapping mapping;
  Placements placements;
};

/// What the passes make of one Nest. Nests that a pass cannot tell apart share its result.
struct CompiledStage {
  std::shared_ptr<const LoweredStage> lowered;
  std::shared_ptr<const DistributedStage> distributed;
  std::shared_ptr<const Layout> layout;
};

class StagePasses {
 public:
  /// `nests` are those of the pipeline's first stages, on which placed tensors may lie. Stages
  /// that have none yet are taken to be like this one.
  StagePasses(const Target& target, const Pipeline& pipeline, size_t stage, DType float_type,
              const Directives& place_calls, std::vector<Nest> nests);

  OrRefusal<CompiledStage> run(const Nest& nest, bool compensated = true);
  /// Cyclic parts depend on block sizes, so they are made again after those change.
  OrRefusal<std::shared_ptr<const DistributedStage>> distribute(const Nest& nest,
                                                                const Program& program) const;

  MappedStage view(const Nest& nest, const CompiledStage& compiled) const;
  const Target& target() const { return target_; }
  const Pipeline& pipeline() const { return pipeline_; }
  const Stage& stage() const { return pipeline_.stages[stage_]; }

 private:
  struct LayoutKey {
    const LoweredStage* lowered;
    std::vector<std::pair<int, OpenSize>> registers;
    std::optional<MappingKey> mapping;  ///< It matters only for placed tensors.

    auto operator<=>(const LayoutKey&) const = default;
  };

  const Target& target_;
  const Pipeline& pipeline_;
  size_t stage_;
  DType float_type_;
  const Directives& place_calls_;
  std::vector<Nest> nests_;
  std::map<std::pair<LoweringKey, bool>, std::shared_ptr<const LoweredStage>> lowered_;
  std::map<MappingKey, std::shared_ptr<const DistributedStage>> distributed_;
  std::map<LayoutKey, std::shared_ptr<const Layout>> layouts_;
};

}  // namespace kintile
