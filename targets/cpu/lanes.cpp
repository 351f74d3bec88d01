#include "targets/cpu/lanes.h"

#include <cmath>

#include "compiler/analysis/price.h"
#include "targets/cpu/codegen/kernel_spec.h"
#include "targets/cpu/dot_products.h"
#include "targets/cpu/joins.h"

namespace kintile::cpu {
namespace {

// Rough cycles on a core. They only have to rank the choices.
constexpr double kTransposeCycles = 0.45;  // For each element.
constexpr double kGatherCycles = 2;
constexpr double kScalarStepCycles = 4;
constexpr double kPackCycles = 0.15;
constexpr double kAlternateCycles = 0.2;
constexpr double kAcrossLanesCycles = 4;  // To reduce one vector to a scalar.
constexpr double kRowCycles = 2;
constexpr double kRuledOutCycles = 1e30;
constexpr double kUsualBlock = 192;
constexpr size_t kMostChoices = 5;
constexpr size_t kMostSearchedLevels = 4;

std::vector<int64_t> steady_sizes(const Program& program) {
  constexpr double kSmallWork = 1 << 22;
  constexpr int64_t kSteadySize = 64;
  std::vector<int64_t> sizes;
  for (const Var& var : program.graph.vars) sizes.push_back(var.size);
  double work = 0;
  VarSet reduced = 0;
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (!compute) continue;
    work =
        std::max(work, product_of(sizes, compute->vars()) * (compute->is_contraction() ? 1 : 32));
    reduced |= compute->reduced();
  }
  if (work > kSmallWork) return sizes;
  for (const int var : Members{reduced}) sizes[var] = std::max(sizes[var], kSteadySize);
  return sizes;
}

}  // namespace

double cycles_per_vector(const RegisterTiling& tiling, const Cpu& cpu, int64_t m_extent,
                         int64_t n_extent) {
  constexpr double kLatency = 4;
  constexpr double kPorts = 2;
  constexpr int64_t kMostDotRows = 16;
  // Half of the peak, as tiles wait for the L2 cache.
  if (tiling.in_tiles) return 2.0 / kTileSide;
  const auto rows = static_cast<double>(std::min<int64_t>(tiling.rows, m_extent));
  const auto cols = static_cast<double>(
      std::min<int64_t>(tiling.vectors, tiling.along ? n_extent : ceil_div(n_extent, cpu.lanes)));
  const double accumulators = rows * cols;
  // Dot products load whole vectors of both sides, and many rows of those outgrow the L1 cache.
  const double reloading = tiling.along && m_extent > kMostDotRows ? 1.6 : 1;
  return reloading * std::max({accumulators / kPorts, kLatency, 1.1 * (rows + cols) / kPorts}) /
         accumulators;
}

LaneOrder::LaneOrder(const LayoutInput& input, const Cpu& cpu, Joins joins)
    : program_(input.program),
      prices_(input.prices),
      pipeline_(input.pipeline),
      nest_(input.nest),
      cpu_(cpu),
      joins_(std::move(joins)),
      outer_members_(program_.code.size()),
      sizes_(steady_sizes(program_)),
      windows_(program_.buffers.size()),
      indirect_(program_.buffers.size()),
      reader_counts_(program_.buffers.size()) {
  std::vector<const Instruction*> computes;
  for (const Instruction& instruction : program_.code) {
    if (const auto* compute = instruction.as<Compute>()) {
      computes.push_back(&instruction);
      outer_members_[compute->id] = outer_members(program_, joins_, *compute);
      if (compute->is_contraction())
        instances_ |= compute->kept & ~(compute->rows() | compute->cols());
    }
    for (const int buffer : reads_of(instruction)) ++reader_counts_[buffer];
    const auto* gather = instruction.as<Gather>();
    if (gather && gather->is_boxed) indirect_[gather->buffer] = gather->indirect;
    if (gather ? gather->is_boxed : window_of(instruction) != nullptr)
      windows_[window_of(instruction)->buffer] = window_of(instruction);
  }
  std::vector<int> order;
  if (!nest_.registers.empty()) order = {nest_.registers.back().first};
  std::erase_if(computes, [&](const Instruction* instruction) {
    const Compute& compute = *instruction->as<Compute>();
    const VarSet vars = compute.vars();
    return vars == 0 || (!order.empty() && has(vars, order[0]));
  });
  double best = inf;
  search(order, computes, 0, best);
  std::vector<int> rest;
  for (int var = static_cast<int>(sizes_.size()); var-- > 0;) rest.push_back(var);
  std::ranges::stable_partition(rest, [&](int var) { return sizes_[var] > 1; });
  // A product that was counted on to turn needs its variable ahead of the others that it keeps.
  for (const Instruction* instruction : computes) {
    const Compute& compute = *instruction->as<Compute>();
    const int lane = first_of(compute.vars());
    for (const int other : Members{first_of(compute.kept) == kNone ? compute.kept : 0}) {
      if (may_turn_to(compute, lane, other) &&
          cost_with(compute, other) < least_cost_with(compute, lane))
        order_.push_back(other);
    }
  }
  order_.insert(order_.end(), rest.begin(), rest.end());
}

