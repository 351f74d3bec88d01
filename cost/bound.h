#pragma once

#include "compiler/ir/stage.h"
#include "compiler/target.h"

namespace kintile {

/// What every schedule must do.
struct Bound {
  double matrix_flops = 0;   ///< Of contractions, without what a mask hides.
  double matrix_cycles = 0;  ///< Those FLOPs over the live tiles' peak.
  double cycles = 0;  ///< The longest of that, the vector work and the compulsory DRAM traffic.
  double engine_cycles = 0;     ///< The same, without DRAM.
  std::vector<double> bytes{};  ///< That must be read or written, by tensor.
};

/// `placed` names the tensors that are in SRAM already.
Bound lower_bound(const Problem& problem, const Target& target,
                  const std::set<std::string>& placed);

}  // namespace kintile
