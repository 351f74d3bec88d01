// All that the executor needs of MPI. The one implementation is in a library of its own, which is
// loaded at the first call, so that the core links no MPI.
#pragma once

#include <span>
#include <vector>

#include "dsl/scalar.h"

namespace kintile::mpi {

/// Ranks, in rising order.
using RankGroup = std::vector<int>;

struct Place {
  int rank;
  int size;
};

/// No call blocks but `open_group`. Ranks must start what they share in the same order.
class Messenger {
 public:
  using Request = int;
  using Bytes = std::span<char>;

  Messenger() = default;
  Messenger(const Messenger&) = delete;
  Messenger& operator=(const Messenger&) = delete;
  virtual ~Messenger() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// False if MPI was started for a process with only one thread.
  virtual bool allows_threads() const = 0;
  /// False if only another thread, the one that started MPI, may call it.
  virtual bool allows_this_thread() const = 0;
  /// Its members call it before their first collective.
  virtual void open_group(const RankGroup& group) = 0;

  virtual Request send(Bytes data, int to) = 0;
  virtual Request receive(Bytes data, int from) = 0;
  virtual Request broadcast(Bytes data, const RankGroup& group, int root) = 0;
  /// Of f32 or int64. The root's own part is in `data`, and the result takes its place.
  virtual Request reduce(Bytes data, const RankGroup& group, int root, Op op, DType type) = 0;
  /// Over all ranks. Each has filled its own part of `data`.
  virtual Request all_gather(Bytes data) = 0;
  /// Also moves every other request on. A request that is done must not be tested again.
  virtual bool test(Request request) = 0;
};

/// Starts MPI unless the program has. `before_end` runs when MPI is about to end; at the exit of a
/// process, MPI ends only if `may_end()`. Null if this thread may not call MPI. Throws
/// std::runtime_error.
using OpenMessenger = Messenger* (*)(void (*before_end)(), bool (*may_end)());
inline constexpr const char* kOpenMessengerSymbol = "kintile_open_messenger";

/// Starts nothing, and waits for no other rank. Leaves `place` alone unless MPI is running, and
/// returns whether it has ever been started.
using AskPlace = bool (*)(Place* place);
inline constexpr const char* kAskPlaceSymbol = "kintile_ask_place";

}  // namespace kintile::mpi
