#pragma once

#include <string_view>

namespace kintile {

std::string_view release_version();

/// Changes whenever the code generator's source does.
std::string_view generator_version();

/// Changes whenever the source of the compiler or the cost model does.
std::string_view search_version();

}  // namespace kintile
