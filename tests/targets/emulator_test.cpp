#include "targets/mesh/emulator.h"

#include "targets/cpu/plan_kernels.h"
#include "targets/mesh/steady.h"
#include "tests/support.h"

namespace kintile::mesh {
namespace {

/// Ring attention on 2x2 tiles, with a Trace to break.
class Ring : public testing::Test {
 protected:
  bool is_shift(const Task& task) const {
    return task.transfer != kNone && !trace.transfers[task.transfer].senders.empty() &&
           !trace.transfers[task.transfer].receivers.empty();
  }

  /// The largest difference from the reference.
  double run_on_data() {
    const std::vector<Array> inputs{random_array({16, 8}), random_array({64, 8}),
                                    random_array({64, 8}, 1)};
    const Array output = Array::empty(DType::F32, {16, 8});
    const cpu::PlanKernels kernels(plan);
    Values values(plan, kernels, {inputs[0], inputs[1], inputs[2], output}, {});
    emulate_trace(plan, 0, trace, {&values});
    return largest_difference(output, reference(plan.problem.algorithm)(inputs)[0]);
  }

  Plan plan = plan_of(
      Schedule(textbook_attention()).distribute("i", Tiles).tile("j", 16).rotate("j", Tiles),
      Machine("dojo", {2, 2}), {{"i", 16}, {"j", 64}, {"d", 8}, {"e", 8}});
  Trace trace = make_trace(plan, plan.stages[0], true);
};

TEST_F(Ring, IsRightAsItStands) { EXPECT_LT(run_on_data(), 1e-6); }

TEST_F(Ring, ADroppedMessageIsNamed) {
  std::vector<Task>& tasks = trace.tiles[0].tasks;
  tasks.erase(std::ranges::find_if(
      tasks, [&](const Task& task) { return task.kind == Task::Kind::Send && is_shift(task); }));
  EXPECT_THAT(
      [&] { run_on_data(); },
      ThrowsMessage<RunError>(AllOf(
          HasSubstr("dropped message: tile (0,0) never sends k[0:16, 0:8] (emulator_test.cpp:"),
          HasSubstr("rotate(j, Tiles)), and tile (0,1) waits to receive it"))));
}

TEST_F(Ring, ADeadlockNamesWhoWaitsForWhom) {
  // With one slot, each tile must send before it can receive.
  for (TileTrace& tile : trace.tiles) {
    for (Use& use : tile.uses) use.slot = 0;
  }
  EXPECT_THAT([&] { emulate_trace(plan, 0, trace, {}); },
              ThrowsMessage<RunError>(AllOf(
                  HasSubstr("deadlock:\n  tile (0,0) waits for tile (0,1) to receive k[0:16, 0:8]"),
                  HasSubstr("waits for tile (0,0) to receive k["))));
}

TEST_F(Ring, AnOverflowNamesTheTileAndTheTensor) {
  plan.machine = Machine("dojo", {2, 2}, {.sram_bytes = 1000});
  EXPECT_THAT([&] { run_on_data(); },
              ThrowsMessage<RunError>(AllOf(HasSubstr("SRAM overflow on tile (0,0): slot"),
                                            HasSubstr("of 's' ends at byte"),
                                            HasSubstr("has 1000 bytes"))));
}

TEST_F(Ring, DataThatNeverArrivesIsNaN) {
  const auto shift =
      std::ranges::find_if(trace.tiles[0].tasks, [&](const Task& task) { return is_shift(task); });
  --trace.ranges[trace.transfers[shift->transfer].region].end;
  EXPECT_EQ(run_on_data(), inf);
}

TEST(Clock, AddsUpForOneSmallCopy) {
  const Dim i("i");
  const Input x("x", {i});
  const Func y("y");
  y(i) = x(i) + 1;
  const Algorithm add("add", {x}, {y});
  // 640 bytes each way on dojo: issue 20, DRAM 400 + 640 / 20, port 10 + 640 / 64; the vector
  // engine takes 8 + 160 / 16. On the way out the DRAM port starts with the packet's head.
  constexpr int kIn = 20 + 432 + 20, kWork = 18, kOut = 20 + 10 + 432;
  EXPECT_EQ(
      emulate(add, Machine("dojo", {1, 1}), Schedule(add).group(1, 1), {{"i", 160}}, DType::F32)
          .cycles,
      kIn + kWork + kOut);
}

TEST(Clock, SkippingAheadAgreesWithTheWholeRun) {
  const Algorithm matmul = kernels::matmul(), attention = kernels::attention();
  const Schedule summa = Schedule(matmul).distribute("i", Rows).distribute("j", Cols).tile("k", 16);
  const Schedule flat =
      Schedule(attention).distribute("i", Rows).distribute("j", Cols).tile("j", 16);
  const Schedule flash = Schedule(attention).group(1, 1).distribute("i", Groups).tile("j", 8);
  int skipped = 0;
  for (const char* name : {"dojo", "softhier", "wormhole", "wse2"}) {
    const Machine machine(name, {3, 4});
    for (const Plan& plan :
         {plan_of(summa, machine, {{"i", 90}, {"j", 100}, {"k", 4005}}),
          plan_of(flat, machine, {{"h", 101}, {"i", 48}, {"j", 250}, {"d", 16}}),
          plan_of(flash, machine, {{"h", 1}, {"i", 100}, {"j", 3000}, {"d", 16}})}) {
      const std::optional<SteadyLoop> loop = find_steady_loop(plan, plan.stages[0]);
      ASSERT_TRUE(loop.has_value());
      const std::optional<Usage> quick = skip_ahead(plan, 0, *loop, inf);
      if (!quick) continue;
      ++skipped;
      const Usage whole = emulate_trace(plan, 0, make_trace(plan, plan.stages[0], false), {});
      EXPECT_NEAR(quick->cycles, whole.cycles, 0.02 * whole.cycles)
          << name << to_string(plan.schedule);
      EXPECT_NEAR(quick->dram_bytes, whole.dram_bytes, 1);
      EXPECT_NEAR(quick->noc_bytes, whole.noc_bytes, 1);
    }
  }
  EXPECT_GE(skipped, 7);
}

TEST(Clock, ALoopUnderAMaskIsNotSteady) {
  const Plan plan =
      plan_of(Schedule(kernels::attention({.causal = Causal::TopLeft})).tile("i", 8).tile("j", 8),
              Machine("dojo", {1, 1}), {{"h", 1}, {"i", 2048}, {"j", 2048}, {"d", 8}});
  EXPECT_FALSE(find_steady_loop(plan, plan.stages[0]).has_value());
}

TEST_F(Ring, ARunThatIsBehindStopsWithABoundOnItsTime) {
  const double whole = emulate_plan(plan).cycles;
  EXPECT_EQ(emulate_plan(plan, {.most_cycles = whole}).cycles, whole);
  const double least = emulate_plan(plan, {.most_cycles = whole / 2}).cycles;
  EXPECT_GT(least, whole / 2);
  EXPECT_LT(least, whole);
}

TEST(Clock, LinksAreSharedAndHardwareCollectivesAreQuicker) {
  const Schedule schedule =
      Schedule(kernels::matmul()).distribute("i", Rows).distribute("k", Cols).tile("j", 16);
  const auto usage_with = [&](auto change) {
    auto spec = std::make_shared<MachineSpec>(Machine("softhier", {8, 8}).spec());
    change(spec->network);
    return emulate_plan(plan_of(schedule, Machine(spec), {{"i", 512}, {"j", 64}, {"k", 64}}));
  };
  const Usage plain = usage_with([](NetworkSpec&) {});
  const Usage software =
      usage_with([](NetworkSpec& network) { network.multicast = network.reduction = false; });
  EXPECT_LT(plain.cycles, software.cycles);
  EXPECT_EQ(plain.noc_bytes, software.noc_bytes);
  const Usage narrow = usage_with([](NetworkSpec& network) { network.link.bytes_per_cycle = 1; });
  EXPECT_GE(narrow.cycles, narrow.link_cycles);
  const Usage wider = usage_with([](NetworkSpec& network) { network.link.bytes_per_cycle = 16; });
  EXPECT_NEAR(narrow.link_cycles, 16 * wider.link_cycles, 0.1 * narrow.link_cycles);
}

}  // namespace
}  // namespace kintile::mesh
