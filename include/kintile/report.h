#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace kintile {

struct Plan;

/// What one run of a kernel takes.
struct Report {
  enum class Source : uint8_t { Modelled, Emulated, Measured };

  Source source = Source::Modelled;
  int64_t cycles = 0;
  double seconds = 0;
  /// No schedule can take fewer cycles on this machine.
  int64_t bound_cycles = 0;
  /// Useful matrix FLOPs over the live tiles' peak, from 0 to 1.
  double utilization = 0;
  int64_t dram_bytes = 0;
  /// Delivered from one tile to another, counted once for each receiver.
  int64_t noc_bytes = 0;
  /// Of the fullest tile.
  int64_t sram_peak_bytes = 0;
  /// What limits the run, in words.
  std::string bottleneck;
  /// What `to_html` and `to_trace` draw.
  std::shared_ptr<const Plan> plan{};
  /// The emulator ran only the first blocks of a long loop, and extended their time and traffic.
  bool extrapolated = false;
};

/// "modelled", "emulated" or "measured".
std::string_view to_string(Report::Source source);

std::string to_string(const Report& report);

// For an emulated report these two run the emulator again, to record it.

/// A piece of HTML that needs no other file, and no script.
std::string to_html(const Report& report);
/// JSON in the trace event format, which Perfetto opens.
std::string to_trace(const Report& report);

}  // namespace kintile
