#include "targets/cpu/listings.h"

#include <filesystem>
#include <regex>

#include "support/files.h"
#include "support/interrupt.h"
#include "targets/cpu/codegen/generate.h"
#include "targets/cpu/plan_json.h"

namespace kintile::cpu {

std::string Listings::name_at(size_t number) const {
  return fmt::format("{}_block_{}", prefix_, number);
}

std::vector<std::string> Listings::names() const {
  std::vector<std::string> all;
  for (size_t number = 0; number < names_.size(); ++number) all.push_back(name_at(number));
  return all;
}

void Listings::remove_others() const {
  std::error_code ignored;
  for (size_t number = names_.size();; ++number) {
    const std::string stem = folder_ + "/" + name_at(number);
    std::filesystem::remove(stem + ".ll", ignored);
    if (!std::filesystem::remove(stem + ".s", ignored)) return;
  }
}

const std::string& Listings::name_of(const KernelSpec& spec) {
  poll_interrupt();
  const auto [entry, is_new] = names_.emplace(to_string(spec), name_at(names_.size()));
  const std::string stem = folder_ + "/" + entry->second;
  if (is_new) write_listings(spec, cpu_, stem);
  if (is_new && are_weak_) {
    const std::regex global(R"(\.globl\b)");
    write_file(stem + ".s", std::regex_replace(read_text_file(stem + ".s"), global, ".weak"));
  }
  return entry->second;
}

void write_program_json(const Plan& plan, Listings& listings) {
  Json program = to_json(plan, [&](const KernelSpec& spec) { return listings.name_of(spec); });
  program["target"] = target_name(listings.cpu());
  write_file(listings.folder() + "/program.json", json_text(program));
}

}  // namespace kintile::cpu
