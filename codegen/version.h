#pragma once

#include <string_view>

namespace kintile {

std::string_view release_version();

/// Changes whenever the code generator's source does.
std::string_view generator_version();

}  // namespace kintile
