#include "targets/ttlang/loops.h"

#include <numeric>

#include "compiler/distribute/fixed_blocks.h"

namespace kintile::ttlang {
namespace {

using python::Writer;

constexpr std::array kPositions{"group", "row", "col", "rank"};

std::string position_of(Axis axis) { return kPositions.at(static_cast<size_t>(axis)); }

/// `text * factor`, and so on, without steps that change nothing.
std::string with(const std::string& text, const char* op, int64_t number) {
  if (number == 1 || text == "0") return text;
  return number == 0 ? "0" : fmt::format("{} {} {}", text, op, number);
}

std::string sum_of(std::vector<std::string> terms) {
  std::erase(terms, "0");
  return terms.empty() ? "0" : join(terms, " + ");
}

/// `text % size`, if the text may reach `limit`.
std::string within(const std::string& text, int64_t size, int64_t limit) {
  return size >= limit ? text : size == 1 ? "0" : fmt::format("{} % {}", text, size);
}

/// `min(part, spare)`, for a part of at most `parts`. TT-Lang has no min.
std::string at_most(const std::string& part, const std::string& spare, int64_t parts) {
  return fmt::format("{0} - ({0} - {1}) * (({0} + {2} - {1}) // {3})", part, spare, parts - 1,
                     parts);
}

/// Where `part` starts, of `parts` nearly equal runs of `count`; see `even_part`.
std::string edge_of(const std::string& part, int64_t count, int64_t parts) {
  const int64_t spare = count % parts;
  return sum_of({with(part, "*", count / parts),
                 spare == 0 ? "0" : at_most(part, std::to_string(spare), parts)});
}

/// A loop of one step, for a value that conditions read. TT-Lang's compiler checks pipes under a
/// test of the core's place, or of loops' counters, but refuses a test that mixes the two.
int open_counter(Writer& code, const std::string& name, const std::string& value) {
  code.define(name + "_at", value);
  code.open(fmt::format("for {0} in range({0}_at, {0}_at + 1)", name));
  return 1;
}

VarSet masked_vars(const Program& program) {
  VarSet vars = 0;
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (compute && compute->unmasked) vars |= program.graph[compute->unmasked->when].free;
    const auto* loop = instruction.as<LoopBegin>();
    if (loop && loop->fully_masked != kNone) vars |= program.graph[loop->fully_masked].free;
  }
  return vars;
}

}  // namespace

Loops::Loops(const MappedStage& stage, python::Names& names)
    : stage_(stage),
      blocks_(stage.mapping.fixed_blocks),
      trips_(blocks_.size(), 1),
      masked_(masked_vars(stage.program)),
      tested_(masked_) {
  for (const Loop& loop : stage.nest.loops)
    trips_[loop.var] = stage.mapping.steps_of(loop).count(stage.mapping.spans[loop.var]);
  for (int var = 0; var < std::ssize(blocks_); ++var) {
    const std::string& name = stage.program.graph.vars[var].name;
    const std::string block = names.fresh(name);
    const std::string first = !has(stage.nest.distributed, var) || block_count(var) == 1 ? "0"
                              : trips_[var] == 1                                         ? block
                                                 : names.fresh(name + "_first");
    vars_.push_back({block, first, names.fresh(name + "_last"), names.fresh(name + "_step"),
                     names.fresh(name + "_shard")});
  }
  for (const Split& split : stage.mapping.splits)
    split_names_.push_back(
        names.fresh(join_as(split.vars, [&](int var) { return vars_[var].block; }, "_") + "_part"));
  for (const Split& split : stage.mapping.splits)
    tested_ |=
        deals_single_blocks(stage.program.graph, split, stage.source.reduced) ? split.set : 0;
  // Names that are made from those.
  for (const VarNames& own : vars_) {
    for (const std::string& name : {own.block, own.first}) names.fresh(name + "_at");
  }
  for (const std::string& part : split_names_) {
    for (const char* suffix : {"_from", "_to", "_turn", "_item", "_item_at"})
      names.fresh(part + suffix);
  }
}

