#include "targets/cpu/tile_test.h"

#include "support/cache_dir.h"
#include "targets/cpu/export/kintile_amx.h"
#include "targets/cpu/kernel_cache.h"
#include "targets/cpu/plan_kernels.h"

namespace kintile::cpu {
namespace {

// Each has whole tiles and a rest.
constexpr int64_t kRows = 53, kColumns = 41, kDepth = 151;
/// In words; see BufferLayout::interleaved_axis.
constexpr int64_t kPitch = 64;

KernelSpec product_spec(DType type, DType sum) {
  using Kind = KernelSpec::Term::Kind;
  KernelSpec spec;
  spec.form = KernelSpec::Form::Across;
  spec.operands = {{.type = sum, .varies = {true, true, false}},
                   {.type = type, .varies = {true, false, true}, .k_stride = 1},
                   {.type = type, .varies = {false, true, true}, .interleaved = kK}};
  spec.terms = {{Kind::Operand, type, Op::Add, {1}},
                {Kind::Operand, type, Op::Add, {2}},
                {Kind::Map, is_float(sum) ? sum : DType::Int64, Op::Mul, {0, 1}}};
  spec.term = 2;
  spec.contraction = spec.narrow_integers = spec.in_tiles = true;
  spec.group = elements_in_word(type);
  return spec;
}

/// The operands are small integers, so that every sum is exact.
template <typename Element, typename Sum>
bool multiplies(DType type, DType sum, Element (*encode)(int64_t)) {
  const KernelSpec spec = product_spec(type, sum);
  const auto value = [](int64_t at, int64_t k) { return (at * at + 7 * k + at * k) % 23 - 11; };
  std::vector<Element> a(kRows * kDepth, encode(1));
  std::vector<Element> b((kDepth + spec.group) * kPitch, encode(1));
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t m = 0; m < kRows; ++m) a[m * kDepth + k] = encode(value(m, k));
    for (int64_t n = 0; n < kColumns; ++n)
      b[(k / spec.group * kPitch + n) * spec.group + k % spec.group] = encode(value(kRows + n, k));
  }
  std::vector<Sum> c(kRows * kColumns);
  std::vector<int64_t> words{kRows, kColumns, kDepth, 1};
  words.resize(kFirstOperand);
  words.insert(words.end(), {address_of(c.data()), kColumns, 1, 0});
  words.insert(words.end(), {address_of(a.data()), kDepth, 0, 1});
  words.insert(words.end(), {address_of(b.data()), 0, spec.group, kPitch});
  load_kernels({&spec}).front()(words.data());
  for (int64_t at = 0; at < std::ssize(c); ++at) {
    int64_t exact = 0;
    for (int64_t k = 0; k < kDepth; ++k)
      exact += value(at / kColumns, k) * value(kRows + at % kColumns, k);
    if (c[at] != static_cast<Sum>(exact)) return false;
  }
  return true;
}

/// Empty if they work.
std::string_view fault_of_tiles() {
  if (kt_request_tiles() == 0) return "the operating system does not allow it";
  const auto to_bf16 = +[](int64_t value) {
    return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16);
  };
  const auto to_int8 = +[](int64_t value) { return static_cast<int8_t>(value); };
  const bool passes = multiplies<uint16_t, float>(DType::BF16, DType::F32, to_bf16) &&
                      multiplies<int8_t, int32_t>(DType::Int8, DType::Int32, to_int8);
  return passes ? "" : "it failed its self-test";
}

}  // namespace

bool tiles_pass_self_test() {
  static const bool passes = [] {
    const std::string_view fault = fault_of_tiles();
    if (!fault.empty()) warn("AMX is not used, as " + std::string(fault));
    return fault.empty();
  }();
  return passes;
}

}  // namespace kintile::cpu
