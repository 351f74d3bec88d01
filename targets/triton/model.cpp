#include "targets/triton/model.h"

#include <cmath>

#include "compiler/analysis/intervals.h"
#include "dsl/arrays.h"

namespace kintile::triton {
namespace {

/// The share of its peak that DRAM keeps up.
constexpr double kDramShare = 0.9;
/// A tensor that is read twice stays in the L2 cache if it is no larger.
constexpr double kCachedBytes = 24 << 20;
/// The share of the peak that is reached with fewer rows than the matrix engine's shape has.
constexpr double kShortRowsShare = 0.6;
/// Cycles in which a program only waits: to start and end, for the first blocks of a loop, in each
/// of its steps, for a contraction, and for each step of a reduction across threads.
constexpr double kStartCycles = 800;
constexpr double kStepCycles = 30;
constexpr double kDotCycles = 70;
constexpr double kShuffleCycles = 25;
/// What a multiprocessor loses for each program that it is given.
constexpr double kDispatchCycles = 20;
/// The share of a program's lesser loads and waits that others on its multiprocessor cannot hide.
constexpr double kUnhidden = 0.6;

/// One program's demands.
struct Work {
  double matrix = 0;
  double vector = 0;
  double port = 0;
  double waiting = 0;
  /// Of the loops that load, whose waits a pipeline hides.
  double loops = 0;
  double loop_steps = 0;
};

class KernelModel : KernelFootprint {
 public:
  KernelModel(const MappedStage& stage, const Kernels& kernels, int number, double merged_parts)
      : KernelFootprint(stage, kernels, number, merged_parts), number_(number) {}

  Launch best() {
    find_visible_shares();
    dram_rate_ = dram_bytes_per_cycle(machine_);
    Launch best;
    double least = inf;
    const double held = held_elements();
    const double dram_bytes = count_dram_bytes();
    for (const int warps : warp_choices()) {
      for (const int stages : stage_choices()) {
        Launch launch = needs(warps, stages, held);
        if (launch.overflow > 1 && 0x1p100 * launch.overflow >= least) continue;
        add_time(launch, dram_bytes);
        // What does not fit comes last, in the order of its excess.
        const double rank = launch.overflow > 1 ? 0x1p100 * launch.overflow : launch.usage.cycles;
        if (rank >= least) continue;
        least = rank;
        best = launch;
      }
    }
    return best;
  }

 private:
  double size_of(int var) const { return static_cast<double>(program_.graph.vars[var].size); }

  /// The elements of a block that are not padding.
  double filled(VarSet vars) const {
    double elements = 1;
    for (const int var : Members{vars})
      elements *= std::min(static_cast<double>(kernel_.blocks[var]), size_of(var));
    return elements;
  }

  void find_visible_shares() {
    constexpr int kWorkLimit = 40;
    visible_.assign(program_.scopes.size(), 1);
    for (const Instruction& instruction : program_.code) {
      const auto* begin = instruction.as<LoopBegin>();
      if (!begin) continue;
      const Scope& scope = program_.scopes[begin->body];
      visible_[begin->body] = visible_[scope.parent];
      if (begin->fully_masked == kNone ||
          !has(program_.graph[begin->fully_masked].free, stage_.nest.loops[scope.loop].var))
        continue;
      Extents cell{};
      for (size_t var = 0; var < scope.innermost.size(); ++var)
        cell[var] =
            scope.innermost[var] == kNone ? kWhole : kernel_.loop_sizes[scope.innermost[var]];
      visible_[begin->body] = unmasked_fraction(program_.graph, begin->fully_masked,
                                                program_.graph.whole_box(), cell, kWorkLimit, 0.5);
    }
  }

  /// How often a program runs an instruction on `vars` in a scope.
  double runs(int scope, VarSet vars, double parts) const {
    const std::vector<int>& innermost = program_.scopes[scope].innermost;
    double count = visible_[scope];
    bool is_split = false;
    for (const int var : Members{stage_.nest.looped & ~kernels_.single}) {
      if (innermost[var] == kNone && !has(vars, var)) continue;
      const double range = has(kernel_.kept, var)
                               ? static_cast<double>(kernels_.grid_block(kernel_, var))
                               : size_of(var);
      const int64_t size =
          has(vars, var) ? kernel_.blocks[var] : kernel_.loop_sizes[innermost[var]];
      double blocks = std::ceil(range / static_cast<double>(size));
      if (has(kernel_.split, var) && !std::exchange(is_split, true))
        blocks = std::ceil(blocks / parts);
      count *= blocks;
    }
    return count;
  }

