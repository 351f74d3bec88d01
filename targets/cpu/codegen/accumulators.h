#pragma once

#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {

/// A register block of accumulators, each a vector of the kernel's lanes.
class Accumulators {
 public:
  using Fill = std::function<void(Body&, const Accumulators&)>;

  /// They stay in registers, so every index must be a constant.
  static void in_registers(Body& body, const KernelContext& kernel, int count, const Fill& fill);
  static void in_memory(Body& body, const KernelContext& kernel, int count, const Fill& fill);

  /// The same accumulators, to be stored through other operands.
  Accumulators through(const Operands& operands) const {
    return {{spec_, operands, lanes_, {}}, memory_};
  }

  /// Of the first element, if they are in memory.
  Value address() const { return address_of(memory_); }
  Value get(int at) const;
  /// `lanes` elements from element `first`.
  Value elements(const Value& first, int lanes) const;
  void set(Body& body, int at, const Value& value) const;
  void set_elements(Body& body, int first, const Value& value) const;
  void clear(Body& body, int count) const;

  /// Adds the term at a site, which may be several vectors wide.
  void add(Body& body, int at, const Site& site) const;
  /// A loop whose steps add to the first `count` accumulators. A float sum is emptied into an f64
  /// one every few steps, so that its error does not grow with its length.
  void accumulate(Body& body, int count, const Value& steps,
                  const std::function<void(Body&, const Value& step)>& fill) const;
  Value merge(Body& body, const Value& accumulator, const Value& value) const;
  Value identity() const;
  Value difference(Body& body, const Value& a, const Value& b) const {
    return operands_.arithmetic().apply(body, Op::Sub, type_, {a, b});
  }
  /// Reduces each of one, two or four vectors to one lane of the result.
  Value fold_each(Body& body, std::vector<Value> vectors) const;
  /// Hides from LLVM that a value came from fused multiply-adds, which it takes to be finite.
  Value settled(Body& body, const Value& accumulator) const;

  /// Stores a finished accumulator, on top of the old result unless `fresh`.
  void put(Body& body, const Site& site, Value accumulator, bool fresh) const;
  /// A fresh result may hold anything, so the two cases are separate code.
  void for_each_start(Body& body, const std::function<void(Body&, bool fresh)>& fill) const;

 private:
  Accumulators(const KernelContext& kernel, std::string memory);
  bool is_float_extreme() const;
  /// `old + part`, with the carry added in and then renewed.
  Value compensated_sum(Body& body, const Site& site, const Value& old, const Value& part) const;
  /// Merges the parts of a vector until `lanes` are left.
  Value fold(Body& body, Value vector, int lanes) const;

  const KernelSpec& spec_;
  const Operands& operands_;
  int lanes_;
  DType type_;
  std::string memory_;
};

}  // namespace kintile::cpu::ir
