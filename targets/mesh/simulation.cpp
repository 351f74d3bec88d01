#include "targets/mesh/simulation.h"

#include <unordered_map>

#include "support/interrupt.h"
#include "targets/mesh/faults.h"
#include "targets/mesh/hazards.h"
#include "targets/mesh/network.h"
#include "targets/mesh/owners.h"

namespace kintile::mesh {
namespace {

class Simulation {
 public:
  Simulation(const Plan& plan, size_t stage, const Trace& trace, const Watch& watch)
      : plan_(plan),
        stage_(plan.stages[stage]),
        trace_(trace),
        values_(watch.values),
        most_cycles_(watch.most_cycles - plan.machine.spec().launch_cycles),
        hazards_(find_hazards(trace, stage_)),
        dram_ports_(choose_dram_ports(plan, stage_, trace)),
        network_(plan.machine.spec(), events_),
        engines_(trace.tiles.size() * kEngineCount) {
    tasks_.reserve(hazards_.waits_for.size());
    for (int tile = 0; tile < std::ssize(trace.tiles); ++tile) {
      for (const Task& task : trace.tiles[tile].tasks) {
        const auto id = static_cast<int>(tasks_.size());
        tasks_.push_back({task.cycles, tile, task.transfer, hazards_.waits_for[id],
                          hazards_.first_successor[id], hazards_.first_successor[id + 1],
                          task.kind == Task::Kind::Merge
                              ? Engine::Vector
                              : stage_.prices.engine_of(stage_.program.code[task.position])});
      }
    }
    for (const TileTrace& tile : trace.tiles) hides_.emplace_back(tile.test_count);
    if (stage == 0) ahead_ = plan.problem.surroundings.reads_ahead;
    if (watch.recording) recorder_.emplace(*watch.recording, plan, stage, trace);
  }

  Usage run() {
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      EngineState& engine = engine_of(task);
      engine.work_left += tasks_[task].cycles;
      if (tasks_[task].waits_for == 0) engine.ready.push(task);
    }
    for (int tile = 0; tile < std::ssize(trace_.tiles); ++tile) dispatch(tile);
    for (int at = 0; at < std::ssize(ahead_); ++at) read_ahead(at);
    for (int64_t count = 1; !events_.empty(); ++count) {
      if (count % (values_ ? 64 : 4096) == 0) poll_interrupt();
      if (earliest_end_ > most_cycles_) return usage();
      handle(events_.pop());
    }
    if (std::ranges::count(tasks_, State::Done, &TaskState::state) != std::ssize(tasks_)) {
      const auto state = [&](int tile, int task) {
        return tasks_[hazards_.first_task[tile] + task].state;
      };
      report_deadlock(
          plan_, stage_, trace_,
          [&](int tile, int task) { return state(tile, task) != State::Waiting; },
          [&](int tile, int task) { return state(tile, task) == State::Done; });
    }
    const Usage total = usage();
    if (recorder_) recorder_->finish(network_.links(), total.cycles);
    return total;
  }

 private:
  enum class State : uint8_t { Waiting, Posted, Done };

  /// All that a run without data reads of a task. On a large mesh, each cache miss shows.
  struct TaskState {
    double cycles;
    int tile;
    int transfer;
    int waits_for;
    int first_successor, last_successor;
    Engine engine;
    State state = State::Waiting;
  };
  struct EngineState {
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    bool busy = false;
    double busy_cycles = 0;
    double work_left = 0;
  };

  TaskRef ref(int task) const {
    const int tile = tasks_[task].tile;
    return {tile, &trace_.tiles[tile].tasks[task - hazards_.first_task[tile]]};
  }

  EngineState& engine_of(int id) {
    return engines_[tasks_[id].tile * kEngineCount + static_cast<size_t>(tasks_[id].engine)];
  }

  void handle(const Event& event) {
    now_ = event.time;
    if (event.kind == Event::Kind::PacketArrives || event.kind == Event::Kind::RelayStarts)
      return network_.handle(event);
    if (event.kind == Event::Kind::MessageDone && event.id >= std::ssize(trace_.transfers))
      return read_ahead(event.id - static_cast<int>(trace_.transfers.size()));
    if (recorder_ && event.kind == Event::Kind::MessageDone)
      return recorder_->finish_transfer(event.id, now_);
    if (recorder_ && event.kind == Event::Kind::PartyDone)
      recorder_->finish_part(tasks_[event.id].tile, tasks_[event.id].transfer, now_);
    const bool leaves_engine = event.kind == Event::Kind::EngineDone;
    if (leaves_engine) engine_of(event.id).busy = false;
    if (leaves_engine && tasks_[event.id].transfer != kNone) {
      post(event.id);
    } else {
      finish(event.id);
    }
    dispatch(tasks_[event.id].tile);
  }

  /// A tile has one short piece in flight, so that the stage's own transfers wait little for it.
  /// Its messages are numbered after the transfers.
  void read_ahead(int at) {
    constexpr int64_t kPacketsAtOnce = 4;
    const MachineSpec& machine = plan_.machine.spec();
    const int64_t bytes = std::min(ahead_[at].bytes, kPacketsAtOnce * machine.network.packet_bytes);
    if (bytes == 0) return;
    ahead_[at].bytes -= bytes;
    network_.start({.receivers = {router_of(machine, ahead_[at].tile)}, .bytes = bytes}, {},
                   static_cast<int>(trace_.transfers.size()) + at, now_);
  }

