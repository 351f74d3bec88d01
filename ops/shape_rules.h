// How the arguments of each ready call map to the dims of its kernel. The rules speak of shapes
// alone, and Python reads them too: for tensors that PyTorch follows, and for shards.
#pragma once

#include <kintile/algorithm.h>

#include <array>

namespace kintile {

/// What an argument has before its core axes.
enum class Leading : uint8_t {
  Own,        ///< Any axes. Those of all such arguments broadcast, and are the batch.
  None,       ///< Nothing: the whole batch shares the argument.
  Exact,      ///< The batch, exactly.
  Stretched,  ///< Whatever broadcasts to the batch. Its core axes broadcast too.
};

struct ArgumentRule {
  std::string_view name;
  /// A letter for each core axis. These are the argument's last axes.
  std::string_view dims;
  Leading leading = Leading::Own;
  /// What the argument must be, for the error at a wrong rank.
  std::string_view usage{};
};

/// Like the signature of a NumPy gufunc, but the kernel checks that sizes agree. A dim has the size
/// that it has in the first argument with its letter.
struct ShapeRule {
  /// Also that of the algorithm in `kernels`, whose first dim takes the batch.
  std::string_view name;
  /// In the order of the algorithm's inputs.
  std::vector<ArgumentRule> arguments;
  /// The result is the batch, and then these dims.
  std::string_view result;
  /// An argument that is one axis short lacks its dim from these, and gets a size of one there.
  /// The result lacks a dim that all its arguments lack.
  std::string_view optional{};
  /// For too few axes, or a batch that is not Exact. Each {} takes an argument's shape, in order.
  std::string_view refusal{};

  /// Which of its core axes an argument lacks, if it is one axis short.
  std::optional<size_t> optional_axis(const ArgumentRule& argument) const;
};

const std::vector<ShapeRule>& shape_rules();

/// A rule, applied to the shapes of one call. They must outlive this.
class CallShapes {
 public:
  /// Null for an argument that is not given.
  using Arguments = std::array<const Shape*, 4>;

  /// Throws ValueError for a wrong rank.
  CallShapes(std::string_view name, const Arguments& arguments);

  const ShapeRule& rule() const { return rule_; }
  /// Which of an argument's core axes it lacks.
  std::optional<size_t> missing_axis(size_t argument) const;
  /// True if no argument has the dim, though it is in their rules.
  bool lacks(char dim) const;

  /// What a Stretched argument is broadcast to.
  Shape stretched(size_t argument) const;
  /// `derived` has the sizes of the dims that are in no argument.
  Shape result(const Sizes& derived = {}) const;

 private:
  bool is_given(size_t argument, Leading leading) const;
  Shape batch() const;
  std::optional<int64_t> size_of(char dim) const;
  [[noreturn]] void refuse() const;
  [[noreturn]] void refuse_batch() const;

  const ShapeRule& rule_;
  Arguments shapes_;
};

}  // namespace kintile
