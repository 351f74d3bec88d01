#pragma once

#include <kintile/autotune.h>

namespace kintile {

/// For a person: the winner as C++, its report, and the runners-up.
std::string summary(const Tuned& tuned);

/// What `--list` prints.
std::string catalog_text();

void write_files(const Tuned& tuned, const std::string& folder);

}  // namespace kintile