void LaneOrder::search(std::vector<int>& order, const std::vector<const Instruction*>& open,
                       double cost, double& best) {
  if (open.empty()) {
    best = cost;
    order_ = order;
    return;
  }
  const auto vars_of = [](const Instruction* at) {
    return at->as<Compute>()->kept | at->as<Compute>()->reduced();
  };
  struct Choice {
    double regret;  ///< Over what each kernel that it settles could get.
    double cost;
    int var;
  };
  std::vector<Choice> choices(sizes_.size(), {inf, 0, kNone});
  for (const Instruction* instruction : open) {
    double least = inf;
    for (const int var : Members{vars_of(instruction)})
      least = std::min(least, least_cost_with(*instruction->as<Compute>(), var));
    for (const int var : Members{vars_of(instruction)}) {
      Choice& choice = choices[var];
      const double own = least_cost_with(*instruction->as<Compute>(), var);
      choice = {(choice.var == kNone ? 0 : choice.regret) + own - least, choice.cost + own, var};
    }
  }
  std::ranges::stable_sort(choices, {}, &Choice::regret);
  choices.resize(std::min(choices.size(), order.size() < kMostSearchedLevels ? kMostChoices : 1));
  for (const Choice& choice : choices) {
    if (choice.var == kNone || cost + choice.cost >= best) continue;
    std::vector<const Instruction*> rest = open;
    std::erase_if(rest, [&](const Instruction* at) { return has(vars_of(at), choice.var); });
    order.push_back(choice.var);
    search(order, rest, cost + choice.cost, best);
    order.pop_back();
  }
}

double LaneOrder::access_cost(int buffer, int lane, bool packed) const {
  if (buffer == kNone || !windows_[buffer] || !has(program_.buffers[buffer].vars, lane)) return 0;
  const Buffer& block = program_.buffers[buffer];
  const Window& window = *windows_[buffer];
  const int64_t stride = stride_along(window, pipeline_.tensors[window.tensor].strides, lane);
  double elements = product_of(sizes_, block.vars);
  for (size_t var = 0; var < sizes_.size(); ++var) {
    const bool reloads = program_.scopes[block.scope].innermost[var] != kNone &&
                         !has(block.vars, static_cast<int>(var));
    if (reloads) elements *= std::ceil(static_cast<double>(sizes_[var]) / kUsualBlock);
  }
  if (has(indirect_[buffer], lane)) return elements * kGatherCycles;
  const bool contiguous = stride == 0 || stride == 1 || program_.graph.vars[lane].size == 1;
  if (stride == 2 && !contiguous) return elements * kAlternateCycles;
  if (!contiguous) return elements * kTransposeCycles;
  return packed ? elements * kPackCycles : 0;
}

bool LaneOrder::may_turn_to(const Compute& compute, int from, int to) const {
  if (!compute.is_contraction() || !has(compute.reduced(), from) ||
      !has(compute.rows() | compute.cols(), to))
    return false;
  return std::ranges::all_of(compute.operands, [&](const auto& operand) {
    const int buffer = operand.second;
    return buffer == kNone || !is_subset(bit(from) | bit(to), program_.buffers[buffer].vars) ||
           (windows_[buffer] && reader_counts_[buffer] == 1);
  });
}

double LaneOrder::least_cost_with(const Compute& compute, int lane) const {
  // Where the order itself can say the same, it should.
  constexpr double kDetour = 1.01;
  double least = cost_with(compute, lane);
  for (const int other : Members{compute.kept}) {
    if (may_turn_to(compute, lane, other))
      least = std::min(least, kDetour * cost_with(compute, other));
  }
  return least;
}

