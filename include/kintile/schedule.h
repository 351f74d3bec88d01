#pragma once

#include <kintile/algorithm.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace kintile {

struct ScheduleData;

/// What dims are spread over: the mesh's groups, or a group's rows, columns or all its tiles.
enum class Axis : uint8_t { Groups, Rows, Cols, Tiles };
using enum Axis;

/// A size in a schedule. One that is left empty is open, and the compiler or the tuner fills it.
using OpenSize = std::optional<int64_t>;

/// A dim or a tensor, given as the object or by its name.
struct Name {
  Name(std::string name) : text(std::move(name)) {}
  Name(const char* name) : text(name) {}
  Name(const Dim& dim) : text(dim.name()) {}
  Name(const Tensor& tensor) : text(tensor.name()) {}

  std::string text;
};

/// One name, or several in braces.
struct Names {
  template <std::convertible_to<Name> T>
  Names(const T& name) : list{Name(name)} {}
  Names(std::initializer_list<Name> names) : list(names) {}
  Names(const std::vector<std::string>& names) : list(names.begin(), names.end()) {}

  std::vector<Name> list;
};

/// Where a schedule call was written, for errors and reports.
struct SourceLine {
  SourceLine(std::source_location here = std::source_location::current())
      : file(here.file_name()), line(static_cast<int>(here.line())) {}
  SourceLine(std::string file_name, int line_number)
      : file(std::move(file_name)), line(line_number) {}

  std::string file;
  int line;
};

/// How an algorithm maps onto tiles. It holds no mesh size, and each call returns a new value.
class Schedule {
 public:
  using Here = std::source_location;

  explicit Schedule(const Algorithm& algorithm);
  explicit Schedule(std::shared_ptr<const ScheduleData> data) : data_(std::move(data)) {}

  /// Cuts the mesh into groups of tiles. Sizes clamp to the mesh, and left-over tiles idle.
  [[nodiscard]] Schedule group(OpenSize rows = {}, OpenSize cols = {},
                               SourceLine where = Here::current()) const;

  /// Spreads dims over an axis, in runs of equal visible work or block by block.
  [[nodiscard]] Schedule distribute(const Names& dims, Axis axis, bool cyclic = false,
                                    SourceLine where = Here::current()) const;

  /// Loops over blocks of a dim. The order of the calls is the nest, outermost first.
  [[nodiscard]] Schedule tile(const Name& dim, OpenSize size = {},
                              SourceLine where = Here::current()) const;

  /// Starts each tile on another shard of a dim, so that blocks pass between neighbours.
  [[nodiscard]] Schedule rotate(const Name& dim, Axis axis, std::optional<Axis> second = {},
                                SourceLine where = Here::current()) const;

  /// Says at which loop a tensor's block comes into SRAM, and how many blocks are in flight.
  [[nodiscard]] Schedule fetch(const Name& tensor, const std::optional<Name>& at = {},
                               OpenSize buffers = {}, SourceLine where = Here::current()) const;

  /// Keeps a tensor sharded in SRAM instead of DRAM.
  [[nodiscard]] Schedule place(const Name& tensor, const std::vector<std::pair<Name, Axis>>& axes,
                               SourceLine where = Here::current()) const;

  /// Stores a Func whole. The calls that follow schedule its loop nest.
  [[nodiscard]] Schedule stage(const Name& func, SourceLine where = Here::current()) const;

  /// Sets the register block of contractions. The last dim runs along the vector lanes.
  [[nodiscard]] Schedule registers(const std::vector<std::pair<Name, OpenSize>>& block,
                                   SourceLine where = Here::current()) const;
  [[nodiscard]] Schedule registers(const Name& rows, OpenSize row_count, const Name& lanes,
                                   OpenSize lane_count, SourceLine where = Here::current()) const;

  const Algorithm& algorithm() const;

  void save(const std::string& path) const;
  static Schedule load(const std::string& path, const Algorithm& algorithm);

  const ScheduleData& data() const { return *data_; }

  /// True if both make the same calls, wherever they were written.
  bool operator==(const Schedule& other) const;

 private:
  std::shared_ptr<const ScheduleData> data_;
};

std::string_view to_string(Axis axis);

/// The schedule as a C++ expression to paste.
std::string to_string(const Schedule& schedule);

}  // namespace kintile
