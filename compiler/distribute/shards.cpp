#include "compiler/distribute/shards.h"

namespace kintile {
namespace {

/// A tensor's index as a form over the buffer's axes rather than the variables.
Affine over_axes(const Buffer& buffer, const Window& window, int tensor_axis) {
  const auto own = std::ranges::find(buffer.axes, tensor_axis, &BufferAxis::tensor_axis);
  if (own != buffer.axes.end()) return Affine::of(static_cast<int>(own - buffer.axes.begin()));
  Affine form{{}, window.index[tensor_axis].constant};
  for (int axis = 0; axis < std::ssize(buffer.axes); ++axis) {
    if (buffer.axes[axis].tensor_axis != kNone) continue;
    form = form.plus(Affine::of(axis),
                     window.index[tensor_axis].factor_of(buffer.axes[axis].form.terms[0].var));
  }
  return form;
}

/// The axis and the index at which to cut a region that reaches past `held`. Empty if it does not.
std::optional<std::pair<int, int64_t>> find_cut(const Affine& form, const Box& region, Range held) {
  const Range needed = form.over(region);
  if (needed.end <= held.end) return {};
  const auto reach = [&](const Affine::Term& term) {
    return region[term.var].size() > 1 ? std::abs(term.factor.value()) : 0;
  };
  const Affine::Term widest = *std::ranges::max_element(form.terms, {}, reach);
  const Range range = region[widest.var];
  const int64_t excess =
      std::min(ceil_div(needed.end - held.end, std::abs(widest.factor.value())), range.size() - 1);
  return std::pair(widest.var,
                   widest.factor.value() > 0 ? range.end - excess : range.begin + excess);
}

}  // namespace

void split_by_shard(const Buffer& buffer, const Window& window, const Placement& placement,
                    const Box& region,
                    const std::function<void(const Box& part, Coord home)>& visit) {
  std::vector<Affine> forms;
  for (int axis = 0; axis < std::ssize(window.index); ++axis)
    forms.push_back(over_axes(buffer, window, axis));
  Box needed(forms.size());
  for (std::vector<Box> open{region}; !open.empty();) {
    Box part = std::move(open.back());
    open.pop_back();
    std::ranges::transform(forms, needed.begin(),
                           [&](const Affine& form) { return form.over(part); });
    const TileShard& shard = placement.shard_at(needed);
    std::optional<std::pair<int, int64_t>> cut;
    for (size_t axis = 0; !cut && axis < forms.size(); ++axis)
      cut = find_cut(forms[axis], part, shard.box[axis]);
    if (!cut) {
      visit(part, shard.tile);
      continue;
    }
    open.emplace_back(part)[cut->first].begin = cut->second;
    open.emplace_back(part)[cut->first].end = cut->second;
  }
}

}  // namespace kintile
