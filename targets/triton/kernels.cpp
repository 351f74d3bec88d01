#include "targets/triton/kernels.h"

#include <ranges>

namespace kintile::triton {
namespace {

/// What tl.dot needs along the sum.
constexpr int64_t kLeastDepth = 16;

int64_t covering(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(size, 1)));
}

/// Empty for integers that tl.dot would not sum exactly.
std::optional<DType> dot_type(DType a, DType b) {
  if (!is_float(a) || !is_float(b))
    return a == DType::Int8 && b == a ? std::optional(a) : std::nullopt;
  // Either 16-bit type holds an 8-bit float exactly.
  if (element_bytes(a) < element_bytes(b)) std::swap(a, b);
  if (element_bytes(b) == 1) return element_bytes(a) == 1 ? DType::F16 : a;
  return a == b ? a : DType::F32;
}

}  // namespace

VarSet Kernel::axes(VarSet vars) const {
  for (const int var : Members{vars}) vars &= lanes[var] > 1 ? ~VarSet{0} : ~bit(var);
  return vars;
}

double Kernel::elements(VarSet vars) const { return product_of(lanes, vars); }

Kernels::Kernels(const MappedStage& stage)
    : split(stage.nest.distributed & stage.nest.looped & stage.source.reduced), stage_(stage) {
  const Nest& nest = stage.nest;
  const auto count = static_cast<int>(stage.program.graph.vars.size());
  const VarSet kept = nest.distributed & ~stage.source.reduced;
  whole = static_cast<VarSet>((uint64_t{1} << count) - 1) & ~nest.looped;
  for (const int var : Members{stage.source.whole})
    growing |= stage.program.graph.vars[var].extent.is_constant() ? 0 : bit(var);
  last_loop_.fill(kNone);
  single = kept;
  for (const int var : Members{kept}) order.push_back(var);
  for (int at = 0; at < std::ssize(nest.loops); ++at) {
    const int var = nest.loops[at].var;
    if (last_loop_[var] != kNone) single &= ~bit(var);
    if (last_loop_[var] == kNone && !has(kept, var)) order.push_back(var);
    last_loop_[var] = at;
  }
  for (const int var : Members{whole & ~kept}) order.push_back(var);

  find_partials();
  const std::vector<int> kernel_of = assign_kernels();
  for (int number = 0; !kernel_of.empty() && number <= std::ranges::max(kernel_of); ++number)
    choose_blocks(list.emplace_back(slice(number, kernel_of)));
}

bool Kernels::is_block(int var, int scope) const {
  return has(single, var) || stage_.program.scopes[scope].innermost[var] == last_loop_[var];
}

bool Kernels::is_in_memory(int buffer) const {
  const Buffer& own = stage_.program.buffers[buffer];
  for (const int var : Members{own.vars}) {
    if (!is_block(var, own.scope)) return true;
  }
  return false;
}

int64_t Kernels::grid_block(const Kernel& kernel, int var) const {
  const Loop* loop = stage_.nest.first_loop(var);
  return loop ? kernel.loop_sizes[loop - stage_.nest.loops.data()] : kernel.blocks[var];
}

int Kernels::most_parts() const {
  constexpr double kMostWords = 16384;
  double parts = 128;
  for (const Kernel& kernel : list) {
    for (const auto& [at, buffer] : kernel.merges)
      parts = std::min(parts, kMostWords / kernel.elements(stage_.program.buffers[buffer].vars));
  }
  return std::max(static_cast<int>(parts), 1);
}

VarSet Kernels::vars_of(const Instruction& instruction) const {
  if (const auto* compute = instruction.as<Compute>()) {
    const auto* top = compute->as<Compute::Top>();
    return compute->vars() & ~(top ? bit(top->rank) : 0);
  }
  const auto* reduce = instruction.as<Reduce>();
  const Window* window = window_of(instruction);
  return window || reduce ? stage_.program.buffers[window ? window->buffer : reduce->buffer].vars
                          : 0;
}

std::optional<Dot> Kernels::as_dot(const Kernel& kernel, const Compute& compute) const {
  if (!compute.is_contraction()) return {};
  const auto buffer_of = [&](int side) {
    const NodeId node = stage_.program.graph[compute.term].operands[side];
    return std::ranges::find(compute.operands, node, &std::pair<NodeId, int>::first)->second;
  };
  const std::vector<Buffer>& buffers = stage_.program.buffers;
  const std::optional<DType> type =
      dot_type(buffers[buffer_of(0)].type, buffers[buffer_of(1)].type);
  if (!type) return {};
  Dot dot{kernel.axes(compute.kept & ~compute.rows() & ~compute.cols()),
          kernel.axes(compute.rows()),
          kernel.axes(compute.cols()),
          kernel.axes(compute.reduced()),
          buffer_of(0),
          buffer_of(1),
          *type};
  const int64_t least_depth = kLeastDepth * (dot.type == DType::Int8 ? 2 : 1);
  if (dot.rows == 0 || dot.cols == 0 ||
      kernel.elements(dot.depth) < static_cast<double>(least_depth))
    return {};
  const auto is_side = [&](int var) { return has(dot.rows | dot.cols, var); };
  if (has(dot.cols, *std::ranges::find_if(order, is_side))) {
    std::swap(dot.rows, dot.cols);
    std::swap(dot.left, dot.right);
  }
  return dot;
}

