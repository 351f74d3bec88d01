#include "compiler/lower/carries.h"

namespace kintile {
namespace {

/// An online sum beside an online contraction is its denominator, and need be no more exact.
bool normalises_contraction(const Program& program, const Compute& compute) {
  const auto is_online = [&](const Compute& sum) { return program.graph[sum.term].is_running; };
  return is_online(compute) && std::ranges::any_of(program.code, [&](const Instruction& at) {
           const auto* other = at.as<Compute>();
           return other && other->is_contraction() && other->reduced() == compute.reduced() &&
                  is_online(*other);
         });
}

bool may_be_longer(const Dag& graph, VarSet vars, double terms) {
  for (const int var : Members{vars}) {
    if (!graph.vars[var].extent.is_constant()) return true;
  }
  return volume(graph.whole_box(), vars) > terms;
}

bool needs_carry(const Program& program, const Compute& compute, double longest) {
  // A kernel runs along one reduced variable, and is called for each point of the others.
  const bool in_parts =
      compute.start() != Compute::Start::Fresh || std::popcount(compute.reduced()) > 1;
  return compute.as<Compute::Reduction>() && in_parts && compute.op() == Op::Add &&
         is_float(program.buffers[compute.out].type) &&
         may_be_longer(program.graph, compute.reduced(), longest) &&
         !normalises_contraction(program, compute);
}

}  // namespace

void add_carries(Program& program, double longest) {
  std::vector<Instruction>& code = program.code;
  for (size_t at = 0; at < code.size(); ++at) {
    auto* compute = std::get_if<Compute>(&code[at].what);
    if (!compute || !needs_carry(program, *compute, longest)) continue;
    const int accumulator = compute->out;
    const auto carry = static_cast<int>(program.buffers.size());
    std::get<Compute::Reduction>(compute->kind).carry = carry;
    program.buffers.push_back(program.buffers[accumulator]);
    program.buffers.back().name += ".carry";
    const auto alloc = std::ranges::find_if(code, [&](const Instruction& other) {
      return other.as<Alloc>() && other.as<Alloc>()->buffer == accumulator;
    });
    insert_instruction(program, static_cast<int>(alloc - code.begin()),
                       {Alloc{carry}, alloc->scope});
    ++at;
  }
}

}  // namespace kintile