int64_t Loops::block_count(int var) const {
  return ceil_div(stage_.program.graph.vars[var].size, blocks_[var]);
}

int64_t Loops::trips(int scope) const { return trips_[loop_of(scope).var]; }

std::string Loops::block_of(int var, int scope) const {
  const bool moves = trips_[var] > 1 && stage_.program.scopes[scope].innermost[var] != kNone;
  return block_count(var) == 1 ? "0" : moves ? vars_[var].block : vars_[var].first;
}

/// As `make_grid` has them on a mesh with no dead tile.
void Loops::define_positions(Writer& code) const {
  const Grid& grid = stage_.mapping.grid;
  const Mesh mesh = stage_.machine.mesh;
  const int rows = grid.count(Rows);
  const int cols = grid.count(Cols);
  const std::string row = within("y", rows, mesh.rows);
  const std::string col = within("x", cols, mesh.cols);
  code.define(
      "group",
      sum_of({2 * rows > mesh.rows ? "0" : with(with("y", "//", rows), "*", mesh.cols / cols),
              2 * cols > mesh.cols ? "0" : with("x", "//", cols)}));
  code.define("row", row);
  code.define("col", col);
  code.define("rank", sum_of({with(row, "*", cols), col,
                              cols == 1 || mesh.rows == 1
                                  ? "0"
                                  : fmt::format("y % 2 * ({} - 2 * ({}))", cols - 1, col)}));
  for (const Axis axis : {Rows, Cols, Tiles}) {
    const auto rotates = [&](const Loop& loop) {
      return std::ranges::count(loop.rotation, axis) > 0;
    };
    if (grid.count(axis) < 3 || std::ranges::none_of(stage_.nest.loops, rotates)) continue;
    code.define(position_of(axis), fmt::format("{0} // 2 + {0} % 2 * ({1} - {0})",
                                               position_of(axis), grid.count(axis)));
  }
}

int Loops::open_split(Writer& code, size_t at) const {
  const Split& split = stage_.mapping.splits[at];
  std::vector<int> vars = split.vars;
  std::erase_if(vars, [&](int var) { return block_count(var) == 1; });
  if (vars.empty()) return 0;
  const std::string& part = split_names_[at];
  const int64_t positions = ceil_div(stage_.mapping.grid.count(split.axis), split.stride);
  code.define(part,
              within(with(position_of(split.axis), "//", split.stride), split.parts, positions));
  int64_t count = 1;
  for (const int var : vars) count *= block_count(var);
  const VarNames& only = vars_[vars[0]];
  const Loop* loop = stage_.nest.first_loop(vars[0]);
  if (!deals_single_blocks(stage_.program.graph, split, stage_.source.reduced)) {
    if (loop && !loop->rotation.empty())
      code.define(only.last, edge_of("(" + part + " + 1)", count, split.parts));
    return set_block(code, vars[0], only.first,
                     loop && loop->block_cyclic ? part : edge_of(part, count, split.parts));
  }
  const std::string item = part + "_item";
  int opened = 1;
  if (split.zigzags) {
    code.open(fmt::format("for {}_turn in range({})", part, ceil_div(count, split.parts)));
    opened += open_counter(code, item,
                           fmt::format("{0}_turn * {1} + {0} + {0}_turn % 2 * ({2} - 2 * {0})",
                                       part, split.parts, split.parts - 1));
    code.open(fmt::format("if {} < {}", item, count));
    ++opened;
  } else if (split.cyclic) {
    code.open(fmt::format("for {} in range({}, {}, {})", item, part, count, split.parts));
  } else {
    code.define(part + "_from", edge_of(part, count, split.parts));
    code.define(part + "_to", edge_of("(" + part + " + 1)", count, split.parts));
    code.open(fmt::format("for {0} in range({1}_from, {1}_to)", item, part));
  }
  for (int64_t inner = count; const int var : vars) {
    inner /= block_count(var);
    code.define(vars_[var].first, within(with(item, "//", inner), block_count(var), count / inner));
    code.define(vars_[var].last, vars_[var].first + " + 1");
  }
  return opened;
}