  /// The bytes in a row of a window's block.
  double run_bytes(const Window& window) const {
    const StoredTensor& tensor = stage_.pipeline.tensors[window.tensor];
    double run = 1;
    for (VarSet left = program_.buffers[window.buffer].vars, seen = 0;
         std::exchange(seen, left) != left;) {
      for (const int var : Members{left}) {
        double step = 0;
        for (size_t axis = 0; axis < window.index.size(); ++axis)
          step +=
              static_cast<double>(window.index[axis].factor_of(var).value() * tensor.strides[axis]);
        if (std::abs(step) != run) continue;
        run *= filled(bit(var));
        left &= ~bit(var);
      }
    }
    return run * static_cast<double>(element_bytes(tensor.type));
  }

  double partial_bytes(int buffer) const {
    return volume(program_.graph.whole_box(), program_.buffers[buffer].vars) * sizeof(float);
  }

  double count_dram_bytes() const {
    constexpr double kLostBytes = 8;
    const Box whole = program_.graph.whole_box();
    std::set<int> seen;
    double total = 0;
    for (const int at : live_) {
      const Window* window = window_of(program_.code[at]);
      if (!window) continue;
      const StoredTensor& tensor = stage_.pipeline.tensors[window->tensor];
      const double bytes = std::min(volume(whole, program_.buffers[window->buffer].vars),
                                    static_cast<double>(element_count(tensor.shape))) *
                           static_cast<double>(element_bytes(tensor.type));
      if (seen.insert(window->tensor).second || bytes > kCachedBytes)
        total += bytes * (1 + kLostBytes / run_bytes(*window));
    }
    return total;
  }

  void add_dot(const Dot& dot, int warps, double count, Work& work) const {
    constexpr double kReshapeCost = 1.5;
    const ContractionRate rate =
        contraction_rate(machine_, is_narrow(dot) ? program_.buffers[dot.left].type : DType::F32);
    const double depth = kernel_.elements(dot.depth);
    const double cols = std::max(kernel_.elements(dot.cols), 8.0);
    double rows = std::max(kernel_.elements(dot.rows), kWarpRows);
    const bool is_tall = rows >= static_cast<double>(rate.rows) && dot.batch == 0;
    // Where one product feeds the next, each warp has whole rows.
    if (dot_count_ > 1 && rows >= 4 * kWarpRows) rows = std::max(rows, kWarpRows * warps);
    const double flops = 2 * rows * cols * depth;
    double cycles = flops / rate.flops_per_cycle;
    if (rate.engine == Engine::Matrix && is_tall && !serves_one_warp()) {
      const double slabs = rows / static_cast<double>(rate.rows);
      const double fed = (slabs * cols + (is_loaded_[dot.left] ? rows : 0)) * depth * 2;
      cycles = std::max(cycles, fed / machine_.sram_bytes_per_cycle);
    } else {
      const double fed = 2 * std::sqrt(rows * cols * warps) * depth * (is_narrow(dot) ? 2 : 4);
      const bool is_full_rate = rate.engine == Engine::Matrix && serves_one_warp();
      cycles = std::max(cycles / (is_full_rate ? 1 : kShortRowsShare),
                        fed / machine_.sram_bytes_per_cycle);
    }
    const int axes = std::popcount(dot.batch | dot.rows | dot.cols | dot.depth);
    cycles *= kernel_.elements(dot.batch) * (axes > 3 ? kReshapeCost : 1);
    (rate.engine == Engine::Matrix ? work.matrix : work.vector) += count * cycles;
    work.waiting += count * kDotCycles;
    for (const int buffer : {dot.left, dot.right}) {
      if (buffer == dot.right && !is_loaded_[buffer] && is_in_loop(program_.buffers[buffer].scope))
        work.vector += count * 2 * bytes_of(buffer) / machine_.sram_bytes_per_cycle;
    }
  }

