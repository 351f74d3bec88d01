#include "targets/cpu/export/c_scope.h"

namespace kintile::cpu {

CScope::CScope(const Plan& plan, CNames file_names)
    : names(std::move(file_names)), symbols(plan.problem.algorithm) {
  const Algorithm& algorithm = plan.problem.algorithm;
  for (const char* own : {"tile", "stage", "status"}) names.reserve(own);
  for (const StoredTensor& tensor : plan.pipeline.tensors) {
    tensors.push_back({(tensor.role == Role::Input ? "const " : "") + c_type(tensor.type) + "*",
                       names.local(tensor.name)});
  }
  for (const Input& input : algorithm.inputs()) {
    for (const Dim& dim : input.dims()) {
      const int id = argument_for(dim.name()).atom()->symbol;
      if (!symbol_names_.contains(id))
        sizes.push_back({"int64_t", symbol_names_[id] = names.local(dim.name())});
    }
  }
  for (const Param& param : algorithm.params())
    params.push_back({"float", names.local(param.name())});
}

IndexExpr CScope::argument_for(const std::string& dim) const {
  const std::vector<std::string>& all = symbols.names();
  return IndexExpr::symbol(static_cast<int>(std::ranges::find(all, dim) - all.begin()), dim);
}

std::string CScope::text(const IndexExpr& expr) {
  const auto name_of = [&](const IndexExpr::Atom& symbol) {
    std::string& name = symbol_names_[symbol.symbol];
    if (name.empty()) name = names.local(symbol.name);
    return name;
  };
  return to_string(expr, {.symbol = name_of,
                          .floor_div = "kt_div({}, {})",
                          .mod = "kt_mod({}, {})",
                          .plain_div = "{} / {}",
                          .plain_mod = "{} % {}",
                          .min = "kt_min({}, {})",
                          .max = "kt_max({}, {})",
                          .conjunction = "{} && {}",
                          .disjunction = "{} || {}",
                          .choice = "{} ? {} : {}"});
}

IndexExpr CScope::define(const std::string& name, const std::string& value) {
  IndexExpr symbol = symbols.add(name);
  code.define("int64_t", text(symbol), value);
  return symbol;
}

IndexExpr CScope::let(const std::string& name, const IndexExpr& value) {
  return value.is_constant() || (value.atom() && value.atom()->operands.empty())
             ? value
             : define(name, text(value));
}

IndexExpr CScope::open_loop(const std::string& name, const RangeExpr& range) {
  IndexExpr index = symbols.add(name);
  open_loop(index, range);
  return index;
}

void CScope::open_loop(const IndexExpr& index, const RangeExpr& range) {
  code.open(fmt::format("for (int64_t {0} = {1}; {2}; ++{0})", text(index), text(range.begin),
                        text(IndexExpr::of(IndexExpr::Atom::Kind::Less, {index, range.end}))));
}

void CScope::when(const IndexExpr& condition, const std::function<void()>& fill) {
  if (condition == 0) return;
  if (condition != 1) code.open("if (" + text(condition) + ")");
  fill();
  if (condition != 1) code.close();
}

}  // namespace kintile::cpu
