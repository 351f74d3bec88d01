// Steps each core through the Program, and notes where it is each time.
#pragma once

#include "targets/ttlang/dataflow.h"
#include "targets/ttlang/loops.h"

namespace kintile::ttlang {

class Survey {
 public:
  Survey(const StagePlan& stage, const Loops& loops);

  /// `grid` is one past the last core.
  std::string has_work(Coord grid) const;
  /// Among the cores that have work.
  std::string cores_where(const std::function<bool(Coord)>& holds) const;
  /// For a Loop, an IfOwner, an IfMasked or an IfUnmasked.
  std::string condition_of(const Step& step) const;
  /// Each time that one of the Mapping's tiles runs the instruction.
  std::vector<const Point*> points_at(int position, size_t work) const;

 private:
  void walk(size_t work);

  const StagePlan& stage_;
  const Loops& loops_;
  /// By scope: each step of its loop that a core comes to, and whether the core runs it.
  std::vector<std::map<Point, bool>> steps_;
  /// By position and tile, for loads and masked Computes: the point, and whether it needs no mask.
  std::map<std::pair<int, size_t>, std::vector<std::pair<const Point*, bool>>> visits_;
};

}  // namespace kintile::ttlang
