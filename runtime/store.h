// Tuning results on disk. They are keyed on the contents of the algorithm, the machine and the
// schedule that was kept, never on names.
#pragma once

#include <kintile/autotune.h>

#include "compiler/ir/stage.h"
#include "compiler/target.h"
#include "dsl/serialize.h"

namespace kintile {

struct StoredResult {
  Tuned tuned;
  bool exhaustive = false;
  /// Release 0.1.0 did not store whether the time is extrapolated.
  bool is_labelled = true;
};

class ScheduleStore {
 public:
  /// `kept` is the schedule whose open sizes were tuned, or an empty one.
  ScheduleStore(const Problem& problem, const Target& target, const Schedule& kept);

  void save(const StoredResult& result) const;
  /// For exactly the problem's sizes.
  std::optional<StoredResult> find() const;
  /// For the nearest sizes, if no dim differs by more than a factor of two. Failing that, it takes
  /// what was tuned before the machine's file was corrected.
  std::optional<Schedule> find_nearby() const;

  /// Goes up whenever this process saves a result.
  static int64_t generation();

 private:
  std::string file_name() const;
  std::optional<Schedule> nearest_with(const std::string& prefix) const;

  const Problem& problem_;
  const Target& target_;
  std::string prefix_;
  std::vector<std::string> former_prefixes_;
};

/// A report's own fields.
Json figures_of(const Report& report);

/// The fields that `autotune --json` prints.
Json to_json(const Tuned& tuned, const Machine& machine);

/// Throws ValueError for a file that is damaged or too new.
StoredResult read_result(const std::string& path, const Algorithm& algorithm);

}  // namespace kintile
