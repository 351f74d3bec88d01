#include "codegen/generate.h"
#include "dsl/files.h"
#include "tests/support.h"

namespace kintile {
namespace {

TEST(Targets, ContractionsUseVectorFusedMultiplyAdds) {
  const Plan plan = plan_of(Schedule(textbook_attention()).tile("i", 64).tile("j", 64),
                            Machine("host"), {{"d", 64}, {"e", 64}});
  const std::string path = scratch_folder() + "/kernel.s";
  int contractions = 0;
  for (const InstructionCalls& calls : plan.stages[0].calls) {
    if (!calls.plain) continue;
    for (const auto& [isa, instruction] : {std::pair(Isa::Avx2, "vfmadd[0-9]+ps[^\n]*%ymm"),
                                           {Isa::Avx512, "vfmadd[0-9]+ps[^\n]*%zmm"},
                                           {Isa::Neon, "fmla[^\n]*\\.4s"}}) {
      write_assembly(calls.plain->spec, describe_cpu(isa), path);
      if (!calls.plain->spec.contraction) continue;
      EXPECT_THAT(read_text_file(path), testing::ContainsRegex(instruction)) << to_string(isa);
      ++contractions;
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
    for (const InstructionCalls& calls : plan.stages[0].calls)
      text += calls.plain ? to_string(calls.plain->spec) : "";
    return text;
  };
  EXPECT_EQ(specs(64, 1024), specs(100, 3333));
}

}  // namespace
}  // namespace kintile
