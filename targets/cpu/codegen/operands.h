// A kernel's arguments, and its formulas evaluated at a place in the block.
#pragma once

#include "targets/cpu/codegen/arithmetic.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu::ir {

/// The name of the kernel's one parameter.
inline constexpr const char* kWords = "words";

/// A point of the m-n plane, with each memory operand's address there.
struct Anchor {
  Value m;
  Value n;
  std::vector<std::string> pointers;
};

/// One vector's worth of the block.
struct Site {
  const Anchor* anchor;
  int lanes;
  Value k = index_constant(0);
  int n_shift = 0;   ///< From the anchor.
  Value valid{};     ///< How many lanes lie inside the block; undefined if all do.
  int unrolled = 0;  ///< Which of the unrolled steps.

  /// Undefined if all lanes are valid.
  Value mask() const;
};

class Operands {
 public:
  /// Reads the arguments in `body`.
  Operands(Body& body, const KernelSpec& spec, bool has_fma);

  /// The same arguments, for vectors that run along n though the kernel's run along k.
  Operands along_columns() const;

  const Arithmetic& arithmetic() const { return arithmetic_; }
  const Value& word(KernelWord which) const { return header_[which]; }
  const Value& stride(int operand, KernelAxis axis) const { return words_[operand][1 + axis]; }

  /// Of a memory operand's element, or if it is interleaved, of that element's word.
  Value address(int operand, const Value& m, const Value& n,
                const Value& k = index_constant(0)) const;
  Anchor anchor(Body& body, const Value& m, const Value& n) const;
  Value read(Body& body, int operand, const Site& site) const;
  void write(Body& body, int operand, const Site& site, const Value& value) const;
  /// Stores a formula in the result.
  void write_result(Body& body, int term, const Site& site) const;
  /// The bits that the result would hold of a formula.
  Value result_bits(Body& body, int term, const Site& site) const;
  /// Of an operand that has whole words along k, which the site's `k` then counts.
  Value read_words(Body& body, int operand, const Site& site) const;
  /// Stores whole words of the interleaved result.
  void write_words(Body& body, const Site& site, const Value& words) const;

  /// Asks for the same place one block further on, in each operand that reads ahead.
  void read_ahead(Body& body, const Site& site) const;
  /// `accumulator` is what an Accumulator term stands for.
  Value evaluate(Body& body, int term, const Site& site, const Value& accumulator = {}) const;
  /// The same, but without a last rounding that storing the result will do anyway.
  Value evaluate_result(Body& body, int term, const Site& site,
                        const Value& accumulator = {}) const;

  /// True for a formula that is quick to compile once for each accumulator of a register block.
  bool is_light(int term) const;
  /// How many vectors of a formula to evaluate at a time.
  int interleaving(int term, int lanes) const;

 private:
  /// A rough count of its instructions.
  int weight(int term) const;
  std::vector<int> terms_under(int term) const;
  bool is_strided(int operand) const;
  Value index_at(int operand, const Site& site) const;
  /// In elements.
  Value offset(int operand, Value m, const Value& n, Value k) const;
  /// Every other element, from loads that touch nothing past the last one.
  Value read_alternate(Body& body, int operand, const Site& site) const;
  Value read_bits(Body& body, int operand, const Site& site) const;
  void write_bits(Body& body, int operand, const Site& site, const Value& bits) const;
  /// Of an interleaved operand: its words, counted from `bases_`, and an element's first bit there.
  Value word_index(int operand, const Site& site) const;
  Value first_bit(int operand, const Site& site) const;

  const KernelSpec& spec_;
  Arithmetic arithmetic_;
  KernelAxis lane_axis_;
  std::vector<Value> header_;
  /// Of interleaved operands. LLVM takes it that pointers of different names share no word.
  std::vector<std::string> bases_;
  std::vector<std::array<Value, kWordsPerOperand>> words_;
};

}  // namespace kintile::cpu::ir
