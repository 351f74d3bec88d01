#include "support/threads.h"

#include <map>

#include "support/files.h"
#include "tests/support.h"

namespace kintile {
namespace {

std::optional<double> quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = scratch_folder();
  for (const auto& [name, text] : files) {
    prepare_folder((root / name).parent_path());
    write_file(root / name, text);
  }
  return cpu_quota(root);
}

constexpr const char* kV2Mount = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

TEST(CpuQuota, IsTheLeastOfACgroupAndItsParents) {
  EXPECT_EQ(quota_with({{"proc/self/mountinfo", kV2Mount},
                        {"proc/self/cgroup", "0::/pods/one/job\n"},
                        {"cg/pods/cpu.max", "800000 100000\n"},
                        {"cg/pods/one/cpu.max", "125000 50000\n"},
                        {"cg/pods/one/job/cpu.max", "max 100000\n"},
                        {"cg/pods/other/cpu.max", "1000 100000\n"}}),
            2.5);
}

TEST(CpuQuota, IsAtTheTopInACgroupNamespace) {
  EXPECT_EQ(quota_with({{"proc/self/mountinfo", kV2Mount},
                        {"proc/self/cgroup", "0::/\n"},
                        {"cg/cpu.max", "50000 100000\n"}}),
            0.5);
}

TEST(CpuQuota, OfVersion1IsFoundWhereAContainerMountsItsOwnPart) {
  EXPECT_EQ(quota_with({{"proc/self/mountinfo",
                         "35 30 0:30 /docker/ab /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
                         "36 30 0:31 /docker/ab /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"},
                        {"proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/ab\n"},
                        {"cg/cpu/cpu.cfs_quota_us", "300000\n"},
                        {"cg/cpu/cpu.cfs_period_us", "100000\n"}}),
            3);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/mountinfo", "36 30 0:31 / /cg rw - cgroup cgroup rw,cpu\n"},
                        {"proc/self/cgroup", "1:cpu:/\n"},
                        {"cg/cpu.cfs_quota_us", "-1\n"},
                        {"cg/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

}  // namespace
}  // namespace kintile
