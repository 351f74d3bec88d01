#include "graph/passes/places.h"

#include <algorithm>

namespace kintile::graph {

void Form::add(const Form& other, int64_t scale) {
  constant += other.constant * scale;
  for (const auto& [var, factor] : other.terms) {
    terms[var] += factor * scale;
    if (terms[var] == 0) terms.erase(var);
  }
}

Form place_of(const View& view, const std::vector<Form>& index) {
  Form place{.constant = view.offset};
  for (size_t axis = 0; axis < index.size(); ++axis) place.add(index[axis], view.strides[axis]);
  return place;
}

std::variant<std::monostate, std::vector<Form>, Straddle> index_at(const View& view,
                                                                   const Form& place,
                                                                   const Shape& extents) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] <= 0) return {};
    if (view.shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, std::greater(), [&](size_t axis) { return view.strides[axis]; });
  std::vector<Form> index(view.shape.size());
  int64_t rest = place.constant - view.offset;
  for (const size_t axis : axes) {
    index[axis].constant = rest / view.strides[axis];
    rest %= view.strides[axis];
  }
  if (rest != 0) return {};
  for (const auto& [var, factor] : place.terms) {
    const auto axis = std::ranges::find_if(
        axes, [&, step = factor](size_t at) { return step % view.strides[at] == 0; });
    if (axis == axes.end()) return {};
    const int64_t steps = factor / view.strides[*axis];
    const int64_t inner = view.shape[*axis] / std::abs(steps);
    if (inner > 1 && inner < extents[var] && extents[var] % inner == 0 &&
        view.shape[*axis] % steps == 0)
      return Straddle{var, inner};
    index[*axis].terms[var] = steps;
  }
  for (const size_t axis : axes) {
    int64_t low = index[axis].constant;
    int64_t high = low;
    for (const auto& [var, steps] : index[axis].terms)
      (steps < 0 ? low : high) += steps * (extents[var] - 1);
    if (low < 0 || high >= view.shape[axis]) return {};
  }
  return index;
}

}  // namespace kintile::graph
