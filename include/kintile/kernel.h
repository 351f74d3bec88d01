#pragma once

#include <kintile/machine.h>
#include <kintile/report.h>
#include <kintile/schedule.h>

namespace kintile {

/// An argument or a result under MPI: this rank's part of a placed tensor, or else a whole array.
struct Shard {
  Shard(Array whole) : local(std::move(whole)) {}
  Shard(Array part, Shape whole) : local(std::move(part)), whole_shape(std::move(whole)) {}

  Array local;
  std::optional<Shape> whole_shape;
};

/// This process's place in its MPI job, and the number of ranks. Neither waits for other ranks.
int mpi_rank();
int mpi_size();

/// An algorithm, ready to run on a machine at any shape. Threads may share one.
class Kernel {
 public:
  struct Profile {
    std::vector<Array> outputs;
    Report report;
  };

  /// `out` is empty, or has an array to write for each output.
  std::vector<Array> operator()(const std::vector<Array>& inputs, const Params& params = {},
                                const std::vector<Array>& out = {}) const;

  /// The same, with the emulator's report for a mesh and the measured time for the host.
  Profile profile(const std::vector<Array>& inputs, const Params& params = {},
                  const std::vector<Array>& out = {}) const;

  /// A call on the machine "mpi" in which placed tensors may be shards. A placed output is one,
  /// unless `out` has a whole array for it.
  std::vector<Shard> on_shards(const std::vector<Shard>& inputs, const Params& params = {},
                               const std::vector<Shard>& out = {}) const;

  const Algorithm& algorithm() const;
  const Machine& machine() const;
  /// That of the latest call. Before any, the one given, or else the one for the default sizes.
  Schedule schedule() const;

 private:
  class State;
  friend Kernel compile(const Algorithm& algorithm, const Machine& machine,
                        const std::optional<Schedule>& schedule);
  explicit Kernel(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Without a schedule it takes a stored tuning result, or else the default schedule; it never
/// tunes. An empty schedule asks for the default. Code is generated at the first call.
Kernel compile(const Algorithm& algorithm, const Machine& machine = Machine("host"),
               const std::optional<Schedule>& schedule = {});

// These take the schedule as `compile` does. Dims that are left out have their default sizes, and
// the type defaults to the matrix engine's.

/// The cost model's report.
Report estimate(const Algorithm& algorithm, const Machine& machine,
                const std::optional<Schedule>& schedule = {}, const Sizes& sizes = {},
                std::optional<DType> dtype = {});

/// The emulator's report, without data.
Report emulate(const Algorithm& algorithm, const Machine& machine,
               const std::optional<Schedule>& schedule = {}, const Sizes& sizes = {},
               std::optional<DType> dtype = {});

/// The Program as pseudo-code, with notes on what fused and why the rest did not.
std::string lower(const Algorithm& algorithm, const Machine& machine,
                  const std::optional<Schedule>& schedule = {}, const Sizes& sizes = {},
                  std::optional<DType> dtype = {});

/// Writes program.json into a folder, and each block kernel's LLVM IR and assembly. For the host it
/// also writes the whole kernel as NAME.h and NAME.c, which take any sizes. The target is a
/// processor, such as "x86-64", "amx" or "aarch64"; docs/exporting.md lists them all. The
/// targets "triton", for a GPU, and "tt-lang", for Tenstorrent's chips, write NAME.py instead.
void emit(const std::string& folder, const std::string& target, const Algorithm& algorithm,
          const Machine& machine, const std::optional<Schedule>& schedule = {},
          const Sizes& sizes = {}, std::optional<DType> dtype = {});

}  // namespace kintile
