#pragma once

#include <kintile/kernel.h>

#include "targets/executable.h"
#include "targets/mpi/rank_program.h"

namespace kintile {

/// The calls of one kernel on MPI ranks: their checks, their memory, and their plans.
class RankCalls {
 public:
  struct Result {
    std::vector<Shard> outputs;
    std::shared_ptr<const Executable> executable;
    double seconds;
  };
  using Find = std::function<std::shared_ptr<const Executable>(const std::vector<Array>& inputs)>;

  RankCalls(Algorithm algorithm, Machine machine, Find find)
      : algorithm_(std::move(algorithm)), machine_(std::move(machine)), find_(std::move(find)) {}

  /// With `as_shards`, a placed output that `out` does not give is made as a shard.
  Result call(const std::vector<Shard>& inputs, const Params& params, const std::vector<Shard>& out,
              bool as_shards);

 private:
  struct Prepared;
  Prepared prepare(const std::vector<Shard>& inputs, const Params& params,
                   const std::vector<Shard>& out, bool as_shards, int rank, int threads);

  struct Known {
    std::vector<mpi::RankProgram> programs;  ///< By stage.
    std::string description;
  };

  Algorithm algorithm_;
  Machine machine_;
  Find find_;
  /// By the Plan, the tensors that every rank holds whole, and the number of threads.
  std::map<std::tuple<std::shared_ptr<const Executable>, std::vector<bool>, int>, Known> known_;
};

}  // namespace kintile
