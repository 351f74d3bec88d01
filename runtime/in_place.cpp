#include "runtime/in_place.h"

#include <algorithm>

#include "dsl/arrays.h"

namespace kintile {
namespace {

Array part_of(const Array& array, const Shape& corner, const Shape& shape) {
  char* first = static_cast<char*>(array.raw_data()) +
                offset_of(corner, array.strides()) * element_bytes(array.dtype());
  return {first, array.dtype(), shape, array.strides()};
}

void write_range(const Updates::Range& range, const Array& values, const Array& starts,
                 const Array& out) {
  if (values.size() == 0) return;
  Shape shape = values.shape();
  for (const size_t axis : range.start_axes) shape[axis] = 1;
  Shape index(starts.shape().size());
  do {
    Shape corner(shape.size());
    for (size_t at = 0; at < index.size(); ++at) corner[range.start_axes[at]] = index[at];
    const Array from = part_of(values, corner, shape);
    corner[range.axis] = starts.data<int64_t>()[offset_of(index, starts.strides())];
    copy_elements(from, part_of(out, corner, shape));
  } while (advance(index, starts.shape()));
}

}  // namespace

std::map<size_t, size_t> overwritten_inputs(const std::vector<Array>& inputs,
                                            const std::vector<Array>& out) {
  std::map<size_t, size_t> sources;
  for (size_t output = 0; output < out.size(); ++output) {
    const auto found = std::ranges::find_if(inputs, [&, &target = out[output]](const Array& input) {
      return input.raw_data() == target.raw_data() && input.dtype() == target.dtype() &&
             input.shape() == target.shape() && input.strides() == target.strides();
    });
    if (found != inputs.end()) sources[output] = found - inputs.begin();
  }
  return sources;
}

void write_updates(const Updates& updates, const std::vector<Array>& results,
                   const std::vector<Array>& out) {
  for (size_t at = 0; at < out.size(); ++at) {
    const auto range = std::ranges::find(updates.ranges, at, &Updates::Range::output);
    if (range == updates.ranges.end()) {
      copy_elements(results[at], out[at]);
    } else {
      write_range(*range, results[at], results[range->start], out[at]);
    }
  }
}

}  // namespace kintile
