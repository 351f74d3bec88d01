// What a kernel needs of a multiprocessor's registers and shared memory.
#pragma once

#include "cost/model.h"
#include "targets/triton/kernels.h"

namespace kintile::triton {

/// Of a product, on the matrix engine.
constexpr double kWarpRows = 16;

/// How one kernel is launched, and what the model expects of that.
struct Launch {
  int warps = 4;
  /// The depth of the pipeline that brings a contraction's operands into shared memory.
  int stages = 1;
  double registers = 0;  ///< Of a thread.
  double shared_bytes = 0;
  /// Programs that one multiprocessor runs at a time.
  int occupancy = 1;
  double programs = 1;
  /// The parts that split reductions are cut into, all told.
  double parts = 1;
  /// What it needs of registers or shared memory, over what there is.
  double overflow = 0;
  Usage usage{};
};

class KernelFootprint {
 public:
  KernelFootprint(const MappedStage& stage, const Kernels& kernels, int number,
                  double merged_parts);

  double least_overflow() const;

 protected:
  std::vector<int> warp_choices() const;
  /// The last needs the least memory.
  std::vector<int> stage_choices() const;
  double bytes_of(int buffer) const;
  bool is_real_loop(int scope) const;
  bool is_in_loop(int scope) const;
  bool serves_one_warp() const;
  bool is_narrow(const Dot& dot) const;
  /// The most 32-bit words that are in registers at one time.
  double held_elements() const;
  Launch needs(int warps, int stages, double held) const;

  const MappedStage& stage_;
  const Program& program_;
  const MachineSpec& machine_;
  const Kernels& kernels_;
  const Kernel& kernel_;
  double merged_parts_;
  std::vector<int> live_;
  std::vector<bool> feeds_dot_, is_loaded_;  ///< By buffer.
  std::vector<std::optional<Dot>> dots_;     ///< By instruction.
  int dot_count_ = 0;

 private:
  double shared_bytes(int stages) const;
  /// What a thread holds of the operands that shared memory does not give to the matrix engine.
  double operand_registers(const Dot& dot, double threads) const;
};

/// The most that any of its kernels needs of registers or shared memory, over what there is.
double least_overflow(const MappedStage& stage, const Kernels& kernels);

/// The depth that a `fetch` asks for, if one does.
std::optional<int> fetch_depth(const Nest& nest);

}  // namespace kintile::triton
