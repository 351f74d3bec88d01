#include "dsl/gradient/gradient.h"

#include <kintile/errors.h>

#include "dsl/gradient/normal_form.h"
#include "dsl/gradient/shifts.h"
#include "dsl/gradient/transpose.h"
#include "support/text.h"

namespace kintile {
namespace {

bool holds_floats(const Tensor& tensor) { return is_float(stored_type(tensor, DType::F32)); }

bool is_extreme(const Tensor& func) {
  const auto* reduction = func.node().body->node().as<Reduction>();
  return reduction && reduction->op != Op::Add;
}

std::vector<Input> chosen_inputs(const Algorithm& algorithm, const std::vector<std::string>& wrt) {
  std::vector<Input> floats = algorithm.inputs();
  std::erase_if(floats, std::not_fn(holds_floats));
  if (floats.empty() || std::ranges::none_of(algorithm.outputs(), holds_floats))
    fail<ValueError>("{} has no gradient: it needs a float input and a float output",
                     algorithm.name());
  std::vector<Input> chosen;
  for (const std::string& name : wrt) {
    const auto found = std::ranges::find(floats, name, &Input::name);
    if (found == floats.end()) {
      fail<ValueError>("{} has no float input '{}'; its float inputs are {}", algorithm.name(),
                       name, join_as(floats, std::mem_fn(&Input::name)));
    }
    if (std::ranges::count(wrt, name) > 1) fail<ValueError>("wrt names '{}' twice", name);
    chosen.push_back(*found);
  }
  return wrt.empty() ? floats : chosen;
}

/// Reverse mode, from the last Func to the first.
class Differentiator {
 public:
  Differentiator(const Algorithm& algorithm, const std::vector<std::string>& wrt)
      : forward_(in_normal_form(algorithm)),
        names_(forward_),
        wrt_(chosen_inputs(algorithm, wrt)),
        inputs_(algorithm.inputs()) {
    find_active();
    for (const Func& output : forward_.outputs()) {
      if (!holds_floats(output)) continue;
      const DType type = stored_type(output, DType::F64);
      inputs_.emplace_back(names_.fresh("d_" + output.name()), output.dims(),
                           type == DType::F64 ? std::nullopt : std::optional(type));
      cotangents_.emplace(output.name(), inputs_.back().read(indices_of(output.dims())));
    }
    const std::vector<Tensor>& funcs = forward_.data().funcs;
    for (auto func = funcs.rbegin(); func != funcs.rend(); ++func) pull_back(*func);
    for (const Input& input : wrt_) add_output(input);
  }

  Algorithm whole() { return assemble(inputs_, outputs_); }

  SplitGradient split() {
    std::map<std::string, Tensor> stand_ins;
    std::map<std::string, Input> saved;
    for (const Tensor& func : forward_.data().funcs) {
      if (!is_worth_saving(func)) continue;
      const Input input(names_.fresh(func.name() + "_saved"), func.dims(), DType::F32);
      stand_ins.emplace(func.name(), input);
      saved.emplace(func.name(), input);
    }
    const std::vector<Func> gradients = with_tensors(outputs_, stand_ins);
    std::set<std::string> read;
    for (const Func& gradient : gradients) note_reads(gradient, read);

    std::vector<Input> inputs = inputs_;
    std::vector<Func> outputs = forward_.outputs();
    for (const Tensor& func : forward_.data().funcs) {
      const auto input = saved.find(func.name());
      if (input == saved.end() || !read.contains(input->second.name())) continue;
      inputs.push_back(input->second);
      outputs.emplace_back(input->second.name())
          .define(indices_of(func.dims()), cast(DType::F32, func.read(indices_of(func.dims()))));
    }
    return {{forward_.name(), forward_.inputs(), outputs, forward_.data().size_rules},
            assemble(inputs, gradients)};
  }

 private:
  static void note_reads(const Tensor& func, std::set<std::string>& read) {
    for_each_node(*func.node().body, [&](const ExprNode& node) {
      const auto* source = node.as<TensorRead>();
      if (source && read.insert(source->tensor.name()).second && !source->tensor.node().is_input)
        note_reads(source->tensor, read);
    });
  }

