// Tenstorrent's chips. They are emulated like any mesh, in blocks that TT-Lang can hold, and a
// Plan within the chip's limits can be printed as a TT-Lang module.
#pragma once

#include "machine/cpu.h"
#include "targets/backend.h"

namespace kintile::ttlang {

/// With `writes_module`, a plan that is past those limits is refused, and `emit` writes the module.
std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu,
                                            bool writes_module);

}  // namespace kintile::ttlang
