// The integer code that takes a core from its place to its blocks. All three kernels run it.
#pragma once

#include "compiler/memory/plan.h"
#include "compiler/trace/cursor.h"
#include "targets/python_text.h"
#include "targets/ttlang/conditions.h"

namespace kintile::ttlang {

/// A kernel counts each variable in blocks.
class Loops {
 public:
  Loops(const MappedStage& stage, python::Names& names);

  /// Defines the core's place and parts, and opens the loops over its work items. Returns how many
  /// blocks of code it has opened.
  int open_items(python::Writer& code) const;
  /// The same for the loop around a scope, whose steps must still be tested.
  int open_loop(python::Writer& code, int scope) const;
  int64_t trips(int scope) const;

  int64_t block_count(int var) const;
  /// The variable's block in a scope.
  std::string block_of(int var, int scope) const;

  std::vector<Feature> features(int scope) const;
  /// Their values. `steps` is by loop of the Nest.
  Point point(int scope, Coord core, BoxView box, std::span<const int64_t> steps) const;
  static std::vector<Feature> core_features();
  static Point core_point(Coord core);

 private:
  /// A multiple of a variable's block.
  struct Term {
    int var = kNone;
    int64_t factor = 0;
  };
  struct VarNames {
    std::string block, first, last, step, shard;
  };

  const Loop& loop_of(int scope) const {
    return stage_.nest.loops[stage_.program.scopes[scope].loop];
  }
  void define_positions(python::Writer& code) const;
  /// Gives `name` a value that depends on the core. Returns how many blocks of code it has opened.
  int set_block(python::Writer& code, int var, const std::string& name,
                const std::string& value) const;
  int open_split(python::Writer& code, size_t split) const;
  /// Calls `visit(plus, minus, loop)` for each of a scope's features but the core's. It is the step
  /// of `loop`, unless that is kNone.
  template <typename Visit>
  void for_each_feature(int scope, Visit visit) const;

  const MappedStage& stage_;
  const std::vector<int64_t>& blocks_;
  std::vector<int64_t> trips_;  ///< By variable.
  VarSet masked_;
  VarSet tested_;  ///< Conditions may read their blocks. The others' follow from the core and the
                   ///< steps.
  std::vector<VarNames> vars_;
  std::vector<std::string> split_names_;
};

}  // namespace kintile::ttlang
