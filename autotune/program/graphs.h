// The program's work where --op is a saved graph.
#pragma once

#include "autotune/program/request.h"

namespace kintile {

bool names_graph(const Flags& flags);

/// Writes the pages, and returns what to print.
std::string tune_graph(const Flags& flags, const std::function<void(const std::string&)>& progress);

}  // namespace kintile
