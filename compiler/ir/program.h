// One stage's SPMD loop nest over blocks. Every tile runs the same Program, and it holds no block
// size, mesh size or peer: those are the Plan's.
#pragma once

#include <variant>

#include "compiler/ir/nest.h"

namespace kintile {

/// The body of a loop. Scope 0 is the body of the loop over the tile's work items.
struct Scope {
  int parent = kNone;
  int loop = kNone;  ///< In Nest::loops.
  int depth = 0;
  /// For each variable, the loop that sets its range here, or kNone for the work item's whole
  /// range.
  std::vector<int> innermost;
  /// The loop is, or is inside, a fused reduction loop.
  bool in_reduction = false;
};

/// A buffer's axis is one variable, or a tensor's axis where blocks overlap or reach outside it.
struct BufferAxis {
  Affine form;
  int tensor_axis = kNone;
};

/// A block in SRAM. It covers the ranges that its variables have in its scope.
struct Buffer {
  std::string name;
  /// The tensor or Func that it holds a block of; empty for a value of the compiler's own.
  std::string source;
  DType type;
  std::vector<BufferAxis> axes;
  VarSet vars;
  int scope;
  /// The multi-buffering depth: how many blocks may be in flight, each in a slot of its own.
  int num_stages = 1;
  /// The compiler added this double buffering, and may drop it if SRAM is short.
  bool may_give_way = false;
  /// The positions at which it holds something. Empty if it must keep its memory to itself.
  Range live{};
};

/// Moves on to the buffer's next slot.
struct Alloc {
  int buffer;
};

/// A block of a stored tensor.
struct Window {
  int buffer;
  int tensor;
  std::vector<Affine> index;
  /// A buffer of this tile that has all of the block already, so that it is copied from there.
  int source = kNone;
};

/// Becomes a DRAM read, a multicast, a shift or nothing, as the regions of the tiles compare.
struct Load : Window {
  bool clipped = false;
};

struct Store : Window {};

/// A load at indices that buffers hold, each of which is checked.
struct Gather : Window {
  std::vector<int> index_buffers;  ///< For each axis; kNone where `index` holds.
  int wanted = kNone;              ///< A bool buffer; elements that are not wanted may be anything.
  VarSet indirect = 0;             ///< The variables of the index buffers.
  /// Each point of `indirect` picks a box, whose other indices are affine and in range.
  bool is_boxed = false;
};

/// A formula without its tests of indices, and the condition under which it may stand in.
struct Unmasked {
  NodeId when;
  NodeId formula;
};

/// Work on one block: out = finish(rescale(out) (+) reduce(term)).
struct Compute {
  enum class Start : uint8_t {
    Fresh,       ///< Overwrites `out`.
    FirstBlock,  ///< Overwrites it in the first block of the reduced variables.
    Continue,
  };

  /// out = term
  struct Map {};

  /// What the kinds that reduce have in common.
  struct Accumulation {
    VarSet reduced;
    Start start;
    /// Of an online sum: stands for the accumulator, now that its running statistics have moved.
    NodeId rescale = kNone;
  };

  struct Reduction : Accumulation {
    Op op;
    int term_out = kNone;  ///< A buffer that gets each term as it is reduced.
    /// A buffer with what rounding took from each element of `out`, as a fraction of that element,
    /// so that a rescale need not touch it. It needs no first value: a fraction of zero is ignored.
    int carry = kNone;
    bool in_block = false;  ///< See Node::in_block.
  };

  /// A sum whose term is the product of two matrices.
  struct Contraction : Accumulation {
    VarSet rows;  ///< The kept variables that only the first matrix has.
    VarSet cols;
    NodeId finish = kNone;  ///< An epilogue, which reads the sum.
  };

  /// A sum that adds each term at one index of `into`. The operands are that index, then the term.
  struct Scatter : Accumulation {
    int into;
  };

  /// Keeps the greatest terms in order along `rank`, which is whole. The one operand is the term.
  struct Top : Accumulation {
    int rank;
  };

  /// out = decay * (out a step earlier) (+) term, along `var`, which is whole.
  struct Scan {
    int var;
    Op op;
    bool reverse;
    bool exclusive;  ///< Each step stores what it starts from.
    NodeId initial;
    NodeId decay = kNone;
  };

