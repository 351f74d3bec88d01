#pragma once

namespace kintile::cpu {

/// True if Linux lets this process use the host's tile registers, and a product of each type comes
/// out right on them. It tries once, and warns if not.
bool tiles_pass_self_test();

}  // namespace kintile::cpu
