#include <regex>
#include <set>

#include "support/files.h"
#include "targets/cpu/backend.h"
#include "targets/cpu/calls.h"
#include "targets/cpu/codegen/generate.h"
#include "tests/support.h"

namespace kintile::cpu {
namespace {

struct Case {
  Isa isa;
  const char* multiply_add;  ///< Its group is the register that is added to.
  size_t accumulators;
};

TEST(Targets, ContractionsKeepTheirAccumulatorsInVectorRegisters) {
  const Plan own = plan_of(Schedule(textbook_attention()).tile("i", 64).tile("j", 64),
                           Machine("host"), {{"d", 64}, {"e", 64}});
  const std::string stem = scratch_folder() + "/kernel";
  int contractions = 0;
  for (const Case& target : {Case{Isa::Avx2, R"(vfmadd231ps\s.*, %(ymm\d+))", 12},
                             Case{Isa::Avx512, R"(vfmadd231ps\s.*, %(zmm\d+))", 24},
                             Case{Isa::Neon, R"(fmla\s+(v\d+)\.4s)", 24}}) {
    const Cpu cpu = describe_cpu(target.isa);
    const Plan plan = make_plan(own.problem, *make_backend(own.machine, cpu), own.schedule);
    for (const InstructionCalls& calls : choose_calls(ShapedStage(plan.view(plan.stages[0])))) {
      if (!calls.plain) continue;
      write_listings(calls.plain->spec, cpu, stem);
      if (!calls.plain->spec.contraction) continue;
      ++contractions;
      EXPECT_EQ(calls.plain->spec.rows * calls.plain->spec.vectors, target.accumulators);
      const std::string text = read_text_file(stem + ".s");
      const std::regex pattern(target.multiply_add);
      std::set<std::string> registers;
      for (std::sregex_iterator at(text.begin(), text.end(), pattern), end; at != end; ++at)
        registers.insert((*at)[1]);
      EXPECT_GE(registers.size(), target.accumulators) << to_string(target.isa);
    }
  }
  EXPECT_EQ(contractions, 2 * 3);
}

TEST(Specs, DoNotDependOnBlockSizesOrLengths) {
  const auto specs = [](int64_t block, int64_t length) {
    std::string text;
    const Plan plan =
        plan_of(Schedule(textbook_attention()).tile("i", block).tile("j", block), Machine("host"),
                {{"i", length}, {"j", length}, {"d", 64}, {"e", 64}});
    for (const InstructionCalls& calls : choose_calls(ShapedStage(plan.view(plan.stages[0]))))
      text += calls.plain ? to_string(calls.plain->spec) : "";
    return text;
  };
  EXPECT_EQ(specs(64, 1024), specs(100, 3333));
}

}  // namespace
}  // namespace kintile::cpu
