#include "targets/triton/scope.h"

#include <cmath>

namespace kintile::triton {
namespace {

using AtomKind = IndexExpr::Atom::Kind;

/// Whether `holds` is true of any atom, at any depth.
bool has_atom(const IndexExpr& expr, const std::function<bool(const IndexExpr::Atom&)>& holds) {
  return std::ranges::any_of(expr.terms(), [&](const IndexExpr::Term& term) {
    return std::ranges::any_of(term.atoms, [&](const auto& atom) {
      return holds(*atom) || std::ranges::any_of(atom->operands, [&](const IndexExpr& operand) {
               return has_atom(operand, holds);
             });
    });
  });
}

double reach_of(const IndexExpr::Atom& atom) {
  switch (atom.kind) {
    case AtomKind::Symbol: return 1;
    case AtomKind::Product: return inf;
    case AtomKind::FloorDiv: {
      const IndexExpr& divisor = atom.operands[1];
      const double own = KernelScope::reach(atom.operands[0]);
      const bool is_known = divisor.is_constant() && divisor.value() > 0;
      return std::max(own, KernelScope::reach(divisor)) > KernelScope::kLargestReach
                 ? inf
                 : own / (is_known ? static_cast<double>(divisor.value()) : 1);
    }
    default: break;
  }
  double most = 0;
  for (const IndexExpr& operand : atom.operands) most = std::max(most, KernelScope::reach(operand));
  return most;
}

}  // namespace

ModuleNames::ModuleNames(const Plan& plan, Names taken) : names(std::move(taken)) {
  for (const StoredTensor& tensor : plan.pipeline.tensors)
    tensors.push_back({names.fresh(tensor.name), {}});
  for (const Param& param : plan.problem.algorithm.params())
    params.push_back(names.fresh(param.name()));
  for (const Dim& dim : plan.problem.algorithm.dims())
    sizes.push_back(names.fresh(dim.name() + "_size"));
  for (size_t at = 0; at < tensors.size(); ++at) {
    for (const std::string& dim : plan.pipeline.tensors[at].dims)
      tensors[at].strides.push_back(names.fresh(tensors[at].name + "_" + dim));
  }
}

TensorNames ModuleNames::add_tensor(const std::string& name, const std::vector<std::string>& axes) {
  TensorNames tensor{names.fresh(name), {}};
  for (const std::string& axis : axes)
    tensor.strides.push_back(names.fresh(tensor.name + "_" + axis));
  return tensor;
}

std::string ModuleNames::host_text(const IndexExpr& expr) const {
  return to_string(expr,
                   {.symbol = [&](const IndexExpr::Atom& atom) { return sizes.at(atom.symbol); },
                    .floor_div = "_quotient({}, {})",
                    .mod = "_rest({}, {})",
                    .plain_div = "{} // {}",
                    .plain_mod = "{} % {}"});
}

KernelScope::KernelScope(const Plan& plan, size_t stage, const Kernels& kernels, int number,
                         const ModuleNames& module, const Slab* slab)
    : plan(plan),
      source(plan.pipeline.stages[stage]),
      kernels(kernels),
      kernel(kernels.list[number]),
      number(number),
      module(module),
      slab(number == 0 ? slab : nullptr),
      stage(plan.stages[stage]),
      names(module.names),
      symbols(plan.problem.algorithm) {
  for (size_t at = 0; at < kernel.loop_sizes.size(); ++at)
    this->stage.nest.loops[at].size = kernel.loop_sizes[at];
  for (const TensorNames& tensor : module.tensors) add_tensor(tensor);
  for (const std::string& param : module.params)
    arguments.push_back({Argument::Kind::Param, {param}, param});
  for (int dim = 0; dim < std::ssize(module.sizes); ++dim) {
    symbol_names_[dim] = module.sizes[dim];
    arguments.push_back({Argument::Kind::Size, {module.sizes[dim]}, module.sizes[dim]});
  }
  for (const Var& var : graph.vars) {
    lanes.push_back({names.fresh(var.name)});
    const IndexExpr::Atom* atom = var.extent.atom();
    const bool is_given = atom && atom->kind == AtomKind::Symbol;
    extents.push_back(is_given ? var.extent
                               : size_argument(var.name + "_size", module.host_text(var.extent)));
    if (!is_given && !var.extent.is_constant())
      host_values_.emplace_back(var.extent, extents.back());
  }
  for (const int var : Members{kernels.split})
    lanes.push_back({names.fresh(graph.vars[var].name + "_parts")});
  if (!this->slab) return;
  slab_var = var_of(source, slab->group.dim);
  slab_range.begin = size_argument(slab->origin, slab->origin);
  slab_range.end = slab_range.begin + size_argument(slab->span, slab->span);
}

std::vector<Affine> KernelScope::stored_index(const Window& window) const {
  std::vector<Affine> index = window.index;
  if (slab && slab->group.axes.contains(window.tensor))
    index[slab->group.axes.at(window.tensor)].constant = IndexExpr(0) - slab_range.begin;
  return index;
}

IndexExpr KernelScope::symbol_for(const std::string& name) {
  const IndexExpr symbol = symbols.add(name);
  symbol_names_[symbol.atom()->symbol] = name;
  return symbol;
}

IndexExpr KernelScope::size_argument(const std::string& name, const std::string& value) {
  arguments.push_back({Argument::Kind::Size, {names.fresh(name)}, value});
  return symbol_for(arguments.back().names[0]);
}

std::string KernelScope::constant_argument(const std::string& name, const std::string& value) {
  arguments.push_back({Argument::Kind::Constant, {names.fresh(uppercase(name))}, value});
  return arguments.back().names[0];
}

void KernelScope::add_tensor(const TensorNames& tensor) {
  Argument argument{Argument::Kind::Tensor, {tensor.name}, tensor.name};
  argument.names.insert(argument.names.end(), tensor.strides.begin(), tensor.strides.end());
  if (!tensor.strides.empty()) argument.value += fmt::format(", *{}.stride()", tensor.name);
  arguments.push_back(std::move(argument));
}

double KernelScope::reach(const IndexExpr& expr) {
  double total = 0;
  for (const auto& [factor, atoms] : expr.terms()) {
    const double size = std::abs(static_cast<double>(factor));
    const double own = atoms.size() > 1 ? inf : atoms.empty() ? 0 : reach_of(*atoms[0]);
    total += size * std::max(own, 1 / kLargestSmallSize);
  }
  return total;
}

/// Dividing sizes, or multiplying them, is work for the host.
IndexExpr KernelScope::on_host_if_costly(const IndexExpr& expr) {
  const auto known = std::ranges::find(host_values_, expr, &std::pair<IndexExpr, IndexExpr>::first);
  if (known != host_values_.end()) return known->second;
  const auto is_local = [&](const IndexExpr::Atom& atom) {
    return atom.kind == AtomKind::Symbol && atom.symbol >= std::ssize(module.sizes);
  };
  const auto divides = [](const IndexExpr::Atom& atom) {
    return (atom.kind == AtomKind::FloorDiv || atom.kind == AtomKind::Mod) &&
           !atom.operands[1].is_constant();
  };
  const bool is_costly = has_atom(expr, divides) || reach(expr) > kLargestReach;
  if (expr.is_constant() || has_atom(expr, is_local) || !is_costly) return expr;
  return host_values_
      .emplace_back(expr, size_argument("size", fmt::format("int({})", module.host_text(expr))))
      .second;
}

std::string KernelScope::offset_text(const IndexExpr& expr) {
  const bool was_wide = needs_wide_indices;
  std::string result = text(expr);
  const auto is_large = [](const IndexExpr::Term& term) {
    return term.factor >= INT32_MAX || term.factor <= -INT32_MAX;
  };
  needs_wide_indices = was_wide || std::ranges::any_of(expr.terms(), is_large);
  return result;
}

std::string KernelScope::text(const IndexExpr& expr) {
  const IndexExpr own = on_host_if_costly(expr);
  needs_wide_indices |= reach(own) > kLargestReach;
  const auto name_of = [&](const IndexExpr::Atom& atom) {
    const auto [entry, is_new] = symbol_names_.try_emplace(atom.symbol);
    if (is_new) entry->second = names.fresh(atom.name);
    return entry->second;
  };
  return to_string(own, {.symbol = name_of,
                         .floor_div = "_floor_div({}, {})",
                         .mod = "_mod({}, {})",
                         .plain_div = "{} // {}",
                         .plain_mod = "{} % {}",
                         .min = "tl.minimum({}, {})",
                         .max = "tl.maximum({}, {})",
                         .conjunction = "(({}) & ({}))",
                         .disjunction = "(({}) | ({}))",
                         .choice = "tl.where({}, {}, {})"});
}

std::vector<std::string> KernelScope::extent_names() {
  std::vector<std::string> texts;
  for (const IndexExpr& extent : extents) texts.push_back(text(extent));
  return texts;
}

int KernelScope::parts_var(int var) const {
  return static_cast<int>(graph.vars.size()) + std::popcount(kernels.split & (bit(var) - 1));
}

Axes KernelScope::axes_of(VarSet vars) const {
  Axes axes;
  for (auto var = static_cast<int>(graph.vars.size()); var < std::ssize(lanes); ++var) {
    if (has(vars, var)) axes.push_back(var);
  }
  for (const int var : kernels.order) {
    if (has(vars, var) && (kernel.lanes[var] > 1 || var == widened)) axes.push_back(var);
  }
  return axes;
}

std::string KernelScope::shape(const Axes& axes) const {
  return "[" + join_as(axes, [&](int var) { return lanes[var].count; }) + "]";
}

std::string KernelScope::aligned(const std::string& text, const Axes& from, const Axes& to) {
  if (from.empty()) return text;
  std::vector<std::string> order;
  std::vector<std::string> slices;
  bool is_sorted = true;
  for (const int var : to) {
    const auto at = std::ranges::find(from, var) - from.begin();
    slices.emplace_back(at < std::ssize(from) ? ":" : "None");
    if (at == std::ssize(from)) continue;
    is_sorted &= at == std::ssize(order);
    order.push_back(std::to_string(at));
  }
  std::string result = text;
  if (!is_sorted)
    result = order.size() == 2 ? text + ".T" : fmt::format("{}.permute({})", text, join(order));
  return from.size() == to.size() ? result : result + "[" + join(slices) + "]";
}

std::vector<std::string> KernelScope::masks(VarSet vars, const Axes& axes) const {
  std::vector<std::string> conditions;
  for (const int var : Members{vars}) {
    if (!lanes[var].mask.empty())
      conditions.push_back(aligned(lanes[var].mask, axes_of(bit(var)), axes));
  }
  return conditions;
}

std::string KernelScope::mask_text(const std::vector<std::string>& conditions) const {
  const auto is_block = [&](const std::string& condition) {
    return std::ranges::any_of(lanes, [&](const Lane& lane) {
      return !lane.count.empty() && lane.mask == condition.substr(0, condition.find('['));
    });
  };
  const std::string all = join(conditions, " & ");
  return std::ranges::all_of(conditions, is_block) ? all : "_mask(" + all + ")";
}

}  // namespace kintile::triton
