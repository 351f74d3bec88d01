#include "compiler/ir/index_expr.h"
#include "support/text.h"

namespace kintile {
namespace {

using Kind = IndexExpr::Atom::Kind;

/// How tightly a piece of text holds together.
enum class Binding : uint8_t { Logic, Comparison, Sum, Product, Atom };

struct Piece {
  std::string text;
  Binding binding;

  std::string within(Binding needed) const { return binding < needed ? "(" + text + ")" : text; }
};

Piece print(const IndexExpr& expr, const Spelling& spelling);

Piece print(const IndexExpr::Atom& atom, const Spelling& spelling) {
  const auto apply = [&](const std::string& format, Binding own, Binding needed) -> Piece {
    const bool is_call = format.ends_with(')');
    std::array<std::string, 3> texts;
    for (size_t at = 0; at < atom.operands.size(); ++at)
      texts[at] = print(atom.operands[at], spelling).within(is_call ? Binding::Logic : needed);
    return {fmt::format(fmt::runtime(format), texts[0], texts[1], texts[2]),
            is_call ? Binding::Atom : own};
  };
  const auto divide = [&](const std::string& general, const std::string& plain) {
    const IndexExpr& divisor = atom.operands[1];
    const bool is_plain =
        atom.operands[0].never_negative() && divisor.is_constant() && divisor.value() > 0;
    return apply(is_plain ? plain : general, Binding::Product, Binding::Atom);
  };
  switch (atom.kind) {
    case Kind::Symbol: break;
    case Kind::Product: return apply("{} * {}", Binding::Product, Binding::Atom);
    case Kind::FloorDiv: return divide(spelling.floor_div, spelling.plain_div);
    case Kind::Mod: return divide(spelling.mod, spelling.plain_mod);
    case Kind::Min: return apply(spelling.min, Binding::Atom, Binding::Atom);
    case Kind::Max: return apply(spelling.max, Binding::Atom, Binding::Atom);
    case Kind::Less: return apply("{} < {}", Binding::Comparison, Binding::Sum);
    case Kind::LessEqual: return apply("{} <= {}", Binding::Comparison, Binding::Sum);
    case Kind::Equal: return apply("{} == {}", Binding::Comparison, Binding::Sum);
    case Kind::And: return apply(spelling.conjunction, Binding::Logic, Binding::Comparison);
    case Kind::Or: return apply(spelling.disjunction, Binding::Logic, Binding::Comparison);
    case Kind::Choose: return apply(spelling.choice, Binding::Logic, Binding::Comparison);
  }
  return {spelling.symbol ? spelling.symbol(atom) : atom.name, Binding::Atom};
}

Piece print(const IndexExpr& expr, const Spelling& spelling) {
  if (expr.is_constant())
    return {std::to_string(expr.value()), expr.value() < 0 ? Binding::Product : Binding::Atom};
  if (expr.atom()) return print(*expr.atom(), spelling);
  std::vector<IndexExpr::Term> terms = expr.terms();
  std::ranges::stable_partition(terms, [](const IndexExpr::Term& term) { return term.factor > 0; });
  std::string text;
  for (const auto& [factor, atoms] : terms) {
    const uint64_t size = factor < 0 ? 0 - static_cast<uint64_t>(factor) : factor;
    std::vector<std::string> parts;
    if (size != 1 || atoms.empty()) parts.push_back(std::to_string(size));
    const bool is_alone = size == 1 && atoms.size() == 1 && (factor > 0 || !text.empty());
    for (const auto& atom : atoms)
      parts.push_back(print(*atom, spelling).within(is_alone ? Binding::Product : Binding::Atom));
    text += text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
    text += join(parts, " * ");
  }
  return {text, terms.size() > 1 ? Binding::Sum : Binding::Product};
}

}  // namespace

std::string to_string(const IndexExpr& expr, const Spelling& spelling) {
  return print(expr, spelling).text;
}

}  // namespace kintile