  void add_formula(const Compute& compute, double threads, double count, Work& work) const {
    const Dag& graph = program_.graph;
    const auto cycles_of = [&](VarSet vars, double ops) {
      return vector_cycles(machine_, std::max(kernel_.elements(vars), threads) * ops);
    };
    for (const NodeId root :
         {compute.unmasked ? compute.unmasked->formula : compute.term, compute.rescale()}) {
      for (const NodeId id : formula_nodes(graph, compute, root)) {
        const Node& node = graph[id];
        if (node.kind == Kind::Map && !node.is_uniform() && !compute.has_operand(id))
          work.vector += count * cycles_of(node.free, op_cost(machine_, node.op));
      }
    }
    if (compute.reduced() == 0) return;
    // A block that no index lands in is skipped.
    if (const auto* scatter = compute.as<Compute::Scatter>())
      count *= std::min(1.0, 0.05 + kernel_.elements(compute.reduced() | bit(scatter->into)) /
                                        size_of(scatter->into));
    const double results = kernel_.elements(compute.kept);
    const double sharing =
        std::min(kernel_.elements(compute.reduced()), dot_count_ > 0 ? 4 : threads);
    const double steps = std::log2(std::max(sharing, 1.0));
    work.vector +=
        count * (cycles_of(compute.vars(), compute.is_scatter() ? 3 : 1) +
                 vector_cycles(machine_, std::max(results * sharing / 8, threads) * steps * 4));
    work.waiting += count * steps * kShuffleCycles;
  }

  Work count_work(int warps, double parts) const {
    constexpr double kSectorBytes = 32;
    constexpr double kAddressOps = 0.5;
    const LinkSpec& port = machine_.network.port;
    const double threads = warps * static_cast<double>(machine_.vector.lanes);
    Work work{.waiting = kStartCycles};
    std::vector<bool> is_entered(program_.scopes.size());
    std::vector<bool> has_waited(program_.scopes.size());
    for (const int at : live_) {
      const Instruction& instruction = program_.code[at];
      const int scope = instruction.scope;
      const VarSet vars = kernels_.vars_of(instruction);
      const double count = runs(scope, vars, parts);
      if (is_real_loop(scope) && !is_entered[scope]) work.waiting += count * kStepCycles;
      is_entered[scope] = true;
      for (const std::vector<int>& buffers : {reads_of(instruction), writes_of(instruction)}) {
        for (const int buffer : buffers) {
          if (!kernels_.is_in_memory(buffer)) continue;
          work.port += count * 2 * bytes_of(buffer) / port.bytes_per_cycle;
          work.waiting += count * port.latency_cycles;
        }
      }
      if (dots_[at]) {
        add_dot(*dots_[at], warps, count, work);
      } else if (const auto* compute = instruction.as<Compute>()) {
        add_formula(*compute, threads, count, work);
      }
      const Window* window = window_of(instruction);
      if (!window) continue;
      const double bytes =
          filled(vars) * static_cast<double>(element_bytes(program_.buffers[window->buffer].type));
      const double run = run_bytes(*window);
      work.port += count * bytes * (1 + kSectorBytes / run / (run < kSectorBytes ? 1 : 4)) /
                   port.bytes_per_cycle;
      if (!feeds_dot_[window->buffer])
        work.vector +=
            count *
            vector_cycles(machine_, std::max(kernel_.elements(vars) * kAddressOps, 4 * threads));
      if (instruction.as<Store>() || (has_waited[scope] && !instruction.as<Gather>())) continue;
      has_waited[scope] = true;
      if (is_real_loop(scope)) {
        work.loops += runs(program_.scopes[scope].parent, 0, parts);
        work.loop_steps += count;
      } else {
        work.waiting += port.latency_cycles * count;
      }
    }
    for (const auto& [at, buffer] : kernel_.merges) {
      const double words = kernel_.elements(program_.buffers[buffer].vars) * merged_parts_;
      work.port += words * sizeof(float) / port.bytes_per_cycle;
      work.waiting += port.latency_cycles;
    }
    for (const Partials& saved : kernels_.partials) {
      for (const int buffer : saved.kernel == number_ ? saved.buffers : std::vector<int>())
        work.port += bytes_of(buffer) / port.bytes_per_cycle;
    }
    return work;
  }

