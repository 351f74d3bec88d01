// The DSL's operations on vectors, with the meaning that dsl/scalar.h gives them. A float value is
// f32 whatever its DType, and every integer has one working type.
#pragma once

#include "dsl/scalar.h"
#include "targets/cpu/codegen/body.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu::ir {

class Arithmetic {
 public:
  Arithmetic(bool narrow_integers, bool has_fma)
      : integer_(Halide::Int(narrow_integers ? 32 : 64)), has_fma_(has_fma) {}

  Halide::Type value_type(DType type) const;
  Value constant(Scalar value, DType type, int lanes) const;
  /// `type` is the result's.
  Value apply(Body& body, Op op, DType type, const std::vector<Value>& operands) const;

  /// The same, in the form that suits what is known of the term.
  Value apply(Body& body, const KernelSpec::Term& term, const std::vector<Value>& operands) const;

  static Halide::Type memory_type(DType type);
  Value from_memory(Body& body, const Value& stored, DType type) const;
  static Value to_memory(Body& body, const Value& value, DType type);

 private:
  Value apply_float(Body& body, Op op, const Value& a, const Value& b) const;
  static Value apply_integer(Body& body, Op op, const Value& a, const Value& b);
  Value convert(Body& body, const Value& value, DType to) const;

  Halide::Type integer_;
  bool has_fma_;
};

}  // namespace kintile::cpu::ir
