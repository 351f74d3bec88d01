// This process's place in an MPI job, and the checks that keep its ranks in step.
#pragma once

#include <exception>
#include <mutex>
#include <string>

#include "targets/mpi/messenger.h"

namespace kintile::mpi {

class Job {
 public:
  /// Starts MPI the first time.
  static Job& get();

  Messenger& messenger() const { return *messenger_; }
  /// How many may work on a call.
  int threads() const;
  /// To be held throughout a call.
  std::unique_lock<std::mutex> take_turn();

  /// Every rank says what it is about to do, or how it has failed. Unless all say the same, each
  /// throws an error that names the rank at fault.
  void agree(const std::string& intent, const std::exception_ptr& failure);

  /// Leaves the core to others if it takes long, since ranks may outnumber cores.
  void wait(Messenger::Request request, bool may_interrupt = false);

 private:
  enum class Stance : char { Calls = 1, Fails, Leaves };
  struct Statement {
    Stance stance;
    std::string text;

    bool operator==(const Statement&) const = default;
  };

  Job();
  /// By rank. Empty if all are the same.
  std::vector<Statement> exchange(const Statement& own);
  /// Answers the others' calls until they have left too.
  void leave();

  Messenger* messenger_;
  std::mutex mutex_;
  std::string gathered_;  ///< MPI may still write to it after an interrupt.
  bool has_ended_ = false;
  bool is_broken_ = false;  ///< An exchange was cut short, so no other can follow.
};

}  // namespace kintile::mpi
