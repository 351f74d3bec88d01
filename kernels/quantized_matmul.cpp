#include <kintile/errors.h>
#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::quantized_matmul(int64_t bits, bool has_zeros) {
  if (bits != 4 && bits != 8)
    throw ValueError("quantized_matmul: bits must be 4 or 8, not " + std::to_string(bits));
  const bool is_packed = bits == 4;
  const Dim i("i"), k("k"), j("j"), g("g"), word("word", floordiv(k.size(), 8));
  const Input x("x", {i, k}), scales("scales", {g, j}), zeros("zeros", {g, j});
  const Input w("w", {is_packed ? word : k, j}, is_packed ? DType::Int32 : DType::Int8);
  const Expr group_size = floordiv(k.size(), g.size());
  const Expr group = floordiv(k, group_size);

  std::vector<Input> inputs{x, w, scales};
  Expr level = is_packed ? (w(floordiv(k, 8), j) >> 4 * (k % 8)) & 15 : w(k, j);
  if (has_zeros) {
    level = level - inputs.emplace_back(zeros)(group, j);
  } else if (is_packed) {
    level = level - 8;
  }
  const Func y("y");
  y(i, j) = sum(k, x(i, k) * (level * scales(group, j)));
  SizeRules sizes{.requirements = {g.size() * group_size == k.size()},
                  .defaults = {{"i", 4},
                               {"k", 4096},
                               {"j", 4096},
                               {"g", select(k.size() % 128 == 0, floordiv(k.size(), 128), 1)}}};
  if (is_packed) sizes.requirements.push_back(k.size() % 8 == 0);
  return {"quantized_matmul", inputs, {y}, sizes};
}

}  // namespace kintile
