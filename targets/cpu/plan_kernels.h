// A Plan's kernel calls, compiled, and reduced to the numbers that running them needs.
#pragma once

#include "targets/cpu/calls.h"
#include "targets/cpu/codegen/generate.h"

namespace kintile::cpu {

/// An address as a number, since an origin may lie outside its allocation.
inline int64_t address_of(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }
inline char* pointer_to(int64_t address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}
inline int64_t& integer_at(int64_t address) {
  return *reinterpret_cast<int64_t*>(pointer_to(address));
}

/// An Address for known sizes.
struct FixedAddress {
  struct Lookup;

  FixedAddress() = default;
  FixedAddress(const ShapedStage& stage, const Address& address);

  /// Of the first element of a box, but for the lookups.
  int64_t by_steps(BoxView box, const int64_t* origins) const {
    int64_t result = (origin == kNone ? 0 : origins[origin]) + offset;
    for (const auto& [dim, bytes] : steps) result += box[dim].begin * bytes;
    return result;
  }
  int64_t by_lookups(BoxView box, const int64_t* origins) const;
  int64_t at(BoxView box, const int64_t* origins) const {
    return by_steps(box, origins) + (lookups.empty() ? 0 : by_lookups(box, origins));
  }
  int64_t bytes_along(int dim) const;

  int origin = kNone;
  int64_t offset = 0;
  std::vector<std::pair<int, int64_t>> steps;
  std::vector<Lookup> lookups;
};

struct FixedAddress::Lookup {
  FixedAddress index;
  int64_t bytes;
  int64_t size;
};

struct CompiledCall {
  KernelCall call;
  KernelFunction function = nullptr;
  size_t first_word = 0;  ///< In StageKernels::words.
  /// The operands that move with the block, each with the word that it fills.
  std::vector<std::pair<size_t, FixedAddress>> operands{};
  FixedAddress next_block{};
};

struct StageKernels {
  struct Pair {
    std::optional<CompiledCall> plain;
    std::optional<CompiledCall> unmasked;
  };

  std::vector<Pair> calls;  ///< By instruction.
  /// Of all calls, with all that depends on no block and no param filled in.
  std::vector<int64_t> words;
  std::vector<std::pair<size_t, NodeId>> param_words;
  std::vector<FixedAddress> buffers;  ///< By variable.
};

/// The word that passes a uniform node's value.
int64_t uniform_word(const Dag& graph, NodeId id, std::span<const double> params);

class PlanKernels {
 public:
  explicit PlanKernels(const Plan& plan);
  const StageKernels& of_stage(size_t stage) const { return stages_[stage]; }

 private:
  std::vector<StageKernels> stages_;
};

}  // namespace kintile::cpu
