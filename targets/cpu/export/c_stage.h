#pragma once

#include "targets/cpu/export/c_scope.h"
#include "targets/cpu/listings.h"

namespace kintile::cpu {

/// The body of the function that runs one tile's part of a stage. It uses the scope's arguments and
/// `kt_tile* tile`, and returns a status.
std::string print_stage(const Plan& plan, size_t stage, CScope scope, Listings& listings);

}  // namespace kintile::cpu
