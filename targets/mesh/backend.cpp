#include "targets/mesh/backend.h"

#include "compiler/memory/fit.h"
#include "cost/report.h"
#include "support/vectors.h"
#include "targets/cpu/layout.h"
#include "targets/cpu/listings.h"
#include "targets/mesh/emulator.h"
#include "targets/mesh/mesh_model.h"

namespace kintile::mesh {

Usage EmulatedExecutable::emulate(const std::vector<Array>& inputs,
                                  const std::vector<Array>& outputs,
                                  const std::vector<double>& params) const {
  Values values(plan(), kernels_, joined(joined(inputs, outputs), new_temporaries()), params);
  return emulate_plan(plan(), {&values});
}

void EmulatedExecutable::run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                             const std::vector<double>& params) const {
  emulate(inputs, outputs, params);
}

Report EmulatedExecutable::profile(const std::vector<Array>& inputs,
                                   const std::vector<Array>& outputs,
                                   const std::vector<double>& params) const {
  return make_report(plan(), emulate(inputs, outputs, params), Report::Source::Emulated);
}

/// A block is used where it lies only if that is in the tile's own shard.
Layout MeshBackend::choose_layout(const LayoutInput& input) const {
  // Every other block is copied anyway, so behind a cache a little reuse pays for packing it.
  constexpr double kLeastReuse = 16;
  const Program& program = input.program;
  cpu::LayoutBuilder builder(input, cpu_);
  for (int at = 0; at < std::ssize(program.code); ++at) {
    if (const auto* load = program.code[at].as<Load>()) {
      builder.orient(*load, traits().has_caches ? kLeastReuse : inf);
      const auto copies_it = [&](const Instruction& other) {
        return window_of(other) && window_of(other)->source == load->buffer;
      };
      if (std::ranges::none_of(program.code, copies_it) && input.is_resident(*load))
        builder.layout.buffers[load->buffer].in_place = at;
    } else if (const auto* store = program.code[at].as<Store>()) {
      int& in_place = builder.layout.buffers[store->buffer].in_place;
      const int lane = builder.lanes().first_of(program.buffers[store->buffer].vars);
      // A shard is row-major, whatever the caller's array is.
      const bool has_rows = lane == kNone || store->index.back().factor_of(lane) == 1;
      if (in_place == kNone && has_rows && builder.is_exclusive(*store) &&
          input.is_resident(*store))
        in_place = at;
    }
  }
  if (traits().has_caches) builder.add_panels();
  builder.reuse_operands();
  return std::move(builder.layout);
}

double MeshBackend::overflow(const MappedStage& stage, const Blocking& blocking) const {
  return memory_overflow(stage, blocking);
}

Estimate MeshBackend::estimate(const MappedStage& stage, const Blocking& blocking,
                               const TileSample::Tile& tile) const {
  return model_mesh(stage, blocking, tile);
}

std::unique_ptr<Executable> MeshBackend::build(Plan plan) const {
  return std::make_unique<EmulatedExecutable>(std::move(plan));
}

void MeshBackend::emit(const Plan& plan, const std::string& folder) const {
  cpu::Listings listings(folder, "kintile", cpu_);
  write_program_json(plan, listings);
}

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu) {
  TargetTraits traits = described_traits(machine.spec());
  traits.narrow_temporaries = traits.copies_on_tile = traits.overlays_buffers = true;
  return std::make_shared<const MeshBackend>(machine, cpu, std::move(traits));
}

}  // namespace kintile::mesh
