#include "targets/cpu/runner.h"

namespace kintile::cpu {
namespace {

float& float_at(int64_t address) { return *reinterpret_cast<float*>(pointer_to(address)); }

}  // namespace

void BlockRunner::scatter(const Compute& compute, BoxView box, bool fresh) const {
  const FixedAddress& out = kernels_.buffers[compute.out];
  const FixedAddress& index = kernels_.buffers[compute.operands[0].second];
  const FixedAddress& term = kernels_.buffers[compute.operands[1].second];
  const DType type = stage_.layout.buffers[compute.operands[1].second].type;
  const VarSet index_vars = stage_.program.buffers[compute.operands[0].second].vars;

  // Lines run along the variable of the result that one index covers most of.
  int along = kNone;
  for (const int var :
       Members{compute.kept & ~index_vars & ~bit(compute.as<Compute::Scatter>()->into)}) {
    if (along == kNone || box[var].size() >= box[along].size()) along = var;
  }
  const int64_t length = along == kNone ? 1 : box[along].size();
  const VarSet others = ~(along == kNone ? 0 : bit(along));
  const int64_t out_step = out.bytes_along(along);
  const int64_t term_step = term.bytes_along(along);

  Box corner(box.begin(), box.end());
  const std::vector<int> results = listed(compute.kept & others);
  while (fresh) {
    const int64_t first = resolve(out, corner);
    for (int64_t at = 0; at < length; ++at) float_at(first + at * out_step) = 0;
    fresh = step_through(corner, box, results);
  }
  const std::vector<int> terms =
      listed((compute.vars()) & others & ~bit(compute.as<Compute::Scatter>()->into));
  const Range places = box[compute.as<Compute::Scatter>()->into];
  do {
    const int64_t place = integer_at(resolve(index, corner));
    if (place < places.begin || place >= places.end) continue;
    corner[compute.as<Compute::Scatter>()->into].begin = place;
    const int64_t to = resolve(out, corner);
    const int64_t from = resolve(term, corner);
    for (int64_t at = 0; at < length; ++at) {
      const int64_t source = from + at * term_step;
      float_at(to + at * out_step) +=
          type == DType::F32 ? float_at(source)
                             : static_cast<float>(load_element(pointer_to(source), type, 0).real);
    }
  } while (step_through(corner, box, terms));
}

}  // namespace kintile::cpu
