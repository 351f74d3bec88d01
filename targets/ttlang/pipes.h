// Sorts the ways that blocks take between cores into pipe nets.
#pragma once

#include <kintile/machine.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kintile::ttlang {

/// The way of one block. A multicast has a pipe for each rectangle of its receivers.
struct Route {
  enum class Kind : uint8_t {
    Shift,  ///< From the writer to one core, as each part of a combine goes too.
    Link,   ///< From the reader to the next core that shares the block.
    Multicast,
  };

  Coord source;
  std::vector<Coord> receivers;  ///< Sorted.
  Kind kind;

  auto operator<=>(const Route&) const = default;
};

/// A core that uses a net uses all of its routes in it.
struct PipeNet {
  std::string name;
  std::vector<Route> routes;

  bool has_source(Coord core) const;
  bool has_receiver(Coord core) const;
  /// Each as "ttl.Pipe(...)".
  std::vector<std::string> pipes() const;
};

/// Nets in which a core sends on one route at most, and receives on one. Those with the most used
/// routes come first.
std::vector<PipeNet> sort_into_nets(const std::map<Route, int64_t>& uses);

}  // namespace kintile::ttlang
