#include "targets/mpi/job.h"

#include <dlfcn.h>
#include <kintile/errors.h>
#include <kintile/kernel.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

#include "support/cache_dir.h"
#include "support/files.h"
#include "support/fork_safe_mutex.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/text.h"
#include "support/threads.h"
#include "targets/mpi/launcher.h"

namespace kintile::mpi {
namespace {

void* load_library() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_library), &own);
  const std::filesystem::path path =
      std::filesystem::path(own.dli_fname).replace_filename("libkintile_mpi.so");
  if (!std::filesystem::exists(path))
    fail<RunError>(
        "this Kintile was built without MPI; install MPICH or Open MPI with its headers, and build "
        "it again");
  // Open MPI's own plugins look for its symbols among the global ones.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!library) fail<RunError>("MPI cannot be loaded: {}", dlerror());
  return library;
}

template <typename Function>
Function from_library(const char* symbol) {
  static void* const library = load_library();
  return reinterpret_cast<Function>(dlsym(library, symbol));
}

[[noreturn]] void refuse_thread() {
  fail<RunError>(
      "MPI has granted less than MPI_THREAD_SERIALIZED, so kernels on ranks must be called from "
      "the thread that started it");
}

std::atomic<bool> has_asked_place = false;

/// For a rank that exits before anything has started MPI, while the others may wait for it.
void leave_unstarted(int status, void*) {
  static bool has_run = false;
  if (std::exchange(has_run, true) || fork_depth() != 0) return;
  const std::optional<Hydra> hydra = Hydra::find();
  std::optional<Place> place = launched_place();
  if (!place || place->size == 1 || !(hydra || is_under_open_mpi())) return;
  try {
    if (from_library<AskPlace>(kAskPlaceSymbol)(&*place)) return;
    if (status == 0) {
      // Each MPI starts only under its own launcher. It then ends as it does at any exit, and the
      // others learn that this rank has left.
      const bool has_open_mpi = from_library<void*>("ompi_mpi_comm_world") != nullptr;
      if (has_open_mpi != hydra.has_value() && (has_asked_place || is_launchers_child()))
        Job::get();
    } else if (hydra) {
      fmt::print(stderr, "kintile: rank {} exits with status {}, which ends the job\n", place->rank,
                 status);
      hydra->greet();
    }
  } catch (const std::exception&) {
    // Without MPI, no rank is waiting.
  }
}

[[maybe_unused]] const int registered = on_exit(leave_unstarted, nullptr);

Place own_place() {
  Place place = launched_place().value_or(Place{0, 0});
  const bool has_started = from_library<AskPlace>(kAskPlaceSymbol)(&place);
  if (!has_started && fork_depth() == 0 && !has_asked_place.exchange(true)) {
    // Handlers run in reverse, so this one comes before any that loading MPI has added.
    on_exit(leave_unstarted, nullptr);
    if (const std::optional<Hydra> hydra = Hydra::find(); hydra && place.size > 1) hydra->greet();
  }
  if (place.size > 0) return place;
  return {Job::get().messenger().rank(), Job::get().messenger().size()};
}

std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it was interrupted";
  }
}

/// As the first of these types that it has; any other goes on as it is.
template <typename Kind, typename... Others>
[[noreturn]] void rethrow_with_rank(const std::exception_ptr& failure, int rank) {
  try {
    std::rethrow_exception(failure);
  } catch (const Kind& error) {
    fail<Kind>("rank {}: {}", rank, error.what());
  } catch (...) {
    if constexpr (sizeof...(Others) > 0) rethrow_with_rank<Others...>(failure, rank);
    throw;
  }
}

}  // namespace

Job::Job()
    : messenger_(from_library<OpenMessenger>(kOpenMessengerSymbol)(
          [] { get().leave(); }, [] { return !get().is_broken_; })) {
  if (!messenger_) refuse_thread();
  if (threads() < thread_count()) {
    warn(fmt::format(
        "MPI has granted only MPI_THREAD_SINGLE, so rank {} works on one thread; start MPI with "
        "MPI_Init_thread and MPI_THREAD_FUNNELED or more",
        messenger_->rank()));
  }
}

