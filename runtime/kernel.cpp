#include <kintile/kernel.h>

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"
#include "runtime/in_place.h"
#include "runtime/out_arrays.h"
#include "runtime/planner.h"
#include "runtime/rank_calls.h"
#include "runtime/store.h"
#include "support/fork_safe_mutex.h"
#include "targets/executable.h"

namespace kintile {
namespace {

using Arrays = std::vector<Array>;
/// All that decides which Executable a call runs.
using Key = std::vector<int64_t>;

int64_t next_serial() {
  static std::atomic<int64_t> count = 0;
  return count++;
}

/// An axis of one element may have any stride, so it gets the row-major one.
Shape plain_strides(const Array& array) {
  Shape strides = array.strides();
  int64_t next = 1;
  for (int axis = array.rank(); axis-- > 0;) {
    if (array.shape()[axis] <= 1) strides[axis] = next;
    next =
        std::max<int64_t>(array.shape()[axis], 1) * std::max<int64_t>(std::abs(strides[axis]), 1);
  }
  return strides;
}

Kernel::Profile call_with_whole_arrays(RankCalls& ranks, const Arrays& inputs, const Params& params,
                                       const Arrays& out, bool reports) {
  const RankCalls::Result result =
      ranks.call({inputs.begin(), inputs.end()}, params, {out.begin(), out.end()}, false);
  Kernel::Profile profile;
  for (const Shard& output : result.outputs) profile.outputs.push_back(output.local);
  if (reports) profile.report = measured_report(result.executable->plan(), result.seconds);
  return profile;
}

}  // namespace

class Kernel::State {
 public:
  State(const Algorithm& algorithm, Machine machine, const std::optional<Schedule>& schedule)
      : algorithm_(algorithm),
        machine_(std::move(machine)),
        planner_(algorithm, schedule),
        backend_(backend_for(machine_)) {
    if (backend_->traits().process_per_tile)
      ranks_.emplace(algorithm, machine_,
                     [this](const Arrays& inputs) { return find(inputs, {}); });
  }

  const Algorithm& algorithm() const { return algorithm_; }
  const Machine& machine() const { return machine_; }
  /// Null unless each tile is a process.
  RankCalls* ranks() { return ranks_ ? &*ranks_ : nullptr; }

