// The passes, in order. Before them, fuse.cpp cuts the algorithm into stages and nest.cpp looks up
// the schedule's names; after them, plan.cpp binds the Program to a mesh.
#include "compiler/lower/lower.h"

#include "compiler/analysis/price.h"
#include "compiler/lower/carries.h"
#include "compiler/lower/emit.h"
#include "compiler/lower/online.h"
#include "compiler/lower/ownership.h"
#include "compiler/lower/pipelining.h"
#include "compiler/lower/rounding.h"

namespace kintile {

Program lower_stage(const Pipeline& pipeline, const Stage& stage, const Nest& nest,
                    const MachineSpec& machine, DType float_type, bool compensated) {
  // SRAM is scarce, and a mesh cuts a sum into fewer, larger blocks than a cache does.
  constexpr double kLongestPlainSumOnHost = 256;
  constexpr double kLongestPlainSum = 16384;
  Program program;
  program.graph = stage.graph;
  std::vector<NodeId> roots = stage.roots();
  const ContractionRate rate = contraction_rate(machine, float_type);

  make_online(program.graph, roots, nest.looped | nest.distributed);
  round_operands(program.graph, roots, pipeline, rate.operands);
  emit_loops(program,
             {pipeline, stage, nest, rate.engine == Engine::Vector,
              !machine.is_host && !machine.network.reduction, machine.is_host},
             roots);
  if (compensated)
    add_carries(program, machine.is_host ? kLongestPlainSumOnHost : kLongestPlainSum);
  assign_owners(program, nest);
  price_computes(program, machine, rate.operands);
  if (!machine.is_host) assign_buffering(program, pipeline, nest);
  return program;
}

}  // namespace kintile
