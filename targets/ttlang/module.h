// Prints a Plan as one Python module for TT-Lang.
#pragma once

#include "compiler/memory/plan.h"

namespace kintile::ttlang {

struct Module {
  std::string name;
  std::string text;
};

/// Every stage of the plan must be within the chip's limits.
Module print_module(const Plan& plan);

/// support.py, which each module has a copy of.
const char* support_text();

}  // namespace kintile::ttlang
