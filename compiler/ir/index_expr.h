// Integers that depend on what is known only at run time: sizes, tile coordinates and loop steps.
#pragma once

#include <algorithm>
#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/integers.h"

namespace kintile {

/// A polynomial over symbols and over the operations in Atom::Kind, kept in a normal form so that
/// like terms cancel. A condition is 0 or 1. A constant costs no allocation.
class IndexExpr {
 public:
  struct Atom {
    enum class Kind : uint8_t {
      Symbol,
      Product,  ///< Of two sums that are too long to multiply out.
      FloorDiv,
      Mod,
      Min,
      Max,
      Less,
      LessEqual,
      Equal,
      And,
      Or,
      Choose,
    };

    Kind kind;
    std::vector<IndexExpr> operands;
    int symbol = 0;
    std::string name{};  ///< Of a symbol.
    int64_t value = 0;
    bool never_negative = false;
    std::string key{};  ///< Equal for equal atoms.
  };

  struct Term {
    int64_t factor;
    std::vector<std::shared_ptr<const Atom>> atoms;  ///< Sorted by key; none for the constant.
  };

  IndexExpr(int64_t constant = 0) : value_(constant) {}
  /// `id` tells symbols apart. `value` is the one that heuristics go by.
  static IndexExpr symbol(int id, std::string name, int64_t value = 0, bool never_negative = true);
  static IndexExpr of(Atom::Kind kind, std::vector<IndexExpr> operands);
  static IndexExpr sum_of(std::vector<Term> terms);

  /// A constant's value, or else the value for the symbols' own.
  int64_t value() const { return value_; }
  int64_t evaluate(const std::function<int64_t(int symbol)>& value_of) const;

  bool is_constant() const { return !terms_; }
  /// True if it can be shown for all values of the symbols.
  bool never_negative() const;
  std::vector<Term> terms() const;
  /// Null unless it is one atom alone.
  const Atom* atom() const;

  /// Equal means equal for all values of the symbols; unequal ones may still meet.
  friend bool operator==(const IndexExpr& a, const IndexExpr& b) {
    return a.value_ == b.value_ && (a.terms_ == b.terms_ || a.key() == b.key());
  }
  /// An order for sets and maps, which for constants is that of their values.
  friend std::strong_ordering compare(const IndexExpr& a, const IndexExpr& b);

 private:
  std::string key() const;

  int64_t value_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

IndexExpr operator+(const IndexExpr& a, const IndexExpr& b);
IndexExpr operator-(const IndexExpr& a, const IndexExpr& b);
IndexExpr operator*(const IndexExpr& a, const IndexExpr& b);
inline IndexExpr& operator+=(IndexExpr& a, const IndexExpr& b) { return a = a + b; }

/// `a / b`, if `b` is one term that divides every term of `a`.
std::optional<IndexExpr> exact_quotient(const IndexExpr& a, const IndexExpr& b);

// Arithmetic that is written once, as a template, runs on int64_t and prints as IndexExpr. So each
// of these has both forms. Division rounds down, and by zero gives zero.
IndexExpr floor_div(const IndexExpr& a, const IndexExpr& b);
IndexExpr floor_mod(const IndexExpr& a, const IndexExpr& b);
inline IndexExpr ceil_div(const IndexExpr& a, const IndexExpr& b) {
  return floor_div(a + b - 1, b);
}
IndexExpr least(const IndexExpr& a, const IndexExpr& b);
IndexExpr greatest(const IndexExpr& a, const IndexExpr& b);
IndexExpr is_below(const IndexExpr& a, const IndexExpr& b);
IndexExpr is_at_most(const IndexExpr& a, const IndexExpr& b);
IndexExpr is_equal(const IndexExpr& a, const IndexExpr& b);
IndexExpr both(const IndexExpr& a, const IndexExpr& b);
IndexExpr either(const IndexExpr& a, const IndexExpr& b);
IndexExpr negation(const IndexExpr& condition);
IndexExpr choose(const IndexExpr& condition, const IndexExpr& a, const IndexExpr& b);

constexpr int64_t least(int64_t a, int64_t b) { return std::min(a, b); }
constexpr int64_t greatest(int64_t a, int64_t b) { return std::max(a, b); }
constexpr int64_t is_below(int64_t a, int64_t b) { return a < b ? 1 : 0; }
constexpr int64_t either(int64_t a, int64_t b) { return a | b; }
constexpr int64_t choose(int64_t condition, int64_t a, int64_t b) { return condition != 0 ? a : b; }

/// The expression itself, or for int64_t its value.
template <typename Int>
decltype(auto) as(const IndexExpr& expr) {
  if constexpr (std::is_same_v<Int, IndexExpr>) {
    return (expr);
  } else {
    return expr.value();
  }
}

/// How a language writes what `+`, `-` and `*` cannot.
struct Spelling {
  std::function<std::string(const IndexExpr::Atom&)> symbol;
  // Formats for the operands. Those that do not end in a bracket are operators.
  std::string floor_div = "{} // {}", mod = "{} % {}";
  /// For a dividend that is never negative and a positive constant divisor.
  std::string plain_div = floor_div, plain_mod = mod;
  std::string min = "min({}, {})", max = "max({}, {})";
  std::string conjunction = "{} and {}", disjunction = "{} or {}";
  std::string choice = "{1} if {0} else {2}";
};

std::string to_string(const IndexExpr& expr, const Spelling& spelling = {});

}  // namespace kintile
