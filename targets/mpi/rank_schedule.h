// One rank's part of a Trace, in an order that cannot deadlock.
#pragma once

#include "compiler/trace/trace.h"
#include "targets/mpi/messenger.h"

namespace kintile::mpi {

/// A transfer between ranks, as one of them sees it.
struct Message {
  enum class Kind : uint8_t { Direct, Broadcast, Reduce };

  Kind kind;
  int transfer;
  RankGroup group;
  int root;                  ///< The rank that has the data, or that gets the result.
  bool from_slot = false;    ///< This rank must have packed it before it can start.
  bool from_tensor = false;  ///< This rank reads it from its own memory as it starts.
  bool to_slot = false;
  bool to_tensor = false;
};

struct Step {
  enum class Kind : uint8_t {
    Compute,  ///< `count` tasks in a row.
    Local,    ///< A load, a store or a gather that involves no other rank.
    Pack,
    Start,  ///< At the latest. Starting earlier is safe as long as the order is kept.
    Unpack,
  };

  Kind kind;
  int task = kNone;
  int message = kNone;
  int count = 1;
};

struct RankSchedule {
  std::vector<Message> messages;  ///< In the order in which every rank starts them.
  std::vector<Step> steps;
};

/// `is_whole` tells, by tensor, whether every rank must get all that is stored to it.
///
/// Each rank plays the whole Trace through in the same order, and keeps the steps that are its
/// own. A step thus waits only for what comes earlier in that order.
RankSchedule schedule_rank(const StagePlan& stage, const Trace& trace,
                           const std::vector<bool>& is_whole, int rank);

}  // namespace kintile::mpi
