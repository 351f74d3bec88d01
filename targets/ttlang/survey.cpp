#include "targets/ttlang/survey.h"

namespace kintile::ttlang {
namespace {

std::string condition_on(const std::vector<Feature>& features,
                         const std::map<Point, bool>& points) {
  std::vector<const Point*> holds, fails;
  for (const auto& [point, value] : points) (value ? holds : fails).push_back(&point);
  return condition_for(features, holds, fails);
}

}  // namespace

Survey::Survey(const StagePlan& stage, const Loops& loops)
    : stage_(stage), loops_(loops), steps_(stage.program.scopes.size()) {
  for (size_t work = 0; work < stage.mapping.tiles.size(); ++work) walk(work);
}

void Survey::walk(size_t work) {
  const Program& program = stage_.program;
  const TileWork& tile = stage_.mapping.tiles[work];
  std::vector<int64_t> steps(stage_.nest.loops.size());
  // Notes that the core runs this step of a scope, and comes to all steps of the loops in it.
  const auto enter = [&](int scope, BoxView box) {
    const auto entry =
        steps_[scope].try_emplace(loops_.point(scope, tile.coords.tile, box, steps), false).first;
    for (int inner = std::exchange(entry->second, true) ? INT32_MAX : scope + 1;
         inner < std::ssize(steps_); ++inner) {
      if (program.scopes[inner].parent != scope) continue;
      const Loop& loop = stage_.nest.loops[program.scopes[inner].loop];
      Steps<int64_t> own = stage_.loops[inner].steps;
      if (own.shards > 1) own.first_shard = stage_.mapping.first_shard(loop, tile.coords);
      Box block(box.begin(), box.end());
      std::vector<int64_t> at = steps;
      for (int64_t& step = at[program.scopes[inner].loop] = 0; step < loops_.trips(inner); ++step) {
        // In whole blocks, as a kernel counts them.
        const Range whole{box[loop.var].begin, round_up(box[loop.var].end, own.size)};
        block[loop.var] = own.block(whole, step);
        steps_[inner].try_emplace(loops_.point(inner, tile.coords.tile, block, at), false);
      }
    }
    return &entry->first;
  };
  for (const WorkItem& item : tile.items) enter(0, item.box);
  Cursor cursor(stage_, tile);
  while (const Instruction* instruction = cursor.next()) {
    std::vector<int> open;
    for (int scope = instruction->scope; scope != kNone; scope = program.scopes[scope].parent) {
      if (scope != 0) steps[program.scopes[scope].loop] = cursor.step_in(scope);
      open.insert(open.begin(), scope);
    }
    const Point* point = nullptr;
    for (const int scope : open) point = enter(scope, cursor.box_in(scope));
    const auto* compute = instruction->as<Compute>();
    if (instruction->as<Load>() || (compute && compute->unmasked))
      visits_[{cursor.position(), work}].emplace_back(point,
                                                      compute && cursor.is_unmasked(*compute));
  }
}

std::string Survey::has_work(Coord grid) const {
  std::map<Point, bool> cores;
  for (int at = 0; at < grid.row * grid.col; ++at)
    cores[Loops::core_point({at / grid.col, at % grid.col})] = false;
  for (const TileWork& work : stage_.mapping.tiles)
    cores[Loops::core_point(work.coords.tile)] = true;
  return condition_on(Loops::core_features(), cores);
}

std::string Survey::cores_where(const std::function<bool(Coord)>& holds) const {
  std::map<Point, bool> cores;
  for (const TileWork& work : stage_.mapping.tiles)
    cores[Loops::core_point(work.coords.tile)] = holds(work.coords.tile);
  return condition_on(Loops::core_features(), cores);
}

std::string Survey::condition_of(const Step& step) const {
  const Instruction& instruction = stage_.program.code[step.position];
  if (const auto* loop = instruction.as<LoopBegin>())
    return condition_on(loops_.features(loop->body), steps_[loop->body]);
  const std::vector<TileWork>& tiles = stage_.mapping.tiles;
  if (step.kind == Step::Kind::IfOwner) {
    return cores_where([&](Coord core) {
      const auto work =
          std::ranges::find(tiles, core, [](const TileWork& own) { return own.coords.tile; });
      return starts_at_zero(work->items[0].box, instruction.first_part_only);
    });
  }
  std::map<Point, bool> points;
  for (size_t work = 0; work < tiles.size(); ++work) {
    const auto visits = visits_.find({step.position, work});
    if (visits == visits_.end()) continue;
    for (const auto& [point, is_unmasked] : visits->second)
      points[*point] = is_unmasked == (step.kind == Step::Kind::IfUnmasked);
  }
  return condition_on(loops_.features(instruction.scope), points);
}

std::vector<const Point*> Survey::points_at(int position, size_t work) const {
  std::vector<const Point*> points;
  if (const auto visits = visits_.find({position, work}); visits != visits_.end()) {
    for (const auto& visit : visits->second) points.push_back(visit.first);
  }
  return points;
}

}  // namespace kintile::ttlang
