#include "targets/cpu/dot_products.h"

#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu {
namespace {

/// The buffers of a contraction's sides; kNone for one that the kernel works out itself.
std::array<int, 2> sides_of(const Program& program, const Compute& compute) {
  std::array<int, 2> buffers{kNone, kNone};
  for (const auto& [node, buffer] : compute.operands) {
    for (const int side : {0, 1}) {
      if (program.graph[compute.term].operands[side] == node) buffers[side] = buffer;
    }
  }
  return buffers;
}

class DotChooser {
 public:
  DotChooser(const LayoutInput& input, const Cpu& cpu, std::span<const int64_t> sizes,
             Layout& layout)
      : input_(input), program_(input.program), cpu_(cpu), sizes_(sizes), layout_(layout) {}

  void choose(int position) {
    const Compute& compute = *program_.code[position].as<Compute>();
    RegisterTiling& tiling = layout_.tilings[position];
    const int group = dot_group(program_, compute, cpu_);
    if (group == 1 || tiling.unrolled != kNone || sizes_[tiling.k] < int64_t{2} * group) return;
    if (tiling.along) {
      tiling.group = group;
      return;
    }
    auto [vector, repeated] = sides_of(program_, compute);
    if (!has(program_.buffers[vector].vars, tiling.n)) std::swap(vector, repeated);
    const double reuse = product_of(sizes_, compute.kept & ~program_.buffers[vector].vars);
    if (has(program_.buffers[repeated].vars, tiling.n) || reuse < kLeastInterleavedReuse ||
        !can_interleave(vector, tiling.k, position))
      return;
    const bool lies_in_words = lies_along(repeated, tiling.k);
    const bool has_rows = lies_in_words || can_be_turned(repeated);
    const bool in_tiles = cpu_.dots == Dots::Tiles && has_rows && input_.nest.registers.empty();
    // Interleaving moves less than turning does.
    if (!lies_in_words && !in_tiles && can_interleave(repeated, tiling.k, position)) {
      interleave(repeated, tiling.k);
    } else if (!has_rows) {
      return;
    }
    interleave(vector, tiling.k);
    tiling.group = group;
    tiling.in_tiles = in_tiles;
    if (in_tiles) tiling.vectors = 2;
  }

 private:
  int plain_axis(int buffer, int var) const {
    return kintile::plain_axis(program_.buffers[buffer], var);
  }

  void interleave(int buffer, int var) {
    layout_.buffers[buffer].interleaved_axis = plain_axis(buffer, var);
  }

  std::vector<int> users_of(int buffer) const {
    std::vector<int> users;
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const Instruction& user = program_.code[at];
      if (!user.as<Alloc>() && (std::ranges::count(reads_of(user), buffer) > 0 ||
                                std::ranges::count(writes_of(user), buffer) > 0))
        users.push_back(at);
    }
    return users;
  }

  /// True if it will be contiguous along the variable with no more ado.
  bool lies_along(int buffer, int var) const {
    if (layout_.buffers[buffer].interleaved_axis != kNone) return false;
    const std::vector<int> users = users_of(buffer);
    const Window* source = window_of(program_.code[users.front()]);
    if (!source) return layout_.buffers[buffer].lane_axis == plain_axis(buffer, var);
    const auto keeps_it_so = [&](int user) {
      const int lane = layout_.tilings[user].lane_var();
      return lane == var || !has(program_.buffers[buffer].vars, lane);
    };
    return stride_along(*source, input_.pipeline.tensors[source->tensor].steps, var) == 1 &&
           std::ranges::all_of(users, keeps_it_so);
  }

  /// True for a load with one reader, whose copy may therefore lie as that one likes.
  bool can_be_turned(int buffer) const {
    const std::vector<int> users = users_of(buffer);
    return users.size() == 2 && program_.code[users.front()].as<Load>();
  }

  /// A kernel finds an element's word only if it steps through the variable itself, from the start
  /// of the buffer. `product` is the position of the contraction that asks.
  bool can_interleave(int buffer, int var, int product) const {
    const Buffer& block = program_.buffers[buffer];
    const BufferLayout& own = layout_.buffers[buffer];
    const int axis = plain_axis(buffer, var);
    if (axis == kNone || (own.interleaved_axis != kNone && own.interleaved_axis != axis))
      return false;
    return std::ranges::all_of(users_of(buffer), [&](int at) {
      const Instruction& user = program_.code[at];
      const auto* compute = user.as<Compute>();
      if (!compute) return user.as<Load>() != nullptr;
      const RegisterTiling& tiling = layout_.tilings[at];
      // Another product may rely on its rows.
      const bool is_free = at == product || tiling.group == 1 || own.interleaved_axis == axis ||
                           compute->out == buffer;
      return is_free && compute->has_kernel() && !compute->as<Compute::Scan>() && !tiling.along &&
             (tiling.m == var || tiling.k == var) &&
             (compute->out != buffer || has(block.vars, tiling.n)) &&
             program_.scopes[user.scope].innermost[var] ==
                 program_.scopes[block.scope].innermost[var];
    });
  }

  const LayoutInput& input_;
  const Program& program_;
  const Cpu& cpu_;
  std::span<const int64_t> sizes_;
  Layout& layout_;
};

}  // namespace

std::map<DType, double> dot_product_gains(const Cpu& cpu) {
  // A tile instruction does in a cycle what 16 vector ones would, of which a core runs two.
  const double unit = cpu.dots == Dots::Tiles ? kTileSide / 2 : 1;
  std::map<DType, double> gains;
  if (cpu.dots >= Dots::Int8) gains[DType::Int8] = gains[DType::UInt8] = 4 * unit;
  if (cpu.dots >= Dots::Bf16) gains[DType::BF16] = 2 * unit;
  return gains;
}

int dot_group(const Program& program, const Compute& compute, const Cpu& cpu) {
  if (cpu.dots == Dots::None || !compute.is_contraction()) return 1;
  const auto [first, second] = sides_of(program, compute);
  if (first == kNone || second == kNone) return 1;
  const DType a = program.buffers[first].type;
  const DType b = program.buffers[second].type;
  const auto is_byte = [](DType type) { return type == DType::Int8 || type == DType::UInt8; };
  const bool are_bytes = is_byte(a) && is_byte(b) && !is_float(program.graph[compute.term].type);
  const bool are_bf16 = a == DType::BF16 && b == a && cpu.dots >= Dots::Bf16;
  return are_bytes || are_bf16 ? elements_in_word(a) : 1;
}

void choose_dot_products(const LayoutInput& input, const Cpu& cpu, std::span<const int64_t> sizes,
                         Layout& layout) {
  DotChooser chooser(input, cpu, sizes, layout);
  for (int at = 0; at < std::ssize(input.program.code); ++at) {
    if (input.program.code[at].as<Compute>()) chooser.choose(at);
  }
}

}  // namespace kintile::cpu
