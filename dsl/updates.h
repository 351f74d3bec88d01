// Finds the outputs that differ from an input in only a short range, such as a cache with one more
// row.
#pragma once

#include <kintile/algorithm.h>

namespace kintile {

/// An algorithm that computes only the range of each such output.
struct Updates {
  struct Range {
    size_t output;
    size_t axis;
    /// The output that says where the range starts, and the axes of the original that it varies
    /// along.
    size_t start;
    std::vector<size_t> start_axes;
  };

  /// It has the original's inputs and outputs, but those of `ranges` are cut short, and the starts
  /// come after them.
  Algorithm algorithm;
  std::vector<Range> ranges;
};

/// `sources` gives, by output, the input that it is to overwrite. Empty unless some of those
/// outputs is `select(condition, new, input)`, where the condition holds one dim to a range whose
/// length is a formula of sizes.
std::optional<Updates> find_updates(const Algorithm& algorithm,
                                    const std::map<size_t, size_t>& sources);

}  // namespace kintile
