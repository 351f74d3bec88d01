#include "targets/cpu/shared_memory.h"

#include "support/files.h"
#include "tests/support.h"

namespace kintile::cpu {
namespace {

constexpr double kMiB = 1 << 20;
constexpr HostMemory kTwoSockets{.l3_bytes = 32 << 20, .cpus_per_l3 = 8, .nodes = 2};

TEST(HostMemory, IsReadFromSysfs) {
  const std::filesystem::path root = scratch_folder();
  const std::filesystem::path system = root / "sys/devices/system";
  prepare_folder(system / "cpu/cpu0/cache/index3");
  prepare_folder(system / "node");
  write_file(system / "cpu/cpu0/cache/index3/size", "49152K\n");
  write_file(system / "cpu/cpu0/cache/index3/shared_cpu_list", "0-7,16-23,31\n");
  write_file(system / "node/has_cpu", "0,2-3\n");
  const HostMemory memory = read_host_memory(root);
  EXPECT_EQ(memory.l3_bytes, 48 * kMiB);
  EXPECT_EQ(memory.cpus_per_l3, 17);
  EXPECT_EQ(memory.nodes, 3);
}

TEST(HostMemory, HasOneNodeWhereSysfsIsHidden) {
  EXPECT_EQ(read_host_memory(scratch_folder()).nodes, 1);
}

TEST(SharedMemory, AnOperandThatAllReadIsFetchedOnceForEachCache) {
  const Traffic thrice{.tensor_bytes = kMiB, .tile_bytes = 3 * kMiB, .tiles = 32, .alike = 32};
  EXPECT_EQ(bytes_past_l3(thrice, kTwoSockets), 4 * kMiB);
}

TEST(SharedMemory, RepeatsCountOnlyWhereTheCachesCannotHoldTheTensor) {
  const auto read_twice = [](double bytes) {
    return bytes_past_l3({.tensor_bytes = bytes, .tile_bytes = bytes / 16, .tiles = 32, .alike = 1},
                         kTwoSockets);
  };
  EXPECT_EQ(read_twice(48 * kMiB), 48 * kMiB);
  EXPECT_EQ(read_twice(256 * kMiB), 512 * kMiB);
}

TEST(SharedMemory, ASecondNodeHelpsButDoesNotHalveTheTime) {
  const double ratio = memory_cycles(kMiB, kTwoSockets) / memory_cycles(kMiB, HostMemory{});
  EXPECT_THAT(ratio, AllOf(testing::Gt(0.5), testing::Lt(1)));
}

}  // namespace
}  // namespace kintile::cpu
