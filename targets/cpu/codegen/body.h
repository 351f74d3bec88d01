// Straight-line Halide IR. Block kernels are written as IR rather than as Funcs, because they need
// masked tails, accumulators held in registers and raw pointers, which Halide's schedules cannot
// all say.
#pragma once

#include <Halide.h>

#include <functional>
#include <variant>

namespace kintile::cpu::ir {

using Value = Halide::Expr;
using Stmt = Halide::Internal::Stmt;

/// Statements and named values, in order.
class Body {
 public:
  /// `names` counts the names given out in the whole kernel.
  explicit Body(int& names) : names_(names) {}

  /// Evaluates a value here, once. Its float operations round as IEEE 754 says.
  Value let(const Value& value);
  /// `a * b + c`, fused where the target can. LLVM takes the result to be finite, and may drop a
  /// later test for NaN, so what follows must not depend on one.
  Value fused(const Value& a, const Value& b, const Value& c);
  /// Names an address, for `load` and `store`.
  std::string pointer(const Value& address);

  void add(Stmt statement) { items_.emplace_back(std::move(statement)); }
  /// Its index is 64-bit, from zero.
  void loop(const Value& count, const std::function<void(Body&, const Value& index)>& fill);
  void when(const Value& condition, const std::function<void(Body&)>& fill,
            const std::function<void(Body&)>& otherwise = {});
  /// Stack memory. LLVM keeps it in registers if every index is constant, which `indexed` denies.
  void with_stack(Halide::Type type, int count, bool indexed,
                  const std::function<void(Body&, const std::string& name)>& fill);

  Stmt finish() const;

 private:
  std::string new_name() { return "v" + std::to_string(names_++); }
  Value bind(const Value& value);
  Stmt nested(const std::function<void(Body&)>& fill);

  int& names_;
  std::vector<std::variant<std::pair<std::string, Value>, Stmt>> items_;
};

Value index_constant(int64_t value);
/// A scalar repeated in each lane. A vector stays as it is.
Value splat(const Value& value, int lanes);
/// `first`, `first + step`, and so on.
Value ramp(const Value& first, const Value& step, int lanes);
/// The same bits as another type of the same width.
Value bits_as(Halide::Type element, const Value& value);
Value cast_to(Halide::Type element, const Value& value);
/// The bits of a narrow integer, with zeros above them.
Value as_word(const Value& bits);

/// The name of a 64-bit zero that the kernel gets as an argument, so that LLVM cannot know it.
inline constexpr const char* kHiddenZero = "zero";
/// The same float, of which LLVM then assumes nothing.
Value opaque(const Value& value);
/// From one float type to another. Halide tells LLVM that a plain cast meets no NaN or infinity.
Value float_cast(Halide::Type element, const Value& value);

/// A function of Halide's or of the C library, lane by lane. Halide's wrappers take scalars only.
Value builtin(const char* name, const Value& x);

/// `mask` may be undefined.
Value load(Halide::Type element, const std::string& pointer, const Value& index,
           const Value& mask = {});
Stmt store(const std::string& pointer, const Value& index, const Value& value,
           const Value& mask = {});

/// Calls one of LLVM's intrinsics that has scalar arguments and no result.
Stmt intrinsic(const std::string& name, const std::vector<Value>& arguments);
/// An integer address, as intrinsics take it.
Value as_pointer(const Value& address);

/// Of stack memory, as an integer.
Value address_of(const std::string& memory);

/// The values are LLVM's.
enum class Cache : uint8_t { L1 = 3, L2 = 2 };
/// Asks for the line at an address, which need not be valid.
Stmt prefetch(const Value& address, Cache cache);

}  // namespace kintile::cpu::ir