  Schedule schedule() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, executable] : plans_) {
      if (executable.get() == latest_) return executable->plan().schedule;
    }
    if (!planner_.given().data().directives.empty()) return planner_.given();
    return planner_.plan(describe_problem(algorithm_, machine_, {}, {}), backend()).schedule;
  }

  /// Calls `run(executable, outputs, params)`, and returns the outputs.
  template <typename Run>
  Arrays call(const Arrays& inputs, const Params& params, const Arrays& out, Run run) {
    const std::vector<double> values = param_values(algorithm_, params);
    const bool indirect = overlaps_inputs(algorithm_.name(), inputs, out);
    if (indirect) check_out(problem_of(inputs), out);
    const std::shared_ptr<const Executable> executable = find(inputs, indirect ? Arrays() : out);
    Arrays outputs = out.empty() || indirect ? executable->new_outputs() : out;
    run(*executable, outputs, values);
    if (!indirect) return outputs;
    for (size_t at = 0; at < out.size(); ++at) copy_elements(outputs[at], out[at]);
    return out;
  }

  /// A kernel for only what a call writes into its own inputs.
  struct InPlace {
    Updates updates;
    Kernel kernel;
  };

  /// Null unless `out` holds inputs, of which the call writes short ranges. It checks `out`.
  const InPlace* in_place(const Arrays& inputs, const Arrays& out) {
    const std::map<size_t, size_t> sources = overwritten_inputs(inputs, out);
    if (sources.empty() || !overlaps_inputs(algorithm_.name(), inputs, out)) return nullptr;
    check_out(problem_of(inputs), out);
    const std::scoped_lock lock(mutex_);
    auto known = in_place_.find(sources);
    if (known == in_place_.end()) {
      std::optional<Updates> updates = find_updates(algorithm_, sources);
      known = in_place_.emplace(sources, std::nullopt).first;
      if (updates) known->second = {*updates, compile(updates->algorithm, machine_)};
    }
    return known->second ? &*known->second : nullptr;
  }

 private:
  /// The host's mesh follows the number of threads.
  const Backend& backend() {
    if (backend_->machine().mesh() != machine_.mesh()) backend_ = backend_for(machine_);
    return *backend_;
  }

  Problem problem_of(const Arrays& inputs) const {
    return {
        algorithm_, sizes_of_call(algorithm_, inputs), float_type_of_call(algorithm_, inputs), {}};
  }

  /// Each thread remembers what it has found, so a warm call takes no lock, and does not wait while
  /// another thread compiles.
  std::shared_ptr<const Executable> find(const Arrays& inputs, const Arrays& out) {
    constexpr size_t kMostRemembered = 4096;
    thread_local std::map<Key, std::weak_ptr<const Executable>> remembered;
    thread_local Key key;
    key.assign({serial_, machine_.mesh().cols, ScheduleStore::generation(), std::ssize(inputs)});
    for (const Arrays* arrays : {&inputs, &out}) {
      for (const Array& array : *arrays) {
        key.push_back(array.rank() << 8 | static_cast<int>(array.dtype()));
        key.insert(key.end(), array.shape().begin(), array.shape().end());
        key.insert(key.end(), array.strides().begin(), array.strides().end());
      }
    }
    const auto known = remembered.find(key);
    std::shared_ptr<const Executable> found =
        known == remembered.end() ? nullptr : known->second.lock();
    if (!found) {
      // A signal handler may call a kernel, and so change `key`, while this one compiles.
      const Key own = key;
      found = find_or_build(own, inputs, out);
      if (remembered.size() >= kMostRemembered) remembered.clear();
      remembered[own] = found;
    }
    latest_.store(found.get(), std::memory_order_relaxed);
    return found;
  }

  std::shared_ptr<const Executable> find_or_build(const Key& key, const Arrays& inputs,
                                                  const Arrays& out) {
    constexpr size_t kMostPlans = 512;
    const std::scoped_lock lock(mutex_);
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;

    Problem problem = problem_of(inputs);
    if (!out.empty()) check_out(problem, out);
    for (const Arrays* arrays : {&inputs, &out}) {
      for (const Array& array : *arrays) problem.strides.push_back(plain_strides(array));
    }
    const Backend& current = backend();
    std::shared_ptr<const Executable> built = current.build(planner_.plan(problem, current));
    if (plans_.size() >= kMostPlans) plans_.clear();
    return plans_[key] = std::move(built);
  }

  Algorithm algorithm_;
  Machine machine_;
  ForkSafeMutex mutex_;
  Planner planner_;
  std::shared_ptr<const Backend> backend_;
  std::optional<RankCalls> ranks_;
  std::map<std::map<size_t, size_t>, std::optional<InPlace>> in_place_;
  int64_t serial_ = next_serial();
  std::map<Key, std::shared_ptr<const Executable>> plans_;
  std::atomic<const Executable*> latest_ = nullptr;  ///< Only compared, as it may be gone.
};

Kernel compile(const Algorithm& algorithm, const Machine& machine,
               const std::optional<Schedule>& schedule) {
  return Kernel(std::make_shared<Kernel::State>(algorithm, machine, schedule));
}

Arrays Kernel::operator()(const Arrays& inputs, const Params& params, const Arrays& out) const {
  if (const auto* in_place = state_->in_place(inputs, out)) {
    write_updates(in_place->updates, in_place->kernel(inputs, params), out);
    return out;
  }
  if (RankCalls* ranks = state_->ranks())
    return call_with_whole_arrays(*ranks, inputs, params, out, false).outputs;
  return state_->call(
      inputs, params, out,
      [&](const Executable& executable, const Arrays& outputs, const std::vector<double>& values) {
        executable.run(inputs, outputs, values);
      });
}

Kernel::Profile Kernel::profile(const Arrays& inputs, const Params& params,
                                const Arrays& out) const {
  if (const auto* in_place = state_->in_place(inputs, out)) {
    Profile profile = in_place->kernel.profile(inputs, params);
    write_updates(in_place->updates, std::exchange(profile.outputs, out), out);
    return profile;
  }
  if (RankCalls* ranks = state_->ranks())
    return call_with_whole_arrays(*ranks, inputs, params, out, true);
  Profile profile;
  profile.outputs = state_->call(
      inputs, params, out,
      [&](const Executable& executable, const Arrays& outputs, const std::vector<double>& values) {
        profile.report = executable.profile(inputs, outputs, values);
      });
  return profile;
}

std::vector<Shard> Kernel::on_shards(const std::vector<Shard>& inputs, const Params& params,
                                     const std::vector<Shard>& out) const {
  if (!state_->ranks())
    fail<ValueError>("{}: shards are for the machine mpi; on {}, pass whole arrays",
                     algorithm().name(), machine().name());
  return state_->ranks()->call(inputs, params, out, true).outputs;
}

const Algorithm& Kernel::algorithm() const { return state_->algorithm(); }
const Machine& Kernel::machine() const { return state_->machine(); }
Schedule Kernel::schedule() const { return state_->schedule(); }

}  // namespace kintile