  void add_time(Launch& launch, double dram_bytes) {
    constexpr double kTieBreak = 0.05;
    constexpr double kLongestRamp = 6000;
    const double tiles = machine_.live_count();
    for (const int var : Members{kernel_.kept})
      launch.programs *=
          std::ceil(size_of(var) / static_cast<double>(kernels_.grid_block(kernel_, var)));
    if (kernel_.split != 0) {
      const int var = *Members{kernel_.split};
      const double blocks =
          std::ceil(size_of(var) / static_cast<double>(kernels_.grid_block(kernel_, var)));
      const double room =
          std::floor(static_cast<double>(programs_to_fill(machine_, launch)) / launch.programs);
      launch.parts =
          number_ > 0
              ? merged_parts_
              : std::ceil(blocks /
                          std::ceil(blocks / std::clamp<double>(room, 1, kernels_.most_parts())));
      launch.programs *= launch.parts;
    }

    const auto [known, is_new] = works_.try_emplace({launch.warps, launch.parts});
    if (is_new) known->second = count_work(launch.warps, launch.parts);
    Work work = known->second;
    work.waiting +=
        machine_.network.port.latency_cycles *
        (launch.stages > 1 ? work.loops + work.loop_steps / std::pow(4, launch.stages - 1)
                           : work.loop_steps);
    const double busiest = std::max({work.matrix, work.vector, work.port});
    // Each vector unit takes two warps to keep busy, unless a contraction fills their gaps. Only a
    // pipeline loads while it computes.
    const double wanted_warps = machine_.vector.ops_per_cycle * (dot_count_ > 0 ? 1 : 2);
    const double computing = work.matrix + work.vector * std::max(wanted_warps / launch.warps, 1.0);
    const double alone =
        work.waiting + (launch.stages > 1 ? std::max(computing, work.port) : computing + work.port);
    const double each = std::ceil(launch.programs / tiles);
    const double together = std::min<double>(launch.occupancy, each);
    const double round = std::max(alone, together * busiest + kUnhidden * (alone - busiest));
    // Under a mask programs differ in length, so they do not run in step, and the longest ends
    // late.
    const bool is_even = std::ranges::min(visible_) == 1;
    const double rounds = is_even ? (each + std::ceil(each / together) * together) / 2 / together
                                  : std::max(launch.programs / tiles / together + 0.5,
                                             1 / std::max(std::ranges::min(visible_), 0.5));
    // Partial results that outgrow the cache go to DRAM and back.
    double partial = 0;
    for (const Partials& saved : kernels_.partials) {
      for (const int buffer : saved.buffers) partial += partial_bytes(buffer);
    }
    partial *= number_ > 0 ? merged_parts_ : launch.parts;
    dram_bytes += partial > kCachedBytes ? partial : 0;
    // DRAM idles while the first programs start and the last ones end.
    const double moving = dram_bytes / kDramShare / dram_rate_ + std::min(alone, kLongestRamp) / 2;
    Usage& usage = launch.usage;
    usage.cycles = machine_.launch_cycles + each * kDispatchCycles +
                   std::max(rounds * round, moving) + kTieBreak * std::min(rounds * round, moving);
    usage.busy(Engine::Matrix) = each * work.matrix;
    usage.busy(Engine::Vector) = each * work.vector;
    usage.port_cycles = each * work.port;
    usage.dram_bytes = dram_bytes;
    usage.sram_peak_bytes = launch.shared_bytes;
  }

  int number_;
  double dram_rate_ = 0;
  std::map<std::pair<int, double>, Work> works_;  ///< By warps and parts.
  std::vector<double> visible_;  ///< By scope: the share of its blocks that no mask hides.
};

}  // namespace

std::vector<Launch> plan_launches(const MappedStage& stage, const Kernels& kernels) {
  std::vector<Launch> launches;
  for (int number = 0; number < std::ssize(kernels.list); ++number)
    launches.push_back(
        KernelModel(stage, kernels, number, number == 0 ? 1 : launches[0].parts).best());
  return launches;
}

int64_t programs_to_fill(const MachineSpec& machine, const Launch& launch) {
  /// More than these hide no more waiting, and each adds partial results.
  constexpr int kMostWarps = 16;
  return int64_t{machine.live_count()} *
         std::min(launch.occupancy, std::max(kMostWarps / launch.warps, 1));
}

}  // namespace kintile::triton
