#include "compiler/lower/loop_tree.h"

namespace kintile {

LoopTree::LoopTree(Program& program, const Nest& nest)
    : program_(program), nest_(nest), bodies_(1), values_(1) {
  program_.scopes = {{.innermost = std::vector<int>(program.graph.vars.size(), kNone)}};
}

int LoopTree::open(int parent, int loop, bool in_reduction) {
  Scope scope = program_.scopes[parent];
  scope.parent = parent;
  scope.loop = loop;
  scope.in_reduction |= in_reduction;
  scope.innermost[nest_.loops[loop].var] = loop;
  ++scope.depth;
  program_.scopes.push_back(std::move(scope));
  bodies_.emplace_back();
  values_.emplace_back();
  return static_cast<int>(bodies_.size()) - 1;
}

void LoopTree::close(int scope, NodeId fully_masked) {
  append(program_.scopes[scope].parent, LoopBegin{scope, fully_masked});
}

void LoopTree::place(const std::vector<Sink>& sinks, int scope, bool in_reduction) {
  std::map<int, std::vector<Sink>> by_loop;
  for (const Sink& sink : sinks) by_loop[next_loop(sink.vars, scope)].push_back(sink);
  for (const auto& [loop, group] : by_loop) {
    if (loop == kNone) {
      for (const Sink& sink : group) sink.emit(scope);
      continue;
    }
    const int body = open(scope, loop, in_reduction);
    place(group, body, in_reduction);
    close(body);
  }
}

int LoopTree::add_buffer(const Label& label, DType type, VarSet vars, int scope,
                         std::vector<BufferAxis> axes) {
  for (const int var : Members{axes.empty() ? vars : 0}) axes.push_back({Affine::of(var)});
  const std::string& name = label.name;
  for (int at = 0; at < std::ssize(nest_.loops) && !refusal_; ++at) {
    const Loop& loop = nest_.loops[at];
    if (!loop.block_cyclic || !has(vars, loop.var) || is_open(at, scope)) continue;
    refusal_ = illegal(
        nest_.directives[loop.directive],
        "'{}' would have to hold all of a tile's blocks of '{}', which are dealt cyclically; "
        "tile that dim first, or distribute it without cyclic",
        name, program_.graph.vars[loop.var].dim);
  }
  std::string unique = name;
  for (int copy = 2; std::ranges::count(program_.buffers, unique, &Buffer::name) > 0; ++copy) {
    unique = fmt::format("{}.{}", name, copy);
  }
  program_.buffers.push_back(
      {unique, label.is_func ? name : "", type, std::move(axes), vars, scope});
  const int buffer = static_cast<int>(program_.buffers.size()) - 1;
  append(scope, Alloc{buffer});
  return buffer;
}

int LoopTree::find(NodeId id, int scope) const {
  for (; scope != kNone; scope = program_.scopes[scope].parent) {
    if (const auto found = values_[scope].find(id); found != values_[scope].end())
      return found->second;
  }
  return kNone;
}

void LoopTree::forget_running(int scope, int first_buffer) {
  std::erase_if(values_[scope], [&](const auto& value) {
    return program_.graph[value.first].is_running && value.second >= first_buffer;
  });
}

bool LoopTree::is_open(int loop, int scope) const {
  // The loops over one variable open in the nest's order.
  return program_.scopes[scope].innermost[nest_.loops[loop].var] >= loop;
}

int LoopTree::next_loop(VarSet vars, int scope) const {
  for (int loop = 0; loop < static_cast<int>(nest_.loops.size()); ++loop) {
    if (has(vars, nest_.loops[loop].var) && !is_open(loop, scope)) return loop;
  }
  return kNone;
}

int LoopTree::hoisted(VarSet vars, int scope, int limit) const {
  while (scope != limit && scope != 0 && !has(vars, nest_.loops[program_.scopes[scope].loop].var)) {
    scope = program_.scopes[scope].parent;
  }
  return scope;
}

int LoopTree::outside(int loop, int scope) const {
  int result = scope;
  for (; scope != 0; scope = program_.scopes[scope].parent) {
    if (program_.scopes[scope].loop >= loop) result = program_.scopes[scope].parent;
  }
  return result;
}

std::optional<Refusal> LoopTree::finish() {
  if (!refusal_) flatten(0);
  return refusal_;
}

void LoopTree::flatten(int scope) {
  std::vector<Instruction>& code = program_.code;
  for (Instruction& instruction : bodies_[scope]) {
    const auto begin = static_cast<int>(code.size());
    code.push_back(std::move(instruction));
    if (auto* compute = std::get_if<Compute>(&code.back().what)) compute->id = compute_count_++;
    if (!code.back().as<LoopBegin>()) continue;
    flatten(code.back().as<LoopBegin>()->body);
    std::get<LoopBegin>(code[begin].what).end = static_cast<int>(code.size());
    code.push_back({LoopEnd{begin}, scope});
  }
}

}  // namespace kintile
