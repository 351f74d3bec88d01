// The block kernels of emitted code, as files.
#pragma once

#include <map>

#include "compiler/memory/plan.h"
#include "machine/cpu.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu {

class Listings {
 public:
  /// Kernels are called PREFIX_block_0, and so on. Weak symbols may be linked more than once.
  Listings(std::string folder, std::string prefix, const Cpu& cpu, bool are_weak = false)
      : folder_(std::move(folder)), prefix_(std::move(prefix)), cpu_(cpu), are_weak_(are_weak) {}

  /// The kernel's symbol. Its LLVM IR and assembly are written when it is first asked for.
  const std::string& name_of(const KernelSpec& spec);

  std::vector<std::string> names() const;
  /// Removes the kernels that an earlier, longer listing left, which may be for another target.
  void remove_others() const;

  const std::string& folder() const { return folder_; }
  const Cpu& cpu() const { return cpu_; }

 private:
  std::string name_at(size_t number) const;

  std::string folder_;
  std::string prefix_;
  Cpu cpu_;
  bool are_weak_;
  std::map<std::string, std::string> names_;  ///< By spec.
};

/// Writes program.json, and the kernels that it calls.
void write_program_json(const Plan& plan, Listings& listings);

}  // namespace kintile::cpu
