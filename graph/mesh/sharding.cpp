#include "graph/mesh/sharding.h"

#include "dsl/arrays.h"
#include "support/text.h"

namespace kintile::graph {
namespace {

/// Under a view, a digit is `(base + stride * index) / unit`, for the index along one axis.
struct Digit {
  int axis = kNone;  ///< kNone if the digit is the same all over the view.
  int64_t base = 0;
  int64_t stride = 1;
};

std::optional<Digit> digit_under(const View& view, const Cut& cut) {
  const int64_t top = cut.unit * cut.count;
  const int64_t start = view.offset % top;
  Digit digit{.base = start};
  int64_t reach = 0;
  for (int axis = 0; axis < std::ssize(view.shape); ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] == 1 || stride % top == 0) continue;
    if (stride < 0) return {};
    reach += stride * (view.shape[axis] - 1);
    if (digit.axis == kNone || stride > digit.stride)
      digit = {axis, start - start % stride, stride};
  }
  if (start % cut.unit + reach < cut.unit) return Digit{.base = start};
  const int64_t inner_reach = reach - digit.stride * (view.shape[digit.axis] - 1);
  if (start + reach >= top || cut.unit % digit.stride != 0 ||
      start % digit.stride + inner_reach >= digit.stride)
    return {};
  return digit;
}

}  // namespace

std::optional<ViewShards> shards_of(const View& view, const Sharding& sharding, const Grid& grid) {
  ViewShards found;
  std::vector<Digit> digits;
  std::vector<Axis> axes;
  for (const Cut& cut : sharding) {
    const std::optional<Digit> digit = digit_under(view, cut);
    if (!digit || view.shape.empty() || (!found.axes.empty() && found.axes[0].first == digit->axis))
      return {};
    digits.push_back(*digit);
    axes.push_back(cut.axis);
    if (digit->axis != kNone) found.axes.emplace_back(digit->axis, cut.axis);
  }
  for (const GridCoords& coords : grid.tiles) {
    bool holds_some = grid.takes_part(coords, axes);
    Box box;
    for (const int64_t size : view.shape) box.push_back({0, size});
    for (size_t at = 0; holds_some && at < digits.size(); ++at) {
      const auto& [unit, count, grid_axis] = sharding[at];
      const Digit& digit = digits[at];
      const Range part =
          even_part(Range{0, count}, coords.position(grid_axis), grid.count(grid_axis));
      const int64_t size = digit.axis == kNone ? 1 : view.shape[digit.axis];
      const auto index_at = [&, step = unit](int64_t edge) {
        return std::min(ceil_div(std::max<int64_t>(edge * step - digit.base, 0), digit.stride),
                        size);
      };
      const Range range{index_at(part.begin), index_at(part.end)};
      holds_some = !range.empty();
      if (digit.axis != kNone) box[digit.axis] = range;
    }
    if (holds_some) found.shards.push_back({coords.tile, box});
  }
  std::ranges::sort(found.shards, {}, &TileShard::box);
  return found;
}

int64_t bytes_on_tile(const SizedBuffer& buffer, const Sharding& sharding, const Grid& grid) {
  constexpr int64_t kAlignment = 32;
  int64_t elements = element_count(buffer.shape);
  for (const Cut& cut : sharding)
    elements = elements / cut.count * ceil_div(cut.count, grid.count(cut.axis));
  return sharding.empty() ? 0 : round_up(elements * element_bytes(buffer.type), kAlignment);
}

std::vector<Sharding> shardings_for(const SizedBuffer& buffer, const std::vector<View>& views,
                                    const Grid& grid) {
  const int64_t elements = element_count(buffer.shape);
  std::set<int64_t> units;
  std::set<int64_t, std::greater<>> tops{elements};
  for (const View& view : views) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] <= 1 || view.strides[axis] <= 0) continue;
      units.insert(view.strides[axis]);
      tops.insert({view.strides[axis], view.strides[axis] * view.shape[axis]});
    }
  }
  const auto suits_all = [&](const Sharding& sharding) {
    return std::ranges::all_of(
        views, [&](const View& view) { return shards_of(view, sharding, grid).has_value(); });
  };
  // Below each top, the finest cut that all views allow.
  std::vector<Sharding> found;
  for (const int64_t top : tops) {
    const auto unit = std::ranges::find_if(units, [&](int64_t size) {
      return size < top && top % size == 0 && elements % top == 0 &&
             suits_all({{size, top / size, Tiles}});
    });
    if (unit != units.end()) found.push_back({{*unit, top / *unit, Tiles}});
  }
  const size_t singles = grid.count(Rows) > 1 && grid.count(Cols) > 1 ? found.size() : 0;
  for (size_t outer = 0; outer < singles; ++outer) {
    for (size_t inner = outer + 1; inner < singles; ++inner) {
      Sharding both{found[outer][0], found[inner][0]};
      both[0].axis = Rows;
      both[1].axis = Cols;
      if (both[0].unit % (both[1].unit * both[1].count) == 0 && suits_all(both))
        found.push_back(both);
    }
  }
  std::ranges::stable_sort(
      found, {}, [&](const Sharding& sharding) { return bytes_on_tile(buffer, sharding, grid); });
  return found;
}

std::string to_string(const Sharding& sharding) {
  if (sharding.size() == 1 && sharding[0].count == 1) return "all on one tile";
  return join_as(sharding, [](const Cut& cut) {
    return fmt::format("{} runs of {} over {}", cut.count, cut.unit, kintile::to_string(cut.axis));
  });
}

}  // namespace kintile::graph
