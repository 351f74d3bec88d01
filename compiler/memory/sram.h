// Block sizes, and the memory that they need.
#pragma once

#include "compiler/memory/overlay.h"

namespace kintile {

/// The parts of a stage that the cost model and the Plan are both made from.
struct MappedStage {
  const Pipeline& pipeline;
  const Stage& source;
  const Placements& placements;
  const MachineSpec& machine;
  const TargetTraits& traits;
  const Nest& nest;
  const Program& program;
  const Prices& prices;
  const Mapping& mapping;
  const Layout& layout;

  /// With other block sizes.
  MappedStage with(const Nest& resized) const {
    return {pipeline, source,  placements, machine, traits,
            resized,  program, prices,     mapping, layout};
  }
};

/// The axis of the variable that is joined around this axis's, or kNone.
int joined_axis(const Buffer& buffer, const Joins& joins, int axis);

using Extents = std::array<int64_t, kMaxVars>;

/// The largest block of each loop, and the most blocks that it runs.
class Blocking {
 public:
  explicit Blocking(const MappedStage& stage);

  /// The longest range of each variable in a scope.
  Extents extents_in(int scope) const;
  /// How often a tile enters a scope, at most.
  double entries(int scope) const;
  /// How many blocks a loop runs each time it is entered, at most.
  int64_t trips(int loop) const { return trips_[loop]; }
  /// How many instances of a buffer are in flight.
  int num_stages(int buffer) const { return num_stages_[buffer]; }
  /// Of one tile, shards included.
  double sram_bytes() const { return sram_bytes_; }
  /// Set only if the buffers do not fit side by side.
  const std::optional<Overlay>& overlay() const { return overlay_; }

 private:
  /// Takes away second slots until the buffers fit: of outer loops first, then the smallest. If
  /// that is not enough, buffers share memory.
  void fit_buffering();

  const MappedStage& stage_;
  std::vector<int64_t> blocks_;
  std::vector<int64_t> trips_;
  std::vector<int> num_stages_;
  double sram_bytes_ = 0;
  std::optional<Overlay> overlay_;
};

struct BufferMemory {
  Extents strides{};  ///< By axis, in elements.
  int64_t panel_stride = 0;
  int num_stages = 0;  ///< Zero for a buffer that lies in its tensor.
  double slot_bytes = 0;
  int64_t offset = 0;  ///< Of its first slot, in the tile's SRAM.

  double bytes() const { return num_stages * slot_bytes; }
  int64_t slot_offset(int slot) const { return offset + slot * static_cast<int64_t>(slot_bytes); }
};

/// One slot of a buffer, in elements. `Int` is IndexExpr, or else double, which cannot overflow.
template <typename Int>
struct BufferShape {
  std::array<Int, kMaxVars> strides{};  ///< By axis.
  Int panel_stride = 0;
  Int elements = 1;
};

/// For the buffer's largest block, in which each variable has its extent. `name(value, axis)` may
/// stand for a stride, or with kNone for the panels', so that formulas stay short.
BufferShape<IndexExpr> shape_of(const MappedStage& stage, int buffer,
                                const std::vector<IndexExpr>& extents,
                                const std::function<IndexExpr(const IndexExpr&, int)>& name);

/// All but the offset.
BufferMemory memory_of(const MappedStage& stage, const Blocking& blocking, int buffer);

/// Where in the tile's SRAM a buffer's axes would all be zero, when a slot holds `region`.
int64_t origin_of(const BufferMemory& memory, DType type, int slot, BoxView region);

}  // namespace kintile
