#include "targets/mpi/verify.h"

namespace kintile::mpi {
namespace {

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  fail<RunError>("the compiler made an invalid program for a rank: {}",
                 fmt::format(format, std::forward<Args>(args)...));
}

void verify_overtaking(const StagePlan& stage, const TileTrace& tile, const Task& moved,
                       const Task& passed) {
  require(stage.program.code[moved.position].as<Load>() != nullptr,
          "a task that is not a load has moved ahead");
  const Use& filled = tile.uses_of(moved)[0];
  const std::string& name = stage.program.buffers[filled.buffer].name;
  require(passed.kind == Task::Kind::Compute, "the load of '{}' passes another transfer", name);
  for (const Use& use : tile.uses_of(passed)) {
    require(owner_of(stage, use.buffer) != filled.buffer || use.slot != filled.slot,
            "the load of '{}' passes a compute that uses its slot", name);
  }
}

class StripVerifier {
 public:
  StripVerifier(const StagePlan& stage, const RankProgram& program)
      : stage_(stage),
        program_(program),
        tile_(program.tile()),
        scratch_of_(stage.program.buffers.size(), kNone) {}

  void run() {
    require(program_.strips.loop_at.size() == tile_.tasks.size(), "its strips are for other tasks");
    for (const Step& step : program_.schedule.steps) {
      if (step.kind == Step::Kind::Start) continue;
      if (step.kind != Step::Kind::Compute) {
        for (const Use& use : tile_.uses_of(tile_.tasks[step.task])) follow(use, kNone);
        continue;
      }
      const auto tasks = std::span(tile_.tasks).first(step.task + step.count);
      for (int first = step.task; first < std::ssize(tasks);) first += verify_loop(tasks, first);
    }
  }

 private:
  /// Returns how many of the tasks the loop holds.
  int verify_loop(std::span<const Task> tasks, int first) {
    const int number = program_.strips.loop_at[first];
    require(number != kNone, "a compute is in no loop over strips");
    const StripLoop& loop = program_.strips.loops[number];
    tasks = tasks.subspan(first, std::min(loop.positions.size(), tasks.size() - first));
    require(!tasks.empty() && std::ranges::equal(tasks, loop.positions, {}, &Task::position),
            "a loop over strips does not match its tasks");
    require(
        std::ranges::adjacent_find(loop.positions, std::greater_equal()) == loop.positions.end(),
        "a loop over strips spans two iterations");
    require(loop.size > 0, "a strip is empty");
    for (const Task& task : tasks) {
      if (loop.var != kNone) verify_cut(loop, task, tasks[0]);
      for (const Use& use : tile_.uses_of(task))
        follow(use, loop.is_scratch[use.buffer] ? first : kNone);
    }
    return static_cast<int>(tasks.size());
  }

  /// No strip may write what another reads or writes.
  void verify_cut(const StripLoop& loop, const Task& task, const Task& first) const {
    const Program& code = stage_.program;
    const Compute& compute = *code.code[task.position].as<Compute>();
    const std::string& out = code.buffers[compute.out].name;
    const std::string& var = code.graph.vars[loop.var].name;
    require(has(compute.kept, loop.var), "'{}' is cut along {}, which it does not keep", out, var);
    require(
        program_.trace.box_of(task, code)[loop.var] == program_.trace.box_of(first, code)[loop.var],
        "'{}' has another range of {} than its loop over strips", out, var);
    for (const Use& use : tile_.uses_of(task)) {
      const int64_t width = panel_width(stage_, use.buffer, loop.var);
      require(width == 0 || loop.size % width == 0, "strips of {} split the panels of '{}'",
              loop.size, code.buffers[use.buffer].name);
    }
  }

  /// Only the loop that fills a buffer as scratch can read it. `loop` is the first task of the
  /// loop that uses it as scratch now, or kNone for a use of the whole block.
  void follow(const Use& use, int loop) {
    int& filled_by = scratch_of_[owner_of(stage_, use.buffer)];
    if (use.mode == Use::Mode::Overwrite) filled_by = loop;
    require(filled_by == loop, "'{}' is scratch in a loop over strips, but is used outside it",
            stage_.program.buffers[use.buffer].name);
  }

  const StagePlan& stage_;
  const RankProgram& program_;
  const TileTrace& tile_;
  std::vector<int> scratch_of_;  ///< By buffer: the `loop` of its latest overwrite.
};

}  // namespace

void verify_order(const StagePlan& stage, const TileTrace& tile, const TaskOrder& order) {
  const auto count = static_cast<int>(tile.tasks.size());
  require(std::ssize(order) == count, "{} of its {} tasks are ordered", order.size(), count);
  std::vector<bool> is_done(count);
  int oldest = 0;  // The first task that is not done.
  for (const int task : order) {
    require(task >= 0 && task < count && !is_done[task], "task {} is unknown or runs twice", task);
    for (int passed = oldest; passed < task; ++passed) {
      if (!is_done[passed]) verify_overtaking(stage, tile, tile.tasks[task], tile.tasks[passed]);
    }
    is_done[task] = true;
    while (oldest < count && is_done[oldest]) ++oldest;
  }
}

void verify_strips(const StagePlan& stage, const RankProgram& program) {
  StripVerifier(stage, program).run();
}

}  // namespace kintile::mpi