  void dispatch(int tile) {
    constexpr int kTasksAhead = 24;
    for (EngineState& engine : std::span(engines_).subspan(tile * kEngineCount, kEngineCount)) {
      if (engine.busy || engine.ready.empty()) continue;
      const int id = engine.ready.top();
      engine.ready.pop();
      const Task& task = *ref(id).task;
      const bool runs = !values_ || !is_skipped(id);
      const double cycles = runs ? tasks_[id].cycles : 0;
      // Other tiles run before this one goes on, which gives these time to arrive.
      __builtin_prefetch(&tasks_[std::min<size_t>(id + kTasksAhead, tasks_.size() - 1)]);
      __builtin_prefetch(hazards_.successors.data() + tasks_[id].first_successor);
      engine.busy = true;
      engine.busy_cycles += cycles;
      earliest_end_ = std::max(earliest_end_, now_ + (values_ ? 0 : engine.work_left));
      engine.work_left -= tasks_[id].cycles;
      if (recorder_ && runs) recorder_->add_work(tile, tasks_[id].engine, task, now_);
      events_.push({now_ + cycles, Event::Kind::EngineDone, id});
      if (values_ && runs) values_->poison(ref(id));
      if (values_ && runs && task.transfer == kNone) values_->run(ref(id));
      if (values_ && task.test != kNone)
        hides_[tile][task.test] = !runs || values_->is_zero(ref(id));
    }
  }

  /// Without data, every block counts as visible.
  bool is_skipped(int id) const {
    const auto [tile, task] = ref(id);
    return task->skipped_by != kNone && hides_[tile][task->skipped_by];
  }

  /// A transfer starts when its data is ready and every receiver has a free slot.
  void post(int id) {
    tasks_[id].state = State::Posted;
    const int number = tasks_[id].transfer;
    const Transfer& transfer = trace_.transfers[number];
    std::vector<int>& posted = posted_[number];
    posted.push_back(id);
    if (posted.size() < transfer.senders.size() + transfer.receivers.size()) return;

    // Tasks are numbered by tile, and a tile is in a transfer once.
    std::ranges::sort(posted);
    std::vector<int> tasks;
    for (const std::vector<int>* tiles : {&transfer.senders, &transfer.receivers}) {
      for (const int tile : *tiles)
        tasks.push_back(*std::ranges::lower_bound(posted, hazards_.first_task[tile]));
    }
    posted_.erase(number);
    if (values_) {
      // A multicast that any tile needs still passes them all.
      std::vector<TaskRef> parties;
      for (const int task : tasks) {
        if (!is_skipped(task)) parties.push_back(ref(task));
      }
      if (parties.empty()) {
        for (const int task : tasks) events_.push({now_, Event::Kind::PartyDone, task});
        return;
      }
      values_->move(transfer, parties);
    }
    if (recorder_) recorder_->start_transfer(number, now_);
    network_.start(message_of(number), tasks, recorder_ ? number : kNone, now_);
  }

  Message message_of(int number) const {
    const Transfer& transfer = trace_.transfers[number];
    const MachineSpec& machine = plan_.machine.spec();
    const auto router = [&](int tile) { return router_of(machine, machine.coord_of(tile)); };
    Message message{
        .bytes = transfer.bytes, .dram_port = dram_ports_[number], .queue = transfer.buffer};
    message.senders.resize(transfer.senders.size());
    message.receivers.resize(transfer.receivers.size());
    std::ranges::transform(transfer.senders, message.senders.begin(), router);
    std::ranges::transform(transfer.receivers, message.receivers.begin(), router);
    if (transfer.home != kNone) message.home = router(transfer.home);
    return message;
  }

  void finish(int id) {
    tasks_[id].state = State::Done;
    for (int at = tasks_[id].first_successor; at < tasks_[id].last_successor; ++at) {
      const int next = hazards_.successors[at];
      if (--tasks_[next].waits_for == 0) engine_of(next).ready.push(next);
    }
  }

  Usage usage() const {
    Usage usage{.cycles = plan_.machine.spec().launch_cycles +
                          std::max({now_, network_.quiet_at(),
                                    earliest_end_ > most_cycles_ ? earliest_end_ : 0}),
                .sram_peak_bytes = static_cast<double>(stage_.sram_bytes)};
    for (size_t at = 0; at < engines_.size(); ++at) {
      double& busiest = usage.engine_cycles[at % kEngineCount];
      busiest = std::max(busiest, engines_[at].busy_cycles);
    }
    network_.add_usage(usage);
    return usage;
  }

  const Plan& plan_;
  const StagePlan& stage_;
  const Trace& trace_;
  Values* values_;
  double most_cycles_;
  Hazards hazards_;
  std::vector<int> dram_ports_;   ///< By transfer.
  std::vector<ReadAhead> ahead_;  ///< What is left of each.
  EventQueue events_;
  Network network_;
  std::vector<EngineState> engines_;
  std::vector<TaskState> tasks_;
  std::vector<std::vector<bool>> hides_;  ///< By tile and test.
  std::unordered_map<int, std::vector<int>> posted_;

  std::optional<Recorder> recorder_;
  double now_ = 0;
  double earliest_end_ = 0;
};

}  // namespace

Usage emulate_trace(const Plan& plan, size_t stage, const Trace& trace, const Watch& watch) {
  check_sram(plan, plan.stages[stage], trace);
  check_messages(plan, plan.stages[stage], trace);
  if (watch.values) watch.values->begin_stage(stage, trace);
  return Simulation(plan, stage, trace, watch).run();
}

}  // namespace kintile::mesh