  void find_active() {
    for (const Input& input : wrt_) active_.insert(input.name());
    for (const Tensor& func : forward_.data().funcs) {
      bool reads_active = false;
      for_each_node(*func.node().body, [&](const ExprNode& node) {
        reads_active |=
            node.as<TensorRead>() && active_.contains(node.as<TensorRead>()->tensor.name());
      });
      if (reads_active && holds_floats(func) &&
          !(is_extreme(func) && is_only_a_shift(forward_, func)))
        active_.insert(func.name());
    }
  }

  /// Empty if it is zero.
  std::optional<Expr> gradient_of(const Tensor& tensor, const std::vector<Dim>& dims) {
    std::optional<Expr> total;
    if (const auto given = cotangents_.find(tensor.name()); given != cotangents_.end())
      total = given->second;
    for (const Contribution& contribution : contributions_[tensor.name()]) {
      const Expr part = transposed(contribution, dims, names_);
      total = total ? *total + part : part;
    }
    return total;
  }

  void pull_back(const Tensor& func) {
    std::optional<Expr> gradient =
        active_.contains(func.name()) ? gradient_of(func, func.dims()) : std::nullopt;
    if (!gradient) return;
    if (!gradient->node().as<TensorRead>())
      gradient =
          names_.define("d_" + func.name(), func.dims(), *gradient).read(indices_of(func.dims()));
    for (Contribution& found : apply_chain_rule(func, *gradient, active_, names_))
      contributions_[found.tensor.name()].push_back(std::move(found));
  }

  void add_output(const Input& input) {
    std::vector<Dim> dims;
    for (const Dim& dim : input.dims())
      dims.push_back(has_dim(dims, dim) ? Dim(names_.fresh(dim.name()), dim.size()) : dim);
    const Expr gradient = gradient_of(input, dims).value_or(0.0);
    outputs_.push_back(names_.define("d_" + input.name(), dims,
                                     input.dtype() ? cast(*input.dtype(), gradient) : gradient));
  }

  /// A maximum that is tested against its terms must come from the very same terms.
  bool is_worth_saving(const Tensor& func) const {
    const auto holds_it = [&](const Tensor& tensor) {
      return std::ranges::all_of(func.dims(),
                                 [&](const Dim& dim) { return has_dim(tensor.dims(), dim); });
    };
    return func.node().body->node().as<Reduction>() && holds_floats(func) &&
           !(is_extreme(func) && active_.contains(func.name())) &&
           (std::ranges::any_of(forward_.inputs(), holds_it) ||
            std::ranges::any_of(forward_.outputs(), holds_it));
  }

  /// It takes every param of the algorithm, even one that it has no use for.
  Algorithm assemble(const std::vector<Input>& inputs, std::vector<Func> outputs) const {
    const auto make = [&] { return Algorithm(name_, inputs, outputs, forward_.data().size_rules); };
    Algorithm plain = make();
    const std::vector<Dim> dims = outputs[0].dims();
    Expr body = *outputs[0].node().body;
    const DType type = stored_type(outputs[0], DType::F64);
    for (const Param& param : forward_.params()) {
      if (std::ranges::count(plain.params(), param.name(), &Param::name) == 0)
        body = select(true, body, param);
    }
    if (&body.node() == &outputs[0].node().body->node()) return plain;
    outputs[0] = Func(outputs[0].name());
    outputs[0].define(indices_of(dims), type == DType::F64 ? body : cast(type, body));
    return make();
  }

  Algorithm forward_;
  NameSource names_;
  std::string name_ = names_.fresh(forward_.name() + "_grad");
  std::vector<Input> wrt_;
  std::vector<Input> inputs_;
  std::vector<Func> outputs_;
  std::set<std::string> active_;  ///< The tensors that a gradient flows through.
  std::map<std::string, Expr> cotangents_;
  std::map<std::string, std::vector<Contribution>> contributions_;
};

}  // namespace

Algorithm grad(const Algorithm& algorithm, const std::vector<std::string>& wrt) {
  return Differentiator(algorithm, wrt).whole();
}

SplitGradient split_gradient(const Algorithm& algorithm, const std::vector<std::string>& wrt) {
  return Differentiator(algorithm, wrt).split();
}

}  // namespace kintile
