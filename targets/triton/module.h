// A Plan as one Python module, for any sizes and strides.
#pragma once

#include "compiler/memory/plan.h"

namespace kintile::triton {

struct Module {
  /// Of its file and of its function. The function is also called `run`.
  std::string name;
  std::string text;
};

Module print_module(const Plan& plan);

}  // namespace kintile::triton
