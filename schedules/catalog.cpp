#include "schedules/catalog.h"

#include <kintile/schedules.h>

namespace kintile {
namespace {

using namespace schedules;

template <typename Dims>
using Roles = std::vector<std::pair<std::string, std::string Dims::*>>;

template <typename Dims>
DataflowEntry entry(std::string name, Schedule (*dataflow)(const Algorithm&, const Dims&),
                    const Roles<Dims>& roles) {
  const auto make = [dataflow, roles](const Algorithm& algorithm, const Options& options) {
    Dims dims;
    for (const auto& [role, member] : roles)
      dims.*member = options.text(role).value_or(dims.*member);
    return dataflow(algorithm, dims);
  };
  DataflowEntry made{std::move(name), {}, make};
  for (const auto& [role, member] : roles) made.roles.push_back(role);
  return made;
}

}  // namespace

const std::vector<DataflowEntry>& dataflow_catalog() {
  static const Roles<MatmulDims> matrix{
      {"row", &MatmulDims::row}, {"col", &MatmulDims::col}, {"inner", &MatmulDims::inner}};
  static const Roles<AttentionDims> sequence{{"query", &AttentionDims::query},
                                             {"key", &AttentionDims::key}};
  static const Roles<MlpDims> layer{{"token", &MlpDims::token}, {"hidden", &MlpDims::hidden}};
  static const std::vector<DataflowEntry> catalog{
      entry("summa", summa, matrix),         entry("cannon", cannon, matrix),
      entry("summa_25d", summa_25d, matrix), entry("flash", flash, sequence),
      entry("ring", ring, sequence),         entry("flash_decode", flash_decode, sequence),
      entry("flat", flat, sequence),         entry("megatron", megatron, layer),
      entry("zero3", zero3, layer)};
  return catalog;
}

Schedule make_dataflow(const std::string& name, const Algorithm& algorithm, const TextPairs& dims) {
  const DataflowEntry& found = find_entry(dataflow_catalog(), name, "dataflow");
  return found.make(algorithm, Options(found.name, found.roles, dims));
}

}  // namespace kintile
