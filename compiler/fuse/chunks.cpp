#include "compiler/fuse/chunks.h"

#include "dsl/signature.h"
#include "support/limits.h"
#include "support/vectors.h"

namespace kintile {
namespace {

constexpr int64_t kUsualChunk = 64;
/// Up to this many carries, one block scans them all.
constexpr int64_t kMostCarries = 256;

/// A dim as `chunk * step.size + step`.
struct Chunks {
  Dim dim, chunk, step;
  Dim source;  ///< A second step: the one whose term reaches `step`.
  Dim padded;  ///< All of the chunks' steps.
  int64_t length;
  bool is_even;

  Expr position() const { return chunk * length + step; }
  /// `outside` stands for the value past the end of the dim.
  Expr pad(const Expr& value, const Expr& outside) const {
    return is_even ? value : select(position() < dim.size(), value, outside);
  }
};

/// s[step] = decay * s[step - 1] + (the product of `factors`), from `carry`.
struct Linear {
  Product factors;
  std::optional<Expr> decay;
  Expr carry;
  bool reverse;
};

/// A Func that holds a scan, with a chunk and a step in the place of one of its dims.
struct Chunked {
  Func func;
  size_t axis;
  const Chunks* chunks;
  std::optional<Linear> linear{};
};

template <typename T>
std::vector<T> spliced(std::vector<T> items, size_t at, const std::vector<T>& instead) {
  const auto place = items.erase(items.begin() + static_cast<std::ptrdiff_t>(at));
  items.insert(place, instead.begin(), instead.end());
  return items;
}

bool is_dim(const Expr& index, const Dim& dim) {
  return index.node().as<DimIndex>() && index.node().as<DimIndex>()->dim.name() == dim.name();
}

/// The one axis of a read that uses the dim, if it is that dim itself.
std::optional<size_t> axis_along(const ExprNode& read, const Dim& dim) {
  const auto uses_it = [&](const Expr& index) { return uses_dim(index, dim); };
  const auto found = std::ranges::find_if(read.operands, uses_it);
  if (std::ranges::count_if(read.operands, uses_it) != 1 || !is_dim(*found, dim)) return {};
  return found - read.operands.begin();
}

class Chunker {
 public:
  explicit Chunker(Expansion& expansion) : expansion_(expansion) {}

  Expr body_of(const Tensor& func, const Expr& body) {
    const ExprNode& node = body.node();
    const auto* scan = node.as<Scan>();
    if (scan)
      return scan_body(func.name(), func.dims(), body,
                       expansion_.problem.any_sizes ? 0 : kUsualChunk);
    for (size_t axis = 0; !node.as<Selection>() && axis < func.dims().size(); ++axis) {
      const Chunks* chunks = chunks_to_follow(func, body, func.dims()[axis]);
      if (!chunks) continue;
      const Expr whole = in_one_dim(func.name(), func.dims(),
                                    {copy_in_chunks(func, body, axis, *chunks), axis, chunks});
      const bool is_cast = node.is(Op::Cast);
      return is_cast || !is_float(node.type) ? cast(node.type, whole) : whole;
    }
    return outside_chunks(body);
  }

 private:
  const Chunks& chunks_of(const Dim& dim) {
    if (const auto known = chunks_.find(dim.name()); known != chunks_.end()) return known->second;
    const int64_t size = expansion_.size_of(dim);
    int64_t length = kUsualChunk;
    // A length that divides the dim saves a padded copy of the result.
    for (const int64_t other : {32, 40, 96, 50, 48, 80, 56, 72, 64}) {
      if (!expansion_.problem.any_sizes && size % other == 0) length = other;
    }
    const auto add = [&](const char* role, const Expr& own) {
      return expansion_.add_dim(dim.name() + role, own);
    };
    const Dim chunk = add(".chunk", floordiv(dim.size() + (length - 1), length));
    const Chunks chunks{dim,
                        chunk,
                        add(".step", length),
                        add(".source", length),
                        add(".padded", chunk.size() * length),
                        length,
                        !expansion_.problem.any_sizes && size % length == 0};
    expansion_.whole.insert({chunks.step.name(), chunks.source.name()});
    return chunks_.emplace(dim.name(), chunks).first->second;
  }

  /// Null unless the node reads a Func that has a form in chunks, and may use that form.
  const Chunked* chunked(const ExprNode& node) const {
    const auto* read = node.as<TensorRead>();
    const auto found = read ? chunked_.find(read->tensor.name()) : chunked_.end();
    return found == chunked_.end() || expansion_.staged.contains(found->first) ? nullptr
                                                                               : &found->second;
  }

