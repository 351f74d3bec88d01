#include "autotune/tuner.h"

#include <cmath>

#include "runtime/planner.h"
#include "tests/support.h"

namespace kintile {
namespace {

class Tuner : public testing::Test {
 protected:
  /// The real check, on results of which one element is off by `error`.
  static CheckResult check_spoiled(const Plan& plan, uint64_t seed, float error) {
    const std::unique_ptr<Executable> executable = backend_of(plan).build(plan);
    const TrialData data = make_trial_data(plan, seed);
    const std::vector<Array> outputs = poisoned_outputs(*executable);
    executable->run(data.inputs, outputs, {});
    outputs[0].data<float>()[outputs[0].size() / 2] += error;
    return compare_with_reference(plan.problem, data, outputs, seed);
  }

  Machine machine{"dojo", {2, 2}};
  std::shared_ptr<const Backend> backend = backend_for(machine);
  Problem problem =
      describe_problem(kernels::matmul(), machine, {{"i", 48}, {"j", 48}, {"k", 48}}, DType::F32);
};

TEST_F(Tuner, RejectsAFastCandidateThatIsWrongAndSaysSo) {
  const Tuned honest = tune(problem, *backend, {}, check_on_data);
  const Tuned tuned =
      tune(problem, *backend, {}, [&](const Plan& plan, const TuneOptions& options) {
        return check_spoiled(plan, options.seed, plan.schedule == honest.schedule ? 1 : 0);
      });
  EXPECT_EQ(tuned.schedule, honest.runners_up[0].schedule);
  EXPECT_THAT(tuned.notes,
              testing::ElementsAre(AllOf(HasSubstr("rejected "), HasSubstr("its error is")),
                                   HasSubstr("all 2304 outputs")));
}

TEST_F(Tuner, JudgesAResultThatCancelsByItsTerms) {
  const Dim j("j");
  const Input x("x", {j});
  const Func rest("rest");
  rest() = sum(j, x(j) - sum(j, x(j)) / j.size());
  const Plan plan = make_plan(
      describe_problem(Algorithm("centred", {x}, {rest}), machine, {{"j", 1000}}, DType::F32),
      *backend, Schedule(Algorithm("centred", {x}, {rest})).tile(j, 64));
  EXPECT_TRUE(check_spoiled(plan, 0, 1e-4).passed);
  // As much as one term that is left out.
  EXPECT_FALSE(check_spoiled(plan, 0, 0.5).passed);
}

TEST_F(Tuner, FailsIfNoCandidateWritesEveryElement) {
  const auto leaves_nan = [](const Plan& plan, const TuneOptions& options) {
    return check_spoiled(plan, options.seed, std::nanf(""));
  };
  EXPECT_THAT(
      [&] { tune(problem, *backend, {}, leaves_nan); },
      ThrowsMessage<RunError>(HasSubstr("no schedule of matmul gives the reference's values")));
}

}  // namespace
}  // namespace kintile
