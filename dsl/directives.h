// The calls that a Schedule is made of.
#pragma once

#include <kintile/errors.h>
#include <kintile/schedule.h>

#include <variant>

#include "support/text.h"

namespace kintile {

struct GroupCall {
  OpenSize rows, cols;
};
struct DistributeCall {
  std::vector<std::string> dims;
  Axis axis;
  bool cyclic = false;
};
struct TileCall {
  std::string dim;
  OpenSize size;
};
struct RotateCall {
  std::string dim;
  std::vector<Axis> axes;
};
struct FetchCall {
  std::string tensor;
  std::optional<std::string> at;
  OpenSize buffers;
};
struct PlaceCall {
  std::string tensor;
  std::vector<std::pair<std::string, Axis>> axes;
};
struct StageCall {
  std::string func;
};
struct RegistersCall {
  std::vector<std::pair<std::string, OpenSize>> block;
};

using Call = std::variant<GroupCall, DistributeCall, TileCall, RotateCall, FetchCall, PlaceCall,
                          StageCall, RegistersCall>;

struct Directive {
  Call call;
  /// No file for a call that the compiler chose.
  SourceLine where{"", 0};

  bool is_derived() const { return where.file.empty(); }

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&call);
  }
};

using Directives = std::vector<Directive>;

struct ScheduleData {
  Algorithm algorithm;
  Directives directives;
};

/// True if the two axes run over the same tiles.
constexpr bool axes_overlap(Axis a, Axis b) {
  return a == b || (a != Groups && b != Groups && (a == Tiles || b == Tiles));
}

/// Checks each directive against the algorithm and those before it.
Schedule make_schedule(const Algorithm& algorithm, const Directives& directives);

/// The same calls, as if the compiler had chosen them.
Schedule without_sources(const Schedule& schedule);

/// The call as C++: `tile("j", 128)`.
std::string to_string(const Call& call);

/// "ring.cpp:12: tile(j, 128)"
std::string describe(const Directive& directive);

template <typename... Args>
[[noreturn]] void reject(const Directive& directive, fmt::format_string<Args...> format,
                         Args&&... args) {
  fail<ScheduleError>("{}: {}", describe(directive),
                      fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kintile
