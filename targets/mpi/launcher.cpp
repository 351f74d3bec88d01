#include "targets/mpi/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstring>
#include <fstream>

#include "support/text.h"

namespace kintile::mpi {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int number = 0;
  if (!text || std::from_chars(text, text + std::strlen(text), number).ec != std::errc()) return {};
  return number;
}

}  // namespace

std::optional<Place> launched_place() {
  for (const auto& [rank_name, size_name] : {std::pair{"PMI_RANK", "PMI_SIZE"},
                                             {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                             {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    const std::optional<int> rank = number_in(rank_name);
    const std::optional<int> size = number_in(size_name);
    if (rank && size) return Place{*rank, *size};
  }
  return {};
}

bool is_under_open_mpi() { return number_in("OMPI_COMM_WORLD_RANK").has_value(); }

bool is_launchers_child() {
  // Only the launcher itself lacks the variable that it sets.
  std::ifstream environment(fmt::format("/proc/{}/environ", getppid()));
  bool is_readable = false;
  for (std::string entry; std::getline(environment, entry, '\0'); is_readable = true) {
    if (entry.starts_with("PMI_RANK=") || entry.starts_with("OMPI_COMM_WORLD_RANK=")) return false;
  }
  return is_readable && getppid() != 1;
}

std::optional<Hydra> Hydra::find() {
  // A rank's children inherit the variable, and in them the number may be that of any other file.
  const std::optional<int> socket = number_in("PMI_FD");
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (!socket || getsockopt(*socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) return {};
  std::string program;
  std::ifstream(fmt::format("/proc/{}/comm", peer.pid)) >> program;
  if (program != "hydra_pmi_proxy") return {};
  return Hydra(*socket);
}

void Hydra::greet() const {
  // The first line of the PMI protocol. MPI_Init would send it too, but then wait for every rank.
  constexpr std::string_view kGreeting = "cmd=init pmi_version=1 pmi_subversion=1\n";
  std::array<char, 256> answer{};
  if (send(socket_, kGreeting.data(), kGreeting.size(), MSG_NOSIGNAL) > 0)
    recv(socket_, answer.data(), answer.size(), 0);
}

}  // namespace kintile::mpi
