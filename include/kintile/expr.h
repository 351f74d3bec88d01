#pragma once

#include <kintile/dtype.h>

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kintile {

class Dim;
class Param;
struct ExprNode;

inline constexpr double inf = std::numeric_limits<double>::infinity();

/// An immutable formula. Numbers, dims and params convert to it.
class Expr {
 public:
  Expr(double value);
  template <std::integral T>
  Expr(T value)
      : Expr(integer(static_cast<int64_t>(value),
                     std::same_as<T, bool> ? DType::Bool : DType::Int64)) {}
  Expr(const Dim& dim);
  Expr(const Param& param);
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode& node() const { return *node_; }

 private:
  static Expr integer(int64_t value, DType type);

  std::shared_ptr<const ExprNode> node_;
};

/// A named index. Dims of one name are one dim.
class Dim {
 public:
  /// Its size comes from the arrays at the call.
  explicit Dim(std::string name);
  /// Its size is an integer formula of other dims' sizes.
  Dim(std::string name, const Expr& size);

  const std::string& name() const { return name_; }
  Expr size() const;
  const std::optional<Expr>& derived_size() const { return derived_size_; }

 private:
  std::string name_;
  std::optional<Expr> derived_size_;
};

/// A float scalar that is passed by name at the call.
class Param {
 public:
  explicit Param(std::string name, std::optional<double> default_value = {});

  const std::string& name() const { return name_; }
  std::optional<double> default_value() const { return default_value_; }

 private:
  std::string name_;
  std::optional<double> default_value_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// True division, on integers too.
Expr operator/(const Expr& a, const Expr& b);
/// Python's `//`.
Expr floordiv(const Expr& a, const Expr& b);
/// Python's `%`: the result has the divisor's sign.
Expr operator%(const Expr& a, const Expr& b);
/// Python's `**`. A whole number from 1 to 16 as the exponent makes a product, and only that keeps
/// an integer base an integer.
Expr pow(const Expr& base, const Expr& exponent);
Expr operator-(const Expr& a);

Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);

/// On bools, or on the bits of integers.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator~(const Expr& a);
Expr operator<<(const Expr& a, const Expr& count);
/// Keeps the sign.
Expr operator>>(const Expr& a, const Expr& count);

/// The branch that is not taken may read out of range.
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
/// NaN if either is NaN.
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
Expr abs(const Expr& a);
/// The result has the operand's type.
Expr floor(const Expr& a);
/// The same, to the nearest whole number; a half goes to the even one.
Expr round(const Expr& a);
Expr exp(const Expr& a);
Expr log(const Expr& a);
Expr log2(const Expr& a);
Expr log10(const Expr& a);
Expr sqrt(const Expr& a);
Expr rsqrt(const Expr& a);
Expr tanh(const Expr& a);
Expr erf(const Expr& a);
Expr sin(const Expr& a);
Expr cos(const Expr& a);
/// Uniform in [0, 1), and the same for the same two integers.
Expr random(const Expr& seed, const Expr& counter);
/// Rounds to a float type, or truncates and saturates to an integer type.
Expr cast(DType type, const Expr& a);

Expr sum(const std::vector<Dim>& dims, const Expr& term);
Expr max(const std::vector<Dim>& dims, const Expr& term);
Expr min(const std::vector<Dim>& dims, const Expr& term);
inline Expr sum(const Dim& dim, const Expr& term) { return sum(std::vector{dim}, term); }
inline Expr max(const Dim& dim, const Expr& term) { return max(std::vector{dim}, term); }
inline Expr min(const Dim& dim, const Expr& term) { return min(std::vector{dim}, term); }

/// The index of the greatest term: the first of equals, and the first NaN if there is one.
Expr argmax(const Dim& dim, const Expr& term);
Expr argmin(const Dim& dim, const Expr& term);
/// For each `rank`, the term that has that many before it when they are sorted from the greatest.
Expr top(const Dim& dim, const Dim& rank, const Expr& term);
/// The index of that term. Equals come in the order of their indices.
Expr argtop(const Dim& dim, const Dim& rank, const Expr& term);

/// For each index of `dim`, over the terms up to and including it; with `reverse`, from it on.
Expr cumsum(const Dim& dim, const Expr& term, bool reverse = false);
Expr cummax(const Dim& dim, const Expr& term, bool reverse = false);
Expr cummin(const Dim& dim, const Expr& term, bool reverse = false);
/// s[t] = decay[t] * s[t - 1] + term[t], where `initial` stands before the first.
Expr recurrence(const Dim& dim, const Expr& decay, const Expr& term, const Expr& initial = 0,
                bool reverse = false);

/// For each place along `into`, the sum of the terms whose index is that place. A term whose index
/// is out of range is left out.
Expr scatter_add(const std::vector<Dim>& dims, const Dim& into, const Expr& index,
                 const Expr& term);

std::string to_string(const Expr& expr);

}  // namespace kintile