void Kernels::find_partials() {
  const Program& program = stage_.program;
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const auto* reduce = program.code[at].as<Reduce>();
    if (!reduce || (reduce->vars & split) == 0) continue;
    int end = at;
    const auto accumulates = [&](const Instruction& earlier) {
      const auto* compute = earlier.as<Compute>();
      return compute && compute->out == reduce->buffer && compute->reduced() != 0;
    };
    while (!accumulates(program.code[end])) --end;
    while (program.code[end].scope != program.code[at].scope) ++end;
    if (partials.empty() || partials.back().position != end)
      partials.push_back({end, reduce->vars & split, {}});
    partials.back().buffers.push_back(reduce->buffer);
  }
}

/// For each Store, the first kernel that has all that it needs; kNone for other instructions.
std::vector<int> Kernels::assign_kernels() {
  const Program& program = stage_.program;
  std::vector<int> ready(program.buffers.size());
  std::vector<int> kernel_of(program.code.size(), kNone);
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Instruction& instruction = program.code[at];
    int first = 0;
    for (const int buffer : reads_of(instruction)) first = std::max(first, ready[buffer]);
    for (const int buffer : writes_of(instruction)) ready[buffer] = std::max(ready[buffer], first);
    if (instruction.as<Store>()) kernel_of[at] = first;
    const auto saved = std::ranges::find(partials, at, &Partials::position);
    if (saved == partials.end()) continue;
    for (const int buffer : saved->buffers) saved->kernel = std::max(saved->kernel, ready[buffer]);
    for (const int buffer : saved->buffers) ready[buffer] = saved->kernel + 1;
  }
  return kernel_of;
}

Kernel Kernels::slice(int number, const std::vector<int>& kernel_of) const {
  const Program& program = stage_.program;
  Kernel kernel{std::vector<bool>(program.code.size())};
  // A buffer of partial results is two values: before it is saved, and after.
  std::vector<int> saved_at(program.buffers.size(), INT32_MAX);
  std::vector<bool> needed(2 * program.buffers.size());
  const auto value_of = [&](int buffer, int at) { return 2 * buffer + (at > saved_at[buffer]); };
  for (const Partials& saved : partials) {
    for (const int buffer : saved.buffers) {
      saved_at[buffer] = saved.position;
      needed[value_of(buffer, 0)] = saved.kernel == number;
    }
  }
  VarSet used = 0;
  for (bool changed = true; std::exchange(changed, false);) {
    for (int at = static_cast<int>(program.code.size()); at-- > 0;) {
      const Instruction& instruction = program.code[at];
      const auto is_needed = [&](int buffer) { return needed[value_of(buffer, at)]; };
      const bool skips_work = instruction.as<SkipUnless>() &&
                              std::count(kernel.runs.begin() + at,
                                         kernel.runs.begin() + end_of_scope(program, at), true) > 0;
      if (kernel.runs[at] || (kernel_of[at] != number && !skips_work &&
                              std::ranges::none_of(writes_of(instruction), is_needed)))
        continue;
      kernel.runs[at] = changed = true;
      used |= vars_of(instruction);
      for (const int buffer : reads_of(instruction)) needed[value_of(buffer, at)] = true;
      // A sum may be needed for its terms alone, and still adds to its accumulator.
      if (const auto* compute = instruction.as<Compute>())
        needed[value_of(compute->out, at)] = true;
    }
  }
  for (int at = 0; at < std::ssize(partials); ++at) {
    for (const int buffer : partials[at].buffers) {
      if (needed[value_of(buffer, INT32_MAX)]) kernel.merges.emplace_back(at, buffer);
    }
  }
  for (int at = 0; at < std::ssize(program.code); ++at) {
    if (!kernel.runs[at]) continue;
    for (int scope = program.code[at].scope; scope != 0; scope = program.scopes[scope].parent)
      used |= bit(stage_.nest.loops[program.scopes[scope].loop].var);
  }
  kernel.kept = used & stage_.nest.distributed & ~stage_.source.reduced;
  kernel.split = used & split;
  return kernel;
}

void Kernels::choose_blocks(Kernel& kernel) const {
  /// A merge holds all the parts of its blocks at once.
  constexpr double kMostMerged = 128;
  const Program& program = stage_.program;
  const std::vector<Var>& vars = program.graph.vars;
  for (int var = 0; var < std::ssize(vars); ++var) {
    const int64_t size = has(whole, var) ? kWhole : stage_.nest.loops[last_loop_[var]].size;
    kernel.blocks[var] = std::min(size, covering(vars[var].size));
    if (has(growing, var)) kernel.blocks[var] = std::max<int64_t>(kernel.blocks[var], 2);
    kernel.lanes[var] = covering(kernel.blocks[var]);
  }
  bool contracts = false;
  for (size_t at = 0; at < program.code.size(); ++at) {
    const auto* compute = program.code[at].as<Compute>();
    contracts |= kernel.runs[at] && compute && compute->is_contraction();
  }
  for (const auto& [at, buffer] : contracts ? decltype(kernel.merges)() : kernel.merges) {
    const VarSet held = program.buffers[buffer].vars;
    for (const int var : Members{held & single}) {
      while (kernel.lanes[var] > 1 && kernel.elements(held) > kMostMerged)
        kernel.blocks[var] = kernel.lanes[var] /= 2;
    }
  }
  for (int at = 0; at < std::ssize(stage_.nest.loops); ++at) {
    const Loop& loop = stage_.nest.loops[at];
    kernel.loop_sizes.push_back(at == last_loop_[loop.var]
                                    ? kernel.blocks[loop.var]
                                    : std::min(loop.size, covering(vars[loop.var].size)));
  }
}

}  // namespace kintile::triton