  std::variant<Map, Reduction, Contraction, Scatter, Top, Scan> kind{};
  int out = kNone;
  VarSet kept = 0;
  NodeId term = kNone;
  /// The buffer behind each node where the formulas end; kNone for the sum that `finish` reads.
  std::vector<std::pair<NodeId, int>> operands{};
  /// Stands for `finish`, or else `term`, in blocks that no mask touches.
  std::optional<Unmasked> unmasked{};
  /// Counts a Program's Computes from zero, for tables beside it.
  int id = kNone;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  bool is_contraction() const { return as<Contraction>(); }
  bool is_scatter() const { return as<Scatter>(); }
  /// False for the kinds whose addresses depend on data, which no block kernel can run.
  bool has_kernel() const { return !as<Scatter>() && !as<Top>(); }
  bool has_operand(NodeId node) const {
    return std::ranges::count(operands, node, &std::pair<NodeId, int>::first) > 0;
  }

  // For code that treats all kinds alike. A kind that lacks a part gives its neutral value.
  VarSet reduced() const { return accumulation().reduced; }
  VarSet vars() const { return kept | reduced(); }
  Start start() const { return accumulation().start; }
  NodeId rescale() const { return accumulation().rescale; }
  Op op() const {
    if (as<Scan>()) return as<Scan>()->op;
    return as<Reduction>() ? as<Reduction>()->op : as<Top>() ? Op::Maximum : Op::Add;
  }
  bool is_in_block() const { return as<Reduction>() && as<Reduction>()->in_block; }
  int term_out() const { return as<Reduction>() ? as<Reduction>()->term_out : kNone; }
  int carry() const { return as<Reduction>() ? as<Reduction>()->carry : kNone; }
  VarSet rows() const { return is_contraction() ? as<Contraction>()->rows : 0; }
  VarSet cols() const { return is_contraction() ? as<Contraction>()->cols : 0; }
  NodeId finish() const { return is_contraction() ? as<Contraction>()->finish : kNone; }

 private:
  Accumulation accumulation() const {
    return std::visit(Overloaded{[](const Map&) { return Accumulation{0, Start::Fresh}; },
                                 [](const Scan&) { return Accumulation{0, Start::Fresh}; },
                                 [](const Accumulation& own) { return own; }},
                      kind);
  }
};

/// Reduces a buffer over the tiles that hold other parts of `vars`: a reduce, or an all-reduce.
struct Reduce {
  int buffer;
  int incoming;  ///< kNone where the parts are added as they arrive.
  Op op;
  VarSet vars;
  bool to_all = true;  ///< Otherwise only the tile with the first part gets the result.
  int rank = kNone;    ///< As in Compute::Top. The buffer is then contiguous along it.
};

/// Leaves out the rest of its scope, for this block, if an integer buffer with no axes holds zero.
/// That work could not change a result, so a back end may do it anyway.
struct SkipUnless {
  int buffer = kNone;
  /// The variables of the mask on data that it tests: those that the skipped reduction keeps, and
  /// those that it reduces.
  VarSet kept = 0;
  VarSet reduced = 0;
  /// A variable of which only the indices below the buffer's value are needed.
  int ends = kNone;
};

struct LoopBegin {
  int body;                     ///< Its scope.
  NodeId fully_masked = kNone;  ///< A block is skipped if this holds all over it.
  int end = kNone;
};

struct LoopEnd {
  int begin;
};

struct Instruction {
  std::variant<Alloc, Load, Store, Gather, Compute, Reduce, SkipUnless, LoopBegin, LoopEnd> what;
  int scope;
  /// Distributed variables on which it does not depend. Only their first part's tile runs it.
  VarSet first_part_only = 0;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
};

struct Program {
  Dag graph;
  std::vector<Scope> scopes;
  std::vector<Buffer> buffers;
  std::vector<Instruction> code;
  /// What fused and what did not, in words.
  std::vector<std::string> notes;

  /// True if `scope` is `outer` or inside it.
  bool is_within(int scope, int outer) const {
    while (scope != kNone && scope != outer) scope = scopes[scope].parent;
    return scope == outer;
  }
};

/// These keep the positions in LoopBegin and LoopEnd right.
void insert_instruction(Program& program, int position, Instruction instruction);
void erase_instruction(Program& program, int position);

/// The position of the LoopEnd of the instruction's scope, or else the Program's length.
int end_of_scope(const Program& program, int position);

/// The buffers that an instruction reads, and those that it writes.
std::vector<int> reads_of(const Instruction& instruction);
std::vector<int> writes_of(const Instruction& instruction);

/// Where the Program skips blocks, or kNone.
NodeId mask_of(const Program& program);

/// The Window of a Load, a Store or a Gather; otherwise null.
const Window* window_of(const Instruction& instruction);

/// The nodes of a Compute's formulas that its kernel evaluates or reads, operands first.
std::vector<NodeId> formula_nodes(const Dag& graph, const Compute& compute, NodeId root);

}  // namespace kintile
