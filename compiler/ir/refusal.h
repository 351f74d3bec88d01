// The search tries many schedules that are illegal or too large, so passes return their objections.
#pragma once

#include <kintile/errors.h>

#include <variant>

#include "dsl/directives.h"

namespace kintile {

/// Why a schedule cannot be compiled.
struct Refusal {
  std::string reason;
  bool is_too_large = false;

  [[noreturn]] void raise() const {
    if (is_too_large) fail<FitError>("{}", reason);
    fail<ScheduleError>("{}", reason);
  }
};

template <typename... Args>
Refusal illegal(const Directive& directive, fmt::format_string<Args...> format, Args&&... args) {
  return {
      fmt::format("{}: {}", describe(directive), fmt::format(format, std::forward<Args>(args)...))};
}

template <typename... Args>
Refusal too_large(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), true};
}

template <typename T>
class [[nodiscard]] OrRefusal {
 public:
  OrRefusal(T value) : held_(std::move(value)) {}
  OrRefusal(Refusal refusal) : held_(std::move(refusal)) {}

  explicit operator bool() const { return held_.index() == 0; }
  T& operator*() { return std::get<T>(held_); }
  T* operator->() { return &std::get<T>(held_); }
  const Refusal& refusal() const { return std::get<Refusal>(held_); }

  /// For a schedule that a user gave.
  T or_raise() && {
    if (!*this) refusal().raise();
    return std::move(**this);
  }

 private:
  std::variant<T, Refusal> held_;
};

}  // namespace kintile
