#include "targets/mpi/hoisting.h"

#include <numeric>

namespace kintile::mpi {

TaskOrder hoist_loads(const Program& program, const TileTrace& tile) {
  TaskOrder order(tile.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  auto computes = order.begin();  // The run that ends at `at`.
  for (auto at = order.begin(); at != order.end(); ++at) {
    const Task& task = tile.tasks[*at];
    // A step back in the code starts another iteration.
    if (computes != at && task.position <= tile.tasks[*std::prev(at)].position) computes = at;
    if (program.code[task.position].as<Load>()) {
      computes = std::rotate(computes, at, std::next(at));
    } else if (task.kind != Task::Kind::Compute) {
      computes = std::next(at);
    }
  }
  return order;
}

std::vector<Task> reordered(const std::vector<Task>& tasks, const TaskOrder& order) {
  std::vector<Task> result;
  result.reserve(order.size());
  for (const int task : order) result.push_back(tasks[task]);
  return result;
}

}  // namespace kintile::mpi
