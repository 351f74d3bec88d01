#include "targets/triton/worker.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "dsl/arrays.h"
#include "machine/gpu.h"
#include "support/interrupt.h"
#include "support/json.h"
#include "support/vectors.h"
#include "targets/triton/helpers.h"
#include "targets/triton/module.h"
#include "targets/triton/names.h"

namespace kintile::triton {
namespace {

std::string& default_python() {
  static std::string path = "python3";
  return path;
}

Json describe(const std::vector<Array>& arrays) {
  Json list = Json::array();
  for (const Array& array : arrays)
    list.push_back({{"shape", array.shape()}, {"type", torch_type(array.dtype())}});
  return list;
}

/// JSON has no infinity.
Json exact_texts(const std::vector<double>& values) {
  Json list = Json::array();
  for (const double value : values) list.push_back(fmt::format("{}", value));
  return list;
}

size_t bytes_in(const Array& array) { return array.size() * element_bytes(array.dtype()); }

}  // namespace

/// The process, and a socket on its standard input. A message is its length and its JSON, and then
/// the elements of its arrays.
class Worker::Channel {
 public:
  Channel() {
    const char* chosen = std::getenv("KINTILE_PYTHON");
    python_ = chosen && *chosen != 0 ? chosen : default_python();
    const std::string number = std::to_string(current_gpu_number());
    const std::array<const char*, 6> arguments{python_.c_str(), "-P",           "-c",
                                               worker_text(),   number.c_str(), nullptr};
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      fail<RunError>("no socket can be made for the GPU's process: {}", std::strerror(errno));
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);
    const int error = posix_spawnp(&child_, arguments[0], &streams, nullptr,
                                   const_cast<char* const*>(arguments.data()), environ);
    posix_spawn_file_actions_destroy(&streams);
    close(ends[1]);
    socket_ = ends[0];
    if (error == 0) return;
    close(socket_);
    fail<RunError>("{} cannot be started ({}); set KINTILE_PYTHON to a Python that has Triton",
                   python_, std::strerror(error));
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    close(socket_);
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  Json ask(const Json& request, const std::vector<Array>& arrays) {
    // After an interrupt, the two sides would be out of step.
    if (std::exchange(is_asking_, true)) fail<RunError>("an earlier call to the GPU was cut short");
    std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace);
    uint64_t length = text.size();
    transfer(POLLOUT, &length, sizeof length);
    transfer(POLLOUT, text.data(), length);
    for (const Array& array : arrays) {
      const Array dense = Array::empty(array.dtype(), array.shape());
      copy_elements(array, dense);
      transfer(POLLOUT, dense.raw_data(), bytes_in(dense));
    }
    transfer(POLLIN, &length, sizeof length);
    text.resize(length);
    transfer(POLLIN, text.data(), length);
    is_asking_ = false;
    const Json reply = Json::parse(text);
    if (reply.contains("error"))
      fail<RunError>("on the GPU: {}", reply["error"].get<std::string>());
    return reply["result"];
  }

  void receive(const std::vector<Array>& arrays) {
    is_asking_ = true;
    for (const Array& array : arrays) {
      const Array dense = Array::empty(array.dtype(), array.shape());
      transfer(POLLIN, dense.raw_data(), bytes_in(dense));
      copy_elements(dense, array);
    }
    is_asking_ = false;
  }

 private:
  void transfer(int16_t direction, void* data, size_t bytes) const {
    constexpr int kMillisecondsBetweenPolls = 50;
    for (auto* at = static_cast<char*>(data); bytes > 0;) {
      poll_interrupt();
      pollfd ready{socket_, direction, 0};
      if (poll(&ready, 1, kMillisecondsBetweenPolls) <= 0) continue;
      const ssize_t done = direction == POLLIN
                               ? recv(socket_, at, bytes, MSG_DONTWAIT)
                               : send(socket_, at, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (done < 0 && (errno == EAGAIN || errno == EINTR)) continue;
      if (done <= 0) {
        poll_interrupt();
        fail<RunError>(
            "{} ended while it ran kernels on the GPU; it needs PyTorch and Triton, as "
            "pip install 'kintile[triton]' gives, or else set KINTILE_PYTHON",
            python_);
      }
      at += done;
      bytes -= done;
    }
  }

  std::string python_;
  pid_t child_ = 0;
  int socket_ = -1;
  bool is_asking_ = false;
};

void set_python(const std::string& path) { default_python() = path; }

Worker::Worker() : channel_(std::make_unique<Channel>()) {}
Worker::~Worker() = default;

void Worker::keep_inputs(const std::vector<Array>& inputs, const std::vector<double>& params) {
  const std::scoped_lock lock(mutex_);
  channel_->ask({{"do", "keep"}, {"arrays", describe(inputs)}, {"params", exact_texts(params)}},
                inputs);
}

std::vector<double> Worker::time(const std::vector<Plan>& plans, double most_seconds) {
  Json modules = Json::array();
  for (const Plan& plan : plans) modules.push_back(print_module(plan).text);
  const std::scoped_lock lock(mutex_);
  const Json times = channel_->ask(
      {{"do", "time"}, {"arrays", Json::array()}, {"modules", modules}, {"seconds", most_seconds}},
      {});
  std::vector<double> seconds;
  for (const Json& one : times) seconds.push_back(one.is_null() ? inf : one.get<double>());
  return seconds;
}

void Worker::run(const Plan& plan, const std::vector<Array>& inputs,
                 const std::vector<Array>& outputs, const std::vector<double>& params) {
  const std::vector<Array> arrays = joined(inputs, outputs);
  const std::scoped_lock lock(mutex_);
  channel_->ask({{"do", "run"},
                 {"arrays", describe(arrays)},
                 {"module", print_module(plan).text},
                 {"inputs", inputs.size()},
                 {"params", exact_texts(params)}},
                arrays);
  channel_->receive(outputs);
}

}  // namespace kintile::triton
