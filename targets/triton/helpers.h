// The Python in support/, of which each module gets the parts that it uses.
#pragma once

#include <map>
#include <string>

namespace kintile::triton {

/// By the stem of each file's name.
const std::map<std::string, std::string>& support_text();

/// The imports and definitions that `code` needs, directly or through each other.
struct Helpers {
  std::string imports;
  std::string definitions;
};
Helpers helpers_for(const std::string& code);

/// The text of worker.py.
const char* worker_text();

}  // namespace kintile::triton
