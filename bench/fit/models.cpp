// The cost models as a Python module, with their constants as arguments.
#include <kintile/report.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "machine/cpu.h"
#include "targets/cpu/host_model.h"
#include "targets/mesh/mesh_model.h"
#include "targets/mpi/rank_model.h"

namespace kintile {
namespace {

namespace py = pybind11;

/// Names a model's constants, which must be all that its struct holds.
template <typename Constants, typename... Names>
std::vector<std::pair<const char*, double*>> table(Constants&, Names... names) {
  static_assert(sizeof(Constants) == sizeof...(Names) * sizeof(double), "a constant has no name");
  return {names...};
}

#define FIELD(name) std::pair(#name, &constants.name)

struct HostModel final : CostModel {
  explicit HostModel(const Plan&) {}

  auto fields() {
    return table(constants, FIELD(usable_share_of_cache), FIELD(rolled_share), FIELD(call_cycles),
                 FIELD(outer_cycles), FIELD(op_cycles), FIELD(tile_cycles), FIELD(row_cycles),
                 FIELD(fold_cycles), FIELD(joint_fold_cycles), FIELD(row_fold_cycles),
                 FIELD(edge_cycles), FIELD(line_cycles), FIELD(conflict_cycles),
                 FIELD(far_conflict_cycles), FIELD(shared_row_cycles), FIELD(copy_cycles),
                 FIELD(transpose_cycles), FIELD(gather_cycles), FIELD(copied_run_cycles),
                 FIELD(viewed_run_cycles), FIELD(short_run_cycles), FIELD(cached_byte),
                 FIELD(copied_byte), FIELD(streamed_byte), FIELD(many_rows_byte),
                 FIELD(prefetched_byte), FIELD(short_rows_byte), FIELD(strided_byte),
                 FIELD(first_box_byte), FIELD(crowded_byte), FIELD(past_l1_byte),
                 FIELD(spilled_byte), FIELD(spilled_panel_byte), FIELD(many_streams_byte));
  }

  Estimate estimate(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile) const override {
    return cpu::model_host(stage, blocking, tile, constants);
  }

  cpu::HostConstants constants;
};

struct MeshModel final : CostModel {
  explicit MeshModel(const Plan&) {}

  auto fields() {
    return table(constants, FIELD(interference), FIELD(share_of_rows), FIELD(share_of_column),
                 FIELD(senders_ahead), FIELD(nearer_in_group), FIELD(back_pressure),
                 FIELD(stores_behind), FIELD(shared_queue), FIELD(steps_past_stores),
                 FIELD(needed_first), FIELD(shown_of_reduce), FIELD(shown_of_step),
                 FIELD(loads_before_reduce), FIELD(burst_sharpness), FIELD(latency_sharpness),
                 FIELD(turn_sharpness));
  }

  Estimate estimate(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile) const override {
    return mesh::model_mesh(stage, blocking, tile, constants);
  }

  mesh::MeshConstants constants;
};

/// Most of this model's constants are rates in the machine's file, and have their keys as names.
struct RankModel final : CostModel {
  explicit RankModel(const Plan& plan)
      : machine(plan.machine.spec()), float_type(plan.problem.float_type) {}

  auto fields() {
    auto all = table(constants, FIELD(shared_cache_slowdown), FIELD(memory_slowdown));
    all.insert(all.end(), {{"sram.bytes_per_cycle", &machine.sram_bytes_per_cycle},
                           {"vector.ops_per_cycle", &machine.vector.ops_per_cycle},
                           {"vector.transcendental_ops", &machine.vector.transcendental_ops},
                           {"vector.startup_cycles", &machine.vector.startup_cycles},
                           {"network.port_bytes_per_cycle", &machine.network.port.bytes_per_cycle},
                           {"network.issue_cycles", &machine.network.issue_cycles},
                           {"dram.port_bytes_per_cycle", &machine.dram.port.bytes_per_cycle}});
    return all;
  }

  Estimate estimate(const MappedStage& stage, const Blocking&,
                    const TileSample::Tile& tile) const override {
    const Prices prices(stage.program, machine, float_type);
    return mpi::model_rank({stage.pipeline, stage.source, stage.placements, machine, stage.traits,
                            stage.nest, stage.program, prices, stage.mapping, stage.layout},
                           tile, constants);
  }

  mpi::RankConstants constants;
  MachineSpec machine;
  DType float_type;
};

template <typename Model>
void bind_model(py::module_ module) {
  module.def(
      "constants",
      [](const Report& report) {
        Model model(*report.plan);
        py::dict values;
        for (const auto& [name, value] : model.fields()) values[name] = *value;
        return values;
      },
      "Those that made a report of kt.estimate, by name.");
  module.def(
      "cycles",
      [](const std::vector<const Report*>& reports, const std::vector<double>& values) {
        std::vector<double> cycles;
        for (const Report* report : reports) {
          Model model(*report->plan);
          size_t at = 0;
          for (const auto& [name, value] : model.fields()) *value = values.at(at++);
          cycles.push_back(model_plan(model, *report->plan).usage.cycles);
        }
        return cycles;
      },
      "Models the reports' plans again. The values are in the order of `constants`.");
}

}  // namespace
}  // namespace kintile

PYBIND11_MODULE(kintile_models, module) {
  kintile::bind_model<kintile::HostModel>(module.def_submodule("host"));
  kintile::bind_model<kintile::MeshModel>(module.def_submodule("mesh"));
  kintile::bind_model<kintile::RankModel>(module.def_submodule("mpi"));
  module.def("isa", [] { return to_string(kintile::host_cpu().isa); });
}
