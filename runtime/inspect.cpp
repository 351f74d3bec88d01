#include <kintile/kernel.h>

#include "cost/model.h"
#include "cost/report.h"
#include "runtime/planner.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "targets/cpu/codegen/generate.h"
#include "targets/cpu/plan_json.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace {

Plan plan_for(const Algorithm& algorithm, const Machine& machine,
              const std::optional<Schedule>& schedule, const Sizes& sizes,
              std::optional<DType> dtype) {
  return Planner(algorithm, schedule)
      .plan(describe_problem(algorithm, machine, sizes, dtype), settled(machine));
}

}  // namespace

Report estimate(const Algorithm& algorithm, const Machine& machine,
                const std::optional<Schedule>& schedule, const Sizes& sizes,
                std::optional<DType> dtype) {
  const Plan plan = plan_for(algorithm, machine, schedule, sizes, dtype);
  return make_report(plan, model_plan(plan).usage, Report::Source::Modelled);
}

Report emulate(const Algorithm& algorithm, const Machine& machine,
               const std::optional<Schedule>& schedule, const Sizes& sizes,
               std::optional<DType> dtype) {
  const Plan plan = plan_for(algorithm, machine, schedule, sizes, dtype);
  return make_report(plan, emulate_plan(plan), Report::Source::Emulated);
}

std::string lower(const Algorithm& algorithm, const Machine& machine,
                  const std::optional<Schedule>& schedule, const Sizes& sizes,
                  std::optional<DType> dtype) {
  return to_string(plan_for(algorithm, machine, schedule, sizes, dtype));
}

void emit(const std::string& folder, const std::string& target, const Algorithm& algorithm,
          const Machine& machine, const std::optional<Schedule>& schedule, const Sizes& sizes,
          std::optional<DType> dtype) {
  const Cpu cpu = cpu_for_target(target);
  const Plan own = plan_for(algorithm, machine, schedule, sizes, dtype);
  prepare_folder(folder);
  std::map<std::string, std::string> names;
  Json program =
      to_json(make_plan(own.problem, own.machine, own.schedule, cpu), [&](const KernelSpec& spec) {
        poll_interrupt();
        const auto [entry, is_new] =
            names.emplace(to_string(spec), fmt::format("kintile_block_{}", names.size()));
        if (is_new) write_listings(spec, cpu, folder + "/" + entry->second);
        return entry->second;
      });
  program["target"] = lowercase(target);
  write_file(folder + "/program.json", json_text(program));
}

}  // namespace kintile
