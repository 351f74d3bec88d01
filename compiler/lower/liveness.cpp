#include "compiler/lower/liveness.h"

#include "support/vectors.h"

namespace kintile {

void find_lifetimes(Program& program, const Nest& nest) {
  std::vector<Range> loops(program.scopes.size());
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Instruction& instruction = program.code[at];
    if (const auto* begin = instruction.as<LoopBegin>()) loops[begin->body] = {at, begin->end + 1};
    std::vector<int> used = joined(reads_of(instruction), writes_of(instruction));
    if (const auto* reduce = instruction.as<Reduce>(); reduce && reduce->incoming != kNone)
      used.push_back(reduce->incoming);
    for (const int number : used) {
      Buffer& buffer = program.buffers[number];
      Range use{at, at + 1};
      for (int scope = instruction.scope; scope != buffer.scope;
           scope = program.scopes[scope].parent)
        use = loops[scope];
      buffer.live = {buffer.live.empty() ? use.begin : buffer.live.begin, use.end};
    }
  }
  for (const Instruction& instruction : program.code) {
    if (instruction.as<Load>() && instruction.scope != 0 &&
        !nest.loops[program.scopes[instruction.scope].loop].rotation.empty())
      program.buffers[instruction.as<Load>()->buffer].live = {};
  }
}

}  // namespace kintile
