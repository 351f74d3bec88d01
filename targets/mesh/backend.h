// A mesh of tiles with private SRAM, which runs in the emulator.
#pragma once

#include "targets/backend.h"
#include "targets/cpu/runner.h"

namespace kintile::mesh {

/// Takes its time from the emulator, and its values from the CPU's block kernels.
class EmulatedExecutable final : public Executable {
 public:
  explicit EmulatedExecutable(Plan made) : Executable(std::move(made)), kernels_(plan()) {}

  const cpu::PlanKernels& kernels() const { return kernels_; }
  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           const std::vector<double>& params) const override;
  Report profile(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                 const std::vector<double>& params) const override;

 private:
  Usage emulate(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                const std::vector<double>& params) const;

  cpu::PlanKernels kernels_;
};

class MeshBackend : public Backend {
 public:
  /// `cpu` is what block kernels are compiled for.
  MeshBackend(const Machine& machine, const Cpu& cpu, TargetTraits traits)
      : Backend(machine, std::move(traits)), cpu_(cpu) {}

  Layout choose_layout(const LayoutInput& input) const override;
  double overflow(const MappedStage& stage, const Blocking& blocking) const override;
  Estimate estimate(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile) const override;
  Report::Source timing() const override { return Report::Source::Emulated; }
  std::unique_ptr<Executable> build(Plan plan) const override;
  void emit(const Plan& plan, const std::string& folder) const override;

 private:
  Cpu cpu_;
};

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu);

}  // namespace kintile::mesh
