#include "runtime/out_arrays.h"

#include <kintile/errors.h>
#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"
#include "support/text.h"

namespace kintile {

void check_out(const Problem& problem, const std::vector<Array>& out) {
  const Algorithm& algorithm = problem.algorithm;
  if (out.size() != algorithm.outputs().size()) {
    fail<ValueError>("{} has {} outputs, but out has {} arrays", algorithm.name(),
                     algorithm.outputs().size(), out.size());
  }
  for (size_t at = 0; at < out.size(); ++at) {
    const Func& output = algorithm.outputs()[at];
    const Shape shape = shape_of(output, problem.sizes);
    const DType type = stored_type(output, problem.float_type);
    if (out[at].shape() != shape) {
      fail<ValueError>("{}: out has shape {}, but '{}' has shape {}", algorithm.name(),
                       shape_text(out[at].shape()), output.name(), shape_text(shape));
    }
    if (out[at].dtype() != type) {
      fail<TypeError>("{}: out is {}, but '{}' is {}", algorithm.name(), to_string(out[at].dtype()),
                      output.name(), to_string(type));
    }
  }
}

bool overlaps_inputs(const std::string& name, const std::vector<Array>& inputs,
                     const std::vector<Array>& out) {
  bool overlaps = false;
  for (const Array& target : out) {
    const auto meets = [&](const Array& other) {
      return &other != &target && may_overlap(target, other);
    };
    if (!target.writable()) fail<ValueError>("{}: out is read-only", name);
    if (may_overlap_itself(target))
      fail<ValueError>("{}: out overlaps itself, with strides {}", name,
                       shape_text(target.strides()));
    if (std::ranges::any_of(out, meets))
      fail<ValueError>("{}: the arrays in out overlap each other", name);
    overlaps |= std::ranges::any_of(inputs, meets);
  }
  return overlaps;
}

}  // namespace kintile
