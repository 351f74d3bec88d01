#include "targets/mpi/executor.h"

#include "dsl/arrays.h"
#include "support/interrupt.h"
#include "support/memory.h"
#include "targets/mpi/strip_runner.h"

namespace kintile::mpi {
namespace {

/// Messages go through buffers of their own, so no slot is ever in use by MPI.
class StageRun {
 public:
  StageRun(Job& job, const mesh::EmulatedExecutable& executable, size_t stage,
           const RankProgram& program, const std::vector<cpu::View>& tensors,
           std::span<const double> params, int64_t arena)
      : job_(job),
        messenger_(job.messenger()),
        stage_(executable.plan().stages[stage]),
        schedule_(program.schedule),
        trace_(program.trace),
        tile_(program.tile()),
        tensors_(tensors),
        arena_(arena),
        gatherer_(executable.plan(), stage, executable.kernels(), params),
        strips_(executable.plan(), stage, executable.kernels(), params, program, arena) {}

  void run(std::exception_ptr& failure) {
    std::set<RankGroup> groups;
    for (const Message& message : schedule_.messages) {
      if (message.kind != Message::Kind::Direct) groups.insert(message.group);
    }
    for (const RankGroup& group : groups) messenger_.open_group(group);
    for (const Step& step : schedule_.steps) {
      if (step.message != kNone) {
        communicate(step);
        continue;
      }
      start_ahead();
      try {
        if (!failure) work(step);
      } catch (...) {
        failure = std::current_exception();
      }
    }
    while (!flights_.empty()) land(flights_.begin());
  }

 private:
  struct Flight {
    std::shared_ptr<void> data;
    std::optional<Messenger::Request> request{};  ///< While it is under way.
  };
  using Flights = std::map<int, Flight>;

  const Transfer& transfer_of(int message) const {
    return trace_.transfers[schedule_.messages[message].transfer];
  }
  DType type_of(const Transfer& transfer) const {
    return stage_.program.buffers[transfer.buffer].type;
  }

  void copy(const Transfer& transfer, const cpu::View& to, const cpu::View& from) const {
    cpu::copy_region(to, from, trace_.region_of(transfer, stage_.program),
                     element_bytes(type_of(transfer)));
  }

  cpu::View in_slot(const Task& task) const {
    return cpu::view_of_slot(stage_, tile_.uses_of(task)[0], trace_.box_of(task, stage_.program),
                             arena_);
  }

  cpu::View in_tensor(const Transfer& transfer) const {
    return cpu::view_of_window(stage_, transfer.position,
                               tensors_[window_of(stage_.program.code[transfer.position])->tensor]);
  }

  /// Row-major, whatever the layouts of the ranks' slots are.
  cpu::View in_flight(int message) {
    const Transfer& transfer = transfer_of(message);
    Flight& flight = flights_[message];
    if (!flight.data) {
      flight.data = allocate(transfer.bytes);
      held_bytes_ += transfer.bytes;
    }
    const BoxView region = trace_.region_of(transfer, stage_.program);
    return cpu::view_from(cpu::address_of(flight.data.get()), row_major_strides(shape_of(region)),
                          region, element_bytes(type_of(transfer)));
  }

  void work(const Step& step) {
    if (step.kind == Step::Kind::Compute) {
      return strips_.run(step, [&] {
        poll_interrupt();
        move_on();
      });
    }
    const Task& task = tile_.tasks[step.task];
    const Transfer& transfer = trace_.transfers[task.transfer];
    if (const auto* gather = stage_.program.code[task.position].as<Gather>()) {
      for (const Use& use : tile_.uses_of(task))
        gatherer_.buffer_origin(use.buffer) = arena_ + use.origin;
      gatherer_.tensor_origin(gather->tensor) = tensors_[gather->tensor].origin;
      gatherer_.gather(*gather, trace_.box_of(task, stage_.program));
    } else if (task.kind == Task::Kind::Receive) {
      copy(transfer, in_slot(task), in_tensor(transfer));
    } else {
      copy(transfer, in_tensor(transfer), in_slot(task));
    }
  }

