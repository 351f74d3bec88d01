#include "compiler/fuse/inline.h"

#include <kintile/errors.h>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/products.h"
#include "compiler/fuse/access.h"
#include "compiler/fuse/sizes.h"
#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "support/text.h"

namespace kintile {
namespace {

/// Past this, a chain of stencils would grow without bound.
constexpr int kMostInstances = 16;

/// The index node that stands for each dim in scope.
using Scope = std::map<std::string, NodeId>;
/// The size of the inner part of each factored dim.
using Factors = std::map<std::string, IndexExpr>;

/// An index's affine form, or else its node; and the variables that the node uses. The form may
/// lack one of those, as in `k % 1`, which is then not in scope wherever the form is.
using IndexKey = std::tuple<Affine, NodeId, VarSet>;

/// A reason to start again, with one more factored dim.
struct MustFactor {
  std::string dim;
  IndexExpr inner_size;
};

void collect_free_dims(const Expr& expr, std::set<std::string>& dims) {
  const ExprNode& node = expr.node();
  if (const auto* index = node.as<DimIndex>()) dims.insert(index->dim.name());
  std::set<std::string> inner;
  const auto* reduction = node.as<Reduction>();
  for (const Expr& operand : node.operands) collect_free_dims(operand, reduction ? inner : dims);
  if (!reduction) return;
  for (const Dim& dim : reduction->dims) inner.erase(dim.name());
  dims.merge(inner);
}

std::set<std::string> reduced_dims(const Algorithm& algorithm) {
  std::set<std::string> names;
  for (const Tensor& func : algorithm.data().funcs) {
    for_each_node(*func.node().body, [&](const ExprNode& node) {
      if (!node.as<Reduction>()) return;
      for (const Dim& dim : node.as<Reduction>()->dims) names.insert(dim.name());
    });
  }
  return names;
}

bool is_extreme_of(const Tensor& func, const Tensor& term) {
  const Reduction* reduction =
      func.node().body ? func.node().body->node().as<Reduction>() : nullptr;
  return reduction && reduction->op != Op::Add && reads(func, term);
}

class Inliner {
 public:
  Inliner(const Problem& problem, const Pipeline& pipeline, const std::set<std::string>& stored,
          const Factors& factors)
      : problem_(problem), pipeline_(pipeline), stored_(stored), factors_(factors) {}

  using Obstacle = std::variant<MustStore, MustFactor>;
  /// The first that it met. The walk then unwinds with zeros, and its stage is of no use.
  std::optional<Obstacle> obstacle;

  Stage run(const std::vector<Tensor>& funcs) {
    for (const Tensor& func : funcs) {
      if (obstacle) break;
      const int tensor = pipeline_.find_tensor(func.name());
      if (element_count(pipeline_.tensors[tensor].shape) == 0) continue;
      StageOutput output{tensor, {}, kNone};
      std::vector<NodeId> indices;
      for (const Dim& dim : func.dims()) {
        indices.push_back(output_index(dim.name()));
        output.index.push_back(*affine_of(graph_, indices.back()));
      }
      output.value = instantiate(func, indices);
      stage_.outputs.push_back(output);
      output.tensor = tensor_to_read(func.name());
      if (output.tensor != tensor) stage_.outputs.push_back(std::move(output));
    }
    return std::move(stage_);
  }

 private:
  /// A narrow output that other stages read has an f32 temporary of the same name, after it.
  int tensor_to_read(const std::string& name) const {
    const auto last = std::ranges::find(pipeline_.tensors.rbegin(), pipeline_.tensors.rend(), name,
                                        &StoredTensor::name);
    return static_cast<int>(pipeline_.tensors.rend() - last) - 1;
  }

  NodeId give_up(Obstacle found, DType type) {
    if (!obstacle) obstacle = std::move(found);
    return graph_.add({.type = type});
  }

  /// kNone if the stage has no room for it.
  int find_var(const std::string& name, const std::string& dim, const IndexExpr& extent) {
    std::vector<Var>& vars = graph_.vars;
    const auto found = std::ranges::find(vars, name, &Var::name);
    if (found != vars.end()) return static_cast<int>(found - vars.begin());
    if (vars.size() == kMaxVars) {
      if (open_funcs_.size() > 1) return kNone;
      fail<ValueError>("{}: one stage needs more than the limit of {} loop variables",
                       problem_.algorithm.name(), kMaxVars);
    }
    vars.push_back({name, dim, usual_size(extent), extent});
    return static_cast<int>(vars.size()) - 1;
  }

  NodeId size_node(const std::string& dim) {
    const std::vector<Dim>& dims = problem_.algorithm.dims();
    const auto place = static_cast<int>(std::ranges::find(dims, dim, &Dim::name) - dims.begin());
    return graph_.size_of(pipeline_.sizes.at(dim), place);
  }

