#pragma once

#include <string>
#include <vector>

#include "dsl/scalar.h"

namespace kintile {

/// Printed text, with how tightly it binds so that a caller can add brackets.
struct Printed {
  static constexpr int kAtom = 9;

  std::string text;
  int precedence = kAtom;
};

Printed print_constant(Scalar value, DType type);

/// `type` matters only to a cast.
Printed print_op(Op op, DType type, const std::vector<Printed>& operands);

/// The operands are a Scan's. An initial value with no text is left out.
Printed print_scan(Op op, const std::string& dim, bool reverse, bool exclusive,
                   const std::vector<Printed>& operands);

}  // namespace kintile
