#include "targets/cpu/layout.h"

namespace kintile::cpu {
namespace {

/// Rows further apart than this share too few cache sets to be read down a column.
constexpr int64_t kLongestRowInPlace = 256;

int axis_of(const Buffer& buffer, int var) {
  for (int axis = static_cast<int>(buffer.axes.size()); var != kNone && axis-- > 0;) {
    if (buffer.axes[axis].form.factor_of(var) != 0) return axis;
  }
  return kNone;
}

}  // namespace

bool moves_boxes(const Program& program, const Layout& layout, const Gather& gather) {
  const int lane_axis = layout.buffers[gather.buffer].lane_axis;
  return gather.is_boxed &&
         (program.buffers[gather.buffer].axes[lane_axis].form.vars() & gather.indirect) == 0;
}

LayoutBuilder::LayoutBuilder(const LayoutInput& input, const Cpu& cpu, const Joins& joins)
    : program_(input.program),
      pipeline_(input.pipeline),
      nest_(input.nest),
      vector_lanes_(cpu.lanes),
      lanes_(input, cpu, joins),
      readers_(program_.buffers.size()) {
  layout.joins = joins;
  for (const Buffer& buffer : program_.buffers) {
    layout.buffers.push_back(
        {.type = buffer.type, .lane_axis = axis_of(buffer, lanes_.first_of(buffer.vars))});
  }
  for (int at = 0; at < std::ssize(program_.code); ++at) {
    const auto* compute = program_.code[at].as<Compute>();
    layout.tilings.push_back(compute ? lanes_.tiling_of(*compute) : RegisterTiling{});
    const auto rank_first = [&](int buffer, int rank) {
      if (buffer != kNone && rank != kNone)
        layout.buffers[buffer].lane_axis = axis_of(program_.buffers[buffer], rank);
    };
    if (const auto* reduce = program_.code[at].as<Reduce>()) {
      rank_first(reduce->buffer, reduce->rank);
      rank_first(reduce->incoming, reduce->rank);
    }
    for (const int buffer : reads_of(program_.code[at])) readers_[buffer].push_back(at);
  }
  layout.prefetches.resize(program_.code.size(), kNone);
}

IndexExpr LayoutBuilder::stride(const Window& window, int var) const {
  return program_.graph.vars[var].extent == 1
             ? 1
             : stride_along(window, pipeline_.tensors[window.tensor].steps, var);
}

/// The axis along which the tensor's elements lie closest.
int LayoutBuilder::closest_axis(const Window& window) const {
  const int taken = layout.buffers[window.buffer].interleaved_axis;
  const Buffer& buffer = program_.buffers[window.buffer];
  const Shape strides = window_strides(program_, window, pipeline_.tensors[window.tensor].strides);
  const Box whole = program_.graph.whole_box();
  int best = kNone;
  for (int axis = 0; axis < static_cast<int>(strides.size()); ++axis) {
    if (axis == taken || strides[axis] == 0 || buffer.axes[axis].form.over(whole).size() == 1)
      continue;
    if (best == kNone || std::abs(strides[axis]) <= std::abs(strides[best])) best = axis;
  }
  const int last = static_cast<int>(strides.size()) - 1;
  if (best != kNone) return best;
  return taken != kNone && last == taken ? 0 : last;
}

LoadNeeds LayoutBuilder::orient(const Window& load, double least_reuse) {
  const Buffer& buffer = program_.buffers[load.buffer];
  BufferLayout& own = layout.buffers[load.buffer];
  const auto is_clipped = [&](const Instruction& at) {
    return at.as<Load>() == &load && at.as<Load>()->clipped;
  };
  const bool is_interleaved = own.interleaved_axis != kNone;
  LoadNeeds needs{.must_copy = is_interleaved || std::ranges::any_of(program_.code, is_clipped)};
  bool along_lanes = false;
  int depth = kNone;
  std::set<int64_t> panel_widths;
  for (const int reader : readers_[load.buffer]) {
    const RegisterTiling& tiling = layout.tilings[reader];
    const auto* compute = program_.code[reader].as<Compute>();
    const int lane = tiling.lane_var();
    const bool is_vector = has(buffer.vars, lane);
    along_lanes |= is_vector;
    if (is_vector && compute) own.lane_axis = axis_of(buffer, lane);
    needs.must_copy |= is_vector && stride(load, lane) != 0 && stride(load, lane) != 1;
    const bool is_side =
        compute && !tiling.along && has(buffer.vars, tiling.k) && compute->is_contraction();
    const double reuse = is_side ? product_of(lanes_.sizes(), compute->kept & ~buffer.vars) : 0;
    const bool reused = is_side && (tiling.group > 1 || reuse >= least_reuse);
    if (reused) {
      needs.is_reused = true;
      depth = tiling.k;
    }
    if (reused && tiling.group > 1) {
      // A tile's many rows would share few cache sets.
      needs.must_copy |= stride(load, depth) != 1 ||
                         (tiling.in_tiles && reuse >= kLongestRowInPlace &&
                          std::abs(stride(load, tiling.m).value()) > kLongestRowInPlace);
    } else if (reused) {
      needs.must_copy |= is_vector || buffer.type != DType::F32 ||
                         std::abs(stride(load, depth).value()) > kLongestRowInPlace;
    }
    const bool whole_rows = is_vector && layout.joins.outer_of(lane) == kNone &&
                            program_.scopes[program_.code[reader].scope].innermost[lane] ==
                                program_.scopes[buffer.scope].innermost[lane];
    panel_widths.insert(reused && whole_rows ? int64_t{tiling.vectors} * vector_lanes_ : 0);
  }
  // The broadcast side of a contraction is quickest when its depth is contiguous.
  const bool turns = needs.must_copy && depth != kNone && !is_interleaved;
  if (!along_lanes) own.lane_axis = turns ? axis_of(buffer, depth) : closest_axis(load);
  const bool plain_axes =
      std::ranges::count(buffer.axes, kNone, &BufferAxis::tensor_axis) == std::ssize(buffer.axes);
  if (plain_axes && panel_widths.size() == 1) own.panel_width = *panel_widths.begin();
  return needs;
}

/// The width of the register blocks of all contractions, or zero if they differ.
int64_t LayoutBuilder::common_panel_width() const {
  std::set<int64_t> widths;
  for (size_t at = 0; at < program_.code.size(); ++at) {
    const auto* compute = program_.code[at].as<Compute>();
    if (compute && compute->is_contraction() && !layout.tilings[at].along)
      widths.insert(int64_t{layout.tilings[at].vectors} * vector_lanes_);
  }
  return widths.size() == 1 ? *widths.begin() : 0;
}

/// True if only kernels use the buffer, each all of its rows, and a contraction among them.
bool LayoutBuilder::suits_panels(int buffer) const {
  const Buffer& block = program_.buffers[buffer];
  const int lane = lanes_.first_of(block.vars);
  bool contracted = false;
  for (size_t at = 0; at < program_.code.size(); ++at) {
    const Instruction& user = program_.code[at];
    if (std::ranges::count(reads_of(user), buffer) + std::ranges::count(writes_of(user), buffer) ==
        0)
      continue;
    const RegisterTiling& tiling = layout.tilings[at];
    if (!user.as<Compute>() || !user.as<Compute>()->has_kernel() || tiling.along || lane == kNone ||
        tiling.n != lane || layout.joins.outer_of(lane) != kNone ||
        program_.scopes[user.scope].innermost[lane] !=
            program_.scopes[block.scope].innermost[lane]) {
      return false;
    }
    contracted |= user.as<Compute>()->is_contraction() &&
                  (has(block.vars, tiling.k) || has(block.vars, tiling.m));
  }
  return contracted;
}

void LayoutBuilder::add_panels() {
  const int64_t width = common_panel_width();
  for (int buffer = 0; buffer < std::ssize(program_.buffers); ++buffer) {
    BufferLayout& own = layout.buffers[buffer];
    if (width != 0 && own.in_place == kNone && suits_panels(buffer)) own.panel_width = width;
  }
}

bool LayoutBuilder::is_computed(int buffer) const {
  return std::ranges::any_of(program_.code, [&](const Instruction& at) {
    return at.as<Compute>() && std::ranges::count(writes_of(at), buffer) > 0;
  });
}

void LayoutBuilder::reuse_operands() {
  for (int at = 0; at < std::ssize(program_.code); ++at) {
    const auto* compute = program_.code[at].as<Compute>();
    if (!compute || compute->term_out() == kNone) continue;
    const Buffer& term = program_.buffers[compute->term_out()];
    BufferLayout& own = layout.buffers[compute->term_out()];
    for (const int operand : reads_of(program_.code[at])) {
      const Buffer& source = program_.buffers[operand];
      const BufferLayout& other = layout.buffers[operand];
      const auto is_plain = [](const BufferAxis& axis) { return axis.tensor_axis == kNone; };
      const int owner = other.replaces == kNone ? operand : other.replaces;
      if (is_computed(operand) && !is_reduced(operand) &&
          program_.buffers[owner].num_stages >= term.num_stages && source.vars == term.vars &&
          source.scope == term.scope && other.type == own.type &&
          std::ranges::equal(source.axes, term.axes, {}, &BufferAxis::form, &BufferAxis::form) &&
          std::ranges::all_of(source.axes, is_plain) && readers_[operand].back() == at &&
          other.in_place == kNone && own.in_place == kNone && other.lane_axis == own.lane_axis &&
          other.panel_width == own.panel_width && own.interleaved_axis == kNone &&
          other.interleaved_axis == kNone) {
        own.replaces = owner;
      }
    }
  }
}

bool LayoutBuilder::is_reduced(int buffer) const {
  return std::ranges::any_of(
      readers_[buffer], [&](int reader) { return program_.code[reader].as<Reduce>() != nullptr; });
}

bool LayoutBuilder::is_exclusive(const Store& store) const {
  return is_subset(nest_.distributed, program_.buffers[store.buffer].vars) &&
         !is_reduced(store.buffer);
}

}  // namespace kintile::cpu
