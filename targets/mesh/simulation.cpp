#include "targets/mesh/simulation.h"

#include <unordered_map>

#include "support/interrupt.h"
#include "targets/mesh/faults.h"
#include "targets/mesh/hazards.h"
#include "targets/mesh/network.h"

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
        network_(plan.machine.spec(), events_),
        engines_(trace.tiles.size() * kEngineCount),
        states_(hazards_.waits_for.size()) {
    for (int tile = 0; tile < std::ssize(trace.tiles); ++tile)
      tile_of_.resize(hazards_.first_task[tile + 1], tile);
    for (const TileTrace& tile : trace.tiles) hides_.emplace_back(tile.test_count);
    for (const Instruction& instruction : stage_.program.code)
      engine_at_.push_back(stage_.prices.engine_of(instruction));
    if (watch.recording) recorder_.emplace(*watch.recording, plan, stage, trace);
  }

  Usage run() {
    for (int task = 0; task < std::ssize(states_); ++task) {
      EngineState& engine = engine_of(task);
      engine.work_left += ref(task).task->cycles;
      if (hazards_.waits_for[task] == 0) engine.ready.push(task);
    }
    for (int tile = 0; tile < std::ssize(trace_.tiles); ++tile) dispatch(tile);
    for (int64_t count = 1; !events_.empty(); ++count) {
      if (count % (values_ ? 64 : 4096) == 0) poll_interrupt();
      if (earliest_end_ > most_cycles_) return usage();
      handle(events_.pop());
    }
    if (std::ranges::count(states_, State::Done) != std::ssize(states_)) {
      const auto state = [&](int tile, int task) {
        return states_[hazards_.first_task[tile] + task];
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

  struct EngineState {
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    bool busy = false;
    double busy_cycles = 0;
    double work_left = 0;
  };

  TaskRef ref(int task) const {
    const int tile = tile_of_[task];
    return {tile, &trace_.tiles[tile].tasks[task - hazards_.first_task[tile]]};
  }

  EngineState& engine_of(int id) {
    const auto [tile, task] = ref(id);
    return engines_[tile * kEngineCount + static_cast<size_t>(engine_for(*task))];
  }

  Engine engine_for(const Task& task) const {
    return task.kind == Task::Kind::Merge ? Engine::Vector : engine_at_[task.position];
  }

  void handle(const Event& event) {
    now_ = event.time;
    if (event.kind == Event::Kind::PacketArrives || event.kind == Event::Kind::RelayStarts)
      return network_.handle(event);
    if (recorder_ && event.kind == Event::Kind::MessageDone)
      return recorder_->finish_transfer(event.id, now_);
    if (recorder_ && event.kind == Event::Kind::PartyDone)
      recorder_->finish_part(tile_of_[event.id], ref(event.id).task->transfer, now_);
    const bool leaves_engine = event.kind == Event::Kind::EngineDone;
    if (leaves_engine) engine_of(event.id).busy = false;
    if (leaves_engine && ref(event.id).task->transfer != kNone) {
      post(event.id);
    } else {
      finish(event.id);
    }
    dispatch(tile_of_[event.id]);
  }

  void dispatch(int tile) {
    for (EngineState& engine : std::span(engines_).subspan(tile * kEngineCount, kEngineCount)) {
      if (engine.busy || engine.ready.empty()) continue;
      const int id = engine.ready.top();
      engine.ready.pop();
      const Task& task = *ref(id).task;
      const bool runs = !is_skipped(id);
      const double cycles = runs ? task.cycles : 0;
      engine.busy = true;
      engine.busy_cycles += cycles;
      earliest_end_ = std::max(earliest_end_, now_ + (values_ ? 0 : engine.work_left));
      engine.work_left -= task.cycles;
      if (recorder_ && runs) recorder_->add_work(tile, engine_for(task), task, now_);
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
    states_[id] = State::Posted;
    const int number = ref(id).task->transfer;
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
    network_.start(message_of(transfer), tasks, recorder_ ? number : kNone, now_);
  }

  Message message_of(const Transfer& transfer) const {
    const MachineSpec& machine = plan_.machine.spec();
    const auto router = [&](int tile) { return router_of(machine, machine.coord_of(tile)); };
    Message message{.bytes = transfer.bytes, .queue = transfer.buffer};
    message.senders.resize(transfer.senders.size());
    message.receivers.resize(transfer.receivers.size());
    std::ranges::transform(transfer.senders, message.senders.begin(), router);
    std::ranges::transform(transfer.receivers, message.receivers.begin(), router);
    if (transfer.home != kNone) message.home = router(transfer.home);
    return message;
  }

  void finish(int id) {
    states_[id] = State::Done;
    for (const int next : hazards_.released_by(id)) {
      if (--hazards_.waits_for[next] == 0) engine_of(next).ready.push(next);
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
  EventQueue events_;
  Network network_;
  std::vector<EngineState> engines_;
  std::vector<State> states_;
  std::vector<int> tile_of_;
  std::vector<std::vector<bool>> hides_;  ///< By tile and test.
  std::unordered_map<int, std::vector<int>> posted_;
  std::vector<Engine> engine_at_;  ///< By instruction.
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
