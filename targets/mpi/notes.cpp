#include "targets/mpi/notes.h"

#include "compiler/analysis/price.h"

namespace kintile::mpi {
namespace {

constexpr size_t kMostTasks = 2000;

/// Whether the first tile with work has others to reduce with.
bool has_partners(const Mapping& mapping, VarSet vars) {
  return std::ranges::any_of(reduction_groups(mapping, vars), [](const std::vector<int>& group) {
    return group[0] == 0 && group.size() > 1;
  });
}

/// The start of the first tile's trace, with what the passes read of it. A whole Trace would need
/// every task of every tile, to find the peers of each transfer.
Trace first_tasks(const Plan& plan, const StagePlan& stage) {
  const Program& program = stage.program;
  std::vector<bool> has_task;
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Window* window = window_of(program.code[at]);
    const auto* reduce = program.code[at].as<Reduce>();
    has_task.push_back(window   ? stage.layout.buffers[window->buffer].in_place != at
                       : reduce ? has_partners(stage.mapping, reduce->vars)
                                : program.code[at].as<Compute>() != nullptr);
  }
  Trace trace;
  std::vector<Task>& tasks = trace.tiles.emplace_back().tasks;
  Cursor cursor(stage, stage.mapping.tiles[0]);
  while (const Instruction* instruction = tasks.size() < kMostTasks ? cursor.next() : nullptr) {
    if (!has_task[cursor.position()]) continue;
    Task& task = tasks.emplace_back(Task{.kind = Task::Kind::Receive,
                                         .position = cursor.position(),
                                         .box = static_cast<int>(trace.ranges.size())});
    trace.ranges.insert(trace.ranges.end(), cursor.box().begin(), cursor.box().end());
    if (const auto* compute = instruction->as<Compute>()) {
      task.kind = Task::Kind::Compute;
      task.cycles = compute_cycles(program, *compute, stage.prices[*compute], plan.machine.spec(),
                                   shape_of(cursor.box()));
    }
  }
  return trace;
}

/// Of the buffer that a Load or a Compute fills.
const std::string& result_name(const Program& program, int position) {
  return program.buffers[writes_of(program.code[position])[0]].name;
}

std::string describe(const Program& program, const StripLoop& loop) {
  std::vector<std::string> results, scratch;
  for (const int position : loop.positions) {
    results.push_back(result_name(program, position));
    for (const int buffer : writes_of(program.code[position])) {
      const std::string& name = program.buffers[buffer].name;
      if (loop.is_scratch[buffer] && std::ranges::count(scratch, name) == 0)
        scratch.push_back(name);
    }
  }
  return fmt::format("for {} in strips of {}: {}{}", program.graph.vars[loop.var].name, loop.size,
                     join(results), scratch.empty() ? "" : "  [scratch: " + join(scratch) + "]");
}

}  // namespace

std::string describe_passes(const StagePlan& stage, const TileTrace& tile, const TaskOrder& order,
                            const Strips& strips) {
  const Program& program = stage.program;
  std::string text;
  std::set<std::string> said;
  const auto say = [&](const std::string& line) {
    if (said.insert(line).second) text += "    " + line + "\n";
  };
  std::vector<bool> is_done(order.size());
  size_t oldest = 0;  // The first task that is not done.
  for (size_t at = 0; at < order.size(); ++at) {
    if (order[at] != static_cast<int>(oldest)) {
      say(fmt::format("load {} before {}", result_name(program, tile.tasks[order[at]].position),
                      result_name(program, tile.tasks[oldest].position)));
    }
    is_done[order[at]] = true;
    while (oldest < order.size() && is_done[oldest]) ++oldest;
    const int loop = strips.loop_at[at];
    if (loop != kNone && strips.loops[loop].var != kNone)
      say(describe(program, strips.loops[loop]));
  }
  return text;
}

std::string rank_notes(const Plan& plan, const StagePlan& stage) {
  if (stage.mapping.tiles.empty()) return "";
  Trace trace = first_tasks(plan, stage);
  const TileTrace unordered = trace.tiles[0];
  const TaskOrder order = hoist_loads(stage.program, unordered);
  trace.tiles[0].tasks = reordered(unordered.tasks, order);
  const std::string lines =
      describe_passes(stage, unordered, order, cut_strips(stage, trace, 0, 1));
  if (lines.empty()) return "";
  return fmt::format(
      "  on rank {}, with one thread{}:\n{}",
      plan.machine.spec().index_of(stage.mapping.tiles[0].coords.tile),
      order.size() == kMostTasks ? fmt::format(", in its first {} tasks", kMostTasks) : "", lines);
}

}  // namespace kintile::mpi
