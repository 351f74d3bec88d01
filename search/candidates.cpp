#include "search/candidates.h"

#include "compiler/lower/lower.h"

namespace kintile {
namespace {

/// A core's blocks may spill its cache this many times over, so that an accumulator can span a long
/// loop.
constexpr double kMostHostSpill = 16;
constexpr size_t kMostKeptMappings = 64;

/// True if two accumulators reduce one block along its different sides, as in a gradient.
bool has_fused_backward(const Program& program) {
  std::map<int, VarSet> reduced_by_operand;
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (!compute || !compute->is_contraction() || compute->start == Compute::Start::Fresh) continue;
    for (const auto& [node, buffer] : compute->operands) {
      if (buffer != kNone &&
          reduced_by_operand.emplace(buffer, compute->reduced).first->second != compute->reduced)
        return true;
    }
  }
  return false;
}

bool is_cyclic(const Nest& nest) { return std::ranges::any_of(nest.spreads, &Spread::cyclic); }

/// The longest block over its limit. A sum's limit is low, because the error of a float accumulator
/// grows with the number of terms that are added to it one by one.
double overlong(const MappedStage& stage, const Blocking& blocking) {
  constexpr double kMostTermsInTurn = 16384;
  double worst = 0;
  for (size_t at = 0; at < stage.program.code.size(); ++at) {
    const auto* compute = stage.program.code[at].as<Compute>();
    if (!compute) continue;
    const Extents extents = blocking.extents_in(stage.program.code[at].scope);
    for (const int var : Members{compute->kept | compute->reduced})
      worst = std::max(worst, static_cast<double>(extents[var]) / kMaxBlockExtent);
    const RegisterTiling& tiling = stage.layout.tilings[at];
    if (compute->op != Op::Add || tiling.k == kNone) continue;
    worst = std::max(worst, static_cast<double>(extents[tiling.k]) /
                                (kMostTermsInTurn * (tiling.along ? host_cpu().lanes : 1)));
  }
  return worst;
}

}  // namespace

CandidateEvaluator::CandidateEvaluator(const Problem& problem, const MachineSpec& machine,
                                       const Pipeline& pipeline, const Directives& place_calls,
                                       std::vector<Nest> earlier)
    : problem_(problem),
      machine_(machine),
      pipeline_(pipeline),
      place_calls_(place_calls),
      earlier_(std::move(earlier)) {
  for (const StageOutput& output : stage().outputs)
    output_bytes_ +=
        sizeof(float) * volume(stage().graph.whole_box(), output.vars() & ~stage().batch);
}

std::shared_ptr<const CandidateEvaluator::Structure::Mapped> CandidateEvaluator::map(
    const Nest& nest, const Program& program) const {
  auto mapped = std::make_shared<Structure::Mapped>();
  mapped->mapping = map_stage(stage(), nest, machine_, program.graph, mask_of(program));
  mapped->sample = sample_tiles(program, mapped->mapping);
  if (place_calls_.empty()) return mapped;
  std::vector<Nest> nests = earlier_;
  nests.resize(pipeline_.stages.size(), nest);
  mapped->placements = place_tensors(pipeline_, place_calls_, nests, machine_);
  return mapped;
}

CandidateEvaluator::Structure CandidateEvaluator::prepare(Directives calls) {
  Structure structure;
  structure.owner_ = this;
  const Nest& nest = structure.nest = resolve_nest(pipeline_, stage(), std::move(calls));
  std::string program_key = std::to_string(nest.distributed);
  std::string mapping_key;
  const bool rotates =
      std::ranges::any_of(nest.loops, [](const Loop& loop) { return !loop.rotation.empty(); });
  for (const Loop& loop : nest.loops)
    program_key += fmt::format(" {}{}", loop.var, loop.block_cyclic ? "d" : "");
  for (const Directive& directive : nest.directives) {
    if (directive.as<TileCall>()) continue;
    const bool spreads = directive.as<GroupCall>() || directive.as<DistributeCall>();
    if (!spreads || (rotates && !directive.as<GroupCall>()))
      program_key += to_string(directive.call);
    if (spreads || directive.as<RotateCall>()) mapping_key += to_string(directive.call);
  }

  auto program = programs_.find(program_key);
  if (program == programs_.end()) {
    program = programs_
                  .emplace(program_key,
                           lower_stage(pipeline_, stage(), nest, machine_, problem_.float_type))
                  .first;
  }
  structure.program_ = &program->second;

  if (mappings_.size() > kMostKeptMappings) mappings_.clear();
  auto& mapped = mappings_[mapping_key += mask_of(program->second) == kNone ? "" : " masked"];
  if (!mapped) mapped = map(nest, program->second);
  structure.mapped_ = mapped;

  const auto [layout, added] =
      layouts_.try_emplace(place_calls_.empty() ? program_key : program_key + mapping_key);
  if (added) {
    layout->second = choose_layout(
        program->second, pipeline_, nest, machine_, host_cpu(), [&](const Window& window) {
          return is_resident(window, mapped->mapping, mapped->placements);
        });
  }
  structure.layout_ = &layout->second;
  return structure;
}

CandidateEvaluator::Structure::Verdict CandidateEvaluator::Structure::evaluate(bool only_if_fits) {
  const MachineSpec& machine = owner_->machine_;
  try {
    if (is_cyclic(nest)) mapped_ = owner_->map(nest, *program_);
  } catch (const FitError&) {
    return {inf, 0, inf};
  }
  const MappedStage view{owner_->pipeline_, mapped_->placements, machine, nest,
                         *program_,         mapped_->mapping,    *layout_};
  const Blocking blocking(view);
  const auto capacity = static_cast<double>(machine.sram_bytes);
  double room = machine.is_host ? kMostHostSpill * capacity : capacity;
  if (machine.is_host && blocking.sram_bytes() > room && has_fused_backward(*program_))
    room += owner_->output_bytes_;
  double overflow = blocking.sram_bytes() / room;
  if (machine.is_host) overflow = std::max(overflow, overlong(view, blocking));
  if (only_if_fits && overflow > 1) return {inf, 0, overflow};
  ++owner_->modelled_;
  const Estimate estimate = model_stage(view, blocking, mapped_->sample);
  const Usage& usage = estimate.usage;
  const bool is_counted = !machine.is_host && mask_of(*program_) == kNone;
  return {usage.cycles, estimate.steps, overflow,
          is_counted ? Loads{usage.busy(Engine::Matrix), usage.busy(Engine::Vector),
                             usage.dram_bytes / dram_bytes_per_cycle(machine)}
                     : Loads{}};
}

}  // namespace kintile
