// The checks of a call that need no elements, and the variants of an algorithm that frameworks
// need.
#include "dsl/signature.h"

#include "dsl/arrays.h"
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

/// Checks a call as the kernel would, and gives each output's type and shape.
std::vector<std::pair<const char*, Shape>> outputs_of_call(
    const Algorithm& algorithm, const std::vector<std::pair<py::object, Shape>>& inputs) {
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const auto& [dtype, shape] : inputs) arrays.push_back(stand_in(to_dtype(dtype), shape));
  const DType floats = float_type_of_call(algorithm, arrays);
  const Sizes sizes = sizes_of_call(algorithm, arrays);
  std::vector<std::pair<const char*, Shape>> outputs;
  for (const Func& output : algorithm.outputs())
    outputs.emplace_back(kTypeNames[static_cast<size_t>(stored_type(output, floats))],
                         shape_of(output, sizes));
  return outputs;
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
  module.def("outputs_of_call", outputs_of_call);
  module.def("input_types", [](const Algorithm& algorithm) {
    std::vector<std::string_view> types;
    for (const Input& input : algorithm.inputs())
      types.push_back(input.dtype() ? to_string(*input.dtype()) : "");
    return types;
  });
  module.def("params_of", [](const Algorithm& algorithm) {
    std::vector<std::pair<std::string, std::optional<double>>> params;
    for (const Param& param : algorithm.params())
      params.emplace_back(param.name(), param.default_value());
    return params;
  });
  module.def("with_outputs", with_outputs);
  module.def("find_updates", short_algorithm);
  module.def("with_leading_dim", [](const Algorithm& algorithm, const std::string& name) {
    return with_leading_dims(algorithm, {Dim(name)});
  });
}

}  // namespace kintile::python
