#include "targets/ttlang/pipes.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace kintile::ttlang {
namespace {

/// Takes the widest rectangle at the first core, as high as it can be. Returns its far corner, plus
/// one.
Coord take_rectangle(std::set<Coord>& cores) {
  const Coord first = *cores.begin();
  Coord end{first.row, first.col};
  while (cores.contains({first.row, end.col})) ++end.col;
  const auto has_row = [&](int row) {
    for (int col = first.col; col < end.col; ++col) {
      if (!cores.contains({row, col})) return false;
    }
    return true;
  };
  for (; has_row(end.row); ++end.row) {
    for (int col = first.col; col < end.col; ++col) cores.erase({end.row, col});
  }
  return end;
}

}  // namespace

bool PipeNet::has_source(Coord core) const {
  return std::ranges::count(routes, core, &Route::source) > 0;
}

bool PipeNet::has_receiver(Coord core) const {
  return std::ranges::any_of(routes, [&](const Route& route) {
    return std::ranges::binary_search(route.receivers, core);
  });
}

std::vector<std::string> PipeNet::pipes() const {
  std::vector<std::string> texts;
  for (const Route& route : routes) {
    for (std::set<Coord> left(route.receivers.begin(), route.receivers.end()); !left.empty();) {
      const Coord first = *left.begin();
      const Coord end = take_rectangle(left);
      texts.push_back(fmt::format(
          "ttl.Pipe(src=({}, {}), dst=({}))", route.source.col, route.source.row,
          route.kind == Route::Kind::Multicast
              ? fmt::format("slice({}, {}), slice({}, {})", first.col, end.col, first.row, end.row)
              : fmt::format("{}, {}", first.col, first.row)));
    }
  }
  return texts;
}

std::vector<PipeNet> sort_into_nets(const std::map<Route, int64_t>& uses) {
  std::vector<std::pair<Route, int64_t>> ranked(uses.begin(), uses.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& use) {
    return use.second * std::ssize(use.first.receivers);
  });
  std::vector<PipeNet> nets;
  for (const auto& use : ranked) {
    const Route& route = use.first;
    auto net = std::ranges::find_if(nets, [&](const PipeNet& other) {
      return other.routes[0].kind == route.kind && !other.has_source(route.source) &&
             std::ranges::none_of(route.receivers,
                                  [&](Coord core) { return other.has_receiver(core); });
    });
    (net == nets.end() ? nets.emplace_back() : *net).routes.push_back(route);
  }
  for (PipeNet& net : nets) std::ranges::sort(net.routes);
  return nets;
}

}  // namespace kintile::ttlang
