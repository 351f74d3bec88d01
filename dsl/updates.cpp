#include "dsl/updates.h"

#include "dsl/rewrite.h"
#include "dsl/serialize.h"

namespace kintile {
namespace {

/// With the Funcs inlined that are read along the dim, so that none has to be stored whole.
Expr opened(const Expr& formula, const Dim& dim) {
  return rebuilt(formula, [&](const Expr& expr, const std::vector<Expr>&) {
    const auto is_dim = [](const Expr& index) { return index.node().as<DimIndex>() != nullptr; };
    const bool is_along = uses_dim(expr, dim) && std::ranges::all_of(expr.node().operands, is_dim);
    const std::optional<Expr> body = is_along ? inlined(expr) : std::nullopt;
    return body ? opened(*body, dim) : expr;
  });
}

/// A sum of integer formulas, each with its sign, in which opposites have cancelled.
class Sum {
 public:
  void add(const Expr& expr, int sign) {
    if (expr.node().is(Op::Add) || expr.node().is(Op::Sub)) {
      add(expr.node().operands[0], sign);
      return add(expr.node().operands[1], expr.node().is(Op::Add) ? sign : -sign);
    }
    const auto entry = terms_.try_emplace(to_json(expr).dump(), expr, 0).first;
    entry->second.second += sign;
    if (entry->second.second == 0) terms_.erase(entry);
  }

  /// Removes a term, and returns how often it was there.
  int take(const Expr& expr) {
    const auto entry = terms_.extract(to_json(expr).dump());
    return entry ? entry.mapped().second : 0;
  }

  Expr formula() const {
    Expr total = 0;
    for (const auto& [key, term] : terms_)
      total = term.second == -1
                  ? total - term.first
                  : total + (term.second == 1 ? term.first : term.first * term.second);
    return total;
  }

 private:
  std::map<std::string, std::pair<Expr, int>> terms_;
};

/// Closed bounds on a dim.
struct Bounds {
  std::vector<Expr> lower, upper;
};

/// Adds what `low + gap <= high` says of the dim.
void add_bound(const Expr& low, const Expr& high, int gap, const Dim& dim, Bounds& bounds) {
  Sum slack;
  slack.add(high, 1);
  slack.add(low + gap, -1);
  const int sign = slack.take(dim);
  if (std::abs(sign) != 1 || uses_dim(slack.formula(), dim)) return;
  sign > 0 ? bounds.lower.push_back(0 - slack.formula()) : bounds.upper.push_back(slack.formula());
}

/// Adds what it says of the dim that the condition has this value.
void add_bounds(const Expr& condition, bool holds, const Dim& dim, Bounds& bounds) {
  const std::vector<Expr>& sides = condition.node().operands;
  if (condition.node().is(Op::Not)) return add_bounds(sides[0], !holds, dim, bounds);
  if (condition.node().is(holds ? Op::And : Op::Or)) {
    for (const Expr& side : sides) add_bounds(side, holds, dim, bounds);
  }
  if (sides.size() != 2 || is_float(sides[0].node().type) || is_float(sides[1].node().type)) return;
  if (condition.node().is(holds ? Op::Equal : Op::NotEqual)) {
    add_bound(sides[0], sides[1], 0, dim, bounds);
    add_bound(sides[1], sides[0], 0, dim, bounds);
  } else if (condition.node().is(Op::Less) || condition.node().is(Op::LessEqual)) {
    add_bound(sides[holds ? 0 : 1], sides[holds ? 1 : 0],
              condition.node().is(Op::Less) == holds ? 1 : 0, dim, bounds);
  }
}

/// The first index and the length of a range outside which the body is the input.
std::optional<std::pair<Expr, Expr>> written_range(const Expr& body, const Func& output,
                                                   const Input& input, const Dim& dim) {
  if (body.node().is(Op::Cast) && body.node().type == input.dtype())
    return written_range(body.node().operands[0], output, input, dim);
  if (!body.node().is(Op::Select)) return {};
  const Json unchanged = to_json(input.read(indices_of(output.dims())));
  const std::vector<Expr>& parts = body.node().operands;
  Bounds bounds;
  for (const bool holds : {true, false}) {
    if (to_json(parts[holds ? 2 : 1]) == unchanged) add_bounds(parts[0], holds, dim, bounds);
  }
  for (const Expr& lower : bounds.lower) {
    for (const Expr& upper : bounds.upper) {
      Sum length;
      length.add(upper + 1, 1);
      length.add(lower, -1);
      if (is_size_formula(length.formula()))
        return std::pair(lower, minimum(maximum(length.formula(), 0), dim.size()));
    }
  }
  return {};
}

}  // namespace

std::optional<Updates> find_updates(const Algorithm& algorithm,
                                    const std::map<size_t, size_t>& sources) {
  NameSource names(algorithm);
  std::vector<Func> outputs = algorithm.outputs();
  std::vector<Updates::Range> ranges;
  std::map<std::string, Dim> steps;  // By length, so that outputs can share a loop.
  for (const auto& [at, source] : sources) {
    const Func& output = algorithm.outputs()[at];
    for (size_t axis = 0; axis < output.dims().size(); ++axis) {
      std::vector<Dim> dims = output.dims();
      const Dim dim = dims[axis];
      const Expr body = opened(*output.node().body, dim);
      const auto range = written_range(body, output, algorithm.inputs()[source], dim);
      const auto is_along = [&](const ExprNode& node) {
        return !node.as<DimIndex>() && own_dim(node) && own_dim(node)->name() == dim.name();
      };
      if (!range || has_node(body, is_along)) continue;
      const auto& [lower, length] = *range;
      dims[axis] =
          steps.try_emplace(to_string(length), names.fresh(dim.name() + ".written"), length)
              .first->second;
      // Moved inside the dim, the range still covers all that is written.
      const Expr start = names.name(output.name() + ".start", dims,
                                    maximum(minimum(lower, dim.size() - length), 0));
      const Tensor& starts = start.node().as<TensorRead>()->tensor;
      outputs[at] = names.define(output.name() + ".written", dims,
                                 substituted(body, {{dim.name(), start + dims[axis]}}));
      ranges.push_back({at, axis, outputs.size(), {}});
      outputs.push_back(names.define(output.name() + ".first", starts.dims(), start));
      for (const Dim& own : starts.dims())
        ranges.back().start_axes.push_back(std::ranges::find(dims, own.name(), &Dim::name) -
                                           dims.begin());
      break;
    }
  }
  if (ranges.empty()) return {};
  return Updates{{algorithm.name(), algorithm.inputs(), outputs, algorithm.data().size_rules},
                 ranges};
}

}  // namespace kintile
