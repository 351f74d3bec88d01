#include "emulator/emulator.h"

#include <unordered_map>

#include "dsl/interrupt.h"
#include "emulator/faults.h"
#include "emulator/hazards.h"
#include "emulator/network.h"

namespace kintile {
namespace {

class Simulation {
 public:
  Simulation(const Plan& plan, const StagePlan& stage, const Script& script, Values* values)
      : plan_(plan),
        stage_(stage),
        script_(script),
        values_(values),
        hazards_(find_hazards(script, stage.program.buffers.size())),
        network_(plan.machine.spec(), events_),
        engines_(script.tiles.size() * kEngineCount),
        states_(hazards_.waits_for.size()) {
    for (int tile = 0; tile < std::ssize(script.tiles); ++tile)
      tile_of_.resize(hazards_.first_task[tile + 1], tile);
  }

  Usage run() {
    for (int task = 0; task < std::ssize(states_); ++task) {
      if (hazards_.waits_for[task] == 0) engine_of(task).ready.push(task);
    }
    for (int tile = 0; tile < std::ssize(script_.tiles); ++tile) dispatch(tile);
    for (int64_t count = 1; !events_.empty(); ++count) {
      if (count % (values_ ? 64 : 4096) == 0) poll_interrupt();
      handle(events_.pop());
    }
    if (std::ranges::count(states_, State::Done) != std::ssize(states_)) {
      const auto state = [&](int tile, int task) {
        return states_[hazards_.first_task[tile] + task];
      };
      report_deadlock(
          plan_, stage_, script_,
          [&](int tile, int task) { return state(tile, task) != State::Waiting; },
          [&](int tile, int task) { return state(tile, task) == State::Done; });
    }
    return usage();
  }

 private:
  enum class State : uint8_t { Waiting, Posted, Done };

  struct EngineState {
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    bool busy = false;
    double busy_cycles = 0;
  };

  TaskRef ref(int task) const {
    const int tile = tile_of_[task];
    return {tile, &script_.tiles[tile].tasks[task - hazards_.first_task[tile]]};
  }

  EngineState& engine_of(int id) {
    const auto [tile, task] = ref(id);
    const Engine engine = task->kind == Task::Kind::Merge
                              ? Engine::Vector
                              : kintile::engine_of(stage_.program.code[task->position]);
    return engines_[tile * kEngineCount + static_cast<size_t>(engine)];
  }

  void handle(const Event& event) {
    now_ = event.time;
    if (event.kind == Event::Kind::PacketArrives) return network_.advance(event.id, now_);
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
      engine.busy = true;
      engine.busy_cycles += task.cycles;
      events_.push({now_ + task.cycles, Event::Kind::EngineDone, id});
      if (values_) values_->poison(ref(id));
      if (values_ && task.transfer == kNone) values_->run(ref(id));
    }
  }

  /// A transfer starts when its data is ready and every receiver has a free slot.
  void post(int id) {
    states_[id] = State::Posted;
    const int number = ref(id).task->transfer;
    const Transfer& transfer = script_.transfers[number];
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
      std::vector<TaskRef> parties;
      for (const int task : tasks) parties.push_back(ref(task));
      values_->move(transfer, parties);
    }
    network_.start(transfer, std::move(tasks), now_);
  }

  void finish(int id) {
    states_[id] = State::Done;
    for (const int next : hazards_.released_by(id)) {
      if (--hazards_.waits_for[next] == 0) engine_of(next).ready.push(next);
    }
  }

  Usage usage() const {
    Usage usage{.cycles = std::max(now_, network_.quiet_at()),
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
  const Script& script_;
  Values* values_;
  Hazards hazards_;
  EventQueue events_;
  Network network_;
  std::vector<EngineState> engines_;
  std::vector<State> states_;
  std::vector<int> tile_of_;
  std::unordered_map<int, std::vector<int>> posted_;
  double now_ = 0;
};

}  // namespace

Usage emulate_script(const Plan& plan, size_t stage, const Script& script, Values* values) {
  check_sram(plan, plan.stages[stage], script);
  check_messages(plan, plan.stages[stage], script);
  if (values) values->begin_stage(stage, script);
  return Simulation(plan, plan.stages[stage], script, values).run();
}

Usage emulate_plan(const Plan& plan, Values* values) {
  Usage total;
  for (size_t stage = 0; stage < plan.stages.size(); ++stage) {
    total.append(emulate_script(plan, stage,
                                make_script(plan, plan.stages[stage], values != nullptr), values));
  }
  if (values) values->collect();
  return total;
}

}  // namespace kintile