  NodeId output_index(const std::string& dim) {
    const IndexExpr& size = pipeline_.sizes.at(dim);
    const auto factor = factors_.find(dim);
    if (factor == factors_.end()) return graph_.index(find_var(dim, dim, size));
    const IndexExpr& inner_size = factor->second;
    const NodeId outer =
        graph_.index(find_var(dim + ".outer", dim, *exact_quotient(size, inner_size)));
    const NodeId inner = graph_.index(find_var(dim + ".inner", dim, inner_size));
    return graph_.map(Op::Add, {graph_.map(Op::Mul, {outer, graph_.size_of(inner_size)}), inner});
  }

  /// The Func's body at these indices.
  NodeId instantiate(const Tensor& func, const std::vector<NodeId>& indices) {
    auto& known = instances_[func.name()];
    std::vector<IndexKey> key;
    for (const NodeId index : indices) {
      const std::optional<Affine> form = affine_of(graph_, index);
      key.emplace_back(form.value_or(Affine{}), form ? kNone : index, graph_[index].free);
    }
    if (const auto found = known.find(key); found != known.end()) return found->second;
    if (known.size() == kMostInstances) {
      return give_up(MustStore{func.name(), fmt::format("it is read at over {} different indices",
                                                        kMostInstances)},
                     func.node().body->node().type);
    }
    Scope scope;
    for (size_t axis = 0; axis < indices.size(); ++axis)
      scope[func.dims()[axis].name()] = indices[axis];
    open_funcs_.push_back(func.name());
    const NodeId value = build(*func.node().body, scope, {});
    open_funcs_.pop_back();
    if (graph_[value].kind >= Kind::Map) graph_.labels.emplace(value, Label{func.name()});
    return known[key] = value;
  }

  NodeId promoted(NodeId id, DType type) {
    const DType from = graph_[id].type;
    return is_float(from) && is_float(type) ? id : graph_.cast(type, id);
  }

  NodeId build(const Expr& expr, const Scope& scope, const Guards& guards) {
    const ExprNode& node = expr.node();
    if (obstacle) return graph_.add({.type = node.type});
    if (const auto* constant = node.as<Constant>()) {
      return graph_.add({.type = node.type, .value = constant->value});
    }
    if (const auto* index = node.as<DimIndex>()) return scope.at(index->dim.name());
    if (const auto* size = node.as<DimSize>()) {
      return size_node(size->dim.name());
    }
    if (const auto* value = node.as<ParamValue>()) {
      const std::vector<Param>& params = problem_.algorithm.params();
      const auto at = std::ranges::find(params, value->param.name(), &Param::name) - params.begin();
      return graph_.add({.kind = Kind::Param, .ref = static_cast<int>(at)});
    }
    if (node.as<TensorRead>()) return build_read(node, scope, guards);
    if (node.as<Reduction>()) return build_reduction(expr, scope, guards);
    return build_map(node, scope, guards);
  }

  NodeId build_map(const ExprNode& node, const Scope& scope, const Guards& guards) {
    const Op op = node.as<Elementwise>()->op;
    const NodeId first = build(node.operands[0], scope, guards);
    if (op == Op::Cast) {
      const bool rounds = node.type == DType::F32 && graph_[first].is_uniform();
      return rounds ? graph_.round_to(node.type, first) : graph_.cast(node.type, first);
    }
    const DType type = promoted_type(op, node.operands);
    if (op != Op::Select) {
      std::vector<NodeId> operands{promoted(first, type)};
      if (arity(op) == 2)
        operands.push_back(promoted(build(node.operands[1], scope, guards), type));
      if (is_comparison(op) && is_float(type)) {
        store_if_tied(node, operands, 0);
        store_if_tied(node, operands, 1);
      }
      return graph_.map(op, std::move(operands));
    }
    const auto branch = [&](bool taken) {
      Guards inner = guards;
      inner.push_back({first, taken});
      return promoted(build(node.operands[taken ? 1 : 2], scope, inner), type);
    };
    if (graph_[first].is_known()) return branch(graph_[first].value.integer != 0);
    return graph_.map(op, {first, branch(true), branch(false)});
  }

  /// A sum rounds differently in another stage, or under other variables, so a second evaluation
  /// of it might not equal its own maximum. `side` is that of the sum in the comparison.
  void store_if_tied(const ExprNode& test, const std::vector<NodeId>& operands, int side) {
    const auto* term = test.operands[side].node().as<TensorRead>();
    const auto* other = test.operands[1 - side].node().as<TensorRead>();
    if (obstacle || !term || !other || stored_.contains(term->tensor.name())) return;
    const bool is_stored = stored_.contains(other->tensor.name());
    const bool is_tied = is_extreme_of(other->tensor, term->tensor) ||
                         (is_stored && side == 0 && test.as<Elementwise>()->op == Op::Equal);
    if (!is_tied) return;
    const std::vector<NodeId> shared = graph_.reachable({&operands[1 - side], 1});
    const auto is_second_sum = [&](NodeId id) {
      return graph_[id].kind == Kind::Reduce && graph_[id].op == Op::Add &&
             !std::ranges::binary_search(shared, id);
    };
    if (std::ranges::any_of(graph_.reachable({&operands[side], 1}), is_second_sum)) {
      obstacle = MustStore{term->tensor.name(),
                           fmt::format("it is tested for being equal to {}{}",
                                       is_stored ? "the stored " : "", other->tensor.name())};
    }
  }

