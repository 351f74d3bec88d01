#include <random>

#include "compiler/analysis/intervals.h"
#include "compiler/loops/closed_form.h"
#include "compiler/trace/cursor.h"
#include "tests/support.h"

namespace kintile {
namespace {

class Draws : public testing::Test {
 protected:
  int draw(int count) { return static_cast<int>(random_() % count); }

  Expr draw_index(const Dim& dim) {
    switch (draw(6)) {
      case 0: return dim * (draw(7) - 3);
      case 1: return floordiv(dim + draw(5), 1 + draw(9));
      case 2: return draw(30) - dim;
      case 3: return dim % (2 + draw(20));
      default: return dim + (draw(21) - 10);
    }
  }

  Expr draw_mask(const Dim& i, const Dim& j, int depth = 0) {
    switch (draw(depth < 2 ? 8 : 5)) {
      case 0: return draw_index(j) <= draw_index(i);
      case 1: return draw_index(i) < draw_index(j);
      case 2: return draw_index(i) == draw_index(j);
      case 3: return abs(draw_index(i) - draw_index(j)) < 1 + draw(12);
      case 4: return draw_index(draw(2) == 0 ? i : j) < draw(40);
      case 5: return draw_mask(i, j, depth + 1) | draw_mask(i, j, depth + 1);
      default: return draw_mask(i, j, depth + 1) & draw_mask(i, j, depth + 1);
    }
  }

  /// A masked row sum, under a schedule that may rotate, and may be block-cyclic.
  Plan draw_plan() {
    const Dim i("i"), j("j");
    const Input x("x", {i, j});
    const Func y("y");
    y(i) = sum(j, draw(6) == 0 ? x(i, j) : select(draw_mask(i, j), x(i, j), 0));
    const int kind = draw(4);
    Schedule schedule = Schedule(Algorithm("rows", {x}, {y})).distribute(i, Rows);
    schedule = schedule.tile(i, 1 + draw(9)).tile(j, 1 + draw(draw(2) == 0 ? 9 : 70));
    if (kind == 0) schedule = schedule.rotate(j, Rows);
    if (kind == 1 || kind == 2) schedule = schedule.distribute(j, Cols, kind == 2);
    if (draw(3) == 0) schedule = schedule.tile(j, 1 + draw(3));
    return plan_of(schedule, Machine(draw(2) == 0 ? "host" : "dojo", {3, 2}),
                   {{"i", 1 + draw(40)}, {"j", 1 + draw(150)}});
  }

