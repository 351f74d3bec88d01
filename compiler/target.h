// All that the compiler knows of a back end. Any pass may include this.
#pragma once

#include <memory>
#include <set>

#include "machine/spec.h"

namespace kintile {

class Blocking;
struct Directive;
struct Layout;
struct LayoutInput;
struct MappedStage;
struct Plan;
struct Refusal;
struct Stage;

/// What a machine can do. Passes ask these, and never which kind of machine they have.
struct TargetTraits {
  /// Tiles read and write tensors where they lie. So nothing is placed, multicast, shifted or
  /// double-buffered, and a tile reads another's partial result in place.
  bool shared_memory = false;
  /// Buffers lie behind a processor's caches.
  bool has_caches = false;
  /// The network adds up partial results on their way.
  bool network_reduction = false;
  /// The input types whose contractions run on a matrix engine, beside the vector work.
  std::set<DType> matrix_engine_types;
  /// For the types that vector units have dot products of: their peak, over that of f32.
  std::map<DType, double> dot_product_gains;
  /// An accumulator may span whole loops, as in a fused backward pass.
  bool large_accumulators = false;
  /// No tile is nearer than another, so their order does not matter.
  bool equidistant_tiles = false;
  /// Each tile is a process. Its shards are arrays of its own, outside its memory for blocks.
  bool process_per_tile = false;
  /// Each block of the distributed dims is a program of its own, which the hardware gives to a free
  /// tile. So a stage is planned for one tile, and blocks are powers of two.
  bool grid_of_blocks = false;
  /// Its code takes sizes at run time, so every Problem leaves them open.
  bool any_sizes = false;
  /// A temporary that only contractions read is stored in the type that they would round it to.
  bool narrow_temporaries = false;
  /// A block stops where its data ends, so that padding costs no time; see SkipUnless::ends.
  bool cuts_blocks_short = false;
  /// A block may be filled from another buffer of its tile; see Window::source.
  bool copies_on_tile = false;
  /// Where SRAM is short, buffers that are never live together may share it.
  bool overlays_buffers = false;
  /// Its exported code has limits of its own; see Target::grained_vars.
  bool exports_fixed_blocks = false;
  /// The machine's rates for vector work and DRAM are limits that no run can beat.
  bool exact_rates = true;

  /// The most that one tile's buffers and shards may take.
  int64_t memory_bytes = 0;
  /// Buffers and shards start at multiples of this.
  int64_t alignment_bytes = 32;
  /// Block sizes, and cuts between tiles, waste least at multiples of these.
  int64_t block_grain = 1;
  int64_t partition_grain = 1;
  /// A longer float sum that is added up in parts is compensated.
  double longest_plain_sum = 16384;
};

/// The traits of a mesh with private SRAM, as its file describes it. A back end starts from these.
TargetTraits described_traits(const MachineSpec& machine);

/// A machine, with the choices that its back end makes for the compiler.
class Target : public std::enable_shared_from_this<Target> {
 public:
  /// The machine must be settled.
  Target(Machine machine, TargetTraits traits)
      : machine_(std::move(machine)), traits_(std::move(traits)) {}
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  const Machine& machine() const { return machine_; }
  const MachineSpec& spec() const { return machine_.spec(); }
  const TargetTraits& traits() const { return traits_; }

  /// The rate at which a measured time is counted in cycles.
  virtual double measured_clock_hz() const { return spec().clock_hz; }

  /// Why this schedule call means nothing here, if it does not.
  virtual std::optional<std::string> objection_to(const Directive&) const { return {}; }
  /// Why the stage cannot run here, for a cause that `memory_bytes` does not show.
  virtual std::optional<Refusal> refusal_of(const MappedStage& stage) const;

  /// Whether only a bounded part of this temporary exists at any time.
  virtual bool streams(const Plan&, const std::string& /*tensor*/) const { return false; }

  virtual Layout choose_layout(const LayoutInput& input) const = 0;

  /// What these block sizes need, over what the search may give them. Above 1 they are too large.
  /// A target may be stricter here than its `memory_bytes`, which binds a user's own sizes too.
  virtual double overflow(const MappedStage& stage, const Blocking& blocking) const = 0;

  /// Set if exported code has blocks of one fixed shape, and can express the stage. It then has a
  /// bit for each variable whose blocks are multiples of `block_grain`; the others' are single.
  virtual std::optional<uint32_t> grained_vars(const Stage&) const { return {}; }
  /// As `overflow`, for the exported code. Infinite if there is none. The search stays at or below
  /// 1 wherever it can.
  virtual double export_overflow(const MappedStage&, const Blocking&) const { return 0; }

  /// Lines that the printer adds after a stage's code, on what the back end's own passes make of
  /// it.
  virtual std::string notes(const Plan&, size_t /*stage*/) const { return ""; }

 private:
  Machine machine_;
  TargetTraits traits_;
};

}  // namespace kintile
