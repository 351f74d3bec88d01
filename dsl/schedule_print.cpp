#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "dsl/directives.h"

namespace kintile {
namespace {

/// Prints a call as C++, or with bare names for a message.
struct CallPrinter {
  bool quoted;

  std::string name(const std::string& text) const { return quoted ? quote(text) : text; }

  static std::string size(OpenSize value) { return value ? std::to_string(*value) : "{}"; }

  /// Open arguments at the end are left out.
  static std::string call(std::string_view function, std::vector<std::string> arguments) {
    while (!arguments.empty() && arguments.back() == "{}") arguments.pop_back();
    return fmt::format("{}({})", function, join(arguments));
  }

  template <typename Pairs, typename ToText>
  std::string pairs(const Pairs& items, ToText value_text) const {
    const auto pair_text = [&](const auto& item) {
      return fmt::format("{{{}, {}}}", name(item.first), value_text(item.second));
    };
    return "{" + join_as(items, pair_text) + "}";
  }

  std::string operator()(const GroupCall& c) const {
    return call("group", {size(c.rows), size(c.cols)});
  }
  std::string operator()(const DistributeCall& c) const {
    const std::string dims = join_as(c.dims, [&](const std::string& dim) { return name(dim); });
    return call("distribute",
                {c.dims.size() == 1 ? dims : "{" + dims + "}", std::string(to_string(c.axis)),
                 c.cyclic ? "/*cyclic=*/true" : "{}"});
  }
  std::string operator()(const TileCall& c) const {
    return call("tile", {name(c.dim), size(c.size)});
  }
  std::string operator()(const RotateCall& c) const {
    return call("rotate",
                {name(c.dim), join_as(c.axes, [](Axis axis) { return to_string(axis); })});
  }
  std::string operator()(const FetchCall& c) const {
    return call("fetch", {name(c.tensor), c.at ? name(*c.at) : "{}", size(c.buffers)});
  }
  std::string operator()(const PlaceCall& c) const {
    return call("place",
                {name(c.tensor), pairs(c.axes, [](Axis axis) { return to_string(axis); })});
  }
  std::string operator()(const StageCall& c) const { return call("stage", {name(c.func)}); }
  std::string operator()(const RegistersCall& c) const {
    return call("registers", {pairs(c.block, size)});
  }
};

bool is_identifier(const std::string& name) {
  return std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

}  // namespace

std::string_view to_string(Axis axis) {
  constexpr std::array kNames{"Groups", "Rows", "Cols", "Tiles"};
  return kNames.at(static_cast<size_t>(axis));
}

std::string to_string(const Call& call) { return std::visit(CallPrinter{true}, call); }

std::string describe(const Directive& directive) {
  std::string call = std::visit(CallPrinter{false}, directive.call);
  const SourceLine& where = directive.where;
  if (directive.is_derived()) return call;
  const std::string file = std::filesystem::path(where.file).filename();
  if (where.line == 0) return fmt::format("{}: {}", file, call);
  return fmt::format("{}:{}: {}", file, where.line, call);
}

std::string to_string(const Schedule& schedule) {
  const std::string& name = schedule.algorithm().name();
  std::string text = fmt::format("Schedule({})", is_identifier(name) ? name : "algorithm");
  for (const Directive& directive : schedule.data().directives) {
    text += "\n    ." + to_string(directive.call);
  }
  return text;
}

}  // namespace kintile