int Loops::open_items(Writer& code) const {
  define_positions(code);
  int opened = 0;
  for (size_t at = 0; at < split_names_.size(); ++at) opened += open_split(code, at);
  return opened;
}

int Loops::open_loop(Writer& code, int scope) const {
  const Loop& loop = loop_of(scope);
  const VarNames& own = vars_[loop.var];
  if (trips(scope) == 1) return 0;
  const Steps<int64_t> steps = stage_.mapping.steps_of(loop);
  code.open(fmt::format("for {} in range({})", own.step, trips(scope)));
  if (steps.shards == 1) {
    code.define(own.block, sum_of({own.first, with(own.step, "*", steps.cyclic_parts)}));
    return 1;
  }
  code.define(own.shard, fmt::format("({} + {}) % {}", own.step,
                                     join_as(loop.rotation, position_of, " + "), steps.shards));
  const bool is_whole = own.first == "0";
  const auto of_length = [&](const char* op) {
    return fmt::format("(({} - {}) {} {})", own.last, own.first, op, steps.shards);
  };
  const std::string round = trips(scope) == steps.shards ? "0" : with(own.step, "//", steps.shards);
  const std::string before = is_whole
                                 ? edge_of(own.shard, block_count(loop.var), steps.shards)
                                 : fmt::format("{} * {} + {}", own.shard, of_length("//"),
                                               at_most(own.shard, of_length("%"), steps.shards));
  return 1 + set_block(code, loop.var, own.block, sum_of({own.first, before, round}));
}

int Loops::set_block(Writer& code, int var, const std::string& name,
                     const std::string& value) const {
  if (has(tested_, var)) return open_counter(code, name, value);
  code.define(name, value);
  return 0;
}

std::vector<Feature> Loops::core_features() { return {{"x"}, {"y"}}; }

Point Loops::core_point(Coord core) { return {core.col, core.row}; }

template <typename Visit>
void Loops::for_each_feature(int scope, Visit visit) const {
  const std::vector<int>& innermost = stage_.program.scopes[scope].innermost;
  VarSet known = 0;
  for (int var = 0; var < std::ssize(vars_); ++var) {
    if (has(tested_, var) && block_of(var, scope) != "0") known |= bit(var);
    if (innermost[var] != kNone && trips_[var] > 1) visit(Term{}, Term{}, innermost[var]);
  }
  for (const int var : Members{known}) visit(Term{var, 1}, Term{}, kNone);
  // Masks go by the distance between two blocks.
  for (const int a : Members{known & masked_}) {
    for (const int b : Members{known & masked_ & (bit(a) - 1)}) {
      const int64_t unit = std::gcd(blocks_[a], blocks_[b]);
      visit(Term{a, blocks_[a] / unit}, Term{b, blocks_[b] / unit}, kNone);
    }
  }
}

std::vector<Feature> Loops::features(int scope) const {
  std::vector<Feature> all = core_features();
  const auto text_of = [&](Term term) {
    return term.var == kNone ? "" : with(block_of(term.var, scope), "*", term.factor);
  };
  for_each_feature(scope, [&](Term plus, Term minus, int loop) {
    all.push_back(
        {loop == kNone ? text_of(plus) : vars_[stage_.nest.loops[loop].var].step, text_of(minus)});
  });
  return all;
}

Point Loops::point(int scope, Coord core, BoxView box, std::span<const int64_t> steps) const {
  Point values = core_point(core);
  const auto value_of = [&](Term term) {
    return term.var == kNone ? 0 : box[term.var].begin / blocks_[term.var] * term.factor;
  };
  for_each_feature(scope, [&](Term plus, Term minus, int loop) {
    values.push_back(
        static_cast<int>(loop == kNone ? value_of(plus) - value_of(minus) : steps[loop]));
  });
  return values;
}

}  // namespace kintile::ttlang
