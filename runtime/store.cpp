#include "runtime/store.h"

#include <atomic>
#include <cmath>

#include "compiler/pipeline.h"
#include "dsl/directives.h"
#include "dsl/signature.h"
#include "machine/spec.h"
#include "support/cache_dir.h"
#include "support/files.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
std::atomic<int64_t> saved_count = 0;

/// Without what cannot change a schedule's speed.
std::string essence_of(const Algorithm& algorithm) {
  Json json = to_json(algorithm);
  for (const char* key : {"format", "version", "name", "params", "default_sizes"}) json.erase(key);
  return json.dump();
}

std::optional<StoredResult> read_or_warn(const fs::path& path, const Algorithm& algorithm) {
  try {
    return read_result(path, algorithm);
  } catch (const Error& error) {
    warn(fmt::format("ignoring a stored tuning result: {}", error.what()));
    return {};
  }
}

bool is_extrapolated(const JsonValue& holder) {
  const std::optional<JsonValue> label = holder.find("extrapolated");
  return label && label->boolean();
}

Report read_report(const JsonValue& root) {
  Report report;
  for (const auto source : {Report::Source::Emulated, Report::Source::Measured}) {
    if (root.at("source").text() == to_string(source)) report.source = source;
  }
  report.extrapolated = is_extrapolated(root);
  report.cycles = root.at("cycles").integer();
  report.seconds = root.at("seconds").number();
  report.bound_cycles = root.at("bound_cycles").integer();
  report.utilization = root.at("utilization").number();
  report.dram_bytes = root.at("dram_bytes").integer();
  report.noc_bytes = root.at("noc_bytes").integer();
  report.sram_peak_bytes = root.at("sram_peak_bytes").integer();
  report.bottleneck = root.at("bottleneck").text();
  return report;
}

bool has_byte_input(const Algorithm& algorithm) {
  return std::ranges::any_of(algorithm.inputs(), [](const Input& input) {
    const DType type = input.dtype().value_or(DType::F32);
    return element_bytes(type) == 1 && type != DType::Bool;
  });
}

}  // namespace

Json figures_of(const Report& report) {
  return {{"source", to_string(report.source)},
          {"extrapolated", report.extrapolated},
          {"cycles", report.cycles},
          {"seconds", report.seconds},
          {"bound_cycles", report.bound_cycles},
          {"utilization", report.utilization},
          {"dram_bytes", report.dram_bytes},
          {"noc_bytes", report.noc_bytes},
          {"sram_peak_bytes", report.sram_peak_bytes},
          {"bottleneck", report.bottleneck}};
}

Json to_json(const Tuned& tuned, const Machine& machine) {
  const Algorithm& algorithm = tuned.schedule.algorithm();
  const Report& report = tuned.report;
  Json json{{"op", algorithm.name()},
            {"machine", machine.name()},
            {"mesh", {machine.mesh().rows, machine.mesh().cols}},
            {"sizes", Json::object()},
            {"dtype", to_string(tuned.dtype)},
            {"schedule", to_json(tuned.schedule)}};
  json.update(figures_of(report));
  json.update(Json{{"model_cycles", tuned.model_cycles},
                   {"candidates_modelled", tuned.candidates_modelled},
                   {"candidates_emulated", tuned.candidates_emulated},
                   {"max_error", tuned.max_error},
                   {"tuning_seconds", tuned.tuning_seconds},
                   {"cached", tuned.cached},
                   {"budget_exhausted", tuned.budget_exhausted},
                   {"notes", tuned.notes},
                   {"runners_up", Json::array()}});
  for (const Dim& dim : algorithm.dims()) json["sizes"][dim.name()] = tuned.sizes.at(dim.name());
  for (const RunnerUp& other : tuned.runners_up)
    json["runners_up"].push_back({{"cycles", other.cycles},
                                  {"extrapolated", other.extrapolated},
                                  {"schedule", to_json(other.schedule)}});
  return json;
}

