#include "compiler/ir/index_expr.h"

#include <map>

#include "support/text.h"

namespace kintile {
namespace {

using Atom = IndexExpr::Atom;
using Kind = Atom::Kind;
using Term = IndexExpr::Term;

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t apply(Kind kind, int64_t a, int64_t b, int64_t c) {
  switch (kind) {
    case Kind::Symbol: break;
    case Kind::Product: return wrapping_mul(a, b);
    case Kind::FloorDiv: return floor_div(a, b);
    case Kind::Mod: return floor_mod(a, b);
    case Kind::Min:
    case Kind::And: return std::min(a, b);
    case Kind::Max:
    case Kind::Or: return std::max(a, b);
    case Kind::Less: return a < b ? 1 : 0;
    case Kind::LessEqual: return a <= b ? 1 : 0;
    case Kind::Equal: return a == b ? 1 : 0;
    case Kind::Choose: return a != 0 ? b : c;
  }
  return 0;
}

bool is_never_negative(Kind kind, const std::vector<IndexExpr>& operands) {
  const bool first = operands.end()[-2].never_negative();
  const bool last = operands.back().never_negative();
  if (kind == Kind::Mod) return last;
  if (kind == Kind::Max) return first || last;
  return (kind >= Kind::Less && kind <= Kind::Or) || (first && last);
}

template <typename ValueOf>
int64_t sum_terms(const std::vector<Term>& terms, ValueOf value_of) {
  int64_t sum = 0;
  for (const Term& term : terms) {
    int64_t product = term.factor;
    for (const auto& atom : term.atoms) product = wrapping_mul(product, value_of(*atom));
    sum = wrapping_add(sum, product);
  }
  return sum;
}

std::string key_of(const Term& term) {
  return join_as(term.atoms, [](const auto& atom) { return atom->key; }, "*");
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (floor_mod(term.factor, divisor.factor) != 0) return {};
  term.factor = floor_div(term.factor, divisor.factor);
  for (const auto& atom : divisor.atoms) {
    const auto same = [&](const auto& other) { return other->key == atom->key; };
    const auto found = std::ranges::find_if(term.atoms, same);
    if (found == term.atoms.end()) return {};
    term.atoms.erase(found);
  }
  return term;
}

/// True if it is zero wherever `divisor` is, because it divides by it.
bool vanishes_with(const Term& term, const IndexExpr& divisor) {
  return std::ranges::any_of(term.atoms, [&](const auto& atom) {
    return atom->kind == Kind::FloorDiv && atom->operands[1] == divisor;
  });
}

/// `a` as `quotient * b + rest`, with as many terms in the quotient as is right for every `b`.
std::pair<IndexExpr, IndexExpr> split_by(const IndexExpr& a, const IndexExpr& b) {
  const std::vector<Term> divisor = b.terms();
  std::vector<Term> quotient;
  std::vector<Term> rest;
  for (const Term& term : a.terms()) {
    const std::optional<Term> part =
        divisor.size() == 1 ? divide_term(term, divisor[0]) : std::nullopt;
    // A constant stays, as `(n + 7) // 8` reads better than its parts.
    const bool moves = part && (b.is_constant() ? !term.atoms.empty() : vanishes_with(*part, b));
    moves ? quotient.push_back(*part) : rest.push_back(term);
  }
  return {IndexExpr::sum_of(quotient), IndexExpr::sum_of(rest)};
}

}  // namespace

IndexExpr IndexExpr::symbol(int id, std::string name, int64_t value, bool never_negative) {
  // Keys sort in the order of ids.
  Atom atom{
      Kind::Symbol, {}, id, std::move(name), value, never_negative, fmt::format("#{:04}", id)};
  return sum_of({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

IndexExpr IndexExpr::of(Kind kind, std::vector<IndexExpr> operands) {
  Atom atom{kind, std::move(operands)};
  const std::vector<IndexExpr>& all = atom.operands;
  atom.value = apply(kind, all[0].value_, all[1].value_, all.back().value_);
  if (std::ranges::all_of(all, &IndexExpr::is_constant)) return atom.value;
  atom.never_negative = is_never_negative(kind, all);
  atom.key = fmt::format("{}({})", static_cast<int>(kind),
                         join_as(all, [](const IndexExpr& operand) { return operand.key(); }));
  return sum_of({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

IndexExpr IndexExpr::sum_of(std::vector<Term> terms) {
  std::map<std::pair<bool, std::string>, Term> like;
  for (Term& term : terms) {
    std::ranges::sort(term.atoms, {}, [](const auto& atom) { return std::cref(atom->key).get(); });
    const auto [entry, is_new] = like.try_emplace({term.atoms.empty(), key_of(term)}, term);
    if (!is_new) entry->second.factor = wrapping_add(entry->second.factor, term.factor);
  }
  terms.clear();
  for (auto& [key, term] : like) {
    if (term.factor != 0) terms.push_back(std::move(term));
  }
  IndexExpr sum = sum_terms(terms, [](const Atom& atom) { return atom.value; });
  if (!terms.empty() && !terms[0].atoms.empty())
    sum.terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  return sum;
}

int64_t IndexExpr::evaluate(const std::function<int64_t(int)>& value_of) const {
  if (!terms_) return value_;
  return sum_terms(*terms_, [&](const Atom& atom) {
    if (atom.kind == Kind::Symbol) return value_of(atom.symbol);
    const auto operand = [&](size_t at) {
      return at < atom.operands.size() ? atom.operands[at].evaluate(value_of) : 0;
    };
    return apply(atom.kind, operand(0), operand(1), operand(2));
  });
}

bool IndexExpr::never_negative() const {
  if (!terms_) return value_ >= 0;
  return std::ranges::all_of(*terms_, [](const Term& term) {
    return term.factor > 0 &&
           std::ranges::all_of(term.atoms, [](const auto& atom) { return atom->never_negative; });
  });
}

std::vector<Term> IndexExpr::terms() const {
  if (terms_) return *terms_;
  return value_ == 0 ? std::vector<Term>() : std::vector<Term>{{value_, {}}};
}

const Atom* IndexExpr::atom() const {
  if (!terms_ || terms_->size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.factor == 1 && term.atoms.size() == 1 ? term.atoms[0].get() : nullptr;
}

std::string IndexExpr::key() const {
  return join_as(
      terms(), [](const Term& term) { return fmt::format("{} {}", term.factor, key_of(term)); },
      "+");
}

std::strong_ordering compare(const IndexExpr& a, const IndexExpr& b) {
  if (a.value_ != b.value_ || a.terms_ == b.terms_) return a.value_ <=> b.value_;
  return a.key() <=> b.key();
}

IndexExpr operator+(const IndexExpr& a, const IndexExpr& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_add(a.value(), b.value());
  std::vector<Term> terms = a.terms();
  std::ranges::copy(b.terms(), std::back_inserter(terms));
  return IndexExpr::sum_of(std::move(terms));
}

IndexExpr operator-(const IndexExpr& a, const IndexExpr& b) { return a + b * -1; }

IndexExpr operator*(const IndexExpr& a, const IndexExpr& b) {
  constexpr size_t kMostTerms = 64;
  if (a.is_constant() && b.is_constant()) return wrapping_mul(a.value(), b.value());
  const std::vector<Term> left = a.terms();
  const std::vector<Term> right = b.terms();
  if (std::min(left.size(), right.size()) > 1 && left.size() * right.size() > kMostTerms)
    return IndexExpr::of(Kind::Product, {a, b});
  std::vector<Term> terms;
  for (const Term& first : left) {
    for (const Term& second : right) {
      terms.push_back({wrapping_mul(first.factor, second.factor), first.atoms});
      std::ranges::copy(second.atoms, std::back_inserter(terms.back().atoms));
    }
  }
  return IndexExpr::sum_of(std::move(terms));
}

std::optional<IndexExpr> exact_quotient(const IndexExpr& a, const IndexExpr& b) {
  if (a == b && b != 0) return 1;
  const std::vector<Term> divisor = b.terms();
  if (divisor.size() != 1) return {};
  std::vector<Term> quotient;
  for (const Term& term : a.terms()) {
    const std::optional<Term> part = divide_term(term, divisor[0]);
    if (!part) return {};
    quotient.push_back(*part);
  }
  return IndexExpr::sum_of(std::move(quotient));
}

IndexExpr floor_div(const IndexExpr& a, const IndexExpr& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.value(), b.value());
  if (b == 0 || b == 1) return a * b;
  const auto [quotient, rest] = split_by(a, b);
  return rest == 0 ? quotient : quotient + IndexExpr::of(Kind::FloorDiv, {rest, b});
}

IndexExpr floor_mod(const IndexExpr& a, const IndexExpr& b) {
  if (a.is_constant() && b.is_constant()) return floor_mod(a.value(), b.value());
  if (b == 0 || b == 1 || exact_quotient(a, b)) return 0;
  return IndexExpr::of(Kind::Mod, {a, b});
}

IndexExpr least(const IndexExpr& a, const IndexExpr& b) {
  if ((b - a).never_negative()) return a;
  return (a - b).never_negative() ? b : IndexExpr::of(Kind::Min, {a, b});
}

IndexExpr greatest(const IndexExpr& a, const IndexExpr& b) {
  if ((b - a).never_negative()) return b;
  return (a - b).never_negative() ? a : IndexExpr::of(Kind::Max, {a, b});
}

IndexExpr is_below(const IndexExpr& a, const IndexExpr& b) {
  if (a.is_constant() && b.is_constant()) return is_below(a.value(), b.value());
  if ((b - a - 1).never_negative()) return 1;
  return (a - b).never_negative() ? 0 : IndexExpr::of(Kind::Less, {a, b});
}

IndexExpr is_at_most(const IndexExpr& a, const IndexExpr& b) { return negation(is_below(b, a)); }

IndexExpr is_equal(const IndexExpr& a, const IndexExpr& b) {
  if (a == b) return 1;
  return is_below(a, b) == 1 || is_below(b, a) == 1 ? 0 : IndexExpr::of(Kind::Equal, {a, b});
}

IndexExpr both(const IndexExpr& a, const IndexExpr& b) {
  if (a == 1 || b == 0 || a == b) return b;
  return b == 1 || a == 0 ? a : IndexExpr::of(Kind::And, {a, b});
}

IndexExpr either(const IndexExpr& a, const IndexExpr& b) {
  if (a == 0 || b == 1 || a == b) return b;
  return b == 0 || a == 1 ? a : IndexExpr::of(Kind::Or, {a, b});
}

IndexExpr negation(const IndexExpr& condition) {
  const Atom* atom = condition.atom();
  if (!atom || atom->kind == Kind::Symbol) return is_equal(condition, 0);
  const IndexExpr& a = atom->operands[0];
  const IndexExpr& b = atom->operands[1];
  if (atom->kind == Kind::Less) return IndexExpr::of(Kind::LessEqual, {b, a});
  if (atom->kind == Kind::LessEqual) return IndexExpr::of(Kind::Less, {b, a});
  if (atom->kind == Kind::And) return either(negation(a), negation(b));
  return atom->kind == Kind::Or ? both(negation(a), negation(b)) : is_equal(condition, 0);
}

IndexExpr choose(const IndexExpr& condition, const IndexExpr& a, const IndexExpr& b) {
  if (condition.is_constant() || a == b) return condition != 0 ? a : b;
  return IndexExpr::of(Kind::Choose, {condition, a, b});
}

}  // namespace kintile
