#include "targets/ttlang/traffic.h"

#include "targets/ttlang/survey.h"

namespace kintile::ttlang {
namespace {

using Does = Step::Kind;
using Way = Route::Kind;

template <typename Visit>
void for_each_step(const std::vector<Step>& steps, const Visit& visit) {
  for (const Step& step : steps) {
    visit(step);
    for_each_step(step.body, visit);
  }
}

class TrafficFinder {
 public:
  TrafficFinder(const Plan& plan, const StagePlan& stage, const Dataflow& flow, const Loops& loops,
                Buffers& buffers, double spare_bytes, python::Names& names)
      : stage_(stage),
        machine_(plan.machine.spec()),
        flow_(flow),
        loops_(loops),
        buffers_(buffers),
        spare_bytes_(spare_bytes),
        names_(names),
        trace_(make_trace(plan, stage, false)),
        survey_(stage, loops) {}

  Traffic run(Coord grid) {
    traffic_.has_work = survey_.has_work(grid);
    for_each_step(flow_.steps, [&](const Step& step) {
      if (step.kind == Does::Forward) forwarded_.insert(step.position);
      if (step.kind == Does::ReceivePart || step.kind == Does::ReceiveTotal) add_combine(step);
      if (step.has_body() && step.kind <= Does::IfUnmasked)
        traffic_.conditions[{step.kind, step.position}] = survey_.condition_of(step);
    });
    for_each_step(flow_.steps, [&](const Step& step) {
      if (step.kind != Does::Fetch || step.position == kNone) return;
      // The Trace has only the part in range. The host pads the rest, so each core reads its own.
      if (stage_.program.code[step.position].as<Load>()->clipped) return;
      SharedLoad& load = loads_[step.position] = find_routes(step, Way::Multicast);
      if (!suits_multicast(load)) load = find_routes(step, Way::Link);
      if (load.is_out_of_step) load.buffer->blocks = 1;
    });
    choose_nets();
    for (auto& [position, load] : loads_) add_conditions(position, load);
    return std::move(traffic_);
  }

 private:
  /// One core's part in one block.
  struct Visit {
    Coord core;
    const Point* point;
    std::optional<Route> arrives{};
    std::vector<Route> leaves{};
  };
  struct SharedLoad {
    std::string name;
    DataflowBuffer* buffer;
    std::vector<Visit> visits{};
    std::map<Route, int64_t> uses{};
    bool is_out_of_step = false;  ///< The receivers of some multicast are at different slots.
    std::map<Route, int> net_of{};
  };

  int add_net(PipeNet net, const std::string& name) {
    net.name = names_.fresh(name);
    traffic_.nets.push_back(std::move(net));
    return static_cast<int>(traffic_.nets.size()) - 1;
  }

  Route route_of(int source, const std::vector<int>& receivers, Route::Kind kind) const {
    Route route{machine_.coord_of(source), {}, kind};
    for (const int tile : receivers) {
      if (tile != source) route.receivers.push_back(machine_.coord_of(tile));
    }
    std::ranges::sort(route.receivers);
    return route;
  }

  /// Those of the total, or those of the parts: a core's first is at level 0, and so on.
  std::vector<std::set<Route>> combine_routes(int position, bool of_total) const {
    std::vector<std::set<Route>> levels;
    for (const TileTrace& tile : trace_.tiles) {
      size_t level = 0;
      std::set<int> sources;
      for (const Task& task : tile.tasks) {
        if (task.position != position || task.kind != Task::Kind::Receive) continue;
        const Transfer& transfer = trace_.transfers[task.transfer];
        if (!sources.insert(transfer.senders[0]).second) break;
        const bool is_total =
            tile.uses_of(task)[0].buffer == stage_.program.code[position].as<Reduce>()->buffer;
        if (is_total != of_total) continue;
        levels.resize(std::max(levels.size(), level + 1));
        levels[level++].insert(route_of(transfer.senders[0], transfer.receivers,
                                        is_total ? Way::Multicast : Way::Shift));
      }
    }
    return levels;
  }