int LaneOrder::lane_for(const Compute& compute, int lane) const {
  const int kept = first_of(compute.kept);
  const bool turns = lane != kNone && may_turn_to(compute, lane, kept) &&
                     cost_with(compute, kept) < cost_with(compute, lane);
  return turns && nest_.registers.empty() ? kept : lane;
}

double LaneOrder::cost_with(const Compute& compute, int lane) const {
  // Its buffers would then not lie as the join needs.
  for (const auto& [inner, outer] : joins_.links) {
    if (lane == outer && has(compute.vars(), inner)) return kRuledOutCycles;
  }
  const RegisterTiling tiling = tiling_with(compute, lane);
  const auto size = [&](int var) { return length_of(compute, var); };
  const double lines = product_of(sizes_, compute.vars() & ~tiling.axis_of(lane));
  const double vectors = lines * static_cast<double>(ceil_div(size(lane), cpu_.lanes));
  double cost = tiling.along
                    ? lines * kAcrossLanesCycles / (tiling.vectors % kFoldedTogether == 0 ? 2 : 1)
                    : 0;
  if (compute.as<Compute::Scan>() && lane == tiling.k) {
    cost += product_of(sizes_, compute.vars()) * kScalarStepCycles;
  } else if (compute.is_contraction()) {
    const Price& price = prices_[compute];
    cost += product_of(sizes_, price.side_vars & ~tiling.axis_of(lane)) * price.side_ops / 2 *
            static_cast<double>(ceil_div(size(lane), cpu_.lanes));
    const bool shared_lanes = !tiling.along && !has(compute.rows() | compute.cols(), lane);
    const bool has_dots = tiling.along || (!shared_lanes && static_cast<double>(size(tiling.m)) >=
                                                                kLeastInterleavedReuse);
    RegisterTiling unit = tiling;
    unit.group = has_dots ? dot_group(program_, compute, cpu_) : 1;
    // A tile's rows lie along the depth. A load can be turned so, but a computed block may not be.
    const auto is_stuck = [&](const std::pair<NodeId, int>& operand) {
      const int buffer = operand.second;
      const VarSet vars = buffer == kNone ? 0 : program_.buffers[buffer].vars;
      return has(vars, tiling.m) && has(vars, tiling.k) && !windows_[buffer];
    };
    unit.in_tiles = unit.group > 1 && !tiling.along && cpu_.dots == Dots::Tiles &&
                    std::ranges::none_of(compute.operands, is_stuck);
    cost += vectors / unit.group *
            (shared_lanes ? 1 : cycles_per_vector(unit, cpu_, size(tiling.m), size(tiling.n)));
  } else {
    cost += vectors * prices_[compute].term_ops * (has(instances_, lane) ? 1 : 0.5) +
            lines * (tiling.along || compute.reduced() == 0 ? kRowCycles : 0);
  }
  const bool packs = compute.is_contraction() && !tiling.along && size(tiling.m) > 2 * tiling.rows;
  for (const auto& [node, buffer] : compute.operands) {
    if (buffer != compute.out) cost += access_cost(buffer, lane, packs);
  }
  return cost + access_cost(compute.out, lane, false);
}

int LaneOrder::first_of(VarSet vars) const {
  const auto found = std::ranges::find_if(order_, [&](int var) { return has(vars, var); });
  return found == order_.end() ? kNone : *found;
}

RegisterTiling LaneOrder::tiling_of(const Compute& compute) const {
  return tiling_with(compute, lane_for(compute, first_of(compute.vars())));
}

VarSet LaneOrder::joined_to(const Compute& compute, int var) const {
  VarSet joined = 0;
  if (var == kNone || has(outer_members_[compute.id], var)) return joined;
  while ((var = joins_.outer_of(var)) != kNone && has(outer_members_[compute.id], var))
    joined |= bit(var);
  return joined;
}

int64_t LaneOrder::length_of(const Compute& compute, int var) const {
  int64_t length = var == kNone ? 1 : sizes_[var];
  for (const int outer : Members{joined_to(compute, var)}) length *= sizes_[outer];
  return length;
}

int LaneOrder::axis_among(const Compute& compute, VarSet vars) const {
  constexpr int64_t kLongEnough = 8;
  VarSet indirect = 0;
  for (const auto& [node, buffer] : compute.operands)
    indirect |= buffer == kNone ? 0 : indirect_[buffer];
  // A kernel can read a gathered box in place, and the inner part of a dim is seldom cut.
  const auto merit = [&](int var) {
    const int64_t length = length_of(compute, var);
    return std::tuple(std::min(length, kLongEnough), !has(indirect, var),
                      -program_.graph.vars[var].unit.value(), length);
  };
  int best = kNone;
  for (const int var : Members{vars & ~outer_members_[compute.id]}) {
    if (best == kNone || merit(var) >= merit(best)) best = var;
  }
  return best;
}

