// The checks of a call that need no elements, and the variants of an algorithm that PyTorch needs.
#include "dsl/signature.h"

#include "dsl/batch.h"
#include "dsl/nodes.h"
#include "dsl/updates.h"
#include "python/bindings/tensors.h"

namespace kintile::python {
namespace {

/// The checks read no element, so every array may point to the same place.
Array stand_in(DType dtype, Shape shape) {
  static double nothing;
  return {&nothing, dtype, std::move(shape)};
}

void check_types(const Algorithm& algorithm, const py::list& dtypes, const Params& params) {
  std::vector<Array> inputs;
  for (const py::handle dtype : dtypes)
    inputs.push_back(stand_in(type_of_torch("an input", dtype), {}));
  float_type_of_call(algorithm, inputs);
  param_values(algorithm, params);
}

Sizes sizes_of_shapes(const Algorithm& algorithm, const std::vector<Shape>& shapes) {
  std::vector<Array> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back(stand_in(DType::F32, shape));
  return sizes_of_call(algorithm, inputs);
}

Algorithm with_outputs(const Algorithm& algorithm, const std::vector<size_t>& positions) {
  std::vector<Func> outputs;
  outputs.reserve(positions.size());
  for (const size_t at : positions) outputs.push_back(algorithm.outputs().at(at));
  return {algorithm.name(), algorithm.inputs(), std::move(outputs), algorithm.data().size_rules};
}

/// Each range is its output, axis, start and start axes.
py::object short_algorithm(const Algorithm& algorithm, const std::map<size_t, size_t>& sources) {
  const std::optional<Updates> updates = find_updates(algorithm, sources);
  if (!updates) return py::none();
  py::list ranges;
  for (const auto& [output, axis, start, start_axes] : updates->ranges)
    ranges.append(py::make_tuple(output, axis, start, start_axes));
  return py::make_tuple(updates->algorithm, ranges);
}

}  // namespace

void bind_signature(py::module_& module) {
  module.def("check_types", check_types);
  module.def("sizes_of_shapes", sizes_of_shapes);
  module.def("with_outputs", with_outputs);
  module.def("find_updates", short_algorithm);
  module.def("with_leading_dim", [](const Algorithm& algorithm, const std::string& name) {
    return with_leading_dims(algorithm, {Dim(name)});
  });
}

}  // namespace kintile::python
