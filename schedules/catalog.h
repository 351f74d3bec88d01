// The named dataflows by name.
#pragma once

#include <kintile/schedule.h>

#include <functional>

#include "support/options.h"

namespace kintile {

struct DataflowEntry {
  std::string name;
  std::vector<std::string> roles;
  std::function<Schedule(const Algorithm&, const Options&)> make;
};

const std::vector<DataflowEntry>& dataflow_catalog();

/// `dims` renames the dims that play its roles.
Schedule make_dataflow(const std::string& name, const Algorithm& algorithm, const TextPairs& dims);

}  // namespace kintile
