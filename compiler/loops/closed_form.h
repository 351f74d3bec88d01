// A stage as structured loops whose bounds and conditions are formulas. Back ends print this.
#pragma once

#include "compiler/loops/next_block.h"
#include "compiler/memory/plan.h"

namespace kintile {

/// The names of symbols, by id. The first are the algorithm's dims.
class Symbols {
 public:
  explicit Symbols(const Algorithm& algorithm);

  IndexExpr add(const std::string& name, bool never_negative = true);
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
};

struct Statement;
using Statements = std::vector<Statement>;

struct Let {
  IndexExpr symbol;
  IndexExpr value;
};

/// Goes on to the next step of the loop around it.
struct SkipIf {
  IndexExpr condition;
  /// It holds only for a block at the end of the range, and running that block would do no harm.
  bool is_rare = false;
};

/// An instruction of the Program, other than a loop's.
struct Do {
  int position;
  BoxExpr box;
  /// Not all tiles run it; see Instruction::first_part_only.
  IndexExpr only_if = 1;
  // Of a Compute: whether it overwrites its result, and whether its unmasked formula will do.
  IndexExpr is_fresh = 0;
  IndexExpr is_unmasked = 0;
};

/// Blocks that a mask's bounds exclude are outside `steps`. The body starts by defining `block`.
struct For : LoopState<IndexExpr> {
  IndexExpr step;
  RangeExpr steps;
  Statements body;
  int end;  ///< The position of its LoopEnd.
};

struct Statement {
  std::variant<Let, SkipIf, Do, For> what;
};

/// What a back end knows of the tile and the work item that run the loops.
struct TileExpr {
  BoxExpr item;
  std::vector<Steps<IndexExpr>> steps;   ///< By loop of the Nest.
  std::vector<IndexExpr> is_first_part;  ///< By variable.
};

/// For any tile of the Plan's own mapping, with a symbol for each bound of a distributed variable
/// (VAR_from, VAR_to) and for each rotated loop's first shard (VAR_shard).
TileExpr any_tile(const StagePlan& stage, Symbols& symbols);

/// With `may_be_empty`, ranges may be empty. A loop whose first block overwrites an accumulator
/// then still runs once, with an empty block.
Statements closed_form(const StagePlan& stage, const TileExpr& tile, Symbols& symbols,
                       bool may_be_empty);

/// The longest range of each variable in a scope.
std::vector<IndexExpr> extents_in(const StagePlan& stage, const TileExpr& tile, int scope);

/// Pseudo-code. `describe` gives the line for an instruction's position, or nothing to leave it
/// out.
std::string to_string(const Statements& statements,
                      const std::function<std::string(int)>& describe);

}  // namespace kintile
