#include "dsl/evaluator.h"

#include <kintile/errors.h>

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <numeric>
#include <span>
#include <unordered_map>

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/rewrite.h"
#include "dsl/signature.h"
#include "support/interrupt.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

constexpr double kF32Rounding = 0x1p-24;

/// The values of a selection or a scan, which are worked out a whole line at a time.
struct Lines {
  ExprKind kind;
  std::optional<size_t> along;  ///< The variable that runs along a line.
  std::vector<size_t> others;   ///< Those that say which line.
  std::map<Shape, std::vector<Scalar>> known{};
};

/// The latest value of a reduction that some variable around it does not change.
struct Invariant {
  std::vector<size_t> variables;  ///< Those that do.
  Shape key{};
  std::optional<Scalar> value{};
};

/// An Expr with its names looked up.
struct Step {
  enum class Kind : uint8_t { Value, Variable, Read, Map, Reduce, Select, Scan };

  Kind kind = Kind::Value;
  Op op = Op::Add;
  DType type = DType::F32;
  DType operand_type = DType::F32;
  Scalar value;
  size_t index = 0;  ///< Of the variable or the tensor.
  int64_t size = 0;  ///< Of the reduced dim.
  std::vector<Step> operands;
  std::shared_ptr<Lines> lines{};
  std::shared_ptr<Invariant> invariant{};
};

/// The elements of a Func that have been evaluated, in pages so that samples stay cheap.
class Memo {
 public:
  template <typename Evaluate>
  Scalar get(int64_t offset, Evaluate evaluate) {
    if (offset / kPageSize != last_key_) {
      last_key_ = offset / kPageSize;
      last_page_ = &pages_[last_key_];
    }
    Page& page = *last_page_;
    const auto at = static_cast<size_t>(offset % kPageSize);
    if (!page.known[at]) {
      page.values[at] = evaluate();
      page.known[at] = true;
    }
    return page.values[at];
  }

 private:
  static constexpr int64_t kPageSize = 64;
  struct Page {
    std::array<Scalar, kPageSize> values;
    std::bitset<kPageSize> known;
  };

  std::unordered_map<int64_t, Page> pages_;
  int64_t last_key_ = -1;
  Page* last_page_ = nullptr;
};

struct Source {
  std::string name;
  Shape shape;
  Shape strides;
  std::optional<Array> array;  ///< An input's.
  Step body;                   ///< A Func's.
  Shape variables;             ///< Funcs do not recurse, so each needs one frame.
  Memo memo;
};

}  // namespace

class Evaluator::State {
 public:
  State(const Algorithm& algorithm, const std::vector<Array>& inputs, const Params& params,
        std::optional<Noise> noise)
      : algorithm_(algorithm),
        noise_(noise),
        sizes_(sizes_of_call(algorithm, inputs)),
        params_(param_values(algorithm, params)) {
    for (size_t at = 0; at < inputs.size(); ++at) add_input(algorithm.inputs()[at], inputs[at]);
    for (const Tensor& func : algorithm.data().funcs) add_func(func);
  }

  const Sizes& sizes() const { return sizes_; }
  uint64_t terms() const { return terms_; }

  Scalar element(size_t output, const Shape& index) {
    return read(sources_[source_index_.at(algorithm_.outputs()[output].name())], index.data());
  }

 private:
  void add_input(const Input& input, const Array& array) {
    const DType declared = stored_type(input, DType::F32);
    if (is_float(declared) ? !is_float(array.dtype()) : declared != array.dtype()) {
      fail<TypeError>("{}: input '{}' is {}; cast it to {}", algorithm_.name(), input.name(),
                      to_string(array.dtype()), to_string(declared));
    }
    source_index_[input.name()] = sources_.size();
    sources_.push_back({input.name(), array.shape(), array.strides(), array, {}, {}, {}});
  }

