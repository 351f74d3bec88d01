// The lowering passes, in order. compiler/pipeline.cpp has what comes before and after them.
#include "compiler/lower/lower.h"

#include "compiler/lower/carries.h"
#include "compiler/lower/emit.h"
#include "compiler/lower/liveness.h"
#include "compiler/lower/online.h"
#include "compiler/lower/ownership.h"
#include "compiler/lower/pipelining.h"
#include "compiler/lower/reuse.h"
#include "compiler/lower/rounding.h"

namespace kintile {

OrRefusal<LoweredStage> lower_stage(const Pipeline& pipeline, const Stage& stage, const Nest& nest,
                                    const Target& target, DType float_type, bool is_frugal,
                                    const PassObserver& observer) {
  const TargetTraits& traits = target.traits();
  const DType operand_type = contraction_rate(target.spec(), float_type).operands;
  Program program;
  program.graph = stage.graph;
  std::vector<NodeId> roots = stage.roots();
  const auto done = [&](std::string_view pass) {
    if (observer) observer(pass, program, roots);
  };

  make_online(program.graph, roots, nest.looped | nest.distributed);
  done("online");
  round_operands(program.graph, roots, pipeline, operand_type);
  if (float_type == DType::BF16 && traits.dot_product_gains.contains(float_type))
    round_for_dot_products(program.graph, roots, pipeline);
  done("rounding");
  if (auto refusal = emit_loops(program, {pipeline, stage, nest, traits, float_type}, roots))
    return *refusal;
  done("emit");
  if (!is_frugal) add_carries(program, traits.longest_plain_sum);
  done("carries");
  if (auto refusal = assign_owners(program, nest)) return *refusal;
  done("owners");
  if (traits.copies_on_tile) reuse_loads(program, nest);
  if (traits.copies_on_tile && !is_frugal) keep_tables(program, pipeline, nest);
  done("reuse");
  Prices prices(program, target.spec(), operand_type);
  done("prices");
  if (!traits.shared_memory) assign_buffering(program, prices, pipeline, nest);
  if (traits.overlays_buffers) find_lifetimes(program, nest);
  done("buffering");
  return LoweredStage{std::move(program), std::move(prices)};
}

LoweringKey::LoweringKey(const Nest& nest) : distributed(nest.distributed) {
  bool rotates = false;
  for (const Loop& loop : nest.loops) {
    loops.emplace_back(loop.var, loop.block_cyclic, loop.rotation);
    rotates |= !loop.rotation.empty();
  }
  for (const Spread& spread : nest.spreads) {
    if (rotates) spreads.emplace_back(spread.vars, spread.axis);
  }
  for (const Fetch& fetch : nest.fetches)
    fetches.emplace_back(fetch.tensor, fetch.at, fetch.buffers);
}

}  // namespace kintile
