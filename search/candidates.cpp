#include "search/candidates.h"

namespace kintile {

std::shared_ptr<const TileSample> CandidateEvaluator::sample_of(const CompiledStage& compiled) {
  if (!samples_.contains(compiled.distributed))
    std::erase_if(samples_, [](const auto& entry) { return entry.first.expired(); });
  const Program& program = compiled.lowered->program;
  std::shared_ptr<const TileSample>& sample =
      samples_[compiled.distributed][mask_of(program) == kNone ? nullptr : &program];
  if (!sample)
    sample =
        std::make_shared<const TileSample>(sample_tiles(program, compiled.distributed->mapping));
  return sample;
}

OrRefusal<CandidateEvaluator::Structure> CandidateEvaluator::prepare(Directives calls) {
  OrRefusal<Nest> nest = resolve_nest(passes_.pipeline(), stage(), std::move(calls));
  if (!nest) return nest.refusal();
  OrRefusal<CompiledStage> compiled = passes_.run(*nest);
  if (!compiled) return compiled.refusal();
  const std::shared_ptr<const TileSample> sample = sample_of(*compiled);
  return Structure{std::move(*nest), std::move(*compiled), sample};
}

CandidateEvaluator::Verdict CandidateEvaluator::evaluate(Structure& structure, bool only_if_fits) {
  auto& [nest, compiled, sample] = structure;
  if (passes_.may_fix_blocks() || std::ranges::any_of(nest.spreads, &Spread::cyclic)) {
    auto distributed = passes_.distribute(nest, compiled.lowered->program);
    if (!distributed) return {inf, 0, inf};
    compiled.distributed = *distributed;
    sample = nullptr;
  }
  const MappedStage view = passes_.view(nest, compiled);
  const Blocking blocking(view);
  const double overflow =
      std::max(passes_.target().overflow(view, blocking),
               for_export_ ? passes_.target().export_overflow(view, blocking) : 0);
  if ((only_if_fits && overflow > 1) || overflow == inf) return {inf, 0, overflow};
  if (!sample) sample = sample_of(compiled);
  ++modelled_;
  const auto [usage, steps] = model_stage(model_, view, blocking, *sample);
  const bool is_counted = view.traits.exact_rates && mask_of(view.program) == kNone &&
                          std::ranges::none_of(view.program.code, [](const Instruction& at) {
                            return at.as<Compute>() && at.as<Compute>()->unmasked;
                          });
  return {usage.cycles, steps, overflow,
          is_counted ? Loads{usage.busy(Engine::Matrix), usage.busy(Engine::Vector),
                             usage.dram_bytes / dram_bytes_per_cycle(view.machine)}
                     : Loads{}};
}

}  // namespace kintile