  void add_func(const Tensor& func) {
    std::vector<std::string> scope = dim_names(func.dims());
    size_t variable_count = scope.size();
    Step body = resolve(*func.node().body, scope, variable_count);
    const Shape shape = shape_of(func, sizes_);
    source_index_[func.name()] = sources_.size();
    sources_.push_back({func.name(),
                        shape,
                        row_major_strides(shape),
                        std::nullopt,
                        std::move(body),
                        Shape(variable_count),
                        {}});
  }

  Step resolve(const Expr& expr, std::vector<std::string>& scope, size_t& variable_count) const {
    const ExprNode& node = expr.node();
    const size_t outer = scope.size();
    const auto variable_of = [&](const Dim& dim) -> size_t {
      return scope.rend() - std::find(scope.rbegin(), scope.rend(), dim.name()) - 1;
    };
    std::shared_ptr<Lines> lines;
    if (node.as<Selection>() || node.as<Scan>()) {
      lines = std::make_shared<Lines>(Lines{node.kind, {}, {}});
      if (const Dim* own = own_dim(node)) lines->along = variable_of(*own);
      for (const Dim& dim : free_dims(expr)) {
        if (variable_of(dim) != lines->along) lines->others.push_back(variable_of(dim));
      }
    }
    for (const Dim& dim : bound_dims(node)) scope.push_back(dim.name());
    variable_count = std::max(variable_count, scope.size());
    Step step;
    step.type = node.type;
    step.lines = lines;
    for (const Expr& operand : node.operands) {
      step.operands.push_back(resolve(operand, scope, variable_count));
    }
    std::visit(
        Overloaded{[&](const Constant& constant) { step.value = constant.value; },
                   [&](const DimSize& size) { step.value.integer = sizes_.at(size.dim.name()); },
                   [&](const ParamValue& value) {
                     const auto& all = algorithm_.params();
                     const auto found = std::ranges::find(all, value.param.name(), &Param::name);
                     step.value.real = params_[found - all.begin()];
                   },
                   [&](const DimIndex& index) {
                     step.kind = Step::Kind::Variable;
                     step.index = variable_of(index.dim);
                   },
                   [&](const Selection& selection) {
                     step.kind = Step::Kind::Select;
                     step.index = variable_of(selection.dim);
                     step.size = sizes_.at(selection.dim.name());
                   },
                   [&](const Scan& scan) {
                     step.kind = Step::Kind::Scan;
                     step.operand_type = node.type;
                     step.index = variable_of(scan.dim);
                     step.size = sizes_.at(scan.dim.name());
                   },
                   [&](const TensorRead& read) {
                     step.kind = Step::Kind::Read;
                     step.index = source_index_.at(read.tensor.name());
                   },
                   [&](const Elementwise& map) {
                     step.kind = Step::Kind::Map;
                     step.op = map.op;
                     step.operand_type = promoted_type(map.op, node.operands);
                   },
                   [&](const Reduction& reduction) {
                     step = Step(std::move(step.operands[0]));
                     for (size_t at = scope.size(); at-- > outer;) {
                       Step loop{Step::Kind::Reduce,
                                 reduction.op,
                                 node.type,
                                 node.type,
                                 {},
                                 at,
                                 sizes_.at(scope[at]),
                                 {}};
                       loop.operands.push_back(std::move(step));
                       step = std::move(loop);
                     }
                   }},
        node.kind);
    scope.resize(outer);
    if (node.as<Reduction>() && step.kind == Step::Kind::Reduce && free_dims(expr).size() < outer) {
      step.invariant = std::make_shared<Invariant>();
      for (const Dim& dim : free_dims(expr)) step.invariant->variables.push_back(variable_of(dim));
    }
    return step;
  }