  void add_combine(const Step& step) {
    const bool of_total = step.kind == Does::ReceiveTotal;
    CombineTraffic& own = traffic_.combines[step.position];
    PipeNet net;
    for (const std::set<Route>& level : combine_routes(step.position, of_total)) {
      const PipeNet part{"", {level.begin(), level.end()}};
      net.routes.insert(net.routes.end(), level.begin(), level.end());
      if (!of_total)
        own.merges.push_back(
            survey_.cores_where([&](Coord core) { return part.has_receiver(core); }));
    }
    if (!net.routes.empty())
      (of_total ? own.down : own.up) = add_net(net, flow_.values[step.value].name + "_pipes");
  }

  /// The first receiver of a block from DRAM reads it, and passes it on in the `shared` way.
  SharedLoad find_routes(const Step& step, Way shared) {
    SharedLoad load{flow_.arrays[step.array].name, &buffers_.list[buffers_.of_value[step.value]]};
    std::map<int, int64_t> slots;  // By transfer.
    for (size_t work = 0; work < stage_.mapping.tiles.size(); ++work) {
      const Coord core = stage_.mapping.tiles[work].coords.tile;
      const int tile = machine_.index_of(core);
      const std::vector<const Point*> points = survey_.points_at(step.position, work);
      int64_t count = 0;
      for (const Task& task : trace_.tiles[tile].tasks) {
        if (task.position != step.position) continue;
        if (task.kind == Task::Kind::Receive) load.visits.push_back({core, points.at(count++)});
        Visit& visit = load.visits.back();
        for (const Route& route : routes_at(trace_.transfers[task.transfer], tile, shared)) {
          if (route.source == core) {
            visit.leaves.push_back(route);
            ++load.uses[route];
            continue;
          }
          visit.arrives = route;
          if (route.kind == Way::Multicast)
            load.is_out_of_step |=
                (slots.emplace(task.transfer, count).first->second - count) % load.buffer->blocks !=
                0;
        }
      }
    }
    return load;
  }

  /// Those of a load's routes that start or end at the tile.
  std::vector<Route> routes_at(const Transfer& transfer, int tile, Way shared) const {
    const std::vector<int>& stops = transfer.receivers;
    if (!transfer.senders.empty() && !forwarded_.contains(transfer.position)) return {};
    if (!transfer.senders.empty()) return {route_of(transfer.senders[0], stops, Way::Shift)};
    if (shared == Way::Multicast && stops.size() > 1) return {route_of(stops[0], stops, shared)};
    std::vector<Route> links;
    const auto own = std::ranges::find(stops, tile);
    if (own != stops.begin()) links.push_back(route_of(own[-1], {tile}, Way::Link));
    if (own + 1 != stops.end()) links.push_back(route_of(tile, {own[1]}, Way::Link));
    return links;
  }

  /// True if each core always gets its blocks by one route. Where masks or uneven parts change the
  /// receivers, a chain serves better, as its links stay the same.
  static bool suits_multicast(const SharedLoad& load) {
    return sort_into_nets(load.uses).size() <= 1;
  }

  /// Makes room in the load's buffer for one more net, if it can.
  bool has_room(const SharedLoad& load, const PipeNet& net) {
    std::map<Coord, int> pipes;
    int most = 1;
    for (const auto& [route, number] : load.net_of) {
      if (route.kind != Way::Shift && route.kind == net.routes[0].kind) return false;
      if (net.has_receiver(route.receivers[0]))
        most = std::max(most, 1 + ++pipes[route.receivers[0]]);
    }
    const double bytes = std::max(most - load.buffer->blocks, 0) * load.buffer->block_bytes();
    if (bytes > spare_bytes_ || std::ssize(traffic_.nets) >= kMostPipeNets) return false;
    spare_bytes_ -= bytes;
    load.buffer->blocks = std::max(load.buffer->blocks, most);
    return true;
  }

