// Lets buffers that are never live together share SRAM.
#pragma once

#include "compiler/memory/layout.h"

namespace kintile {

/// Buffers of one loop's body never share, as its blocks overlap in time.
class Overlay {
 public:
  /// `bytes` is by buffer: of all its slots, or zero if it has no memory of its own.
  Overlay(const Program& program, const Layout& layout, std::vector<double> bytes);

  double bytes() const { return total_; }
  int64_t offset_of(int buffer) const { return static_cast<int64_t>(offsets_[buffer]); }
  /// The innermost scope in which one buffer takes over another's memory; kNone if none does.
  int innermost_handover() const { return handover_; }

 private:
  std::vector<double> offsets_;
  double total_ = 0;
  int handover_ = kNone;
};

}  // namespace kintile
