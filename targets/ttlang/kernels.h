// Prints one stage as an operation: its buffers, its pipes and its three kernels.
#pragma once

#include "targets/ttlang/traffic.h"

namespace kintile::ttlang {

struct Operation {
  std::string name;
  std::string
      text;  ///< A function of `uniforms`, which returns the operation on the flow's arrays.
  std::vector<NodeId> uniforms;
  /// For the module's heading; see Traffic.
  int64_t unshared_blocks;
  int64_t shared_blocks;
};

/// `grid` is one past the last core of any stage.
Operation print_operation(const Plan& plan, const StagePlan& stage, const Dataflow& flow,
                          Coord grid, double placed_bytes, const std::string& name,
                          python::Names names);

}  // namespace kintile::ttlang
