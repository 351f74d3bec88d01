#include "tests/support.h"

namespace kintile {
namespace {

TEST(Kernel, OneScheduleRunsOnAnyMeshAndOnTheHost) {
  const Algorithm attention = textbook_attention();
  const Schedule ring =
      Schedule(attention).distribute("i", Tiles).tile("j", 128).rotate("j", Tiles);
  const std::vector<Array> inputs{random_array({77, 16}), random_array({301, 16}),
                                  random_array({301, 9})};
  const Array wanted = reference(attention)(inputs)[0];
  for (const Machine& machine : {Machine("dojo", {5, 5}), Machine("dojo", {1, 1}), Machine("host"),
                                 Machine("host", {3, 3})}) {
    const Kernel kernel = compile(attention, machine, ring);
    const auto [outputs, report] = kernel.profile(inputs);
    EXPECT_LT(largest_difference(outputs[0], wanted), 1e-6) << to_string(machine);
    EXPECT_EQ(report.source,
              machine.is_host() ? Report::Source::Measured : Report::Source::Emulated);
    EXPECT_EQ(kernel.schedule(), ring);
  }
}

TEST(Kernel, WritesToOutUnlessItIsConst) {
  const Kernel kernel = compile(kernels::softmax());
  const float zeros[4] = {};
  float result[4] = {};
  kernel({Array(zeros, {1, 4})}, {}, {Array(result, {1, 4})});
  EXPECT_THAT(result, testing::Each(0.25F));
  EXPECT_THAT([&] { kernel({Array(result, {1, 4})}, {}, {Array(zeros, {1, 4})}); },
              ThrowsMessage<ValueError>(HasSubstr("out is read-only")));
}

}  // namespace
}  // namespace kintile
