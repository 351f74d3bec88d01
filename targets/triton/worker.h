// A Python process that runs modules on the card, for callers that have no PyTorch of their own.
#pragma once

#include <sys/types.h>

#include <mutex>

#include "targets/backend.h"

namespace kintile::triton {

/// Names the interpreter that has PyTorch and Triton, unless KINTILE_PYTHON does.
void set_python(const std::string& path);

class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// For the calls of `time` that follow.
  void keep_inputs(const std::vector<Array>& inputs, const std::vector<double>& params);
  /// As DeviceTimer::time.
  std::vector<double> time(const std::vector<Plan>& plans, double most_seconds);
  /// The outputs go to the card too, so that an element that is never written shows.
  void run(const Plan& plan, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           const std::vector<double>& params);

 private:
  class Channel;

  std::mutex mutex_;
  std::unique_ptr<Channel> channel_;
};

}  // namespace kintile::triton
