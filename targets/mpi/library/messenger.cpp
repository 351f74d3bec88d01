#include "targets/mpi/messenger.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>

namespace kintile::mpi {
namespace {

/// MPI's own maximum and minimum may drop a NaN.
template <Op kOp>
void keep_extreme(void* incoming, void* accumulators, int* count, MPI_Datatype*) {
  for (int at = 0; at < *count; ++at) {
    const float value = static_cast<const float*>(incoming)[at];
    float& accumulator = static_cast<float*>(accumulators)[at];
    if (std::isnan(value) || (kOp == Op::Maximum ? value > accumulator : value < accumulator))
      accumulator = value;
  }
}

int count_of(Messenger::Bytes data) { return static_cast<int>(data.size()); }

int place_in(const RankGroup& group, int rank) {
  return static_cast<int>(std::ranges::find(group, rank) - group.begin());
}

int granted_thread_level() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level;
}

/// Any thread may ask this, whatever the level.
bool may_call_mpi() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  return is_main != 0 || granted_thread_level() >= MPI_THREAD_SERIALIZED;
}

class MpiMessenger final : public Messenger {
 public:
  MpiMessenger() {
    // The program's own messages can never match those of a copy.
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
    MPI_Op_create(keep_extreme<Op::Maximum>, 1, &float_max_);
    MPI_Op_create(keep_extreme<Op::Minimum>, 1, &float_min_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_threads() const override { return granted_thread_level() > MPI_THREAD_SINGLE; }
  bool allows_this_thread() const override { return may_call_mpi(); }

  void open_group(const RankGroup& group) override {
    const auto [entry, is_new] = groups_.emplace(group, world_);
    if (!is_new || std::ssize(group) == size_) return;
    MPI_Group all{};
    MPI_Group members{};
    MPI_Comm_group(world_, &all);
    MPI_Group_incl(all, static_cast<int>(group.size()), group.data(), &members);
    MPI_Comm_create_group(world_, members, kGroupTag, &entry->second);
    MPI_Group_free(&members);
    MPI_Group_free(&all);
  }

  Request send(Bytes data, int to) override {
    MPI_Isend(data.data(), count_of(data), MPI_BYTE, to, 0, world_, fresh());
    return latest_;
  }

  Request receive(Bytes data, int from) override {
    MPI_Irecv(data.data(), count_of(data), MPI_BYTE, from, 0, world_, fresh());
    return latest_;
  }

  Request broadcast(Bytes data, const RankGroup& group, int root) override {
    MPI_Ibcast(data.data(), count_of(data), MPI_BYTE, place_in(group, root), groups_.at(group),
               fresh());
    return latest_;
  }

  Request reduce(Bytes data, const RankGroup& group, int root, Op op, DType type) override {
    const bool is_real = type == DType::F32;
    const MPI_Op extreme =
        op == Op::Maximum ? (is_real ? float_max_ : MPI_MAX) : (is_real ? float_min_ : MPI_MIN);
    void* own = root == rank_ ? MPI_IN_PLACE : data.data();  // NOLINT(performance-no-int-to-ptr)
    MPI_Ireduce(own, root == rank_ ? data.data() : nullptr, count_of(data) / (is_real ? 4 : 8),
                is_real ? MPI_FLOAT : MPI_INT64_T, op == Op::Add ? MPI_SUM : extreme,
                place_in(group, root), groups_.at(group), fresh());
    return latest_;
  }

  Request all_gather(Bytes data) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data.data(), count_of(data) / size_,
                   MPI_BYTE, world_, fresh());
    return latest_;
  }

  bool test(Request request) override {
    int done = 0;
    MPI_Test(&requests_.at(request), &done, MPI_STATUS_IGNORE);
    if (done != 0) requests_.erase(request);
    return done != 0;
  }

  void release() {
    for (auto& [group, communicator] : groups_) {
      if (communicator != world_) MPI_Comm_free(&communicator);
    }
    MPI_Op_free(&float_max_);
    MPI_Op_free(&float_min_);
    MPI_Comm_free(&world_);
  }

 private:
  static constexpr int kGroupTag = 1;

  MPI_Request* fresh() {
    latest_ = (latest_ + 1) % (1 << 30);
    return &requests_[latest_];
  }

  MPI_Comm world_{};
  int rank_ = 0;
  int size_ = 1;
  MPI_Op float_max_{};
  MPI_Op float_min_{};
  std::map<RankGroup, MPI_Comm> groups_;
  std::map<Request, MPI_Request> requests_;
  Request latest_ = 0;
};

struct Process {
  MpiMessenger* messenger;
  void (*before_end)();
  bool (*may_end)();
  pid_t id = getpid();
};

/// MPI_Finalize runs this first, whoever calls it.
int on_finalize(MPI_Comm, int, void* value, void*) {
  const Process& process = *static_cast<Process*>(value);
  process.before_end();
  process.messenger->release();
  return MPI_SUCCESS;
}

/// A rank that exits without MPI_Finalize makes the launcher end the others.
void at_exit(int status, void* value) {
  const Process& process = *static_cast<Process*>(value);
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0 || getpid() != process.id) return;
  if (status == 0 && process.may_end()) {
    MPI_Finalize();
  } else if (process.messenger->size() > 1) {
    std::fprintf(stderr, "kintile: rank %d exits with status %d, which ends the job\n",
                 process.messenger->rank(), status);
  }
}

}  // namespace

extern "C" Messenger* kintile_open_messenger(void (*before_end)(), bool (*may_end)()) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0) throw std::runtime_error("the program has already ended MPI");
  int level = 0;
  if (started == 0) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  if (!may_call_mpi()) return nullptr;
  static Process process{new MpiMessenger, before_end, may_end};
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, &process);
  if (started == 0) on_exit(at_exit, &process);
  return process.messenger;
}

extern "C" bool kintile_ask_place(Place* place) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started != 0 && ended == 0 && may_call_mpi()) {
    MPI_Comm_rank(MPI_COMM_WORLD, &place->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place->size);
  }
  return started != 0;
}

}  // namespace kintile::mpi
