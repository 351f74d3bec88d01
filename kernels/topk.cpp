#include <kintile/errors.h>
#include <kintile/kernels.h>

namespace kintile {
namespace {

/// The place of the k-th least float. Negation orders the numbers, but NaN must follow infinity,
/// and no float is left to stand for it. So those two are selected on their own.
Expr place_among_least(const Dim& i, const Dim& j, const Dim& k, const Expr& x) {
  const Func numbers("numbers"), others("others");
  numbers(i) = sum(j, select(x < inf, 1, 0));
  others(i, k) = argtop(j, k, select(x < inf, 0.0, select(x == inf, 2.0, 1.0)));
  return select(k < numbers(i), argtop(j, k, select(x < inf, -x, -inf)), others(i, k - numbers(i)));
}

}  // namespace

Algorithm kernels::topk(int64_t count, bool largest, std::optional<DType> dtype) {
  if (count < 0) throw ValueError("topk: k must be at least 0, not " + std::to_string(count));
  const Dim i("i"), j("j"), k("k", count);
  const Input x("x", {i, j}, dtype);
  const auto typed = [&](const Expr& value) { return dtype ? cast(*dtype, value) : value; };
  const Func values("values"), indices("indices");
  if (largest) {
    indices(i, k) = argtop(j, k, x(i, j));
    values(i, k) = typed(top(j, k, x(i, j)));
  } else {
    indices(i, k) =
        !dtype || is_float(*dtype) ? place_among_least(i, j, k, x(i, j)) : argtop(j, k, ~x(i, j));
    values(i, k) = typed(x(i, indices(i, k)));
  }
  return {"topk",
          {x},
          {values, indices},
          {.requirements = {k.size() <= j.size()}, .defaults = {{"i", 16}, {"j", 131072}}}};
}

}  // namespace kintile