Job& Job::get() {
  static const int forks_before = fork_depth();
  if (fork_depth() != forks_before)
    fail<RunError>("a forked child is not a rank of its parent's MPI job");
  static Job* job = new Job;  // It is needed after static destructors have run.
  return *job;
}

int Job::threads() const { return messenger_->allows_threads() ? thread_count() : 1; }

std::unique_lock<std::mutex> Job::take_turn() {
  std::unique_lock lock(mutex_);
  if (has_ended_) fail<RunError>("the program has already ended MPI");
  if (!messenger_->allows_this_thread()) refuse_thread();
  if (is_broken_)
    fail<RunError>("rank {} was interrupted while it waited for the others, and cannot rejoin them",
                   messenger_->rank());
  return lock;
}

void Job::wait(Messenger::Request request, bool may_interrupt) {
  constexpr double kEagerSeconds = 0.02;
  for (const Stopwatch watch; !messenger_->test(request);) {
    if (watch.seconds() < kEagerSeconds) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    if (may_interrupt) poll_interrupt();
  }
}

std::vector<Job::Statement> Job::exchange(const Statement& own) {
  constexpr size_t kDigestBytes = 33;
  constexpr size_t kTextBytes = 2048;
  const auto gather = [&](std::string text, size_t bytes) {
    text.resize(bytes);
    gathered_.resize(bytes * messenger_->size());
    gathered_.replace(bytes * messenger_->rank(), bytes, text);
    is_broken_ = true;
    wait(messenger_->all_gather(gathered_), own.stance == Stance::Calls);
    is_broken_ = false;
    std::vector<Statement> statements;
    for (size_t at = 0; at < gathered_.size(); at += bytes)
      statements.push_back(
          {static_cast<Stance>(gathered_[at]), gathered_.substr(at + 1, bytes - 1)});
    return statements;
  };
  const std::string stance(1, static_cast<char>(own.stance));
  const std::vector<Statement> digests = gather(stance + fingerprint(own.text), kDigestBytes);
  if (std::ranges::count(digests, digests[0]) == std::ssize(digests)) return {};
  std::vector<Statement> statements = gather(stance + own.text, kTextBytes);
  for (Statement& statement : statements) std::erase(statement.text, '\0');
  return statements;
}

void Job::agree(const std::string& intent, const std::exception_ptr& failure) {
  const std::vector<Statement> all = exchange(
      failure ? Statement{Stance::Fails, message_of(failure)} : Statement{Stance::Calls, intent});
  if (failure)
    rethrow_with_rank<FitError, ScheduleError, ValueError, TypeError, IndexError, RunError>(
        failure, messenger_->rank());
  if (all.empty()) return;
  const auto rank_of = [&](auto found) { return found - all.begin(); };
  if (const auto failed = std::ranges::find(all, Stance::Fails, &Statement::stance);
      failed != all.end())
    fail<RunError>("rank {} failed: {}", rank_of(failed), failed->text);
  if (const auto left = std::ranges::find(all, Stance::Leaves, &Statement::stance);
      left != all.end())
    fail<RunError>("rank {} has ended without making this call", rank_of(left));
  const auto company = [&](const Statement& statement) {
    return std::ranges::count(all, statement);
  };
  const auto usual = std::ranges::max_element(all, {}, company);
  const auto odd =
      std::ranges::find_if(all, [&](const Statement& other) { return other != *usual; });
  if (odd == all.end()) fail<ValueError>("the ranks make different calls of {}", usual->text);
  fail<ValueError>(
      "rank {0} does not make the same call as rank {2}\n  rank {0}: {1}\n  rank {2}: {3}",
      rank_of(odd), odd->text, rank_of(usual), usual->text);
}

void Job::leave() {
  while (!is_broken_ && !exchange({Stance::Leaves, ""}).empty()) {
  }
  has_ended_ = true;
}

}  // namespace kintile::mpi

namespace kintile {

int mpi_rank() { return mpi::own_place().rank; }
int mpi_size() { return mpi::own_place().size; }

}  // namespace kintile
