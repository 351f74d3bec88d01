#include "targets/triton/footprint.h"

#include <cmath>

#include "support/vectors.h"

namespace kintile::triton {
namespace {

// The limits of a multiprocessor, which NVIDIA's data-centre cards share.
constexpr double kRegisterFile = 65536;
constexpr double kMostRegisters = 255;
constexpr double kMostThreads = 2048;
constexpr double kMostPrograms = 32;
/// Shared memory that each program takes besides its own.
constexpr double kReservedBytes = 1024;

}  // namespace

KernelFootprint::KernelFootprint(const MappedStage& stage, const Kernels& kernels, int number,
                                 double merged_parts)
    : stage_(stage),
      program_(stage.program),
      machine_(stage.machine),
      kernels_(kernels),
      kernel_(kernels.list[number]),
      merged_parts_(merged_parts),
      feeds_dot_(program_.buffers.size()),
      is_loaded_(program_.buffers.size()),
      dots_(program_.code.size()) {
  for (int at = 0; at < std::ssize(program_.code); ++at) {
    if (!kernel_.runs[at]) continue;
    live_.push_back(at);
    const Instruction& instruction = program_.code[at];
    if (const auto* load = instruction.as<Load>()) is_loaded_[load->buffer] = true;
    const auto* compute = instruction.as<Compute>();
    dots_[at] = compute ? kernels.as_dot(kernel_, *compute) : std::nullopt;
    if (!dots_[at]) continue;
    feeds_dot_[dots_[at]->left] = feeds_dot_[dots_[at]->right] = true;
    ++dot_count_;
  }
}

double KernelFootprint::least_overflow() const {
  const double held = held_elements();
  double least = inf;
  for (const int warps : warp_choices())
    least = std::min(least, needs(warps, stage_choices().back(), held).overflow);
  return least;
}

std::vector<int> KernelFootprint::warp_choices() const {
  return dot_count_ > 0 ? std::vector{4, 8} : std::vector{4, 8, 2, 16, 1, 32};
}

std::vector<int> KernelFootprint::stage_choices() const {
  if (const std::optional<int> asked = fetch_depth(stage_.nest)) return {*asked};
  return dot_count_ > 0 ? std::vector{3, 4, 2, 1} : std::vector{1};
}

double KernelFootprint::bytes_of(int buffer) const {
  const Buffer& own = program_.buffers[buffer];
  return kernel_.elements(own.vars) * static_cast<double>(element_bytes(own.type));
}

bool KernelFootprint::is_real_loop(int scope) const {
  return scope != 0 && !has(kernels_.single, stage_.nest.loops[program_.scopes[scope].loop].var);
}

bool KernelFootprint::is_in_loop(int scope) const {
  return scope != 0 && (is_real_loop(scope) || is_in_loop(program_.scopes[scope].parent));
}

bool KernelFootprint::serves_one_warp() const {
  return static_cast<double>(machine_.matrix.rows) <= kWarpRows;
}

bool KernelFootprint::is_narrow(const Dot& dot) const { return element_bytes(dot.type) <= 2; }

double KernelFootprint::held_elements() const {
  std::vector<Range> lives(program_.buffers.size(), {INT32_MAX, 0});
  std::vector<int> ends(program_.scopes.size());
  for (const Instruction& instruction : program_.code) {
    if (const auto* begin = instruction.as<LoopBegin>()) ends[begin->body] = begin->end;
  }
  for (const int at : live_) {
    for (const int buffer : writes_of(program_.code[at]))
      lives[buffer].begin = std::min<int64_t>(lives[buffer].begin, at);
    for (const int buffer : joined(reads_of(program_.code[at]), writes_of(program_.code[at]))) {
      int64_t end = at;
      for (int scope = program_.code[at].scope; scope != program_.buffers[buffer].scope;
           scope = program_.scopes[scope].parent) {
        if (is_real_loop(scope)) end = ends[scope];
      }
      lives[buffer].end = std::max(lives[buffer].end, end);
    }
  }
  double most = 0;
  for (const auto& [at, buffer] : kernel_.merges)
    most = std::max(most, kernel_.elements(program_.buffers[buffer].vars) * merged_parts_);
  for (const int at : live_) {
    const Instruction& instruction = program_.code[at];
    const bool is_operand = instruction.as<Load>() && feeds_dot_[instruction.as<Load>()->buffer];
    double words = 0;
    for (int buffer = 0; buffer < std::ssize(lives); ++buffer) {
      const bool is_shared = is_loaded_[buffer] && feeds_dot_[buffer];
      if (!is_shared && lives[buffer].begin <= at && at < lives[buffer].end)
        words += bytes_of(buffer) / 4;
    }
    // The terms of a sum are used up as they are made, but not all in their order.
    const double terms =
        dots_[at] || is_operand ? 0 : kernel_.elements(kernels_.vars_of(instruction));
    most = std::max({most, words, terms});
  }
  return most;
}

Launch KernelFootprint::needs(int warps, int stages, double held) const {
  constexpr double kOwnRegisters = 24;
  /// For addresses, and for values that the compiler keeps longer than it must.
  const double slack = dot_count_ > 1 ? 1.3 : 1.2;
  const double threads = warps * static_cast<double>(machine_.vector.lanes);
  const auto capacity = static_cast<double>(machine_.sram_bytes);
  Launch launch{warps, stages, kOwnRegisters + slack * held / threads, shared_bytes(stages)};
  for (const int at : live_)
    launch.registers += dots_[at] ? operand_registers(*dots_[at], threads) : 0;
  launch.overflow = std::max(launch.registers / std::min(kMostRegisters, kRegisterFile / threads),
                             launch.shared_bytes / capacity);
  launch.occupancy = static_cast<int>(std::max(
      std::min({kRegisterFile / threads / launch.registers, kMostThreads / threads, kMostPrograms,
                (capacity + kReservedBytes) / (launch.shared_bytes + kReservedBytes)}),
      1.0));
  return launch;
}

double KernelFootprint::shared_bytes(int stages) const {
  double resident = 0;
  std::vector<double> streamed(program_.scopes.size());
  std::set<int> counted;
  for (const int at : live_) {
    if (!dots_[at]) continue;
    for (const int buffer : {dots_[at]->left, dots_[at]->right}) {
      const int scope = program_.buffers[buffer].scope;
      // Rows that were computed stay in registers.
      if ((!is_loaded_[buffer] && buffer == dots_[at]->left) || !counted.insert(buffer).second)
        continue;
      (is_in_loop(scope) ? streamed[scope] : resident) +=
          bytes_of(buffer) * (is_loaded_[buffer] && is_in_loop(scope) ? stages : 1);
    }
  }
  // Triton also loads ahead whatever a computed operand is made from.
  for (const int at : dot_count_ > 0 ? live_ : std::vector<int>()) {
    const auto* load = program_.code[at].as<Load>();
    const int scope = program_.code[at].scope;
    if (load && !feeds_dot_[load->buffer] && is_in_loop(scope))
      streamed[scope] += bytes_of(load->buffer) * (stages - 1);
  }
  double most = 0;
  for (size_t scope = 1; scope < streamed.size(); ++scope)
    most = std::max(most, streamed[scope] += streamed[program_.scopes[scope].parent]);
  return resident + most;
}

double KernelFootprint::operand_registers(const Dot& dot, double threads) const {
  if (!is_narrow(dot)) {
    return std::sqrt(kernel_.elements(dot.rows | dot.cols) / threads) *
           kernel_.elements(dot.depth) / 2 / dot_count_;
  }
  double words = 0;
  for (const int buffer : {dot.left, dot.right}) {
    const VarSet axes = kernel_.axes(program_.buffers[buffer].vars);
    // One of more than two axes is loaded through registers, beside its addresses and masks.
    if (std::popcount(axes) > 2) words += 4 * kernel_.elements(axes);
  }
  // An engine that serves one warp takes its rows from registers, where they stay between steps.
  const bool stays = is_loaded_[dot.left] && !is_in_loop(program_.buffers[dot.left].scope);
  return (words + (stays && serves_one_warp() ? bytes_of(dot.left) / 4 : 0)) / threads;
}

double least_overflow(const MappedStage& stage, const Kernels& kernels) {
  double most = 0;
  for (int number = 0; number < std::ssize(kernels.list); ++number)
    most = std::max(most,
                    KernelFootprint(stage, kernels, number, kernels.most_parts()).least_overflow());
  return most;
}

std::optional<int> fetch_depth(const Nest& nest) {
  std::optional<int> depth;
  for (const Fetch& fetch : nest.fetches) depth = std::max(depth, fetch.buffers);
  return depth;
}

}  // namespace kintile::triton
