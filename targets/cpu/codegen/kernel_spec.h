// What the code generator is asked for. A spec holds no extent or name, and no stride that a shape
// sets, so one kernel serves every block, shape and algorithm that has the same formula.
#pragma once

#include <array>
#include <string>

#include "compiler/ir/box.h"
#include "dsl/scalar.h"

namespace kintile::cpu {

/// The kernel's axes, in the order of its extents and strides.
enum KernelAxis : uint8_t { kM, kN, kK };

struct KernelSpec {
  enum class Form : uint8_t {
    Map,        ///< Over m and n, with lanes along n.
    Transpose,  ///< A copy whose source is contiguous along m.
    Across,     ///< Reduces over k, with lanes along n.
    Along,      ///< Reduces over k, with lanes along k.
    Scan,       ///< Steps along k, with lanes along n, and stores each step.
  };

  struct Operand {
    enum class Source : uint8_t { Memory, Index, Uniform };
    /// How it moves along the lanes.
    enum class Step : uint8_t { Unit, Strided, Panel };

    Source source = Source::Memory;
    DType type = DType::F32;
    std::array<bool, 3> varies{};  ///< By KernelAxis.
    Step step = Step::Unit;
    /// It is Strided, by two elements.
    bool alternates = false;
    /// If not zero, its stride along k, which lets a contraction unroll.
    int64_t k_stride = 0;
    /// Its stride along the unrolled steps.
    int64_t unrolled_stride = 0;
    /// Its stride along m is one, so the rows of a register block need one pointer.
    bool rows_adjoin = false;
    /// Its stride along n is one, so dot products that end side by side are stored as one vector.
    bool columns_adjoin = false;
    /// It is fetched into the cache early: in a reduction of rows, the row one block further on; in
    /// a contraction, a later part of the same row.
    bool reads_ahead = false;
    /// kM or kK, if neighbours along that axis share a word; see BufferLayout::interleaved_axis.
    int interleaved = kNone;
  };

  struct Term {
    enum class Kind : uint8_t { Constant, Operand, Accumulator, Map };

    Kind kind = Kind::Constant;
    DType type = DType::F32;
    Op op = Op::Add;
    std::vector<int> operands;  ///< Terms; for Kind::Operand, the one operand.
    Scalar value;
    bool decides_integer = false;  ///< A Log that is later truncated, so its last place counts.
    bool never_positive = false;   ///< The argument of an Exp is known to be at most zero, or NaN.
  };

  /// How often a contraction stops to prefetch lines of the block that will be loaded next.
  enum class Ahead : uint8_t { Never, EachRegisterBlock, Often };

  Form form = Form::Map;
  Ahead ahead = Ahead::Never;
  std::vector<Operand> operands;  ///< The first is the result.
  std::vector<Term> terms;        ///< Each after those it reads.
  int term = kNone;
  int rescale = kNone;  ///< Stands for the old result when the new terms are added.
  int finish = kNone;
  /// A factor of every term that is the same along k, and so applies to the sum.
  int scale = kNone;
  int term_out = kNone;  ///< An operand.
  int carry = kNone;     ///< An operand; see Compute::carry.
  // Of a scan, as in Compute::Scan.
  int initial = kNone;
  int decay = kNone;
  bool reverse = false;
  bool exclusive = false;
  /// A contraction adds this many terms at each k, from a second reduced axis that it unrolls.
  int unrolled = 1;
  Op op = Op::Add;
  bool may_continue = false;  ///< Otherwise it never reads the old result.
  bool contraction = false;
  bool narrow_integers = false;  ///< Every integer is known to fit in 32 bits.
  int rows = 1;
  int vectors = 1;
  int64_t panel_width = 0;
  /// As in RegisterTiling. Both sides of the term are then operands, with whole words along k.
  int group = 1;
  bool in_tiles = false;

  /// A dot product's integers are narrow.
  bool uses_dot_products() const {
    return group > 1 && (narrow_integers || is_float(terms[term].type));
  }
  /// The operand on one side of a product of two operands.
  int side(int which) const { return terms[terms[term].operands[which]].operands[0]; }
};

/// A kernel takes one array of 64-bit words: these, then kWordsPerOperand for each operand. Those
/// are its address, or an index's first value, or a uniform's bits; then its strides in elements.
/// A panel operand's stride along n is the distance between panels.
enum KernelWord : uint8_t {
  kExtentM,
  kExtentN,
  kExtentK,
  kIsFresh,
  kAlwaysZero,
  // The block to prefetch, in kAheadParts parts: runs of cache lines, a stride in bytes apart.
  kAheadAddress,
  kAheadRunLines,
  kAheadRuns,
  kAheadStride,
  kAheadPartBytes,
  kFirstOperand,
};
inline constexpr int64_t kLineBytes = 64;
/// Memory serves several distant streams sooner than one.
inline constexpr int64_t kAheadParts = 4;
/// Dot products are finished this many at a time.
inline constexpr int kFoldedTogether = 4;
inline constexpr size_t kWordsPerOperand = 4;
/// A tile register has this many rows of this many words. A register block is two by two of them.
inline constexpr int kTileSide = 16;

/// Equal for equal specs.
std::string to_string(const KernelSpec& spec);

}  // namespace kintile::cpu
