// Cuts the tiles' work into pieces, so that a core that is done can take some from a slower one.
#pragma once

#include "compiler/memory/plan.h"

namespace kintile::cpu {

/// By tile, largest first. They are cut between blocks, along kept variables, and repeat no work.
/// So a result does not depend on which thread runs which. The tiles must not reduce among
/// themselves.
std::vector<std::vector<TileWork>> cut_into_pieces(const MappedStage& stage);

}  // namespace kintile::cpu
