#include <random>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/intervals.h"
#include "compiler/distribute/partition.h"
#include "compiler/trace/trace.h"
#include "machine/topology.h"
#include "support/files.h"
#include "tests/support.h"

namespace kintile {
namespace {

const Sizes kSizes{{"i", 1000}, {"j", 4000}, {"d", 32}, {"e", 32}};

Schedule ring() {
  return Schedule(textbook_attention()).distribute("i", Tiles).tile("j", 64).rotate("j", Tiles);
}

TEST(Printer, MatchesTheGoldenFiles) {
  const Machine mesh("dojo", {5, 5});
  const Schedule decode =
      Schedule(textbook_attention()).distribute("j", Tiles).tile("i", 64).tile("j", 64);
  EXPECT_EQ(to_string(plan_of(ring(), mesh, kSizes)),
            read_text_file(KINTILE_TESTS_DIR "/compiler/ring.txt"));
  EXPECT_EQ(to_string(plan_of(decode, mesh, kSizes)),
            read_text_file(KINTILE_TESTS_DIR "/compiler/decode.txt"));
}

TEST(Program, DoesNotGrowWithTheMeshOrTheProblem) {
  const Sizes larger{{"i", 100'000}, {"j", 1'000'000}, {"d", 32}, {"e", 32}};
  EXPECT_EQ(plan_of(ring(), Machine("dojo", {2, 2}), kSizes).stages[0].program.code.size(),
            plan_of(ring(), Machine("dojo", {32, 32}), larger).stages[0].program.code.size());
}

TEST(Trace, RingsHaveNoLongHop) {
  const Schedule cannon = Schedule(kernels::matmul())
                              .distribute("i", Rows)
                              .distribute("j", Cols)
                              .tile("k", 64)
                              .rotate("k", Rows, Cols);
  for (const auto& [schedule, sizes] :
       {std::pair(ring(), kSizes), {cannon, {{"i", 70}, {"j", 70}}}}) {
    const Plan plan = plan_of(schedule, Machine("dojo", {7, 7}), sizes);
    const MachineSpec& machine = plan.machine.spec();
    int shifts = 0;
    for (const Transfer& transfer : make_trace(plan, plan.stages[0], false).transfers) {
      if (transfer.senders.empty() || transfer.receivers.empty()) continue;
      ASSERT_LE(tile_distance(machine, machine.coord_of(transfer.senders[0]),
                              machine.coord_of(transfer.receivers[0])),
                2);
      ++shifts;
    }
    EXPECT_GT(shifts, 49);
  }
}

TEST(Trace, ADeadTileHasNoTasks) {
  const Plan plan = plan_of(ring(), Machine("dojo", {3, 3}, {.dead = {{1, 1}}}), kSizes);
  const Trace trace = make_trace(plan, plan.stages[0], false);
  for (int tile = 0; tile < 9; ++tile) EXPECT_EQ(trace.tiles[tile].tasks.empty(), tile == 4);
}

TEST(Verifier, CatchesWhatAPassCouldGetWrong) {
  const Schedule split = Schedule(kernels::matmul()).distribute("i", Rows).distribute("k", Cols);
  const Plan good = plan_of(split, Machine("dojo", {2, 2}), {{"i", 8}, {"j", 8}, {"k", 8}});
  const auto without = [&]<typename What>(What*) {
    Plan plan = good;
    std::erase_if(plan.stages[0].program.code, [](const Instruction& at) { return at.as<What>(); });
    return [plan] { verify(plan); };
  };
  EXPECT_THAT(without(static_cast<Load*>(nullptr)),
              ThrowsMessage<RunError>(HasSubstr("'a' is read before it is written")));
  EXPECT_THAT(without(static_cast<Reduce*>(nullptr)),
              ThrowsMessage<RunError>(HasSubstr("'c' are never combined")));
  EXPECT_THAT(without(static_cast<Alloc*>(nullptr)),
              ThrowsMessage<RunError>(HasSubstr("not allocated")));
  Plan plan = good;
  plan.stages[0].mapping.tiles.resize(2);
  EXPECT_THAT([&] { verify(plan); },
              ThrowsMessage<RunError>(HasSubstr("store 32 elements of 'c', which has 64")));
}

TEST(Intervals, HoldEveryValueOfDrawnFormulas) {
  std::mt19937 random(1);
  const auto draw = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 2000; ++trial) {
    Dag graph;
    graph.vars = {{"i", "i", 9}, {"j", "j", 6}};
    std::vector<NodeId> pool{graph.index(0), graph.index(1), graph.integer(draw(9) - 4),
                             graph.integer(1 + draw(6))};
    constexpr std::array kOps{Op::Add, Op::Sub,     Op::Mul,  Op::FloorDiv,
                              Op::Mod, Op::Minimum, Op::Less, Op::Equal};
    for (int step = 0; step < 3; ++step) {
      const NodeId node =
          graph.map(kOps[draw(kOps.size())], {pool.end()[-1 - draw(4)], pool[draw(4)]});
      pool.push_back(
          graph.cast(DType::Int64,
                     draw(5) == 0 ? graph.map(Op::Abs, {graph.cast(DType::Int64, node)}) : node));
    }
    const Interval whole = interval_of(graph, pool.back(), graph.whole_box());
    const std::optional<Affine> form = affine_of(graph, pool.back());
    const int64_t i = draw(9), j = draw(6);
    const NodeId at_point = graph.replace(graph.replace(pool.back(), pool[0], graph.integer(i)),
                                          pool[1], graph.integer(j));
    const int64_t value = graph[at_point].value.integer;
    ASSERT_TRUE(whole.low <= value && value <= whole.high) << trial;
    ASSERT_TRUE(!form || form->over(Box{{i, i + 1}, {j, j + 1}}).begin == value) << trial;
  }
}

TEST(Partition, CoversEachPointOnce) {
  Dag graph;
  graph.vars = {{"h", "h", 3}, {"i", "i", 50}, {"j", "j", 50}};
  const NodeId causal = graph.map(Op::Less, {graph.index(1), graph.index(2)});
  for (const NodeId fully_masked : {kNone, causal}) {
    for (const int parts : {1, 2, 7, 149, 200}) {
      const WorkProfile profile(graph, fully_masked, bit(0) | bit(1));
      std::vector<int> hits(150);
      for (int part = 0; part < parts; ++part) {
        for (const Box& box :
             contiguous_part(graph.whole_box(), {0, 1}, part, parts, parts == 7 ? 8 : 1, profile)) {
          for (int64_t at = 0; at < box[0].size() * box[1].size(); ++at)
            ++hits[(box[0].begin + at / box[1].size()) * 50 + box[1].begin + at % box[1].size()];
        }
      }
      EXPECT_THAT(hits, testing::Each(1)) << parts;
    }
  }
}

}  // namespace
}  // namespace kintile