  /// A Func joins the chunks of a scan that it reads step by step, unless it is the larger.
  const Chunks* chunks_to_follow(const Tensor& func, const Expr& body, const Dim& dim) const {
    const Chunks* found = nullptr;
    for_each_node(body, [&](const ExprNode& node) {
      const Chunked* source = chunked(node);
      if (source && axis_along(node, dim) == source->axis &&
          source->chunks->dim.name() == dim.name() &&
          expansion_.elements(func.dims()) <=
              expansion_.elements(node.as<TensorRead>()->tensor.dims()))
        found = source->chunks;
    });
    return func.dims().size() < kMaxRank ? found : nullptr;
  }

  Func copy_in_chunks(const Tensor& func, const Expr& body, size_t axis, const Chunks& chunks) {
    return expansion_.names.define(func.name() + ".chunks",
                                   spliced(func.dims(), axis, {chunks.chunk, chunks.step}),
                                   in_chunks(body, func.dims()[axis], chunks));
  }

  /// Notes a Func's form in chunks, and returns the Func's own formula.
  Expr in_one_dim(const std::string& name, const std::vector<Dim>& dims, const Chunked& form) {
    chunked_.emplace(name, form);
    const Chunks& chunks = *form.chunks;
    const auto at = [&](const Dim& dim) {
      return form.func.read(spliced(indices_of(dims), form.axis,
                                    {floordiv(dim, chunks.length), dim % chunks.length}));
    };
    if (chunks.is_even) return at(dims[form.axis]);
    const Func padded = expansion_.names.define(
        name + ".padded", spliced(dims, form.axis, {chunks.padded}), at(chunks.padded));
    expansion_.stored[padded.name()] = "its last chunk may be short";
    return padded.read(indices_of(dims));
  }

  /// A formula that does not go chunk by chunk reads a scan from memory. One step alone, such as
  /// the last, needs only its own chunk.
  Expr outside_chunks(const Expr& formula) {
    return rebuilt(formula, [&](const Expr& expr, const std::vector<Expr>&) {
      const Chunked* source = chunked(expr.node());
      if (!source) return expr;
      const Chunks& chunks = *source->chunks;
      const Expr& index = expr.node().operands[source->axis];
      if (!is_sure_step(index, chunks.dim) || expr.node().type == DType::Bool) return stored(expr);
      const Expr steps = source->func.read(spliced(expr.node().operands, source->axis,
                                                   {floordiv(index, chunks.length), chunks.step}));
      return sum(chunks.step, select(chunks.step == index % chunks.length, steps, 0));
    });
  }

  bool is_sure_step(const Expr& index, const Dim& dim) const {
    if (!is_size_formula(index)) return false;
    if (expansion_.problem.any_sizes) return to_string(index) == to_string(dim.size() - 1);
    const int64_t value = evaluate_size(index, expansion_.problem.sizes);
    return value >= 0 && value < expansion_.size_of(dim);
  }

  Expr stored(const Expr& read) {
    const Chunked* source = chunked(read.node());
    if (source && source->chunks->is_even)
      expansion_.stored[read.node().as<TensorRead>()->tensor.name()] =
          "it holds a scan, and is not read step by step";
    return read;
  }

  /// The formula with a chunk and a step in the place of `dim`. It is safe past the dim's end.
  Expr in_chunks(const Expr& expr, const Dim& dim, const Chunks& chunks) {
    const ExprNode& node = expr.node();
    if (!uses_dim(expr, dim)) return outside_chunks(expr);
    if (node.as<DimIndex>()) return chunks.position();
    if (const std::optional<Expr> sum = contracted(node, dim, chunks)) return *sum;
    std::vector<Expr> operands;
    for (const Expr& operand : node.operands) operands.push_back(in_chunks(operand, dim, chunks));
    const auto* read = node.as<TensorRead>();
    if (!read) return make_node(node.kind, std::move(operands), node.type);
    const std::optional<size_t> axis = axis_along(node, dim);
    const Tensor& tensor = read->tensor;
    const Chunked* source = chunked(node);
    if (source && axis == source->axis && source->chunks == &chunks)
      return source->func.read(spliced(operands, *axis, {chunks.chunk, chunks.step}));
    if (!chunks.is_even && axis && !source && is_open_to_padding(tensor, *axis, chunks)) {
      const std::pair key(tensor.name(), *axis);
      if (!copies_.contains(key))
        copies_.emplace(key, copy_in_chunks(tensor, *tensor.node().body, *axis, chunks));
      return copies_.at(key).read(spliced(operands, *axis, {chunks.chunk, chunks.step}));
    }
    return chunks.pad(stored(tensor.read(operands)),
                      node.type == DType::Bool ? Expr(false) : Expr(0));
  }

