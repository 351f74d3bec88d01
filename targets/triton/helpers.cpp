#include "targets/triton/helpers.h"

#include <ranges>
#include <regex>

#include "support/text.h"
#include "targets/triton/names.h"

namespace kintile::triton {
namespace {

struct Definition {
  std::string name;
  std::string text;
};

/// Two blank lines end a definition. The first such part of a file is its header.
std::vector<Definition> read_definitions() {
  const std::regex head(R"(^(?:@.*\n)*(?:def |class )?(\w+))");
  std::vector<Definition> definitions;
  for (const auto& [stem, text] : support_text()) {
    for (size_t at = text.find("\n\n\n"); at != std::string::npos;) {
      const size_t first = at + 3;
      at = text.find("\n\n\n", first);
      const std::string part = text.substr(first, std::min(at, text.size() - 1) - first);
      std::smatch found;
      std::regex_search(part, found, head);
      definitions.push_back({found[1], part});
    }
  }
  return definitions;
}

}  // namespace

Helpers helpers_for(const std::string& code) {
  static const std::vector<Definition> definitions = read_definitions();
  std::set<std::string> used = identifiers_in(code);
  for (size_t known = 0; known != used.size();) {
    known = used.size();
    for (const auto& [name, text] : definitions) {
      if (used.contains(name)) used.merge(identifiers_in(text));
    }
  }
  Helpers helpers{
      "from typing import Any\n\nimport torch\nimport triton\nimport triton.language as tl\n",
      "_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)\n"};
  if (used.contains("libdevice"))
    helpers.imports += "from triton.language.extra import libdevice\n";
  helpers.imports += "from triton.tools.tensor_descriptor import TensorDescriptor\n";
  for (const auto& [name, text] : definitions) {
    if (used.contains(name)) helpers.definitions += "\n\n" + text + "\n";
  }
  return helpers;
}

}  // namespace kintile::triton
