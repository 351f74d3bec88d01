// A stage's Program as TT-Lang has it: values that pass whole through dataflow buffers, and the
// steps of the three kernels, in one tree. It holds no block size and no core.
#pragma once

#include "compiler/memory/sram.h"
#include "targets/ttlang/limits.h"

namespace kintile::ttlang {

/// The variables along a block's rows and columns. Without one, only the first row or column
/// counts.
struct Frame {
  int rows = kNone;
  int cols = kNone;

  Frame only(VarSet vars) const {
    return {has(vars, rows) ? rows : kNone, has(vars, cols) ? cols : kNone};
  }
  Frame transposed() const { return {cols, rows}; }
  auto operator<=>(const Frame&) const = default;
};

/// A block in a dataflow buffer. A bool is inf or -inf, so that min and max can select.
struct Value {
  enum class Role : uint8_t { Local, FromReader, ToWriter };

  std::string name;
  Frame frame;
  Role role = Role::Local;
  bool is_bf16 = false;  ///< Formulas are all in f32, so only what is loaded or stored may be.
  /// The matrix unit reads it. An f32 buffer is unpacked either for that or for the vector unit.
  bool is_for_matrix = false;
  bool is_updated = false;  ///< Its new block is written while the old one is read.
  /// The Program's buffer whose depth it has, or kNone for one block.
  int depth_of = kNone;
  VarSet parts_of = 0;   ///< It receives the other cores' parts of these variables.
  bool is_sent = false;  ///< In a combine.
};

struct Formula {
  enum class Kind : uint8_t {
    Read,      ///< Of `value`.
    Constant,  ///< `number`.
    Uniform,   ///< The node `value`, which depends on params.
    Call,      ///< ttl.math's `op`, on the vector unit.
    Infix,
    Cast,  ///< To ttnn's type `op`.
    // The matrix unit's, whose arguments are Reads.
    Broadcast,
    Transpose,
    Reduce,
    Product,
  };

  Kind kind;
  Frame frame;
  std::string op{};
  std::vector<Formula> arguments{};
  int value = kNone;
  double number = 0;

  bool is_for_matrix() const { return kind >= Kind::Broadcast; }
};

/// What the host puts on the device, or takes from it: a matrix for each point of `leading`.
struct DeviceArray {
  enum class Kind : uint8_t {
    Tensor,  ///< The window of the instruction at `position`.
    Table,   ///< `node`, a formula of indices.
    Valid,   ///< inf below the size of the frame's one variable, and 0 in its padding.
  };

  Kind kind;
  std::string name;
  Frame frame;
  VarSet leading = 0;
  bool is_bf16 = false;
  int position = kNone;
  NodeId node = kNone;
  /// The table depends only on the row less the column, so one column of blocks has all its blocks.
  bool is_diagonal = false;
};

struct Step {
  enum class Kind : uint8_t {
    // These have a body. Which cores run it, and when, is for the Traffic to say.
    Loop,
    IfOwner,
    IfMasked,
    IfUnmasked,
    IfForwards,
    EachPart,  ///< That the core merges into its own.
    IfSendsPart,
    IfSendsTotal,
    // The reader's.
    Fetch,
    ReceivePart,
    ReceiveTotal,
    // The writer's.
    Put,
    Forward,
    SendPart,
    SendTotal,
    // The compute kernel's.
    Evaluate,
    Wait,
    Touch,  ///< Of a block that may have gone unread, which the simulator would take for a fault.
    Pop,
  };

  Kind kind;
  int position = kNone;  ///< Of the instruction that it comes from.
  int value = kNone;
  int array = kNone;
  std::optional<Formula> formula{};
  std::vector<Step> body{};

  bool has_body() const { return kind <= Kind::IfSendsTotal; }
};

struct Dataflow {
  std::vector<Value> values;
  std::vector<DeviceArray> arrays;
  std::vector<Step> steps;
  int reductions = 0;  ///< For each, TT-Lang's compiler adds a buffer of two tiles.

  int add(Value value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }
  Formula read(int value) const {
    return {.kind = Formula::Kind::Read, .frame = values[value].frame, .value = value};
  }
};

/// All that a Dataflow takes from the block sizes and the mapping.
struct Shapes {
  VarSet tile_vars = 0;
  VarSet ragged = 0;        ///< Their last block has padding, which repeats the last element.
  VarSet split = 0;         ///< Several cores have parts of them.
  std::set<int> shifted{};  ///< The loads whose blocks a neighbour may need next, by position.

  auto operator<=>(const Shapes&) const = default;
};

/// The stage must have fixed blocks.
Shapes shapes_of(const MappedStage& stage, const Blocking& blocking, VarSet tile_vars);

/// Each instruction's `first_part_only`, or zero where its results leave the run of instructions
/// that has it. A block cannot be taken from a buffer in one `if` and used in another.
std::vector<VarSet> owners_of(const Program& program);

OrRefusal<Dataflow> make_dataflow(const MappedStage& stage, const Shapes& shapes);

}  // namespace kintile::ttlang