  /// Any other Func is stored once it is read past its end.
  bool is_open_to_padding(const Tensor& func, size_t axis, const Chunks& chunks) const {
    const std::optional<Expr>& body = func.node().body;
    const Dim* own = body ? own_dim(body->node()) : nullptr;
    return body && !expansion_.staged.contains(func.name()) &&
           !expansion_.stored.contains(func.name()) &&
           func.dims()[axis].name() == chunks.dim.name() &&
           (!own || own->name() != chunks.dim.name()) && func.dims().size() < kMaxRank &&
           !has_dim(func.dims(), chunks.step);
  }

  /// Looks into the Funcs that are themselves products.
  Product all_factors(const Expr& product) const {
    constexpr size_t kMostFactors = 16;
    Product factors = factors_of(product);
    for (size_t at = 0; at < factors.size() && factors.size() < kMostFactors;) {
      const auto& [factor, divides] = factors[at];
      const auto* read = factor.node().as<TensorRead>();
      const bool is_open = read && !divides && !expansion_.staged.contains(read->tensor.name());
      const std::optional<Expr> body = is_open ? inlined(factor) : std::nullopt;
      const auto is_sum = [](const ExprNode& node) { return node.as<Reduction>() != nullptr; };
      if (body && !chunked(factor.node()) && !has_node(*body, is_sum) &&
          (factors_of(*body).size() > 1 || body->node().as<TensorRead>())) {
        factors = spliced(factors, at, factors_of(*body));
      } else {
        ++at;
      }
    }
    return factors;
  }

  /// Each factor is padded by itself, so that the product can still be a contraction.
  Product padded_factors(const Expr& product, const Chunks& chunks) {
    Product factors = all_factors(product);
    bool ends = chunks.is_even;
    for (auto& [factor, divides] : factors) {
      const bool varies = uses_dim(factor, chunks.dim);
      const bool is_zero_outside = factor.node().as<TensorRead>() &&
                                   factor.node().as<TensorRead>()->tensor.node().is_input &&
                                   !divides;
      factor = in_chunks(factor, chunks.dim, chunks);
      if (varies && !is_zero_outside) factor = chunks.pad(factor, divides ? 1 : 0);
      ends |= varies && !divides;
    }
    if (!ends) factors.emplace_back(chunks.pad(1.0, 0), false);
    return factors;
  }

  /// The formula of a Func that is a scan. Up to `longest` steps, it stays one.
  Expr scan_body(const std::string& name, const std::vector<Dim>& dims, const Expr& body,
                 int64_t longest) {
    const ExprNode& node = body.node();
    const Scan& scan = *node.as<Scan>();
    if ((longest > 0 && expansion_.size_of(scan.dim) <= longest) || dims.size() + 2 > kMaxRank)
      return outside_chunks(body);
    const Chunks& chunks = chunks_of(scan.dim);
    const Dim& step = chunks.step;
    const size_t axis = std::ranges::find(dims, scan.dim.name(), &Dim::name) - dims.begin();
    const std::vector<Dim> order = spliced(dims, axis, {chunks.chunk, step});
    const auto named = [&](const char* role, const Expr& formula) {
      return expansion_.names.name(name + role, order, formula);
    };
    const bool is_linear = scan.op == Op::Add && is_float(node.operands[0].node().type);
    const Product factors = is_linear ? padded_factors(node.operands[0], chunks) : Product();
    const Scalar nothing = identity_of(scan.op, node.type);
    const Expr term =
        is_linear ? product_of(factors)
                  : chunks.pad(in_chunks(node.operands[0], scan.dim, chunks),
                               is_float(node.type) ? Expr(nothing.real) : Expr(nothing.integer));

    std::vector<Expr> steps{term, 0};
    std::vector<Expr> totals{make_reduction(scan.op, {step}, term),
                             outside_chunks(node.operands[1])};
    std::optional<Expr> decay;
    if (node.operands.size() > 2) {
      steps.push_back(*(
          decay = named(".decays", chunks.pad(in_chunks(node.operands[2], scan.dim, chunks), 1))));
      const Expr after =
          named(".after", make_scan({Op::Add, step, !scan.reverse, true}, {0, 1, *decay}));
      totals[0] =
          sum(step, is_linear ? product_of(joined({{after, false}}, factors)) : after * term);
      totals.push_back(named(
          ".gain",
          sum(step, select(step == (scan.reverse ? chunks.length - 1 : 0), *decay * after, 0))));
    }
    totals[0] = named(".totals", totals[0]);
    const std::string carry_name = expansion_.names.fresh(name + ".carry");
    const std::vector<Dim> carry_dims = spliced(dims, axis, {chunks.chunk});
    const Expr carries = make_scan({scan.op, chunks.chunk, scan.reverse, true}, totals);
    if (expansion_.size_of(chunks.chunk) > kMostCarries)
      expansion_.stored[totals[0].node().as<TensorRead>()->tensor.name()] =
          "a scan over chunks reads it twice";
    const Func carry(carry_name);
    carry.define(indices_of(carry_dims), scan_body(carry_name, carry_dims, carries, kMostCarries));
    expansion_.stored[carry_name] = "each chunk of a scan starts from it";
    steps[1] = carry.read(indices_of(carry_dims));

    Chunked form{
        expansion_.names.define(name + ".chunks", order,
                                make_scan({scan.op, step, scan.reverse, scan.exclusive}, steps)),
        axis, &chunks};
    if (is_linear && !scan.exclusive) form.linear = {factors, decay, steps[1], scan.reverse};
    return in_one_dim(name, dims, form);
  }

