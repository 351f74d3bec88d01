#pragma once

#include <stdexcept>

namespace kintile {

/// The base of everything that Kintile throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A bad argument, shape or file.
struct ValueError : Error {
  using Error::Error;
};

/// An array or an expression of the wrong type.
struct TypeError : Error {
  using Error::Error;
};

/// A gather that is out of range.
struct IndexError : Error {
  using Error::Error;
};

/// A schedule that is illegal for its algorithm.
struct ScheduleError : ValueError {
  using ValueError::ValueError;
};

/// A legal schedule that needs more than the machine has.
struct FitError : ScheduleError {
  using ScheduleError::ScheduleError;
};

/// A run that failed, such as a deadlock in the emulator.
struct RunError : Error {
  using Error::Error;
};

}  // namespace kintile