StoredResult read_result(const std::string& path, const Algorithm& algorithm) {
  const JsonValue root = JsonValue::open(path, "tuning", kVersion);
  const auto schedule_in = [&](const JsonValue& holder) {
    return without_sources(schedule_from_calls(holder.at("schedule").at("calls"), algorithm));
  };
  Tuned tuned{.schedule = schedule_in(root),
              .report = read_report(root),
              .dtype = parse_dtype(root.at("dtype").text()),
              .model_cycles = root.at("model_cycles").integer(),
              .candidates_modelled = root.at("candidates_modelled").integer(),
              .candidates_emulated = root.at("candidates_emulated").integer(),
              .max_error = root.at("max_error").number(),
              .tuning_seconds = root.at("tuning_seconds").number(),
              .cached = true,
              .budget_exhausted = root.at("budget_exhausted").boolean(),
              .notes = root.at("notes").texts()};
  for (const Dim& dim : algorithm.dims())
    tuned.sizes[dim.name()] = root.at("sizes").at(dim.name()).integer();
  for (const JsonValue& other : root.at("runners_up").items())
    tuned.runners_up.push_back(
        {schedule_in(other), other.at("cycles").integer(), is_extrapolated(other)});
  for (const JsonValue& trial : root.items_of("trials")) {
    const std::vector<JsonValue> cycles = trial.items();
    if (cycles.size() != 2) trial.refuse("must be a pair of numbers");
    tuned.trials.emplace_back(cycles[0].integer(), cycles[1].integer());
  }
  return {tuned, root.at("exhaustive").boolean(), root.find("extrapolated").has_value()};
}

ScheduleStore::ScheduleStore(const Problem& problem, const Target& target, const Schedule& kept)
    : problem_(problem), target_(target) {
  const std::string essence = essence_of(problem.algorithm);
  const auto prefix_for = [&](const MachineSpec& machine) {
    return fingerprint(fmt::format("{}\n{}\n{}\n{}", essence,
                                   machine_fingerprint(machine, has_byte_input(problem.algorithm)),
                                   to_string(problem.float_type), to_json(kept)["calls"].dump()));
  };
  prefix_ = prefix_for(target.spec());
  for (const std::string& former : target.spec().former_fingerprints) {
    MachineSpec machine = target.spec();
    machine.file_fingerprint = former;
    former_prefixes_.push_back(prefix_for(machine));
  }
}

std::string ScheduleStore::file_name() const {
  return fmt::format("{}-{}.json", prefix_,
                     fingerprint(sizes_text(problem_.algorithm, problem_.sizes)).substr(0, 16));
}

void ScheduleStore::save(const StoredResult& result) const {
  Json json = json_header("tuning", kVersion);
  json.update(to_json(result.tuned, target_.machine()));
  json["exhaustive"] = result.exhaustive;
  json["trials"] = result.tuned.trials;
  try {
    write_file(cache_folder("schedules") / file_name(), json_text(json));
  } catch (const ValueError& error) {
    warn(fmt::format("the tuning result is not stored: {}", error.what()));
  }
  ++saved_count;
}

std::optional<StoredResult> ScheduleStore::find() const {
  const fs::path path = cache_folder("schedules") / file_name();
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  std::optional<StoredResult> stored = read_or_warn(path, problem_.algorithm);
  if (!stored || stored->is_labelled || stored->tuned.report.source != Report::Source::Emulated)
    return stored;
  const auto skips = [&](const Schedule& schedule) {
    return mesh::emulate_plan(make_plan(problem_, target_, schedule)).extrapolated;
  };
  try {
    stored->tuned.report.extrapolated = skips(stored->tuned.schedule);
    for (RunnerUp& other : stored->tuned.runners_up) other.extrapolated = skips(other.schedule);
  } catch (const FitError& error) {
    warn(fmt::format("ignoring a stored tuning result: {}", error.what()));
    return {};
  }
  return stored;
}

std::optional<Schedule> ScheduleStore::find_nearby() const {
  std::optional<Schedule> found = nearest_with(prefix_);
  for (const std::string& former : former_prefixes_) found = found ? found : nearest_with(former);
  return found;
}

std::optional<Schedule> ScheduleStore::nearest_with(const std::string& prefix) const {
  std::optional<Schedule> nearest;
  std::pair<double, fs::path> least{inf, {}};
  std::error_code ignored;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(cache_folder("schedules"), ignored)) {
    if (!entry.path().filename().string().starts_with(prefix) ||
        entry.path().extension() != ".json")
      continue;
    const std::optional<StoredResult> stored = read_or_warn(entry.path(), problem_.algorithm);
    if (!stored) continue;
    std::pair<double, fs::path> distance{0, entry.path()};
    for (const auto& [dim, size] : problem_.sizes) {
      const int64_t tuned = stored->tuned.sizes.at(dim);
      const double doublings =
          size == tuned
              ? 0
              : std::abs(std::log2(static_cast<double>(size) / static_cast<double>(tuned)));
      distance.first += doublings <= 1 ? doublings : inf;
    }
    if (distance.first == inf || distance > least) continue;
    least = distance;
    nearest = stored->tuned.schedule;
  }
  return nearest;
}

int64_t ScheduleStore::generation() { return saved_count.load(std::memory_order_relaxed); }

}  // namespace kintile
