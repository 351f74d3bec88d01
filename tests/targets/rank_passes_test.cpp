#include <numeric>

#include "targets/mpi/notes.h"
#include "targets/mpi/verify.h"
#include "tests/support.h"

namespace kintile::mpi {
namespace {

using testing::EndsWith;

RankProgram program_of(const Plan& plan, int threads = 1) {
  return compile_for_rank(plan, plan.stages[0], std::vector(plan.pipeline.tensors.size(), true), 0,
                          threads);
}

/// Attention on two ranks, each with 256 queries, and two blocks of keys.
class RankPasses : public testing::Test {
 protected:
  /// The first task at which `holds(task)`.
  int find_task(const TileTrace& tile, auto holds) const {
    return static_cast<int>(std::ranges::find_if(tile.tasks, holds) - tile.tasks.begin());
  }
  int buffer_named(const std::string& name) const {
    const std::vector<Buffer>& buffers = stage_.program.buffers;
    return static_cast<int>(std::ranges::find(buffers, name, &Buffer::name) - buffers.begin());
  }
  int var_named(const std::string& name) const {
    const auto& vars = stage_.program.graph.vars;
    return static_cast<int>(
        std::ranges::find_if(vars, [&](const auto& var) { return var.name == name; }) -
        vars.begin());
  }

  void expect_bad_order(const TaskOrder& order, const std::string& message) const {
    EXPECT_THAT([&] { verify_order(stage_, tile_, order); },
                ThrowsMessage<RunError>(HasSubstr(message)));
  }
  /// The original order, with one task moved ahead to `to`.
  TaskOrder moved(int task, int to) const {
    TaskOrder order(tile_.tasks.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + to, order.begin() + task, order.begin() + task + 1);
    return order;
  }

  /// `plant` spoils the program, or its loop with the most tasks.
  void expect_bad_strips(const std::string& message, auto plant) const {
    RankProgram program = program_of(plan_);
    plant(program, longest_loop(program));
    EXPECT_THAT([&] { verify_strips(stage_, program); },
                ThrowsMessage<RunError>(HasSubstr(message)));
  }
  static StripLoop& longest_loop(RankProgram& program) {
    return *std::ranges::max_element(program.strips.loops, {},
                                     [](const StripLoop& loop) { return loop.positions.size(); });
  }

