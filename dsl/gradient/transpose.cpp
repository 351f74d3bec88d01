#include "dsl/gradient/transpose.h"

#include <span>

#include "support/vectors.h"

namespace kintile {
namespace {

/// The constant by which an integer formula grows with each step of the dim, if there is one. It
/// must use the dim once.
std::optional<int64_t> slope_of(const Expr& expr, const Dim& dim) {
  const ExprNode& node = expr.node();
  if (node.as<DimIndex>()) return 1;
  if (!node.as<Elementwise>() || node.type != DType::Int64 || node.operands.size() != 2) return {};
  const Op op = node.as<Elementwise>()->op;
  const bool is_first = uses_dim(node.operands[0], dim);
  const Expr& other = node.operands[is_first ? 1 : 0];
  if (uses_dim(other, dim)) return {};
  const std::optional<int64_t> inner = slope_of(node.operands[is_first ? 0 : 1], dim);
  if (!inner || op == Op::Add) return inner;
  if (op == Op::Sub) return is_first ? *inner : -*inner;
  const auto* scale = other.node().as<Constant>();
  constexpr int64_t kSteepest = 1 << 20;
  const auto is_gentle = [](int64_t slope) { return -kSteepest < slope && slope < kSteepest; };
  if (op != Op::Mul || !scale || !is_gentle(scale->value.integer) || !is_gentle(*inner)) return {};
  return *inner * scale->value.integer;
}

/// An index `stride * place + tap + offset`, by the positions of its dims in a list.
struct StridedWindow {
  size_t place;
  size_t tap;
  int64_t stride;
  Expr offset;
};

std::optional<StridedWindow> as_strided_window(const Expr& index, const std::vector<Dim>& dims) {
  std::vector<std::pair<int64_t, size_t>> slopes;
  std::map<std::string, Expr> zeros;
  for (size_t at = 0; at < dims.size(); ++at) {
    if (!uses_dim(index, dims[at])) continue;
    slopes.emplace_back(slope_of(index, dims[at]).value_or(0), at);
    zeros.emplace(dims[at].name(), 0);
  }
  std::ranges::sort(slopes);
  if (slopes.size() != 2 || slopes[0].first != 1 || slopes[1].first == 1) return {};
  const Expr offset = substituted(index, zeros);
  if (!is_size_formula(offset)) return {};
  return StridedWindow{slopes[1].second, slopes[0].second, slopes[1].first, offset};
}

/// True if it reads each tensor at that tensor's own dims, and so needs no guard.
bool reads_own_dims(const Expr& expr) {
  bool are_own = true;
  for_each_node(expr, [&](const ExprNode& node) {
    const auto* read = node.as<TensorRead>();
    for (size_t axis = 0; read && axis < node.operands.size(); ++axis) {
      const auto* index = node.operands[axis].node().as<DimIndex>();
      are_own &= index && index->dim.name() == read->tensor.dims()[axis].name();
    }
  });
  return are_own;
}

/// Strided windows put each term on few of the elements that it might have reached. So the dims
/// that no index has are summed first, for each window, and not again for each of those elements.
Contribution summed_by_window(Contribution found, NameSource& names) {
  const auto is_used = [&](const Dim& dim) {
    const auto uses = [&](const Expr& expr) { return uses_dim(expr, dim); };
    return std::ranges::any_of(found.indices, uses) || std::ranges::any_of(found.guards, uses);
  };
  std::vector<Dim> summed = found.loop;
  std::erase_if(summed, is_used);
  std::vector<Dim> places;
  for (const Expr& index : found.indices) {
    const std::optional<StridedWindow> window = as_strided_window(index, found.loop);
    if (window && !has_dim(places, found.loop[window->place]))
      places.push_back(found.loop[window->place]);
  }
  if (summed.empty() || places.empty()) return found;
  std::erase_if(found.loop, [&](const Dim& dim) { return has_dim(summed, dim); });
  std::vector<Dim> dims = found.loop;
  std::erase_if(dims, [&](const Dim& dim) { return has_dim(places, dim); });
  dims = joined(dims, places);
  const std::vector<Expr> needed = reads_own_dims(found.term) ? std::vector<Expr>() : found.guards;
  found.term = names
                   .define("d_" + found.tensor.name() + "_windows", dims,
                           guarded(needed, sum(summed, found.term)))
                   .read(indices_of(dims));
  return found;
}

class Transposer {
 public:
  Transposer(const Contribution& contribution, const std::vector<Dim>& dims, NameSource& names)
      : dims_(dims),
        names_(names),
        term_(contribution.term),
        guards_(contribution.guards),
        indices_(contribution.indices),
        members_(joined(dims, contribution.loop)) {
    // The loop's dims take other names until it is known which of them are left.
    std::map<std::string, Expr> renamed;
    for (const Dim& dim : contribution.loop) {
      open_.push_back({Dim(names.fresh(dim.name()), dim.size()), dim});
      renamed.emplace(dim.name(), open_.back().stand_in);
    }
    substitute(renamed);
  }

