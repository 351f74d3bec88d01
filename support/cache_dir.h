#pragma once

#include <filesystem>
#include <string_view>

namespace kintile {

/// A folder of the cache, which is KINTILE_CACHE_DIR or the user's own. Code is loaded from it, so
/// if others can write to it, or this process cannot, a private temporary one stands in after one
/// warning.
std::filesystem::path cache_folder(std::string_view name);

/// Writes one line to standard error.
void warn(std::string_view message);

}  // namespace kintile
