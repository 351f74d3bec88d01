#pragma once

#include <string>
#include <string_view>

namespace kintile {

/// A whole file as UTF-8, without its byte-order mark. Refuses one that is not UTF-8, or is past
/// the size limit.
std::string read_text_file(const std::string& path);

/// Writes through a temporary file, so that a reader sees the old contents or the new.
void write_file(const std::string& path, std::string_view contents);

/// Makes a folder and its parents, and refuses one that cannot be written.
void prepare_folder(const std::string& folder);

/// 32 hexadecimal digits that stand for `contents`.
std::string fingerprint(std::string_view contents);

}  // namespace kintile
