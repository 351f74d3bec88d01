#include "compiler/distribute/partition.h"

#include <ranges>

#include "compiler/analysis/intervals.h"
#include "dsl/arrays.h"

namespace kintile {
namespace {

/// Flattened variables, counted in units of one block each.
class Flattened {
 public:
  Flattened(const Box& box, const std::vector<int>& vars, std::vector<int64_t> blocks)
      : box_(box), vars_(vars), blocks_(std::move(blocks)) {
    for (size_t level = 0; level < vars.size(); ++level)
      counts_.push_back(ceil_div(box[vars[level]].size(), blocks_[level]));
    units_ = element_count(counts_);
    strides_ = row_major_strides(counts_);
  }

  int64_t units() const { return units_; }

  /// The fraction of the work that lies before a unit.
  double work_before(int64_t unit, const WorkProfile& profile) const {
    double before = 0;
    double scale = 1;
    for (size_t level = 0; level < vars_.size(); ++level) {
      const int var = vars_[level];
      const Range here = range(level, unit / strides_[level], 1);
      const double whole = profile.within(var, box_[var]);
      before += scale * profile.within(var, {box_[var].begin, here.begin}) / whole;
      scale *= profile.within(var, here) / whole;
      unit %= strides_[level];
    }
    return before;
  }

  /// Covers a run of units with boxes, each as large as it can be.
  void cover(Range run, std::vector<Box>& boxes) const {
    while (!run.empty()) {
      size_t level = 0;
      while (run.begin % strides_[level] != 0 || run.size() < strides_[level]) ++level;
      Box& box = boxes.emplace_back(box_);
      const auto digit = [&](size_t at) { return run.begin / strides_[at] % counts_[at]; };
      const int64_t taken = std::min(run.size() / strides_[level], counts_[level] - digit(level));
      for (size_t at = 0; at <= level; ++at)
        box[vars_[at]] = range(at, digit(at), at == level ? taken : 1);
      run.begin += taken * strides_[level];
    }
  }

 private:
  Range range(size_t level, int64_t first, int64_t count) const {
    const Range whole = box_[vars_[level]];
    return {std::min(whole.end, whole.begin + first * blocks_[level]),
            std::min(whole.end, whole.begin + (first + count) * blocks_[level])};
  }

  const Box& box_;
  const std::vector<int>& vars_;
  Shape blocks_, counts_, strides_;
  int64_t units_;
};

}  // namespace

WorkProfile::WorkProfile(const Dag& graph, NodeId fully_masked, VarSet vars)
    : sums_(graph.vars.size()), bucket_sizes_(graph.vars.size()) {
  constexpr int64_t kBuckets = 32;
  constexpr int kWorkLimit = 48;
  // Each row also pays for its partly masked blocks and its result: about this many elements.
  constexpr double kExtraElements = 160;
  if (fully_masked == kNone) return;
  const std::vector<int64_t> cell(graph.vars.size(), 1);
  for (const int var : Members{vars & graph[fully_masked].free}) {
    const int64_t size = graph.vars[var].size;
    const int64_t bucket = bucket_sizes_[var] = ceil_div(size, kBuckets);
    const double extra = std::min(
        kExtraElements / volume(graph.whole_box(), graph[fully_masked].free & ~bit(var)), 0.25);
    sums_[var] = {0};
    for (int64_t begin = 0; begin < size; begin += bucket) {
      Box line = graph.whole_box();
      const int64_t middle = (begin + std::min(begin + bucket, size)) / 2;
      line[var] = {middle, middle + 1};
      sums_[var].push_back(sums_[var].back() + extra +
                           unmasked_fraction(graph, fully_masked, line, cell, kWorkLimit, 0.5));
    }
  }
}

double WorkProfile::before(int var, int64_t index) const {
  if (is_even(var)) return static_cast<double>(index);
  const std::vector<double>& sums = sums_[var];
  const size_t bucket = std::min<size_t>(index / bucket_sizes_[var], sums.size() - 2);
  const double into = static_cast<double>(index) / static_cast<double>(bucket_sizes_[var]) -
                      static_cast<double>(bucket);
  return sums[bucket] + into * (sums[bucket + 1] - sums[bucket]);
}

std::vector<Box> contiguous_part(const Box& box, const std::vector<int>& vars, int64_t part,
                                 int64_t parts, int64_t grain, const WorkProfile& profile) {
  Shape blocks(vars.size(), 1);
  blocks.back() = grain;
  const Flattened flat(box, vars, blocks);
  Range run = even_part(Range{0, flat.units()}, part, parts);
  if (flat.units() > parts &&
      !std::ranges::all_of(vars, [&](int var) { return profile.is_even(var); })) {
    const auto edge = [&](int64_t at) {
      if (at == 0 || at == parts) return at == 0 ? 0 : flat.units();
      const double wanted = static_cast<double>(at) / static_cast<double>(parts);
      const auto is_before = [&](int64_t unit) {
        return flat.work_before(unit, profile) + flat.work_before(unit + 1, profile) < 2 * wanted;
      };
      const auto candidates = std::views::iota(int64_t{1}, flat.units());
      return 1 + static_cast<int64_t>(std::ranges::partition_point(candidates, is_before) -
                                      candidates.begin());
    };
    run = {edge(part), edge(part + 1)};
  }
  std::vector<Box> boxes;
  flat.cover(run, boxes);
  return boxes;
}

std::vector<Box> cyclic_part(const Box& box, const std::vector<int>& vars, int64_t part,
                             int64_t parts, const std::vector<int64_t>& block_sizes, bool zigzags) {
  const Flattened flat(box, vars, block_sizes);
  std::vector<Box> boxes;
  for (int64_t round = 0; round * parts < flat.units(); ++round) {
    const int64_t unit = round * parts + (zigzags && round % 2 == 1 ? parts - 1 - part : part);
    if (unit < flat.units()) flat.cover({unit, unit + 1}, boxes);
  }
  return boxes;
}

std::vector<Box> run_of_blocks(const Box& box, const std::vector<int>& vars, int64_t part,
                               int64_t parts, const std::vector<int64_t>& block_sizes,
                               bool singly) {
  const Flattened flat(box, vars, block_sizes);
  const Range run = even_part(Range{0, flat.units()}, part, parts);
  std::vector<Box> boxes;
  if (!singly) flat.cover(run, boxes);
  for (int64_t unit = run.begin; singly && unit < run.end; ++unit)
    flat.cover({unit, unit + 1}, boxes);
  return boxes;
}

}  // namespace kintile