  Plan plan_ = plan_of(Schedule(textbook_attention()).distribute("i", Tiles).tile("j", 256),
                       Machine("mpi", {1, 2}), {{"i", 512}, {"j", 512}, {"d", 64}, {"e", 64}});
  const StagePlan& stage_ = plan_.stages[0];
  TileTrace tile_ = make_trace(plan_, stage_, true).tiles[0];
};

TEST_F(RankPasses, PutBothProductsOfAttentionIntoOneLoopOverRows) {
  RankProgram program = program_of(plan_);
  const StripLoop& loop = longest_loop(program);
  EXPECT_EQ(std::ranges::count_if(
                loop.positions,
                [&](int at) { return stage_.program.code[at].as<Compute>()->is_contraction(); }),
            2);
  EXPECT_EQ(loop.var, var_named("i"));
  EXPECT_TRUE(loop.is_scratch[buffer_named("s")]);
  EXPECT_FALSE(loop.is_scratch[buffer_named("m")]);
}

TEST(RankStrips, AreShorterForMoreThreads) {
  const Plan plan = plan_of(Schedule(kernels::matmul()).distribute("i", Tiles).tile("k", 256),
                            Machine("mpi", {1, 2}), {{"i", 512}, {"j", 256}, {"k", 256}});
  EXPECT_LT(program_of(plan, 8).strips.loops[0].size, program_of(plan, 1).strips.loops[0].size);
}

TEST_F(RankPasses, VerifierFindsFaultsInTheOrder) {
  const auto fills = [&](const std::string& name, bool is_again) {
    int earlier = is_again ? 1 : 0;
    return find_task(tile_, [&](const Task& task) {
      return task.kind == Task::Kind::Receive &&
             tile_.uses_of(task)[0].buffer == buffer_named(name) && earlier-- == 0;
    });
  };
  const int product = fills("k", false) + 1;
  expect_bad_order(moved(product, product - 1), "a task that is not a load has moved ahead");
  expect_bad_order(moved(fills("v", false), 0), "the load of 'v' passes another transfer");
  expect_bad_order({0}, "1 of its");
  expect_bad_order(TaskOrder(tile_.tasks.size(), 0), "task 0 is unknown or runs twice");

  // With one slot, the second block of keys would overwrite the first while it is needed.
  const int again = fills("k", true);
  for (Use& use : tile_.uses) use.slot = 0;
  expect_bad_order(moved(again, product), "the load of 'k' passes a compute that uses its slot");
}

TEST_F(RankPasses, VerifierFindsFaultsInTheStrips) {
  expect_bad_strips("is cut along j, which it does not keep",
                    [&](RankProgram&, StripLoop& loop) { loop.var = var_named("j"); });
  expect_bad_strips(
      "'m' is scratch in a loop over strips, but is used outside it",
      [&](RankProgram&, StripLoop& loop) { loop.is_scratch[buffer_named("m")] = true; });
  expect_bad_strips("a compute is in no loop over strips",
                    [](RankProgram&, StripLoop& loop) { loop.positions.resize(1); });
  expect_bad_strips("does not match its tasks",
                    [](RankProgram&, StripLoop& loop) { loop.positions.push_back(0); });
  expect_bad_strips("a strip is empty", [](RankProgram&, StripLoop& loop) { loop.size = 0; });
  expect_bad_strips("another range of i", [&](RankProgram& program, StripLoop& loop) {
    const int last = find_task(
        program.tile(), [&](const Task& task) { return task.position == loop.positions.back(); });
    --program.trace.ranges[program.tile().tasks[last].box + loop.var].end;
  });
}

TEST(RankStrips, AreRefusedIfTheySplitPanels) {
  const Plan plan = plan_of(Schedule(kernels::matmul()).distribute("i", Tiles).tile("k", 128),
                            Machine("mpi", {1, 2}), {{"i", 128}, {"j", 1024}, {"k", 256}});
  RankProgram program = program_of(plan);
  ++program.strips.loops[0].size;
  EXPECT_THAT([&] { verify_strips(plan.stages[0], program); },
              ThrowsMessage<RunError>(HasSubstr("split the panels of 'b'")));
}

TEST(RankNotes, SayWhatTheFirstRankRuns) {
  const Algorithm causal = kernels::attention({.causal = Causal::TopLeft});
  const Sizes heads{{"h", 2}, {"i", 700}, {"j", 900}}, cube{{"i", 500}, {"j", 600}, {"k", 700}};
  const Machine ranks("mpi", {2, 2}, {.sram_bytes = 1 << 20});
  for (const auto& [schedule, sizes] : std::vector<std::pair<Schedule, Sizes>>{
           {schedules::ring(causal), heads},
           {schedules::flat(causal), heads},
           {schedules::flash_decode(causal), heads},
           {schedules::cannon(kernels::matmul()), cube},
           {schedules::megatron(kernels::mlp()),
            {{"token", 300}, {"model", 128}, {"hidden", 512}, {"out", 128}}}}) {
    const Report report = estimate(schedule.algorithm(), ranks, schedule, sizes);
    const Plan& plan = *report.plan;
    const StagePlan& stage = plan.stages[0];
    const TileTrace tile = make_trace(plan, stage, true).tiles[0];
    const std::string ran =
        describe_passes(stage, tile, hoist_loads(stage.program, tile), program_of(plan).strips);
    EXPECT_THAT(ran, HasSubstr("in strips of"));
    EXPECT_THAT(to_string(plan), EndsWith("  on rank 0, with one thread:\n" + ran));
  }
}

TEST(RankNotes, CoverTheStartOfAPlanThatIsTooLongToTrace) {
  const Schedule schedule =
      Schedule(kernels::matmul()).distribute("i", Tiles).tile("i", 32).tile("j", 32).tile("k", 32);
  const Sizes sizes{{"i", 1 << 20}, {"j", 1 << 20}, {"k", 1 << 20}};
  EXPECT_THAT(lower(kernels::matmul(), Machine("mpi", {1, 2}), schedule, sizes),
              HasSubstr("in its first 2000 tasks:\n    for "));
}

}  // namespace
}  // namespace kintile::mpi
