// Writes a test that is true exactly where it must be. A kernel has no tables, so what a core does
// at each step has to follow from comparisons of its place and its loops' counters.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace kintile::ttlang {

/// An integer that a kernel can work out: `plus`, less `minus` unless that is empty.
struct Feature {
  std::string plus;
  std::string minus{};
};

/// The value of each feature.
using Point = std::vector<int>;

/// "True", "False", or comparisons joined by `and` and `or`. It may be anything at other points.
/// Of features that serve equally well, it takes the first.
std::string condition_for(std::span<const Feature> features, std::vector<const Point*> holds,
                          const std::vector<const Point*>& fails);

}  // namespace kintile::ttlang