  Scalar read(Source& source, const int64_t* index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < source.shape.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= source.shape[axis]) {
        fail<IndexError>("{}: index {} is out of range for axis {} of '{}', which has size {}",
                         algorithm_.name(), index[axis], axis, source.name, source.shape[axis]);
      }
      offset += index[axis] * source.strides[axis];
    }
    if (source.array) return load_element(source.array->raw_data(), source.array->dtype(), offset);
    return source.memo.get(offset, [&] {
      std::copy_n(index, source.shape.size(), source.variables.begin());
      return evaluate(source.body, source.variables.data());
    });
  }

  /// An operand of `step`, promoted.
  Scalar operand(const Step& step, size_t at, int64_t* variables) {
    const Step& source = step.operands[at];
    const Scalar value = evaluate(source, variables);
    const bool widen = is_float(step.operand_type) && !is_float(source.type);
    return widen ? Scalar{.real = static_cast<double>(value.integer)} : value;
  }

  Scalar map(const Step& step, int64_t* variables) {
    if (step.op == Op::Select) {
      const bool taken = evaluate(step.operands[0], variables).integer != 0;
      return operand(step, taken ? 1 : 2, variables);
    }
    const Scalar a = operand(step, 0, variables);
    if (step.op == Op::Cast) return convert(a, step.operand_type, step.type);
    const Scalar b = step.operands.size() > 1 ? operand(step, 1, variables) : Scalar{};
    const Scalar result = apply_op(step.op, step.operand_type, a, b);
    const bool rounds = step.op <= Op::Div || is_transcendental(step.op);
    return noise_ && rounds ? disturbed(result, kF32Rounding) : result;
  }

  /// Equal values stay equal, and whole ones whole, since a formula may test for either.
  Scalar disturbed(Scalar value, double rounding) const {
    if (value.real == std::trunc(value.real)) return value;
    const Scalar coin =
        apply_op(Op::Hash, DType::Int64, {.integer = static_cast<int64_t>(noise_->seed)},
                 {.integer = std::bit_cast<int64_t>(value.real)});
    return {.real = value.real * (coin.integer % 2 == 0 ? 1 + rounding : 1 - rounding)};
  }

  Scalar term_of(const Step& reduction, int64_t* variables) {
    const Step& term = reduction.operands[0];
    const Scalar value = evaluate(term, variables);
    if (!noise_ || reduction.op != Op::Add) return value;
    const bool is_product =
        term.kind == Step::Kind::Map && (term.op == Op::Mul || term.op == Op::Div);
    return disturbed(value, is_product ? noise_->product_rounding : kF32Rounding);
  }

  void count_term() {
    if (++terms_ % 65536 == 0) poll_interrupt();
  }

  std::vector<Scalar> selected(const Step& step, const Selection& selection, int64_t* variables) {
    std::vector<Scalar> terms;
    for (int64_t& at = variables[step.index] = 0; at < step.size; ++at, count_term())
      terms.push_back(evaluate(step.operands[0], variables));
    std::vector<int64_t> order(terms.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t first, int64_t second) {
      if (std::isnan(terms[first].real) || std::isnan(terms[second].real))
        return !std::isnan(terms[second].real);
      if (selection.kind == Selection::Kind::ArgMin) std::swap(first, second);
      return apply_op(Op::Less, step.operands[0].type, terms[second], terms[first]).integer != 0;
    });
    std::vector<Scalar> line;
    for (const int64_t at :
         std::span(order).first(selection.rank ? sizes_.at(selection.rank->name()) : 1))
      line.push_back(selection.kind == Selection::Kind::Top ? terms[at] : Scalar{.integer = at});
    return line;
  }

  std::vector<Scalar> scanned(const Step& step, const Scan& scan, int64_t* variables) {
    const int64_t asked = variables[step.index];
    std::vector<Scalar> line(step.size);
    Scalar value = operand(step, 1, variables);
    for (int64_t done = 0; done < step.size; ++done, count_term()) {
      const int64_t at = variables[step.index] = scan.reverse ? step.size - 1 - done : done;
      line[at] = value;
      if (step.operands.size() > 2)
        value = apply_op(Op::Mul, step.type, value, operand(step, 2, variables));
      const Scalar term = operand(step, 0, variables);
      value =
          apply_op(scan.op, step.type, value,
                   noise_ && scan.op == Op::Add ? disturbed(term, noise_->product_rounding) : term);
      if (!scan.exclusive) line[at] = value;
    }
    variables[step.index] = asked;
    return line;
  }

  Scalar from_line(const Step& step, int64_t* variables) {
    Lines& lines = *step.lines;
    Shape key;
    for (const size_t variable : lines.others) key.push_back(variables[variable]);
    std::vector<Scalar>& line = lines.known[key];
    if (line.empty()) {
      line = step.kind == Step::Kind::Scan
                 ? scanned(step, std::get<Scan>(lines.kind), variables)
                 : selected(step, std::get<Selection>(lines.kind), variables);
    }
    return line[lines.along ? variables[*lines.along] : 0];
  }

  Scalar evaluate(const Step& step, int64_t* variables) {
    switch (step.kind) {
      case Step::Kind::Value: return step.value;
      case Step::Kind::Variable: return {.integer = variables[step.index]};
      case Step::Kind::Map: return map(step, variables);
      case Step::Kind::Read: {
        std::array<int64_t, kMaxRank> index;  // Not cleared: this is the hottest line.
        for (size_t axis = 0; axis < step.operands.size(); ++axis) {
          const Step& part = step.operands[axis];
          index[axis] = part.kind == Step::Kind::Variable ? variables[part.index]
                                                          : evaluate(part, variables).integer;
        }
        return read(sources_[step.index], index.data());
      }
      case Step::Kind::Select:
      case Step::Kind::Scan: return from_line(step, variables);
      case Step::Kind::Reduce: break;
    }
    if (!step.invariant) return reduce(step, variables);
    Invariant& latest = *step.invariant;
    Shape key;
    for (const size_t variable : latest.variables) key.push_back(variables[variable]);
    if (!latest.value || key != latest.key) latest.value = reduce(step, variables);
    latest.key = std::move(key);
    return *latest.value;
  }

  Scalar reduce(const Step& step, int64_t* variables) {
    Scalar total = identity_of(step.op, step.type);
    for (int64_t& at = variables[step.index] = 0; at < step.size; ++at) {
      total = apply_op(step.op, step.type, total, term_of(step, variables));
      count_term();
    }
    return total;
  }

  Algorithm algorithm_;
  std::optional<Noise> noise_;
  Sizes sizes_;
  std::vector<double> params_;
  std::vector<Source> sources_;
  std::map<std::string, size_t> source_index_;
  uint64_t terms_ = 0;
};

