// Checks a call against an algorithm, and finds its sizes, types and params.
#pragma once

#include <kintile/algorithm.h>

namespace kintile {

/// The size of every dim, from those of the dims that are not derived.
Sizes complete_sizes(const Algorithm& algorithm, const Sizes& given);

/// The same, with a default for each dim that is not given.
Sizes sizes_with_defaults(const Algorithm& algorithm, Sizes given);

/// The size of every dim, from the shapes of the inputs.
Sizes sizes_of_call(const Algorithm& algorithm, const std::vector<Array>& inputs);

/// The type that the inputs of any float type share. Checks the type of every input.
DType float_type_of_call(const Algorithm& algorithm, const std::vector<Array>& inputs);

/// The value of each param, in the algorithm's order.
std::vector<double> param_values(const Algorithm& algorithm, const Params& given);

/// The expression must be a size formula.
int64_t evaluate_size(const Expr& expr, const Sizes& sizes);

Shape shape_of(const Tensor& tensor, const Sizes& sizes);

/// "i=4, j=8", in the algorithm's order.
std::string sizes_text(const Algorithm& algorithm, const Sizes& sizes);

}  // namespace kintile
