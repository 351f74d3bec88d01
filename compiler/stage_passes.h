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

  /// With `is_frugal`, it leaves out what takes extra SRAM; see `lower_stage`.
  OrRefusal<CompiledStage> run(const Nest& nest, bool is_frugal = false);
  /// Cyclic parts and fixed blocks depend on block sizes, so call this after those change.
  OrRefusal<std::shared_ptr<const DistributedStage>> distribute(const Nest& nest,
                                                                const Program& program);
  bool may_fix_blocks() const { return may_fix_blocks_; }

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

  MappingKey mapping_key(const Nest& nest, const Program& program) const {
    return {nest, program.graph, mask_of(program) != kNone, may_fix_blocks_ && nest.may_fix_blocks};
  }

  const Target& target_;
  const Pipeline& pipeline_;
  size_t stage_;
  DType float_type_;
  const Directives& place_calls_;
  std::vector<Nest> nests_;
  bool may_fix_blocks_ = target_.grained_vars(stage()).has_value();
  std::map<std::pair<LoweringKey, bool>, std::shared_ptr<const LoweredStage>> lowered_;
  std::map<MappingKey, std::shared_ptr<const DistributedStage>> distributed_;
  std::map<LayoutKey, std::shared_ptr<const Layout>> layouts_;
};

}  // namespace kintile