  Expr run() {
    std::vector<size_t> scattered;
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < dims_.size(); ++axis) {
      if (!solve_plain(axis)) axes.push_back(axis);
    }
    for (const size_t axis : axes) {
      if (!solve_window(axis) && !solve_affine(axis)) scattered.push_back(axis);
    }
    const std::vector<Dim> left = restore_names();
    if (!scattered.empty()) {
      for (const size_t axis : std::span(scattered).subspan(1))
        guards_.push_back(indices_[axis] == dims_[axis]);
      const Expr index = guarded(guards_, indices_[scattered[0]], -1);
      term_ = select(index == dims_[scattered[0]], guarded(guards_, term_), 0);
    } else {
      term_ = left.empty() ? guarded(guards_, term_) : with_guards_inside();
    }
    return left.empty() ? term_ : sum(left, term_);
  }

 private:
  struct Open {
    Dim stand_in;
    Dim original;
  };

  void substitute(const std::map<std::string, Expr>& values) {
    term_ = substituted(term_, values);
    for (std::vector<Expr>* list : {&guards_, &indices_}) {
      for (Expr& expr : *list) expr = substituted(expr, values);
    }
  }

  void settle(size_t open, const Expr& value) {
    substitute({{open_[open].stand_in.name(), value}});
    open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(open));
  }

  bool solve_plain(size_t axis) {
    const auto* index = indices_[axis].node().as<DimIndex>();
    for (size_t at = 0; index && at < open_.size(); ++at) {
      if (open_[at].stand_in.name() != index->dim.name()) continue;
      const Dim& dim = dims_[axis];
      const Expr size = open_[at].original.size();
      // The test of the sizes lets the compiler drop the guard where the loop covers the dim.
      if (open_[at].original.name() != dim.name())
        guards_.insert(guards_.begin(), (size >= dim.size()) | (dim < size));
      settle(at, dim);
      return true;
    }
    return false;
  }

  /// A value of a dim, and when it holds.
  struct Solution {
    Expr value;
    std::vector<Expr> guards{};
    std::vector<Dim> remainders{};
  };

  /// Solves `expr == solution.value` for `dim`, which it must use once.
  bool isolate(const Expr& expr, const Dim& dim, Solution& solution) {
    const ExprNode& node = expr.node();
    if (node.as<DimIndex>()) return true;
    if (!node.as<Elementwise>() || node.type != DType::Int64 || node.operands.size() > 2)
      return false;
    const bool is_first = uses_dim(node.operands[0], dim);
    const Expr& inner = is_first ? node.operands.front() : node.operands.back();
    const Expr& other = is_first ? node.operands.back() : node.operands.front();
    const Op op = node.as<Elementwise>()->op;
    if (op != Op::Neg && uses_dim(other, dim)) return false;
    const auto* constant = other.node().as<Constant>();
    Expr& value = solution.value;
    if (op == Op::Neg) {
      value = -value;
    } else if (op == Op::Add || op == Op::Sub) {
      value = op == Op::Add ? value - other : is_first ? value + other : other - value;
    } else if (op == Op::Mul && constant && constant->value.integer != 0) {
      if (constant->value.integer != 1) solution.guards.push_back(value % other == 0);
      if (constant->value.integer != 1) value = floordiv(value, other);
    } else if (op == Op::FloorDiv && is_first && is_size_formula(other) &&
               (!constant || constant->value.integer > 0)) {
      members_.push_back(names_.member_of(other, members_));
      value = value * other + solution.remainders.emplace_back(members_.back());
    } else {
      return false;
    }
    return isolate(inner, dim, solution);
  }

