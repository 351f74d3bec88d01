#include "compiler/fuse/inline.h"

#include <kintile/errors.h>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/integers.h"
#include "compiler/analysis/products.h"
#include "compiler/fuse/access.h"
#include "compiler/fuse/factors.h"
#include "compiler/fuse/selection.h"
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

/// An index's affine form, or else its node; and the variables that the node uses. The form may
/// lack one of those, as in `k % 1`, which is then not in scope wherever the form is.
using IndexKey = std::tuple<Affine, NodeId, VarSet>;

/// A reason to start again, with one more part of a dim.
struct MustFactor {};

/// The variables that a reduction runs over, and its term's scope and guards.
struct Binding {
  Scope scope;
  Guards guards;
  VarSet bound = 0;
  bool is_empty = false;
};

bool is_extreme_of(const Tensor& func, const Tensor& term) {
  const Reduction* reduction =
      func.node().body ? func.node().body->node().as<Reduction>() : nullptr;
  return reduction && reduction->op != Op::Add && reads(func, term);
}

class Inliner {
 public:
  Inliner(const Expansion& expansion, const std::vector<Param>& params, const Pipeline& pipeline,
          const std::set<std::string>& stored, Factors& factors)
      : expansion_(expansion),
        params_(params),
        pipeline_(pipeline),
        stored_(stored),
        factors_(factors) {}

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
      Scope scope;
      for (const Dim& dim : func.dims()) {
        indices.push_back(scope[dim.name()] = index_of(dim, 0));
        output.index.push_back(*affine_of(graph_, indices.back()));
      }
      output.value = instantiate(func, indices);
      if (const auto wanted = expansion_.wanted.find(func.name());
          wanted != expansion_.wanted.end()) {
        output.wanted = build(wanted->second.condition, scope, {});
        output.wanted_along = *Members{output.index[1].vars()};
        stage_.usual_shares = {{*Members{output.index[0].vars()}, wanted->second.blocks},
                               {output.wanted_along, wanted->second.members}};
      }
      stage_.outputs.push_back(output);
      output.tensor = tensor_to_read(func.name());
      if (output.tensor != tensor) stage_.outputs.push_back(std::move(output));
    }
    for (const int var : Members{stage_.reduced}) {
      if (is_short_inner_part(graph_.vars[var])) stage_.whole |= bit(var);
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
  int find_var(const Var& var) {
    std::vector<Var>& vars = graph_.vars;
    const auto found = std::ranges::find(vars, var.name, &Var::name);
    if (found != vars.end()) return static_cast<int>(found - vars.begin());
    if (vars.size() == kMaxVars) {
      if (open_funcs_.size() > 1) return kNone;
      fail<ValueError>("{}: one stage needs more than the limit of {} loop variables",
                       problem_.algorithm.name(), kMaxVars);
    }
    vars.push_back(var);
    return static_cast<int>(vars.size()) - 1;
  }

  NodeId size_node(const std::string& dim) {
    const std::vector<Dim>& dims = problem_.algorithm.dims();
    const auto place = static_cast<int>(std::ranges::find(dims, dim, &Dim::name) - dims.begin());
    return graph_.size_of(pipeline_.sizes.at(dim), place);
  }

  /// A dim's index, in variables that are not `taken`. kNone if the stage has no room for them.
  NodeId index_of(const Dim& dim, VarSet taken) {
    std::set<std::string> names;
    for (const int var : Members{taken}) names.insert(graph_.vars[var].dim);
    std::string name = dim.name();
    while (names.contains(name)) name += '\'';
    NodeId index = kNone;
    for (const Var& part : parts_of(name, pipeline_.sizes.at(dim.name()), factors_)) {
      const int var = find_var(part);
      if (var == kNone) return kNone;
      if (expansion_.whole.contains(dim.name())) stage_.whole |= bit(var);
      NodeId own = graph_.index(var);
      if (part.unit != 1) own = graph_.map(Op::Mul, {own, graph_.size_of(part.unit)});
      index = index == kNone ? own : graph_.map(Op::Add, {index, own});
    }
    return index;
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
      const auto at =
          std::ranges::find(params_, value->param.name(), &Param::name) - params_.begin();
      return graph_.add({.kind = Kind::Param, .ref = static_cast<int>(at)});
    }
    if (node.as<TensorRead>()) return build_read(node, scope, guards);
    if (node.as<Reduction>()) return build_reduction(expr, scope, guards);
    if (node.as<Selection>()) return build_selection(expr, scope);
    if (node.as<Scan>()) return build_scan(node, scope);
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
      if (type == DType::Int64 && arity(op) == 2)
        return integer_map(graph_, op, operands[0], operands[1]);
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

  /// Empty if the stage has no room for the variables. None of them is among `taken`.
  std::optional<Binding> bind(const Expr& expr, const Scope& scope, const Guards& guards,
                              VarSet taken = 0) {
    for (const Dim& dim : free_dims(expr)) taken |= graph_[scope.at(dim.name())].free;
    Binding binding{scope, guards};
    for (const Dim& dim : bound_dims(expr.node())) {
      const NodeId index = binding.scope[dim.name()] = index_of(dim, taken);
      if (index == kNone) return {};
      binding.bound |= graph_[index].free;
      binding.is_empty |= pipeline_.sizes.at(dim.name()) == 0;
    }
    stage_.reduced |= binding.bound;
    std::erase_if(binding.guards, [&](const Guard& guard) {
      return (graph_[guard.condition].free & binding.bound) != 0;
    });
    return binding;
  }

  NodeId without_room(DType type) {
    return give_up(MustStore{open_funcs_[1], "one stage has no room for its dims"}, type);
  }

  NodeId build_reduction(const Expr& expr, const Scope& scope, const Guards& guards) {
    const ExprNode& node = expr.node();
    const Op op = node.as<Reduction>()->op;
    const std::optional<Binding> binding = bind(expr, scope, guards);
    if (!binding) return without_room(node.type);
    if (binding->is_empty)
      return graph_.add({.type = node.type, .value = identity_of(op, node.type)});
    const NodeId term =
        promoted(build(node.operands[0], binding->scope, binding->guards), node.type);
    if (op != Op::Add) return graph_.reduce(op, binding->bound, term);
    return is_float(node.type) ? make_sum(graph_, binding->bound, term, open_funcs_.back())
                               : make_integer_sum(graph_, binding->bound, term);
  }

  /// The variable of a rank or a scan, which is then whole. kNone unless the Func is read at one
  /// that has the dim's size, and that none of its other indices uses.
  int whole_var(const Dim& dim, const Scope& scope) {
    const std::optional<Affine> form = affine_of(graph_, scope.at(dim.name()));
    if (!form || form->terms.empty() || *form != Affine::of(form->terms[0].var)) return kNone;
    const int var = form->terms[0].var;
    const auto uses_it = [&](const auto& entry) { return has(graph_[entry.second].free, var); };
    if (graph_.vars[var].extent != pipeline_.sizes.at(dim.name()) ||
        std::ranges::count_if(scope, uses_it) > 1)
      return kNone;
    stage_.whole |= bit(var);
    return var;
  }

  NodeId not_in_order(const Dim& dim, DType type) {
    return give_up(MustStore{open_funcs_.back(),
                             fmt::format("it is not read along '{}' in order", dim.name())},
                   type);
  }

  NodeId build_selection(const Expr& expr, const Scope& scope) {
    const ExprNode& node = expr.node();
    const Selection& selection = *node.as<Selection>();
    const int rank = selection.rank ? whole_var(*selection.rank, scope) : kNone;
    if (selection.rank && rank == kNone) return not_in_order(*selection.rank, node.type);
    const auto candidates = [&](VarSet taken) -> std::optional<Candidates> {
      const std::optional<Binding> binding = bind(expr, scope, {}, taken);
      if (!binding) return {};
      const NodeId term = build(node.operands[0], binding->scope, {});
      return Candidates{promoted(term, is_float(graph_[term].type) ? DType::F32 : DType::Int64),
                        binding->scope.at(selection.dim.name()), binding->bound};
    };
    const std::optional<Candidates> own = candidates(0);
    if (own && fits_key(graph_, own->term))
      return select_by_key(graph_, selection.kind, *own, rank);
    const std::optional<Candidates> rivals = own && selection.rank ? candidates(own->bound) : own;
    return rivals ? select_by_comparing(graph_, selection.kind, *own, *rivals, rank)
                  : without_room(node.type);
  }

  NodeId build_scan(const ExprNode& node, const Scope& scope) {
    const Scan& scan = *node.as<Scan>();
    Node made{.kind = Kind::Scan,
              .type = node.type,
              .op = scan.op,
              .ref = whole_var(scan.dim, scope),
              .reverse = scan.reverse,
              .exclusive = scan.exclusive};
    if (made.ref == kNone) return not_in_order(scan.dim, node.type);
    for (const Expr& operand : node.operands)
      made.operands.push_back(promoted(build(operand, scope, {}), node.type));
    return graph_.add(std::move(made));
  }

  NodeId build_read(const ExprNode& node, const Scope& scope, const Guards& guards) {
    const Tensor& tensor = node.as<TensorRead>()->tensor;
    Access access{tensor.name(), extents_of(tensor, pipeline_), {}, guards};
    for (const Expr& index : node.operands) {
      access.indices.push_back(promoted(build(index, scope, guards), DType::Int64));
      if (!obstacle && add_factor(graph_, access.indices.back(), stage_.whole, factors_))
        obstacle = MustFactor{};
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

  const Expansion& expansion_;
  const Problem& problem_ = expansion_.problem;
  const std::vector<Param>& params_;
  const Pipeline& pipeline_;
  const std::set<std::string>& stored_;
  Factors& factors_;
  Stage stage_;
  Dag& graph_ = stage_.graph;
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

std::variant<Stage, MustStore> inline_funcs(const Expansion& expansion,
                                            const std::vector<Param>& params,
                                            const Pipeline& pipeline,
                                            const std::set<std::string>& stored,
                                            const std::vector<Tensor>& funcs) {
  for (Factors factors;;) {
    Inliner inliner(expansion, params, pipeline, stored, factors);
    Stage stage = inliner.run(funcs);
    if (!inliner.obstacle) return stage;
    if (const auto* need = std::get_if<MustStore>(&*inliner.obstacle)) return *need;
  }
}

}  // namespace kintile
