#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Gives a carry to each float sum of more than `longest` terms that is added up in parts, so that
/// its error does not grow with their number. Contractions and scatters get none.
void add_carries(Program& program, double longest);

}  // namespace kintile
