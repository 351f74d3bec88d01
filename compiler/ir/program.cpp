#include "compiler/ir/program.h"

namespace kintile {

namespace {

void move_positions(Program& program, int first, int by) {
  for (Instruction& other : program.code) {
    if (auto* begin = std::get_if<LoopBegin>(&other.what); begin && begin->end >= first)
      begin->end += by;
    if (auto* end = std::get_if<LoopEnd>(&other.what); end && end->begin >= first) end->begin += by;
  }
}

}  // namespace

void insert_instruction(Program& program, int position, Instruction instruction) {
  move_positions(program, position, 1);
  program.code.insert(program.code.begin() + position, std::move(instruction));
}

void erase_instruction(Program& program, int position) {
  move_positions(program, position, -1);
  program.code.erase(program.code.begin() + position);
}

int end_of_scope(const Program& program, int position) {
  for (; position < std::ssize(program.code) && !program.code[position].as<LoopEnd>(); ++position) {
    if (const auto* begin = program.code[position].as<LoopBegin>()) position = begin->end;
  }
  return position;
}

std::vector<int> reads_of(const Instruction& instruction) {
  std::vector<int> buffers;
  if (const auto* store = instruction.as<Store>()) buffers = {store->buffer};
  if (const auto* reduce = instruction.as<Reduce>()) buffers = {reduce->buffer};
  if (const auto* skip = instruction.as<SkipUnless>()) buffers = {skip->buffer};
  if (const auto* gather = instruction.as<Gather>()) {
    buffers = gather->index_buffers;
    buffers.push_back(gather->wanted);
  }
  if (const auto* compute = instruction.as<Compute>()) {
    for (const auto& [node, buffer] : compute->operands) buffers.push_back(buffer);
  }
  if (const Window* window = window_of(instruction)) buffers.push_back(window->source);
  std::erase(buffers, kNone);
  return buffers;
}

std::vector<int> writes_of(const Instruction& instruction) {
  if (const auto* compute = instruction.as<Compute>()) {
    std::vector<int> buffers{compute->out, compute->term_out(), compute->carry()};
    std::erase(buffers, kNone);
    return buffers;
  }
  if (const auto* reduce = instruction.as<Reduce>()) return {reduce->buffer};
  const Window* window = window_of(instruction);
  if (window && !instruction.as<Store>()) return {window->buffer};
  return {};
}

NodeId mask_of(const Program& program) {
  for (const Instruction& instruction : program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (begin && begin->fully_masked != kNone) return begin->fully_masked;
  }
  return kNone;
}

const Window* window_of(const Instruction& instruction) {
  if (const Window* load = instruction.as<Load>()) return load;
  if (const Window* store = instruction.as<Store>()) return store;
  return instruction.as<Gather>();
}

std::vector<NodeId> formula_nodes(const Dag& graph, const Compute& compute, NodeId root) {
  std::set<NodeId> found;
  for (std::vector<NodeId> open{root}; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (id == kNone || !found.insert(id).second || graph[id].is_uniform()) continue;
    if (compute.has_operand(id)) continue;
    open.insert(open.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return {found.begin(), found.end()};
}

}  // namespace kintile