  NodeId build_reduction(const Expr& expr, Scope scope, Guards guards) {
    const ExprNode& node = expr.node();
    const Reduction& reduction = *node.as<Reduction>();
    std::set<std::string> outer_dims;
    collect_free_dims(expr, outer_dims);
    VarSet taken = 0;
    for (const std::string& dim : outer_dims) taken |= graph_[scope.at(dim)].free;

    VarSet bound = 0;
    bool empty = false;
    for (const Dim& dim : reduction.dims) {
      const IndexExpr& size = pipeline_.sizes.at(dim.name());
      std::string name = dim.name();
      while (has(taken, find_var(name, name, size))) name += '\'';
      const int var = find_var(name, name, size);
      if (var == kNone)
        return give_up(MustStore{open_funcs_[1], "one stage has no room for its dims"}, node.type);
      scope[dim.name()] = graph_.index(var);
      bound |= bit(var);
      empty |= size == 0;
    }
    stage_.reduced |= bound;
    if (empty)
      return graph_.add({.type = node.type, .value = identity_of(reduction.op, node.type)});
    std::erase_if(guards,
                  [&](const Guard& guard) { return (graph_[guard.condition].free & bound) != 0; });
    const NodeId term = promoted(build(node.operands[0], scope, guards), node.type);
    const bool is_float_sum = reduction.op == Op::Add && is_float(node.type);
    return is_float_sum ? make_sum(graph_, bound, term, open_funcs_.back())
                        : graph_.reduce(reduction.op, bound, term);
  }

  NodeId build_read(const ExprNode& node, const Scope& scope, const Guards& guards) {
    const Tensor& tensor = node.as<TensorRead>()->tensor;
    Access access{tensor.name(), extents_of(tensor, pipeline_), {}, guards};
    for (const Expr& index : node.operands) {
      access.indices.push_back(promoted(build(index, scope, guards), DType::Int64));
      look_for_factor(access.indices.back());
    }
    if (obstacle) return graph_.add({.type = node.type});
    const bool in_range =
        problem_.any_sizes ? require_range(stage_, access) : check_range(graph_, problem_, access);
    if (tensor.node().is_input || stored_.contains(tensor.name())) {
      return make_read(graph_, access, in_range, tensor_to_read(tensor.name()), node.type);
    }
    if (!in_range)
      return give_up(MustStore{tensor.name(), "it is read at an index that may be out of range"},
                     node.type);
    return instantiate(tensor, access.indices);
  }

  void look_for_factor(NodeId index) {
    if (obstacle || graph_[index].has_data || affine_of(graph_, index)) return;
    for (const NodeId id : graph_.reachable({&index, 1})) {
      if (!graph_.is_map(id, Op::FloorDiv) && !graph_.is_map(id, Op::Mod)) continue;
      const std::optional<IndexExpr>& divisor = graph_[graph_[id].operands[1]].formula;
      const std::optional<Affine> value = affine_of(graph_, graph_[id].operands[0]);
      if (!value || !divisor || affine_of(graph_, id)) continue;
      for (const auto& [at, factor] : value->terms) {
        const Var& var = graph_.vars[at];
        const std::optional<IndexExpr> inner = exact_quotient(*divisor, factor);
        const bool is_even =
            inner && inner->never_negative() && *inner != 1 && exact_quotient(var.extent, *inner);
        if (is_even && problem_.sizes.contains(var.name) && !factors_.contains(var.name) &&
            !reduced_dims(problem_.algorithm).contains(var.name)) {
          obstacle = MustFactor{var.name, *inner};
          return;
        }
      }
    }
  }

  const Problem& problem_;
  const Pipeline& pipeline_;
  const std::set<std::string>& stored_;
  const Factors& factors_;
  Stage stage_;
  Graph& graph_ = stage_.graph;
  std::map<std::string, std::map<std::vector<IndexKey>, NodeId>> instances_;
  std::vector<std::string> open_funcs_;
};

}  // namespace

bool reads(const Tensor& func, const Tensor& tensor) {
  bool found = false;
  for_each_node(*func.node().body, [&](const ExprNode& node) {
    found |= node.as<TensorRead>() && node.as<TensorRead>()->tensor.name() == tensor.name();
  });
  return found;
}

std::variant<Stage, MustStore> inline_funcs(const Problem& problem, const Pipeline& pipeline,
                                            const std::set<std::string>& stored,
                                            const std::vector<Tensor>& funcs) {
  for (Factors factors;;) {
    Inliner inliner(problem, pipeline, stored, factors);
    Stage stage = inliner.run(funcs);
    if (!inliner.obstacle) return stage;
    const auto* need = std::get_if<MustFactor>(&*inliner.obstacle);
    if (!need) return std::get<MustStore>(*inliner.obstacle);
    factors[need->dim] = need->inner_size;
  }
}

}  // namespace kintile
