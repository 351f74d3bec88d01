// The schedules that are derived for a stage from its dims and the mesh. Block sizes are left open.
#pragma once

#include "compiler/ir/nest.h"
#include "compiler/target.h"
#include "support/vectors.h"

namespace kintile {

class StageSpace {
 public:
  StageSpace(const Pipeline& pipeline, const Stage& stage, const Target& target, DType float_type,
             const Directives& placements);

  /// Group and distribute calls, ranked by a rough count of work and traffic. As that count can
  /// mislead, the best of each family goes ahead of the rest.
  std::vector<Directives> distributions() const;

  /// Tile calls for every dim. The first is the usual order: outputs outside, reductions inside.
  std::vector<Directives> orders() const;

  /// Those by which distributions are ranked.
  std::vector<Directives> first_orders() const;
  /// Rotate calls that could turn a distribution's multicasts into shifts.
  std::vector<Directive> rotations(const Directives& distribution) const;

  /// Sets of fetch calls that change how many blocks are in flight.
  std::vector<Directives> bufferings() const;
  /// Gives each tensor that the stage reads this many buffers.
  Directives fetches(int64_t buffers) const;

  VarSet cut_together() const { return cut_together_; }

  /// Values for the open sizes of the group call among `calls`. Where the mesh allows, they give
  /// two parts or more to each axis that the calls rely on.
  std::vector<GroupCall> group_choices(const Directives& calls) const;

  /// The calls, with an open loop for each batch dim whose members share a contraction's operand.
  Directives with_batch_loops(const Directives& calls) const;
  /// The calls, with open loops over the dims that they hold whole.
  Directives with_all_loops(Directives calls) const;

 private:
  using Dims = std::vector<std::string>;

  std::vector<GroupCall> group_shapes(const GroupCall& call) const;
  int64_t parts_along(Axis axis, const GroupCall& shape) const;
  std::vector<Directives> grids() const;
  /// The calls, with the first that cuts a mask's kept side made cyclic. Empty if there is none.
  std::optional<Directives> dealt_cyclically(Directives calls) const;
  /// With the loops that only pick rows of a table innermost, so that they find them on the tile.
  std::optional<Dims> order_for_tables() const;
  std::vector<Dims> over_groups() const;
  std::vector<Directives> within_group(int64_t rows, int64_t cols) const;
  VarSet vars_of(const Dims& dims) const;
  Dims largest(Dims dims) const;
  static Directives missing_loops(const Directives& calls, const Dims& dims);
  static bool is_local(const PlaceCall& place, const Directives& distribution);
  int family_of(const Directives& distribution) const;
  double rough_cycles(const Directives& distribution) const;

  const Pipeline& pipeline_;
  const Stage& stage_;
  const Target& target_;
  const MachineSpec& machine_ = target_.spec();
  const TargetTraits& traits_ = target_.traits();
  DType float_type_;
  std::map<int, PlaceCall> placed_;  ///< By tensor.
  std::vector<NodeId> live_;
  /// Tied by a mask whose kept side is not much the shorter, or by a fused backward pass.
  VarSet cut_together_ = 0;
  /// The parts along each axis, by the rows and columns of a group.
  mutable std::map<std::pair<int64_t, int64_t>, std::array<int, 4>> counts_;
  // Dims of more than one element. A grid of blocks has the other kept ones too, as they may grow.
  Dims batch_, kept_, reduced_;
};

}  // namespace kintile
