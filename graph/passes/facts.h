// What the passes need to know of each step. It all comes from the formulas, and never from a name.
#pragma once

#include <set>

#include "dsl/nodes.h"
#include "graph/data.h"

namespace kintile::graph {

struct Facts {
  enum class Kind : uint8_t {
    Map,        ///< No reduction.
    Reduction,  ///< Reductions, but no product.
    Product,    ///< One sum of products, in which a side has dims of its own.
    Compound,   ///< Several of those.
    Sealed,     ///< It is run as it is: a scan, a selection, several outputs, or no algorithm.
  };
  struct Use {
    bool is_read = false;
    bool is_indexed = false;  ///< It is read other than at plain dims.
    int side = kNone;         ///< Of the product that it is an operand of.
  };

  Kind kind = Kind::Sealed;
  Sizes sizes;
  std::vector<Use> inputs;

  /// Of the last product, in elements: what it sums over, what both sides have, and each one's own.
  double depth = 1, batch = 1;
  std::array<double, 2> own{1, 1};
  std::array<std::set<std::string>, 2> own_dims;
  std::set<std::string> summed_dims;
  std::set<const ExprNode*> products;
  /// The reads on a side of a product that is only a vector.
  std::set<const ExprNode*> vector_reads;

  bool is_copy = false;  ///< It only reads an element, which it may convert.
  bool finds_extreme = false;
  bool tests_equality = false;  ///< Of two floats that are both data.
  int64_t node_count = 0;
};

/// True if each index is a dim as long as its axis.
bool is_plain_read(const ExprNode& read, const Sizes& sizes);
/// The place of the tensor among the inputs; kNone for a Func.
int input_of(const Algorithm& algorithm, const Tensor& tensor);

struct Access {
  int step;
  int place;  ///< Among the step's inputs, or its outputs.
};

struct Survey {
  explicit Survey(const SizedGraph& graph);

  std::vector<Facts> steps;
  /// By buffer. An input that only gives a dim its size is not read.
  std::vector<std::vector<Access>> readers, writers;
  std::vector<bool> is_result;
};

}  // namespace kintile::graph
