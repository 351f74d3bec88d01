#include "compiler/lower/pipelining.h"

namespace kintile {

void assign_slots(Program& program, const Pipeline& pipeline, const Nest& nest) {
  std::vector<unsigned> engines(program.buffers.size());
  std::vector<bool> is_outer_total(program.buffers.size());
  // With one slot for a product, the engines would take turns; with one for a shift, tiles would.
  std::vector<bool> needs_slots(program.buffers.size());
  std::optional<int> result_slots;
  for (const Instruction& instruction : program.code) {
    const unsigned engine = 1U << static_cast<unsigned>(engine_of(instruction));
    for (const int buffer : reads_of(instruction)) engines[buffer] |= engine;
    for (const int buffer : writes_of(instruction)) engines[buffer] |= engine;
    if (const auto* compute = instruction.as<Compute>();
        compute && (compute->reduced & nest.looped) != 0) {
      is_outer_total[compute->out] = !program.scopes[program.buffers[compute->out].scope].in_pass;
    }
    if (const auto* compute = instruction.as<Compute>(); compute && compute->is_contraction())
      needs_slots[compute->out] = true;
    if (const auto* load = instruction.as<Load>(); load && instruction.scope != 0)
      needs_slots[load->buffer] =
          !nest.loops[program.scopes[instruction.scope].loop].rotation.empty();
    if (const auto* store = instruction.as<Store>()) {
      const Fetch* fetch = nest.fetch_of(pipeline.tensors[store->tensor].name);
      if (fetch && fetch->buffers) result_slots = fetch->buffers;
    }
  }
  for (size_t at = 0; at < program.buffers.size(); ++at) {
    Buffer& buffer = program.buffers[at];
    buffer.slots = is_outer_total[at] ? result_slots.value_or(1)
                                      : std::min(std::max(std::popcount(engines[at]), 1), 2);
    buffer.may_give_way = buffer.slots > 1 && !is_outer_total[at] && !needs_slots[at];
    // A tensor's buffers are its name, and that with a dot and a number.
    for (const Fetch& fetch : nest.fetches) {
      const bool named = buffer.name == fetch.tensor || buffer.name.starts_with(fetch.tensor + ".");
      if (!named || !fetch.buffers) continue;
      buffer.slots = *fetch.buffers;
      buffer.may_give_way = false;
    }
  }
}

}  // namespace kintile