Evaluator::Evaluator(const Algorithm& algorithm, const std::vector<Array>& inputs,
                     const Params& params, std::optional<Noise> noise)
    : state_(std::make_unique<State>(algorithm, inputs, params, noise)) {}

Evaluator::~Evaluator() = default;

const Sizes& Evaluator::sizes() const { return state_->sizes(); }

uint64_t Evaluator::terms() const { return state_->terms(); }

Scalar Evaluator::element(size_t output, const Shape& index) {
  return state_->element(output, index);
}

std::vector<Array> Reference::operator()(const std::vector<Array>& inputs,
                                         const Params& params) const {
  Evaluator evaluator(algorithm_, inputs, params);
  std::vector<Array> results;
  for (const Func& output : algorithm_.outputs()) {
    const DType stored = stored_type(output, DType::F64);
    const Array result =
        Array::empty(is_float(stored) ? DType::F64 : stored, shape_of(output, evaluator.sizes()));
    Shape index(result.shape().size());
    for (int64_t offset = 0, count = result.size(); offset < count; ++offset) {
      if (offset % 4096 == 0) poll_interrupt();
      store_element(result.raw_data(), result.dtype(), offset,
                    evaluator.element(results.size(), index));
      advance(index, result.shape());
    }
    results.push_back(result);
  }
  return results;
}

}  // namespace kintile
