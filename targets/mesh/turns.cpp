#include "targets/mesh/turns.h"

#include <cmath>

namespace kintile::mesh {
namespace {

class TurnTaker {
 public:
  TurnTaker(const Program& program, const Blocking& blocking, const std::vector<ScopeCost>& costs,
            const MeshConstants& constants)
      : program_(program), blocking_(blocking), costs_(costs), constants_(constants) {}

  Turns run() {
    turns_.cycles = cycles_of(0, false);
    return turns_;
  }

 private:
  double cycles_of(int scope, bool has_sibling) {
    const ScopeCost& own = costs_[scope];
    const auto is_inside = [&](const Scope& other) { return other.parent == scope; };
    const auto loops = std::ranges::count_if(program_.scopes, is_inside);
    turns_.last_step += own.step;
    if (loops == 0) return cycles_of_innermost(scope, has_sibling);
    turns_.has_several |= loops > 1;
    double cycles = own.paced + (loops > 1 ? constants_.shown_of_reduce * own.reduces : 0);
    for (int inner = scope + 1, before = kNone; inner < std::ssize(costs_); ++inner) {
      if (!is_inside(program_.scopes[inner])) continue;
      if (before != kNone) {
        cycles += own.blocked_reduces * constants_.loads_before_reduce * costs_[before].one_load;
        if (costs_[before].refills) add_gap(scope, before, inner);
      }
      cycles += cycles_of(inner, has_sibling || loops > 1);
      before = inner;
    }
    return std::max(cycles, own.buffering);
  }

  double cycles_of_innermost(int scope, bool has_sibling) {
    const ScopeCost& own = costs_[scope];
    const double others = std::max(own.work, own.buffering);
    if (!has_sibling) return std::max(others, own.dram);
    const double each_entry =
        constants_.shown_of_step * own.step + own.latency - own.loaded_early - own.one_store;
    const double dram = own.dram + blocking_.entries(program_.scopes[scope].parent) * each_entry;
    turns_.ends_on_dram = dram > others;
    return soft_max(others, dram, constants_.turn_sharpness);
  }

  /// With every slot full, nothing is asked of DRAM until the second loop has done with a block.
  /// That counts once, as the tiles are in step only the first time.
  void add_gap(int scope, int first, int second) {
    const ScopeCost& between = costs_[scope];
    const double gap = costs_[first].step + between.step +
                       2 * between.reduces / blocking_.entries(scope) + costs_[second].step;
    turns_.idle_dram_cycles += std::max(gap - costs_[first].one_load / 2, 0.0);
    turns_.last_step = 0;
  }

  const Program& program_;
  const Blocking& blocking_;
  const std::vector<ScopeCost>& costs_;
  const MeshConstants& constants_;
  Turns turns_;
};

}  // namespace

void ScopeCost::add_load(double dram_cycles, double runs, double trips, double num_stages,
                         double latency_cycles) {
  dram += dram_cycles;
  one_load += dram_cycles / runs;
  loaded_early += dram_cycles / runs * std::min(num_stages, trips);
  latency = std::max(latency, latency_cycles);
  refills |= trips > num_stages;
}

void ScopeCost::add_store(double dram_cycles, double runs) {
  dram += dram_cycles;
  one_store += dram_cycles / runs;
}

double soft_max(double a, double b, double sharpness) {
  const auto [low, high] = std::minmax(a, b);
  return low <= 0 ? high : high * std::pow(1 + std::pow(low / high, sharpness), 1 / sharpness);
}

Turns take_turns(const Program& program, const Blocking& blocking,
                 const std::vector<ScopeCost>& costs, const MeshConstants& constants) {
  return TurnTaker(program, blocking, costs, constants).run();
}

}  // namespace kintile::mesh
