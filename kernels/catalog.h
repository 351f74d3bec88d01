// The ready kernels by name, with their options as text.
#pragma once

#include <kintile/kernels.h>

#include "support/options.h"

namespace kintile {

struct KernelEntry {
  std::string name;
  std::vector<std::string> options;
  Algorithm (*make)(const Options& options);
};

const std::vector<KernelEntry>& kernel_catalog();

/// The option "causal".
Causal read_causal(const Options& options);

/// Refuses an unknown name or option.
Algorithm make_kernel(const std::string& name, const TextPairs& options);

}  // namespace kintile
