#include "autotune/program/request.h"

#include <sstream>

#include "kernels/catalog.h"
#include "machine/spec.h"
#include "schedules/catalog.h"
#include "support/limits.h"

namespace kintile {
namespace {

/// From lists of KEY=VALUE.
TextPairs read_pairs(std::string_view flag, const std::vector<std::string>& lists) {
  TextPairs pairs;
  for (const std::string& list : lists) {
    std::istringstream items(list);
    for (std::string item; std::getline(items, item, ',');) {
      const size_t equals = item.rfind('=');
      if (equals == std::string::npos)
        fail<ValueError>("{} takes NAME=VALUE, separated by commas, not '{}'", flag, item);
      const std::string key = trimmed(item.substr(0, equals));
      if (!pairs.emplace(key, item.substr(equals + 1)).second)
        fail<ValueError>("{} gives '{}' twice", flag, key);
    }
  }
  return pairs;
}

std::array<int, 2> read_place(std::string_view flag, const std::string& text) {
  const auto [row, col] = parse_pair(flag, text);
  if (std::max(std::abs(row), std::abs(col)) > kMaxMeshTiles)
    fail<ValueError>("{} {} is past the limit of {} tiles", flag, text, kMaxMeshTiles);
  return {static_cast<int>(row), static_cast<int>(col)};
}

/// "2x3,5x5" is two meshes, but "2,3" is one.
std::vector<std::string> split_meshes(const std::string& text) {
  if (text.find_first_not_of("0123456789., +-") == std::string::npos) return {text};
  std::vector<std::string> meshes;
  std::istringstream items(text + ",");
  for (std::string item; std::getline(items, item, ',');) meshes.push_back(item);
  return meshes;
}

Algorithm read_algorithm(const Flags& flags) {
  if (flags.op.empty())
    fail<ValueError>(
        "--op is needed, as in: autotune --op attention --mesh 5x5; --list names the kernels");
  if (!is_path(flags.op)) return make_kernel(flags.op, read_pairs("--set", flags.settings));
  if (!flags.settings.empty())
    fail<ValueError>("--set is for ready kernels, and {} is a file", flags.op);
  return Algorithm::load(flags.op);
}

}  // namespace

bool is_path(const std::string& text) { return text.find_first_of("./") != std::string::npos; }

std::vector<Machine> read_machines(const Flags& flags) {
  MachineOptions options;
  for (const std::string& text : flags.dead) {
    const auto [row, col] = read_place("--dead", text);
    options.dead.push_back({row, col});
  }
  if (flags.mesh.empty()) return {Machine(flags.machine, options)};
  std::vector<Machine> machines;
  for (const std::string& text : split_meshes(flags.mesh))
    machines.push_back(machine_with_mesh(flags.machine, "--mesh", text, options));
  return machines;
}

Sizes read_sizes(const Flags& flags) {
  Sizes sizes;
  for (const auto& [dim, size] : read_pairs("--size", flags.sizes))
    sizes[dim] = parse_integer("--size " + dim, size);
  return sizes;
}

TuneOptions read_options(const Flags& flags) {
  TuneOptions options{.cache = !flags.no_cache, .exhaustive = flags.exhaustive};
  if (!flags.budget.empty()) options.budget_seconds = parse_number("--budget", flags.budget);
  options.seed = parse_integer("--seed", flags.seed);
  return options;
}

Request make_request(const Flags& flags) {
  const Algorithm algorithm = read_algorithm(flags);
  Request request{flags.grad ? grad(algorithm) : algorithm, read_machines(flags),
                  read_sizes(flags)};
  if (!flags.dtype.empty()) request.dtype = parse_dtype(flags.dtype);
  request.options = read_options(flags);
  if (!flags.schedule.empty()) {
    request.options.schedule = is_path(flags.schedule)
                                   ? Schedule::load(flags.schedule, request.algorithm)
                                   : make_dataflow(flags.schedule, request.algorithm, {});
  }
  return request;
}

}  // namespace kintile
