// The host's side of a module: formulas of indices and params, in PyTorch.
#pragma once

#include "targets/ttlang/dataflow.h"

namespace kintile::ttlang {

struct HostNames {
  std::vector<std::string> vars;  ///< The text of each variable's indices.
  std::vector<std::string> params;
};

/// A node that reads no data. A bool comes as the chip has it.
std::string host_text(const Dag& graph, NodeId id, const HostNames& names);
std::string host_text(const Affine& form, const HostNames& names);

}  // namespace kintile::ttlang
