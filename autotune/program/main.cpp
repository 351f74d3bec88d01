#include <unistd.h>

#include <atomic>
#include <csignal>

#include "autotune/program/graphs.h"
#include "autotune/program/output.h"
#include "autotune/program/request.h"
#include "autotune/program/scaling.h"
#include "dsl/directives.h"
#include "runtime/backends.h"
#include "runtime/planner.h"
#include "runtime/store.h"
#include "support/files.h"
#include "support/interrupt.h"

namespace kintile {
namespace {

enum ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongCall = 2, kInterrupted = 130 };

struct Interrupted {};
std::atomic<bool> interrupted = false;

void check_interrupt() {
  if (interrupted) throw Interrupted();
}

/// One line on a terminal, rewritten in place and wiped at the end.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { show(""); }

  void show(const std::string& text) const {
    if (is_terminal_) std::fprintf(stderr, "\r\033[K%s", text.c_str());
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

Tuned tune_with_status(Request request, const Machine& machine) {
  const StatusLine status;
  request.options.progress = [&](const std::string& text) {
    status.show(mesh_name(machine) + ": " + text);
  };
  return autotune(request.algorithm, machine, request.sizes, request.dtype, request.options);
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail<RunError>("standard output cannot be written");
}

/// A target with limits of its own refuses what no schedule could export.
void check_export(const Request& request, const std::string& target) {
  const Machine& machine = request.machines[0];
  const std::shared_ptr<const Backend> backend = backend_for(machine, target);
  if (!backend->traits().exports_fixed_blocks) return;
  Planner(request.algorithm, request.options.schedule)
      .plan(describe_problem(request.algorithm, machine, request.sizes, request.dtype), *backend);
}

std::string tune_graph_with_status(const Flags& flags) {
  const StatusLine status;
  return tune_graph(flags, [&](const std::string& text) { status.show(text); });
}

void run(int argc, char** argv) {
  const std::optional<Flags> flags = parse_flags(argc, argv);
  if (!flags) return;
  if (flags->list) return print(catalog_text());
  if (names_graph(*flags)) return print(tune_graph_with_status(*flags));
  const Request request = make_request(*flags);
  const bool is_one = request.machines.size() == 1;
  const auto folder_of = [&](const Machine& machine) {
    return is_one ? flags->out : flags->out + "/" + mesh_name(machine);
  };
  const bool writes = !flags->out.empty();
  // A wrong call should not cost a search.
  if (!flags->emit.empty()) check_export(request, flags->emit);
  if (writes) prepare_folder(flags->out);
  std::vector<Tuned> results;
  for (const Machine& machine : request.machines) {
    if (writes) prepare_folder(folder_of(machine));
    const Tuned& tuned = results.emplace_back(tune_with_status(request, machine));
    check_interrupt();
    if (!flags->emit.empty())
      emit(folder_of(machine), flags->emit, request.algorithm, machine, tuned.schedule, tuned.sizes,
           tuned.dtype);
    if (writes) write_files(tuned, folder_of(machine));
    if (flags->json) print(to_json(tuned, machine).dump() + "\n");
  }
  if (writes && !is_one) write_file(flags->out + "/scaling.html", scaling_page(results));
  if (!flags->json) print(is_one ? summary(results[0]) : scaling_text(results));
}

int complain(const char* message, ExitStatus status) {
  std::fprintf(stderr, "autotune: %s\n", message);
  return status;
}

}  // namespace
}  // namespace kintile

int main(int argc, char** argv) {
  using namespace kintile;
  std::signal(SIGINT, [](int) { interrupted = true; });
  set_interrupt_check(check_interrupt);
  try {
    run(argc, argv);
    return kDone;
  } catch (const Interrupted&) {
    return complain("interrupted", kInterrupted);
  } catch (const FitError& error) {
    return complain(error.what(), kFailed);
  } catch (const ValueError& error) {
    return complain(error.what(), kWrongCall);
  } catch (const TypeError& error) {
    return complain(error.what(), kWrongCall);
  } catch (const std::exception& error) {
    return complain(error.what(), kFailed);
  }
}
