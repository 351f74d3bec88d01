#include "compiler/target.h"

#include "compiler/ir/refusal.h"
#include "machine/rates.h"

namespace kintile {

TargetTraits described_traits(const MachineSpec& machine) {
  TargetTraits traits{.network_reduction = machine.network.reduction,
                      .memory_bytes = machine.sram_bytes,
                      .block_grain = std::min(machine.matrix.rows, machine.matrix.cols),
                      .partition_grain = machine.matrix.rows};
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    if (contraction_rate(machine, type).engine == Engine::Matrix)
      traits.matrix_engine_types.insert(type);
  }
  return traits;
}

std::optional<Refusal> Target::refusal_of(const MappedStage&) const { return {}; }

}  // namespace kintile
