#include "targets/mpi/rank_schedule.h"

#include <numeric>
#include <queue>

namespace kintile::mpi {
namespace {

int root_of(const Transfer& transfer) {
  if (!transfer.adds && !transfer.senders.empty()) return transfer.senders[0];
  return transfer.home != kNone ? transfer.home : transfer.receivers[0];
}

class Rehearsal {
 public:
  Rehearsal(const StagePlan& stage, const Trace& trace, const std::vector<bool>& is_whole, int rank)
      : stage_(stage),
        is_whole_(is_whole),
        rank_(rank),
        trace_(trace),
        next_task_(trace_.tiles.size()),
        progress_(trace_.transfers.size()) {}

  RankSchedule run() {
    for (int tile = 0; tile < std::ssize(trace_.tiles); ++tile) ready_.emplace(0, tile);
    while (!ready_.empty()) {
      const auto [cycle, tile] = ready_.top();
      ready_.pop();
      now_ = cycle;
      take_turn(tile);
    }
    for (int tile = 0; tile < std::ssize(trace_.tiles); ++tile) {
      if (next_task_[tile] < std::ssize(trace_.tiles[tile].tasks)) {
        const Transfer& awaited =
            trace_.transfers[trace_.tiles[tile].tasks[next_task_[tile]].transfer];
        fail<RunError>("deadlock: rank {} would wait for '{}' for ever", tile,
                       stage_.program.buffers[awaited.buffer].name);
      }
    }
    for (Step& step : schedule_.steps)
      step.message = step.message == kNone ? kNone : progress_[step.message].message;
    return std::move(schedule_);
  }

 private:
  struct Progress {
    int packed = 0;
    bool has_started = false;
    int message = kNone;
    std::vector<int> waiting{};
  };

  Message message_of(int number) const {
    const Transfer& transfer = trace_.transfers[number];
    const bool is_store = transfer.receivers.empty();
    const bool is_load = transfer.senders.empty();
    Message message{Message::Kind::Direct, number, transfer.senders, root_of(transfer)};
    const bool to_all =
        is_store && is_whole_[window_of(stage_.program.code[transfer.position])->tensor];
    RankGroup& group = message.group;
    if (to_all) {
      group.resize(trace_.tiles.size());
      std::iota(group.begin(), group.end(), 0);
    }
    group.insert(group.end(), transfer.receivers.begin(), transfer.receivers.end());
    if (transfer.home != kNone) group.push_back(transfer.home);
    std::ranges::sort(group);
    group.erase(std::unique(group.begin(), group.end()), group.end());
    if (to_all || transfer.receivers.size() > 1) message.kind = Message::Kind::Broadcast;
    if (transfer.adds) message.kind = Message::Kind::Reduce;
    message.from_slot = transfer.adds || (!is_load && message.root == rank_);
    message.from_tensor = is_load && message.root == rank_;
    message.to_slot = std::ranges::count(transfer.receivers, rank_) > 0;
    message.to_tensor = is_store && (to_all || transfer.home == rank_);
    return message;
  }

  /// Until the end, a step's message is the number of its transfer.
  void note(int tile, Step::Kind kind, int transfer = kNone) {
    if (tile != rank_) return;
    std::vector<Step>& steps = schedule_.steps;
    if (kind == Step::Kind::Compute && !steps.empty() && steps.back().kind == kind) {
      ++steps.back().count;
    } else {
      steps.push_back({kind, next_task_[tile], transfer});
    }
  }

  void start(Message message) {
    Progress& progress = progress_[message.transfer];
    progress.has_started = true;
    for (const int tile : std::exchange(progress.waiting, {})) ready_.emplace(now_, tile);
    if (!std::ranges::binary_search(message.group, rank_)) return;
    progress.message = static_cast<int>(schedule_.messages.size());
    note(rank_, Step::Kind::Start, message.transfer);
    schedule_.messages.push_back(std::move(message));
  }

  /// False if the tile must wait.
  bool take_part(int tile, const Task& task) {
    const Transfer& transfer = trace_.transfers[task.transfer];
    Progress& progress = progress_[task.transfer];
    if (!progress.has_started) {
      Message message = message_of(task.transfer);
      // Each rank has all of a gathered tensor.
      if (message.group.size() == 1 || stage_.program.code[transfer.position].as<Gather>()) {
        note(tile, Step::Kind::Local);
        return true;
      }
      if (task.kind == Task::Kind::Send || transfer.adds) {
        note(tile, Step::Kind::Pack, task.transfer);
        ++progress.packed;
      }
      if (progress.packed == std::ssize(transfer.senders) + (transfer.adds ? 1 : 0))
        start(std::move(message));
    }
    if (task.kind == Task::Kind::Send) return true;
    if (progress.has_started) {
      note(tile, Step::Kind::Unpack, task.transfer);
    } else {
      progress.waiting.push_back(tile);
    }
    return progress.has_started;
  }

  /// Runs a tile up to its next wait, or through a run of computes, which keeps the tiles abreast.
  void take_turn(int tile) {
    const std::vector<Task>& tasks = trace_.tiles[tile].tasks;
    double busy = 0;
    for (int& at = next_task_[tile]; at < std::ssize(tasks); ++at) {
      if (tasks[at].kind == Task::Kind::Compute) {
        note(tile, Step::Kind::Compute);
        busy += tasks[at].cycles;
      } else if (busy > 0) {
        ready_.emplace(now_ + busy, tile);
        return;
      } else if (!take_part(tile, tasks[at])) {
        return;
      }
    }
  }

  const StagePlan& stage_;
  const std::vector<bool>& is_whole_;
  int rank_;
  RankSchedule schedule_;
  const Trace& trace_;
  std::vector<int> next_task_;
  std::vector<Progress> progress_;
  using Turn = std::pair<double, int>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready_;
  double now_ = 0;
};

}  // namespace

RankSchedule schedule_rank(const StagePlan& stage, const Trace& trace,
                           const std::vector<bool>& is_whole, int rank) {
  constexpr int64_t kMostMessageBytes = std::numeric_limits<int>::max();
  RankSchedule schedule = Rehearsal(stage, trace, is_whole, rank).run();
  for (const Message& message : schedule.messages) {
    const Transfer& transfer = trace.transfers[message.transfer];
    if (transfer.bytes <= kMostMessageBytes) continue;
    fail<FitError>("a block of '{}' has {}, and MPI's limit for a message is 2 GB; tile it",
                   stage.program.buffers[transfer.buffer].name,
                   bytes_text(static_cast<double>(transfer.bytes)));
  }
  return schedule;
}

}  // namespace kintile::mpi