  /// Of a sum with a factor that is a linear scan.
  std::optional<Expr> contracted(const ExprNode& sum, const Dim& dim, const Chunks& chunks) {
    if (!sum.as<Reduction>() || sum.as<Reduction>()->op != Op::Add) return {};
    Product others = all_factors(sum.operands[0]);
    const auto is_state = [&](const auto& factor) {
      const Chunked* source = chunked(factor.first.node());
      return source && source->linear && !factor.second && source->chunks == &chunks &&
             axis_along(factor.first.node(), dim) == source->axis;
    };
    if (std::ranges::count_if(others, is_state) != 1) return {};
    const Expr state = std::ranges::find_if(others, is_state)->first;
    std::erase_if(others, is_state);
    const Tensor& func = state.node().as<TensorRead>()->tensor;
    std::map<std::string, Expr> indices;
    for (const Expr& index : state.node().operands) {
      if (!index.node().as<DimIndex>()) return {};
      indices.emplace(func.dims()[indices.size()].name(), index);
    }
    Linear linear = *chunked(state.node())->linear;
    for (auto& [factor, divides] : linear.factors) factor = substituted(factor, indices);
    if (linear.decay) linear.decay = substituted(*linear.decay, indices);
    linear.carry = substituted(linear.carry, indices);
    return as_contractions(func.name(), sum.as<Reduction>()->dims, product_of(others), linear, dim,
                           chunks);
  }

  /// With terms `key * value`, where only the key has the summed dims, sum(depth, query * state) is
  /// what the carry gives, plus attention within the chunk whose weights decay.
  std::optional<Expr> as_contractions(const std::string& name, const std::vector<Dim>& depth,
                                      const Expr& given, const Linear& linear, const Dim& dim,
                                      const Chunks& chunks) {
    const auto uses_any = [](const Expr& expr, const std::vector<Dim>& dims) {
      return std::ranges::any_of(dims, [&](const Dim& own) { return uses_dim(expr, own); });
    };
    const Dim& step = chunks.step;
    const Dim& source = chunks.source;
    Product keys, values;
    for (const auto& [factor, divides] : linear.factors)
      (uses_any(factor, depth) ? keys : values)
          .emplace_back(substituted(factor, {{step.name(), source}}), divides);
    const Expr key = product_of(keys), value = product_of(values);
    std::vector<Dim> width = free_dims(value);
    std::erase_if(width, [&](const Dim& own) {
      return uses_dim(key, own) || uses_dim(given, own) || has_dim({chunks.chunk, source}, own);
    });
    if (keys.empty() || width.empty() ||
        (linear.decay && uses_any(*linear.decay, depth) && uses_any(*linear.decay, width)))
      return {};

    const Expr query = in_chunks(given, dim, chunks);
    Expr scores = query * key;
    Expr carried = query;
    if (linear.decay) {
      const auto decayed = [&](const char* role, const Expr& term, const Expr& initial) {
        return expansion_.names.name(
            name + role, joined(free_dims(*linear.decay), {step}),
            make_scan({Op::Add, step, linear.reverse}, {term, initial, *linear.decay}));
      };
      scores = scores * decayed(".between", select(step == source, 1.0, 0.0), 0.0);
      carried = carried * decayed(".since", 0.0, 1.0);
    }
    const Expr weights =
        select(linear.reverse ? step <= source : source <= step, sum(depth, scores), 0.0);
    return sum(depth, carried * linear.carry) + sum(source, weights * value);
  }

  Expansion& expansion_;
  std::map<std::string, Chunks> chunks_;    ///< By dim.
  std::map<std::string, Chunked> chunked_;  ///< By Func.
  /// Of Funcs that hold no scan, by name and axis.
  std::map<std::pair<std::string, size_t>, Func> copies_;
};

}  // namespace

void cut_scans_into_chunks(Expansion& expansion) {
  Algorithm& algorithm = expansion.problem.algorithm;
  const auto is_scan = [](const Tensor& func) {
    return func.node().body->node().as<Scan>() != nullptr;
  };
  if (std::ranges::none_of(algorithm.data().funcs, is_scan)) return;
  Chunker chunker(expansion);
  algorithm = with_bodies(
      algorithm, [&](const Tensor& func, const Expr& body) { return chunker.body_of(func, body); });
}

}  // namespace kintile
