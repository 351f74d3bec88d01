#include "compiler/lower/pipelining.h"

namespace kintile {

void assign_buffering(Program& program, const Prices& prices, const Pipeline& pipeline,
                      const Nest& nest) {
  std::vector<unsigned> engines(program.buffers.size());
  std::vector<bool> is_outer_accumulator(program.buffers.size());
  // With one slot for a product, the engines would take turns; with one for a shift, tiles would.
  std::vector<bool> needs_double_buffer(program.buffers.size());
  std::optional<int> result_stages;
  for (const Instruction& instruction : program.code) {
    const unsigned engine = 1U << static_cast<unsigned>(prices.engine_of(instruction));
    for (const int buffer : reads_of(instruction)) engines[buffer] |= engine;
    for (const int buffer : writes_of(instruction)) engines[buffer] |= engine;
    if (const auto* compute = instruction.as<Compute>();
        compute && !compute->is_in_block() && (compute->reduced() & nest.looped) != 0) {
      is_outer_accumulator[compute->out] =
          !program.scopes[program.buffers[compute->out].scope].in_reduction;
    }
    if (const auto* compute = instruction.as<Compute>(); compute && compute->is_contraction())
      needs_double_buffer[compute->out] = true;
    if (const auto* load = instruction.as<Load>(); load && instruction.scope != 0)
      needs_double_buffer[load->buffer] =
          !nest.loops[program.scopes[instruction.scope].loop].rotation.empty();
    // The copy is a reader like any other, which the next load must not wait for.
    if (const Window* window = window_of(instruction); window && window->source != kNone)
      engines[window->source] |= 1U << static_cast<unsigned>(Engine::Vector);
    if (const auto* store = instruction.as<Store>()) {
      const Fetch* fetch = nest.fetch_of(pipeline.tensors[store->tensor].name);
      if (fetch && fetch->buffers) result_stages = fetch->buffers;
    }
  }
  for (size_t at = 0; at < program.buffers.size(); ++at) {
    Buffer& buffer = program.buffers[at];
    buffer.num_stages = is_outer_accumulator[at]
                            ? result_stages.value_or(1)
                            : std::min(std::max(std::popcount(engines[at]), 1), 2);
    buffer.may_give_way =
        buffer.num_stages > 1 && !is_outer_accumulator[at] && !needs_double_buffer[at];
    for (const Fetch& fetch : nest.fetches) {
      if (buffer.source != fetch.tensor || !fetch.buffers) continue;
      buffer.num_stages = *fetch.buffers;
      buffer.may_give_way = false;
    }
  }
}

}  // namespace kintile
