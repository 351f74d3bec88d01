#include "targets/cpu/listings.h"

#include "support/files.h"
#include "support/interrupt.h"
#include "targets/cpu/codegen/generate.h"
#include "targets/cpu/plan_json.h"

namespace kintile::cpu {

const std::string& Listings::name_of(const KernelSpec& spec) {
  poll_interrupt();
  const auto [entry, is_new] =
      names_.emplace(to_string(spec), fmt::format("{}_block_{}", prefix_, names_.size()));
  if (is_new) write_listings(spec, cpu_, folder_ + "/" + entry->second);
  return entry->second;
}

void write_program_json(const Plan& plan, Listings& listings) {
  Json program = to_json(plan, [&](const KernelSpec& spec) { return listings.name_of(spec); });
  program["target"] = target_name(listings.cpu());
  write_file(listings.folder() + "/program.json", json_text(program));
}

}  // namespace kintile::cpu