int LaneOrder::unrolled_among(VarSet vars) const {
  for (const int var :
       Members{std::has_single_bit(vars) ? 0 : vars & ~nest_.looped & ~nest_.distributed}) {
    if (is_short_inner_part(program_.graph.vars[var])) return var;
  }
  return kNone;
}

RegisterTiling LaneOrder::tiling_with(const Compute& compute, int lane) const {
  RegisterTiling tiling = axes_with(compute, lane);
  VarSet taken = 0;
  for (const int var : {tiling.m, tiling.n, tiling.k}) taken |= var == kNone ? 0 : bit(var);
  for (size_t axis = 0; const int var : {tiling.m, tiling.n, tiling.k})
    tiling.joined[axis++] = joined_to(compute, var) & ~taken;
  return tiling;
}

RegisterTiling LaneOrder::axes_with(const Compute& compute, int lane) const {
  const auto length = [&](int var) { return length_of(compute, var); };
  const auto largest = [&](VarSet vars) { return axis_among(compute, vars); };
  RegisterTiling tiling{.along = has(compute.reduced(), lane)};
  if (compute.is_contraction() && !tiling.along)
    tiling.unrolled = unrolled_among(compute.reduced());
  tiling.k =
      tiling.along
          ? lane
          : largest(compute.reduced() & ~(tiling.unrolled == kNone ? 0 : bit(tiling.unrolled)));
  if (const auto* scan = compute.as<Compute::Scan>()) {
    const VarSet others = compute.kept & ~bit(tiling.k = scan->var);
    tiling.n = lane == scan->var ? largest(others) : lane;
    tiling.m = tiling.n == kNone ? kNone : largest(others & ~bit(tiling.n));
    return tiling;
  }
  if (!compute.is_contraction()) {
    tiling.n = tiling.along ? kNone : lane;
    tiling.m = largest(tiling.along || lane == kNone ? compute.kept : compute.kept & ~bit(lane));
    tiling.vectors = compute.reduced() != 0 && !tiling.along ? 4 : 1;
    return tiling;
  }

  const int accumulators = cpu_.registers * 3 / 4;
  tiling.m = largest(has(compute.rows(), lane) ? compute.cols() : compute.rows());
  tiling.n = tiling.along ? largest(compute.cols()) : lane;
  if (tiling.along && length(tiling.m) > length(tiling.n)) std::swap(tiling.m, tiling.n);
  const int64_t m_size = length(tiling.m);
  if (tiling.along) {
    // Rows stay in registers across a vector of each column.
    const int most_rows = cpu_.registers > 16 || m_size % 3 != 0 ? 4 : 3;
    tiling.rows = static_cast<int>(std::min<int64_t>(m_size, most_rows));
    tiling.vectors = std::min(accumulators / tiling.rows, 8);
    if (tiling.vectors > kFoldedTogether) tiling.vectors -= tiling.vectors % kFoldedTogether;
  } else {
    const int64_t lane_vectors = ceil_div(length(lane), cpu_.lanes);
    tiling.rows = static_cast<int>(std::min<int64_t>(m_size, lane_vectors == 1 ? 8 : 6));
    // A side that is worked out in the kernel needs registers of its own.
    const bool is_plain = prices_[compute].side_ops == 0;
    const int widest = tiling.rows > 1 || is_plain ? 8 : std::min(64 / cpu_.lanes, 8);
    tiling.vectors = static_cast<int>(std::bit_floor<uint64_t>(
        std::min<int64_t>({accumulators / tiling.rows, widest, lane_vectors})));
  }
  constexpr int kMostAccumulators = 64;
  for (const auto& [var, size] : nest_.registers) {
    if (size && var == tiling.m)
      tiling.rows = static_cast<int>(std::min<int64_t>(*size, kMostAccumulators / 2));
    if (size && var == tiling.n)
      tiling.vectors = static_cast<int>(tiling.along ? *size : ceil_div(*size, cpu_.lanes));
  }
  tiling.vectors = std::min(tiling.vectors, kMostAccumulators / tiling.rows);
  return tiling;
}

}  // namespace kintile::cpu
