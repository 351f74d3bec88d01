// Runs a kernel of fixed rank on arrays with any number of leading axes.
#pragma once

#include <kintile/ops.h>

#include <functional>

#include "ops/shape_rules.h"

namespace kintile {

/// One variant of a ready kernel.
struct Variant {
  std::string_view name;
  /// With the name, it tells variants apart.
  std::vector<int64_t> options;
  std::function<Algorithm()> make;
  Params params{};
};

/// An array whose last `core_rank` axes the kernel names. The axes before them broadcast.
struct Operand {
  Array array;
  int core_rank;
  /// The kernel's input has no batch dim.
  bool shared = false;
};

/// A list in braces would copy each of them, which shows in a small call.
template <typename... Items>
auto moved_into_list(Items... items) {
  std::vector<std::common_type_t<Items...>> list;
  list.reserve(sizeof...(items));
  (list.push_back(std::move(items)), ...);
  return list;
}

/// A copy of type `to` if the array has one of the types `from`, and else the array itself.
Array converted(const Array& array, std::initializer_list<DType> from, DType to);

/// The array seen with another shape, where its own sizes are one or missing.
Array broadcast(std::string_view call, std::string_view argument, const Array& array,
                const Shape& shape);

/// Refuses a `call` that has arrays for some of `count` results, but not for each.
void check_out_count(std::string_view name, const CallOptions& call, size_t count);

/// `call.out` if it has this shape and type, or a new array.
Array result_array(std::string_view name, const CallOptions& call, DType dtype, Shape shape);

/// The leading axes are merged into the kernel's first dim where the strides allow. It gets a new
/// dim for each run that is left, so nothing is copied. `result` has all of them.
void run_batched(const Variant& variant, const std::vector<Operand>& operands,
                 const Operand& result, const CallOptions& call,
                 const Operand* second_result = nullptr);

/// For arrays that have the ranks of the kernel's inputs.
std::vector<Array> run_unbatched(const Variant& variant, const std::vector<Array>& inputs,
                                 const CallOptions& call);

/// The arrays of one call, viewed as its ShapeRule says. They must outlive this.
struct ViewedCall {
  /// Null for an argument that is not given.
  ViewedCall(std::string_view name, const std::array<const Array*, 4>& arrays);

  /// With an axis of one element for each dim that the result lacks.
  Operand view_of_result(const Array& result) const;

  /// The result has the first argument's type. `derived` is as for CallShapes::result.
  Array run(const Variant& variant, const CallOptions& call, const Sizes& derived = {}) const;

  CallShapes shapes;
  std::vector<Operand> operands;
};

}  // namespace kintile