 private:
  std::mt19937 random_{1};
};

/// An instruction's position, its block, and whether it overwrites.
using Visits = std::vector<std::tuple<int, Box, bool>>;

void interpret(const Statements& statements, std::vector<int64_t>& values, Visits& visits) {
  const auto value = [&](const IndexExpr& expr) {
    return expr.evaluate([&](int symbol) { return values.at(symbol); });
  };
  for (const Statement& statement : statements) {
    if (const auto* let = std::get_if<Let>(&statement.what)) {
      values[let->symbol.atom()->symbol] = value(let->value);
    } else if (const auto* skip = std::get_if<SkipIf>(&statement.what)) {
      if (value(skip->condition) != 0) return;
    } else if (const auto* loop = std::get_if<For>(&statement.what)) {
      for (int64_t step = value(loop->steps.begin); step < value(loop->steps.end); ++step) {
        values[loop->step.atom()->symbol] = step;
        interpret(loop->body, values, visits);
      }
    } else if (const Do& step = std::get<Do>(statement.what); value(step.only_if) != 0) {
      Box box;
      for (const RangeExpr& range : step.box) box.push_back({value(range.begin), value(range.end)});
      visits.emplace_back(step.position, box, value(step.is_fresh) != 0);
    }
  }
}

TEST_F(Draws, ClosedFormLoopsVisitTheBlocksThatTheCursorDoes) {
  for (int trial = 0; trial < 150; ++trial) {
    const Plan plan = draw_plan();
    const StagePlan& stage = plan.stages[0];
    Symbols symbols(plan.problem.algorithm);
    const TileExpr tile = any_tile(stage, symbols);
    const Statements loops = closed_form(stage, tile, symbols, false);
    for (const TileWork& work : stage.mapping.tiles) {
      Visits stepped;
      for (Cursor cursor(stage, work); const Instruction* at = cursor.next();) {
        stepped.emplace_back(cursor.position(), Box(cursor.box().begin(), cursor.box().end()),
                             at->as<Compute>() && cursor.is_fresh(*at->as<Compute>()));
      }
      Visits solved;
      std::vector<int64_t> values(symbols.names().size());
      const auto bind = [&](const IndexExpr& symbol, int64_t value) {
        if (symbol.atom()) values[symbol.atom()->symbol] = value;
      };
      for (size_t at = 0; at < tile.steps.size(); ++at)
        bind(tile.steps[at].first_shard,
             stage.mapping.first_shard(stage.nest.loops[at], work.coords));
      for (const WorkItem& item : work.items) {
        for (size_t var = 0; var < item.box.size(); ++var) {
          bind(tile.item[var].begin, item.box[var].begin);
          bind(tile.item[var].end, item.box[var].end);
        }
        interpret(loops, values, solved);
      }
      ASSERT_EQ(solved, stepped) << to_string(plan);
    }
  }
}

TEST_F(Draws, BlocksCoverEachVisiblePointOnceAndNoneIsFullyMasked) {
  for (int trial = 0; trial < 150; ++trial) {
    const Plan plan = draw_plan();
    const StagePlan& stage = plan.stages[0];
    const Dag& graph = stage.program.graph;
    const auto is_masked = [&, mask = mask_of(stage.program)](BoxView box) {
      return mask != kNone && always(graph, mask, box);
    };
    std::map<std::pair<int64_t, int64_t>, int> hits;
    for (const TileWork& work : stage.mapping.tiles) {
      for (Cursor cursor(stage, work); const Instruction* at = cursor.next();) {
        if (!at->as<Load>()) continue;
        const BoxView box = cursor.box();
        ASSERT_FALSE(is_masked(box)) << to_string(plan);
        for (int64_t point = 0; point < box[0].size() * box[1].size(); ++point)
          ++hits[{box[0].begin + point / box[1].size(), box[1].begin + point % box[1].size()}];
      }
    }
    for (int64_t i = 0; i < graph.vars[0].size; ++i) {
      for (int64_t j = 0; j < graph.vars[1].size; ++j) {
        const int count = hits[{i, j}];
        const bool is_needed = !is_masked(Box{{i, i + 1}, {j, j + 1}});
        ASSERT_TRUE(count == 1 || (count == 0 && !is_needed)) << i << ' ' << j << to_string(plan);
      }
    }
  }
}

TEST_F(Draws, CountsOfBlocksAreThoseOfTheBlocks) {
  for (int trial = 0; trial < 2000; ++trial) {
    const int shards = 1 + draw(5);
    const Steps<int64_t> steps{1 + draw(9), shards, draw(shards), shards == 1 ? 1 + draw(3) : 1};
    const Range whole{7, 8 + draw(90)};
    std::map<int64_t, int64_t> listed, counted;
    for (int64_t step = 0; step < steps.count(whole.size()); ++step) {
      if (!steps.block(whole, step).empty()) ++listed[steps.block(whole, step).size()];
    }
    steps.for_each_size(whole.size(), [&](int64_t size, int64_t count) {
      if (size * count > 0) counted[size] += count;
    });
    ASSERT_EQ(counted, listed) << trial;
    ASSERT_EQ(steps.largest_block(whole.size()), listed.rbegin()->first) << trial;
  }
}

TEST_F(Draws, FormulasKeepTheirValuesAsTheyAreSimplified) {
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<int64_t> values{draw(4), draw(20), draw(41) - 20};
    std::vector<std::pair<IndexExpr, int64_t>> pool{
        {IndexExpr::symbol(0, "a"), values[0]},
        {IndexExpr::symbol(1, "b"), values[1]},
        {IndexExpr::symbol(2, "c", 0, false), values[2]},
        {trial % 7 - 2, trial % 7 - 2}};
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = pool.end()[-1 - draw(3)];
      const auto [b, y] = pool[draw(4 + step)];
      const std::array<std::pair<IndexExpr, int64_t>, 9> made{
          {{a + b, x + y},
           {a - b, x - y},
           {a * pool[step % 4].first, x * pool[step % 4].second},
           {floor_div(a, b), floor_div(x, y)},
           {floor_mod(a, b), floor_mod(x, y)},
           {least(a, b), std::min(x, y)},
           {greatest(a, b), std::max(x, y)},
           {negation(either(is_below(a, b), is_equal(a, 1))), x >= y && x != 1},
           {choose(is_at_most(a, b), a, 3), x <= y ? x : 3}}};
      const auto& [formula, value] = pool.emplace_back(made[draw(made.size())]);
      ASSERT_EQ(formula.evaluate([&](int symbol) { return values[symbol]; }), value)
          << to_string(formula);
      ASSERT_TRUE(value >= 0 || !formula.never_negative()) << to_string(formula);
    }
  }
}

}  // namespace
}  // namespace kintile
