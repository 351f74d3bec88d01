// Places in a buffer, as linear forms of a kernel's loop variables.
#pragma once

#include "graph/data.h"

namespace kintile::graph {

struct Form {
  std::map<int, int64_t> terms;  ///< By variable, with no zero factor.
  int64_t constant = 0;

  bool operator==(const Form&) const = default;
  bool operator<(const Form& other) const {
    return std::tie(terms, constant) < std::tie(other.terms, other.constant);
  }

  int64_t factor_of(int var) const { return terms.contains(var) ? terms.at(var) : 0; }
  void add(const Form& other, int64_t scale);
};

Form place_of(const View& view, const std::vector<Form>& index);

/// A variable that runs over several axes of a view, and must be cut in two.
struct Straddle {
  int var;
  int64_t inner;  ///< The extent of the inner part.
};

/// The index at which the view has that place, if one is linear in the variables. `extents` are by
/// variable.
std::variant<std::monostate, std::vector<Form>, Straddle> index_at(const View& view,
                                                                   const Form& place,
                                                                   const Shape& extents);

}  // namespace kintile::graph