  void communicate(const Step& step) {
    const Transfer& transfer = transfer_of(step.message);
    if (step.kind == Step::Kind::Pack) {
      copy(transfer, in_flight(step.message), in_slot(tile_.tasks[step.task]));
    } else if (step.kind == Step::Kind::Start) {
      if (started_ == step.message) start_next();
      limit_backlog(step.message);
    } else {
      finish(flights_.at(step.message));
      copy(transfer, in_slot(tile_.tasks[step.task]), in_flight(step.message));
      land(flights_.find(step.message));
    }
  }

  void start_next() {
    const Message& message = schedule_.messages[started_];
    const Transfer& transfer = transfer_of(started_);
    const cpu::View view = in_flight(started_);
    if (message.from_tensor) copy(transfer, view, in_tensor(transfer));
    Flight& flight = flights_.at(started_++);
    const Messenger::Bytes data(static_cast<char*>(flight.data.get()), transfer.bytes);
    if (message.kind == Message::Kind::Reduce) {
      flight.request = messenger_.reduce(data, message.group, message.root,
                                         stage_.program.code[transfer.position].as<Reduce>()->op,
                                         type_of(transfer));
    } else if (message.kind == Message::Kind::Broadcast) {
      flight.request = messenger_.broadcast(data, message.group, message.root);
    } else if (message.root == messenger_.rank()) {
      flight.request =
          messenger_.send(data, message.group[message.group[0] == message.root ? 1 : 0]);
    } else {
      flight.request = messenger_.receive(data, message.root);
    }
  }

  bool has_room() const { return held_bytes_ < kMostHeldBytes && flights_.size() < kMostFlights; }

  /// These then travel while the rank computes.
  void start_ahead() {
    while (started_ < std::ssize(schedule_.messages) && has_room() &&
           (!schedule_.messages[started_].from_slot || flights_.contains(started_)))
      start_next();
  }

  /// A rank that is far ahead waits for its oldest messages, which keeps its memory bounded.
  void limit_backlog(int latest) {
    for (auto oldest = flights_.begin();
         oldest != flights_.end() && oldest->first + kLeastBacklog < latest && !has_room();)
      oldest = schedule_.messages[oldest->first].to_slot ? std::next(oldest) : land(oldest);
  }

  void move_on() {
    for (auto at = flights_.begin(); at != flights_.end() && at->first < started_;) {
      std::optional<Messenger::Request>& request = at->second.request;
      if (request && messenger_.test(*request)) request.reset();
      at = request || schedule_.messages[at->first].to_slot ? std::next(at) : land(at);
    }
  }

  void finish(Flight& flight) {
    if (flight.request) job_.wait(*std::exchange(flight.request, {}));
  }

  Flights::iterator land(Flights::iterator flight) {
    const Transfer& transfer = transfer_of(flight->first);
    finish(flight->second);
    if (schedule_.messages[flight->first].to_tensor)
      copy(transfer, in_tensor(transfer), in_flight(flight->first));
    held_bytes_ -= transfer.bytes;
    return flights_.erase(flight);
  }

  static constexpr int64_t kMostHeldBytes = int64_t{1} << 20;
  static constexpr size_t kMostFlights = 32;
  static constexpr int kLeastBacklog = 4;

  Job& job_;
  Messenger& messenger_;
  const StagePlan& stage_;
  const RankSchedule& schedule_;
  const Trace& trace_;
  const TileTrace& tile_;
  const std::vector<cpu::View>& tensors_;
  int64_t arena_;
  cpu::BlockRunner gatherer_;
  StripRunner strips_;
  Flights flights_;  ///< By message.
  int64_t held_bytes_ = 0;
  int started_ = 0;
};

}  // namespace

std::exception_ptr run_on_rank(Job& job, const mesh::EmulatedExecutable& executable,
                               const std::vector<RankProgram>& programs,
                               const std::vector<cpu::View>& tensors,
                               std::span<const double> params, int64_t arena) {
  std::exception_ptr failure;
  try {
    for (size_t stage = 0; stage < programs.size(); ++stage)
      StageRun(job, executable, stage, programs[stage], tensors, params, arena).run(failure);
  } catch (const std::exception& error) {
    // With a message missing, the others could never finish.
    std::fprintf(stderr, "kintile: rank %d cannot go on, which ends the job: %s\n",
                 job.messenger().rank(), error.what());
    std::_Exit(1);
  }
  return failure;
}

}  // namespace kintile::mpi