  void choose_nets() {
    struct Wanted {
      int64_t blocks;
      SharedLoad* load;
      PipeNet net;
    };
    std::vector<Wanted> wanted;
    for (auto& [position, load] : loads_) {
      for (const PipeNet& net : sort_into_nets(load.uses)) {
        Wanted& one = wanted.emplace_back(Wanted{0, &load, net});
        for (const Route& route : net.routes)
          one.blocks += load.uses.at(route) * std::ssize(route.receivers);
      }
    }
    std::ranges::stable_sort(wanted, std::greater(), &Wanted::blocks);
    for (const auto& [blocks, load, net] : wanted) {
      traffic_.shared_blocks += blocks;
      if (!has_room(*load, net)) {
        traffic_.unshared_blocks += blocks;
        continue;
      }
      constexpr std::array kSuffixes{"_shift", "_chain", "_multicast"};
      const int number =
          add_net(net, load->name + kSuffixes.at(static_cast<size_t>(net.routes[0].kind)));
      for (const Route& route : net.routes) load->net_of[route] = number;
    }
  }

  void add_conditions(int position, const SharedLoad& load) {
    const std::vector<Feature> features = loops_.features(stage_.program.code[position].scope);
    const auto where = [&](const auto& matters, const auto& holds) {
      std::vector<const Point*> yes, no;
      for (const Visit& visit : load.visits) {
        if (matters(visit.core)) (holds(visit) ? yes : no).push_back(visit.point);
      }
      return condition_for(features, yes, no);
    };
    const auto net_of = [&](const std::optional<Route>& route) {
      return route && load.net_of.contains(*route) ? load.net_of.at(*route) : kNone;
    };
    const auto anywhere = [](Coord) { return true; };
    LoadTraffic& own = traffic_.loads[position];
    own.from_dram =
        where(anywhere, [&](const Visit& visit) { return net_of(visit.arrives) == kNone; });
    own.forwards = where(anywhere, [&](const Visit& visit) {
      return std::ranges::any_of(visit.leaves, [&](const Route& route) {
        return route.kind == Way::Shift && net_of(route) != kNone;
      });
    });
    std::set<int> numbers;
    for (const auto& [route, number] : load.net_of) numbers.insert(number);
    // With shifts first, TT-Lang's compiler can see that no cores wait in a cycle.
    std::vector<int> ordered(numbers.begin(), numbers.end());
    std::ranges::stable_partition(
        ordered, [&](int number) { return traffic_.nets[number].routes[0].kind == Way::Shift; });
    for (const int number : ordered) {
      const PipeNet& net = traffic_.nets[number];
      const auto follows_net = [&](const Visit& visit) {
        return (net_of(visit.arrives) != kNone) == net.has_receiver(visit.core);
      };
      if (std::ranges::all_of(load.visits, follows_net))
        own.from_dram = fmt::format("not {}.is_dst()", net.name);
      own.receives.emplace_back(
          number, where([&](Coord core) { return net.has_receiver(core); },
                        [&](const Visit& visit) { return net_of(visit.arrives) == number; }));
      (net.routes[0].kind == Way::Shift ? own.shifts : own.passes_on)
          .emplace_back(number, where([&](Coord core) { return net.has_source(core); },
                                      [&](const Visit& visit) {
                                        return std::ranges::count(visit.leaves, number, net_of) > 0;
                                      }));
    }
  }

  const StagePlan& stage_;
  const MachineSpec& machine_;
  const Dataflow& flow_;
  const Loops& loops_;
  Buffers& buffers_;
  double spare_bytes_;
  python::Names& names_;
  Trace trace_;
  Survey survey_;
  Traffic traffic_;
  std::set<int> forwarded_;
  std::map<int, SharedLoad> loads_;
};

}  // namespace

int combine_nets(const Dataflow& flow) {
  int count = 0;
  for_each_step(flow.steps, [&](const Step& step) {
    count += step.kind == Does::ReceivePart || step.kind == Does::ReceiveTotal ? 1 : 0;
  });
  return count;
}

Traffic derive_traffic(const Plan& plan, const StagePlan& stage, const Dataflow& flow,
                       const Loops& loops, Coord grid, Buffers& buffers, double spare_bytes,
                       python::Names& names) {
  return TrafficFinder(plan, stage, flow, loops, buffers, spare_bytes, names).run(grid);
}

}  // namespace kintile::ttlang
