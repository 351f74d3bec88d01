// Runs a stage's instructions on one block of real memory. Every executor goes through this.
#pragma once

#include "targets/cpu/plan_kernels.h"

namespace kintile::cpu {

/// Steps the first index of `corner` along `dims`, the last fastest. False once it has wrapped.
bool step_through(Box& corner, BoxView box, const std::vector<int>& dims);

std::vector<int> listed(VarSet vars);

class Replayer;

/// One tile's view of memory during a stage.
class BlockRunner {
 public:
  BlockRunner(const Plan& plan, size_t stage, const PlanKernels& kernels,
              std::span<const double> params);

  /// If set, it is told of each kernel call while it is noting them.
  Replayer* replayer = nullptr;

  int64_t& buffer_origin(int buffer) { return origins_[buffer]; }
  int64_t& tensor_origin(int tensor) { return origins_[stage_.program.buffers.size() + tensor]; }

  /// `next` is empty, or the box at the next call, for a kernel that prefetches its next block.
  void compute(int position, BoxView box, bool fresh, bool unmasked, BoxView next = {});
  /// The copy of a Load or a Store on the host. `region` is by the buffer's axes.
  void copy(int position, BoxView region);
  /// Throws IndexError for a wanted index that is out of range.
  void gather(const Gather& gather, BoxView box) const;
  /// The same on the host, for a gather that moves boxes or leaves them in place.
  void gather_boxes(int position, BoxView box);
  /// The value that a skip tests; see SkipUnless.
  int64_t count_of(const SkipUnless& skip, BoxView box) const {
    return integer_at(resolve(kernels_.buffers[skip.buffer], box));
  }

 private:
  void run(const CompiledCall& compiled, BoxView box, bool fresh, BoxView next = {});
  kt_prefetch aim(const CompiledCall& compiled, BoxView box, BoxView next) const;
  void scatter(const Compute& compute, BoxView box, bool fresh) const;
  void keep_top(const Compute& compute, BoxView box, bool fresh) const;
  int64_t resolve(const FixedAddress& address, BoxView box) const {
    return address.at(box, origins_.data());
  }

  const Plan& plan_;
  const StagePlan& stage_;
  const StageKernels& kernels_;
  std::vector<int64_t> origins_;
  std::vector<int64_t> words_;
  Box corner_, next_corner_;
};

/// Reduces one whole slot into another.
void merge_slot(const StagePlan& stage, const Reduce& reduce, void* accumulator,
                const void* incoming);

}  // namespace kintile::cpu
