#include "search/candidates.h"

namespace kintile {
namespace {

std::shared_ptr<const TileSample> sample_of(const CompiledStage& compiled) {
  return std::make_shared<const TileSample>(
      sample_tiles(compiled.lowered->program, compiled.distributed->mapping));
}

}  // namespace

OrRefusal<CandidateEvaluator::Structure> CandidateEvaluator::prepare(Directives calls) {
  OrRefusal<Nest> nest = resolve_nest(passes_.pipeline(), stage(), std::move(calls));
  if (!nest) return nest.refusal();
  OrRefusal<CompiledStage> compiled = passes_.run(*nest);
  if (!compiled) return compiled.refusal();
  std::erase_if(samples_, [](const auto& entry) { return entry.first.expired(); });
  std::shared_ptr<const TileSample>& sample = samples_[compiled->distributed];
  if (!sample) sample = sample_of(*compiled);
  return Structure{std::move(*nest), std::move(*compiled), sample};
}

CandidateEvaluator::Verdict CandidateEvaluator::evaluate(Structure& structure, bool only_if_fits) {
  auto& [nest, compiled, sample] = structure;
  if (std::ranges::any_of(nest.spreads, &Spread::cyclic)) {
    auto distributed = passes_.distribute(nest, compiled.lowered->program);
    if (!distributed) return {inf, 0, inf};
    compiled.distributed = *distributed;
    sample = sample_of(compiled);
  }
  const MappedStage view = passes_.view(nest, compiled);
  const Blocking blocking(view);
  const double overflow = passes_.target().overflow(view, blocking);
  if (only_if_fits && overflow > 1) return {inf, 0, overflow};
  ++modelled_;
  const auto [usage, steps] = model_stage(model_, view, blocking, *sample);
  const bool is_counted = view.traits.exact_rates && mask_of(view.program) == kNone;
  return {usage.cycles, steps, overflow,
          is_counted ? Loads{usage.busy(Engine::Matrix), usage.busy(Engine::Vector),
                             usage.dram_bytes / dram_bytes_per_cycle(view.machine)}
                     : Loads{}};
}

}  // namespace kintile
