// Counts in closed form how often one tile runs each instruction, and on blocks of which sizes.
#pragma once

#include "cost/band.h"

namespace kintile {

/// The tiles that stand for a mapping. It does not depend on block sizes.
struct TileSample {
  struct Part {
    Box box;
    double count;  ///< Of the tile's work items that are like it.
    std::shared_ptr<const Band> band{};
  };
  struct Tile {
    std::vector<Part> parts;
    /// The whole stage's work, over this tile's.
    double like_it;
    /// The columns of the mesh up to the last that has work.
    int cols;
    size_t work = 0;              ///< In Mapping::tiles.
    double like_it_unmasked = 1;  ///< As `like_it`, for the work that no mask cuts.
  };

  std::vector<Tile> busiest;
};

TileSample sample_tiles(const Program& program, const Mapping& mapping);

/// The blocks of one work item.
class TripCounts {
 public:
  TripCounts(const MappedStage& stage, const TileSample::Part& part);

  /// Calls `visit(extents, count)` for each size that `vars` take together in a scope.
  template <typename Visit>
  void for_each_size(int scope, VarSet vars, Visit visit) const {
    const std::vector<int>& innermost = stage_.program.scopes[scope].innermost;
    Extents extents;  // Not cleared: the search makes millions of these.
    double count = weights_[scope];
    VarSet ragged = 0;
    for (int var = 0; var < std::ssize(innermost); ++var) {
      extents[var] = box_[var].size();
      if (innermost[var] == kNone) continue;
      const Sizes& sizes = loops_[innermost[var]];
      extents[var] = sizes.extents[0];
      if (has(vars, var) && sizes.kinds > 1) {
        ragged |= bit(var);
      } else {
        count *= sizes.total;
      }
    }
    expand(innermost, ragged, extents, count, visit);
  }

  /// The share of a scope's blocks that a Compute needs no mask for.
  double unmasked_share(const Compute& compute, int scope) const;

  /// How much more often than the rest of its scope an instruction runs, if it is part of a test
  /// that skips blocks.
  double runs_before_skip(int position) const;

 private:
  Extents cell_in(int scope) const;
  void weigh_skip(const SkipUnless& skip, int position);

  /// The sizes of a loop's blocks, and how many there are of each.
  struct Sizes {
    static constexpr int kMostKinds = 3;

    std::array<int64_t, kMostKinds> extents{};
    std::array<double, kMostKinds> counts{};
    int kinds = 0;
    double total = 0;

    void add(int64_t extent, double count);
  };

  template <typename Visit>
  void expand(const std::vector<int>& innermost, VarSet ragged, Extents& extents, double count,
              Visit& visit) const {
    if (ragged == 0) return visit(std::as_const(extents), count);
    const int var = *Members{ragged};
    const Sizes& sizes = loops_[innermost[var]];
    for (int kind = 0; kind < sizes.kinds; ++kind) {
      extents[var] = sizes.extents[kind];
      expand(innermost, ragged & ~bit(var), extents, count * sizes.counts[kind], visit);
    }
  }

  const MappedStage& stage_;
  Box box_;
  std::map<int, double> unmasked_;  ///< By scope, under a band.
  std::vector<Sizes> loops_;
  std::vector<std::pair<int, double>>
      skips_;  ///< Each test's position, and the fraction that passes it.
  std::vector<double>
      weights_;  ///< By scope: the like items, times the fraction that is not masked.
};

/// The elements in a buffer's block.
double block_elements(const Buffer& buffer, const Extents& extents);

}  // namespace kintile
