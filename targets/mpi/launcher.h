// What a rank can learn from mpiexec, and tell it, before MPI has started.
#pragma once

#include <optional>

#include "targets/mpi/messenger.h"

namespace kintile::mpi {

/// From the environment. Empty if no known launcher started this process.
std::optional<Place> launched_place();

bool is_under_open_mpi();

/// False if a shell or another program lies between, and may have started several processes.
bool is_launchers_child();

/// The connection to Hydra, MPICH's launcher. It takes no notice of a process that exits before it
/// has spoken, and leaves the other ranks waiting in MPI_Init.
class Hydra {
 public:
  /// Empty under any other launcher, and once MPI has ended.
  static std::optional<Hydra> find();

  /// Speaks, so that Hydra ends the job when this rank exits without MPI_Finalize.
  void greet() const;

 private:
  explicit Hydra(int socket) : socket_(socket) {}

  int socket_;
};

}  // namespace kintile::mpi
