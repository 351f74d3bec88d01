#include "targets/mpi/backend.h"

#include "targets/cpu/backend.h"
#include "targets/mesh/backend.h"
#include "targets/mpi/notes.h"
#include "targets/mpi/rank_model.h"

namespace kintile::mpi {
namespace {

class MpiBackend final : public mesh::MeshBackend {
 public:
  using MeshBackend::MeshBackend;

  Estimate estimate(const MappedStage& stage, const Blocking&,
                    const TileSample::Tile& tile) const override {
    return model_rank(stage, tile);
  }

  double measured_clock_hz() const override { return host_clock_hz(); }

  std::string notes(const Plan& plan, size_t stage) const override {
    return rank_notes(plan, plan.stages[stage]);
  }
};

}  // namespace

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu) {
  TargetTraits traits = cpu::core_traits(machine.spec());
  traits.equidistant_tiles = true;
  traits.process_per_tile = true;
  return std::make_shared<const MpiBackend>(machine, cpu, traits);
}

}  // namespace kintile::mpi