  /// Sums over the few windows that cover an element, rather than over all taps with a test of
  /// each. The element's quotient and remainder by the stride then make every index affine.
  bool solve_window(size_t axis) {
    std::vector<Dim> stand_ins;
    for (const Open& open : open_) stand_ins.push_back(open.stand_in);
    const std::optional<StridedWindow> window = as_strided_window(indices_[axis], stand_ins);
    if (!window) return false;
    const auto& [place, tap, stride, offset] = *window;
    const Expr places = open_[place].original.size(), taps = open_[tap].original.size();
    const Expr ahead = floordiv(stride - 1 - offset, stride);
    const Dim cover(names_.fresh("cover"), floordiv(taps - 1 + offset, stride) + ahead + 1);
    const Expr own_place = floordiv(dims_[axis], stride) + ahead - cover;
    const Expr own_tap = dims_[axis] % stride - offset + (cover - ahead) * stride;
    guards_.insert(guards_.begin(),
                   (own_place >= 0) & (own_place < places) & (own_tap >= 0) & (own_tap < taps));
    settle(std::max(place, tap), place > tap ? own_place : own_tap);
    settle(std::min(place, tap), place > tap ? own_tap : own_place);
    open_.push_back({cover, cover});
    return true;
  }

  bool solve_affine(size_t axis) {
    for (size_t at = 0; at < open_.size(); ++at) {
      Solution solution{dims_[axis]};
      if (!uses_dim(indices_[axis], open_[at].stand_in) ||
          !isolate(indices_[axis], open_[at].stand_in, solution))
        continue;
      const Expr size = open_[at].original.size();
      Expr in_range = (solution.value >= 0) & (solution.value < size);
      // As grouped heads are read: every member is in range if the groups cover the loop.
      const ExprNode& index = indices_[axis].node();
      if (solution.remainders.size() == 1 && index.as<Elementwise>()->op == Op::FloorDiv &&
          index.operands[0].node().as<DimIndex>())
        in_range = (size >= dims_[axis].size() * index.operands[1]) | in_range;
      solution.guards.push_back(in_range);
      guards_.insert(guards_.begin(), solution.guards.begin(), solution.guards.end());
      settle(at, solution.value);
      for (const Dim& remainder : solution.remainders) open_.push_back({remainder, remainder});
      return true;
    }
    return false;
  }

  std::vector<Dim> restore_names() {
    std::vector<Dim> left;
    std::map<std::string, Expr> originals;
    for (const auto& [stand_in, original] : open_) {
      left.push_back(has_dim(dims_, original) ? stand_in : original);
      originals.emplace(stand_in.name(), left.back());
    }
    substitute(originals);
    return left;
  }

  /// The guards that keep a factor in range; all of them unless it is a read of an input.
  std::vector<Expr> guards_for(const Expr& factor) const {
    const auto* read = factor.node().as<TensorRead>();
    std::vector<Expr> needed = guards_;
    if (!read || !read->tensor.node().is_input) return needed;
    for (size_t axis = 0; axis < read->tensor.dims().size(); ++axis) {
      const auto* index = factor.node().operands[axis].node().as<DimIndex>();
      if (index && index->dim.name() != read->tensor.dims()[axis].name()) return needed;
    }
    std::erase_if(needed, [&](const Expr& guard) { return !may_protect(guard, factor); });
    return needed;
  }

  /// One read goes outside the guards that it does not need. That keeps a product of two matrices
  /// in a form that the compiler knows.
  Expr with_guards_inside() const {
    Product factors = factors_of(term_);
    const auto guard_count = [&](const auto& factor) {
      return factor.second ? guards_.size() : guards_for(factor.first).size();
    };
    const auto freest = std::ranges::min_element(factors, {}, guard_count);
    if (factors.size() < 2 || guard_count(*freest) == guards_.size())
      return guarded(guards_, term_);
    const Expr read = freest->first;
    factors.erase(freest);
    return guarded(guards_, product_of(factors)) * guarded(guards_for(read), read);
  }

  const std::vector<Dim>& dims_;
  NameSource& names_;
  Expr term_;
  std::vector<Expr> guards_;
  std::vector<Expr> indices_;
  std::vector<Dim> members_;  ///< The dims that cannot stand for a new remainder.
  std::vector<Open> open_;    ///< The dims of the loop that no index has settled.
};

}  // namespace

Expr transposed(const Contribution& contribution, const std::vector<Dim>& dims, NameSource& names) {
  return Transposer(summed_by_window(contribution, names), dims, names).run();
}

}  // namespace kintile
