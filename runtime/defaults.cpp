#include "runtime/defaults.h"

#include "dsl/serialize.h"
#include "dsl/signature.h"
#include "machine/cpu.h"
#include "search/search.h"
#include "support/cache_dir.h"
#include "support/files.h"
#include "support/stopwatch.h"
#include "support/version.h"

namespace kintile {
namespace {

/// A quicker search is not worth a file.
constexpr double kLeastKeptSeconds = 0.004;

std::string key_of(const Problem& problem, const Machine& machine) {
  return fingerprint(
      fmt::format("{} {} {} {}\n{}\n{} {} {}", release_version(), search_version(),
                  to_string(host_cpu()), machine_fingerprint(machine.spec()),
                  to_json(problem.algorithm).dump(), sizes_text(problem.algorithm, problem.sizes),
                  to_string(problem.float_type), join_as(problem.strides, shape_text)));
}

std::optional<Schedule> read_kept(const std::filesystem::path& path, const Algorithm& algorithm) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {};
  try {
    const JsonValue root = JsonValue::open(path, "default", 1);
    if (root.at("seal").text() != fingerprint(root.at("calls").raw().dump())) return {};
    return without_sources(schedule_from_calls(root.at("calls"), algorithm));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

Schedule default_schedule(const Problem& problem, const Backend& backend, const Schedule& given) {
  if (!given.data().directives.empty()) return complete_schedule(problem, backend, backend, given);
  const std::filesystem::path path =
      cache_folder("defaults") / (key_of(problem, backend.machine()) + ".json");
  if (const std::optional<Schedule> kept = read_kept(path, problem.algorithm)) return *kept;

  const Stopwatch watch;
  Schedule schedule = complete_schedule(problem, backend, backend, given);
  if (watch.seconds() < kLeastKeptSeconds) return schedule;
  Json json = json_header("default", 1);
  json["calls"] = to_json(schedule)["calls"];
  json["seal"] = fingerprint(json["calls"].dump());
  try {
    write_file(path, json_text(json));
  } catch (const ValueError&) {
    // The next process searches again.
  }
  return schedule;
}

}  // namespace kintile
