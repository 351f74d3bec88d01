#pragma once

#include "compiler/analysis/price.h"
#include "compiler/target.h"

namespace kintile {

struct LoweredStage {
  Program program;
  Prices prices;
};

/// Is told of each pass once it has run. `roots` are the outputs' values in the Program's graph.
using PassObserver = std::function<void(std::string_view pass, const Program& program,
                                        std::span<const NodeId> roots)>;

/// Runs the passes that turn a stage and its nest into a Program. With `is_frugal`, long sums
/// get no carry, and no table is kept on the tile.
OrRefusal<LoweredStage> lower_stage(const Pipeline& pipeline, const Stage& stage, const Nest& nest,
                                    const Target& target, DType float_type, bool is_frugal,
                                    const PassObserver& observer = {});

/// All that lowering reads of a Nest, which is no block size and no group size.
struct LoweringKey {
  explicit LoweringKey(const Nest& nest);

  VarSet distributed;
  std::vector<std::tuple<int, bool, std::vector<Axis>>> loops;
  /// They matter only for which rotations are legal.
  std::vector<std::pair<std::vector<int>, Axis>> spreads;
  std::vector<std::tuple<std::string, VarSet, std::optional<int>>> fetches;

  auto operator<=>(const LoweringKey&) const = default;
};

}  // namespace kintile
