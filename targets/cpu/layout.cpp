#include "targets/cpu/layout.h"

#include "compiler/analysis/price.h"

namespace kintile {
namespace {

/// Packing an operand pays once the other side of the contraction has this many rows. It takes more
/// on the host, where an operand in place is fetched ahead.
constexpr double kLeastReuse = 16;
/// Rows further apart than this share too few cache sets to be read down a column.
constexpr int64_t kLongestRowInPlace = 256;

bool is_box_axis(const Buffer& buffer, size_t tensor_axis) {
  return std::ranges::count(buffer.axes, static_cast<int>(tensor_axis), &BufferAxis::tensor_axis) >
         0;
}

class LayoutChooser {
 public:
  LayoutChooser(const Program& program, const Pipeline& pipeline, const Nest& nest,
                const MachineSpec& machine, const Cpu& cpu,
                const std::function<bool(const Window&)>& is_resident)
      : program_(program),
        pipeline_(pipeline),
        nest_(nest),
        machine_(machine),
        vector_lanes_(cpu.lanes),
        is_resident_(is_resident),
        lanes_(program, pipeline, nest, cpu),
        readers_(program.buffers.size()) {}

  Layout run() {
    for (const Buffer& buffer : program_.buffers) {
      layout_.buffers.push_back(
          {.type = buffer.type, .lane_axis = axis_of(buffer, lanes_.first_of(buffer.vars))});
    }
    const auto count = static_cast<int>(program_.code.size());
    for (int at = 0; at < count; ++at) {
      const auto* compute = program_.code[at].as<Compute>();
      layout_.tilings.push_back(compute ? lanes_.tiling_of(*compute) : RegisterTiling{});
      for (const int buffer : reads_of(program_.code[at])) readers_[buffer].push_back(at);
    }
    for (int at = 0; at < count; ++at) {
      if (const auto* load = program_.code[at].as<Load>()) lay_out_load(*load, at);
      if (const auto* store = program_.code[at].as<Store>()) lay_out_store(*store, at);
    }
    if (machine_.has_cores()) lay_out_panels();
    reuse_operands();
    for (const Instruction& instruction : program_.code)
      layout_.prefetches.push_back(load_to_prefetch(instruction));
    for (int at = 0; at < count; ++at) note_stream(layout_.prefetches[at], layout_.tilings[at]);
    if (machine_.is_host) layout_.trim_grain = int64_t{2} * vector_lanes_;
    return std::move(layout_);
  }

 private:
  static int axis_of(const Buffer& buffer, int var) {
    for (int axis = static_cast<int>(buffer.axes.size()); var != kNone && axis-- > 0;) {
      if (buffer.axes[axis].form.factor_of(var) != 0) return axis;
    }
    return kNone;
  }

  int64_t stride(const Window& window, int var) const {
    return program_.graph.vars[var].size == 1
               ? 1
               : stride_along(window, pipeline_.tensors[window.tensor].strides, var);
  }

  /// The axis along which the tensor's elements lie closest.
  int closest_axis(const Window& window) const {
    const Buffer& buffer = program_.buffers[window.buffer];
    const Shape strides =
        window_strides(program_, window, pipeline_.tensors[window.tensor].strides);
    const Box whole = program_.graph.whole_box();
    int best = kNone;
    for (int axis = 0; axis < static_cast<int>(strides.size()); ++axis) {
      if (strides[axis] == 0 || buffer.axes[axis].form.over(whole).size() == 1) continue;
      if (best == kNone || std::abs(strides[axis]) <= std::abs(strides[best])) best = axis;
    }
    return best == kNone ? static_cast<int>(strides.size()) - 1 : best;
  }

  void lay_out_load(const Load& load, int position) {
    const Buffer& buffer = program_.buffers[load.buffer];
    BufferLayout& layout = layout_.buffers[load.buffer];
    bool along_lanes = false;
    bool copy = load.clipped;
    int depth = kNone;
    std::set<int64_t> panel_widths;
    for (const int reader : readers_[load.buffer]) {
      const RegisterTiling& tiling = layout_.tilings[reader];
      const auto* compute = program_.code[reader].as<Compute>();
      const bool is_vector = has(buffer.vars, tiling.lane_var());
      along_lanes |= is_vector;
      if (is_vector && compute) layout.lane_axis = axis_of(buffer, tiling.lane_var());
      copy |=
          is_vector && stride(load, tiling.lane_var()) != 0 && stride(load, tiling.lane_var()) != 1;
      const bool reused = compute && !tiling.along && has(buffer.vars, tiling.k) &&
                          compute->is_contraction() &&
                          product_of(lanes_.sizes(), compute->kept & ~buffer.vars) >=
                              (machine_.is_host ? kLittleReuse : kLeastReuse);
      if (reused && machine_.has_cores()) {
        copy |= is_vector || buffer.type != DType::F32 ||
                std::abs(stride(load, tiling.k)) > kLongestRowInPlace;
        if (machine_.is_host) layout.type = DType::F32;
        depth = tiling.k;
      }
      const bool whole_rows =
          is_vector && program_.scopes[program_.code[reader].scope].innermost[tiling.lane_var()] ==
                           program_.scopes[buffer.scope].innermost[tiling.lane_var()];
      panel_widths.insert(reused && whole_rows ? int64_t{tiling.vectors} * vector_lanes_ : 0);
    }
    // The broadcast side of a contraction is quickest when its depth is contiguous.
    if (!along_lanes)
      layout.lane_axis = copy && depth != kNone ? axis_of(buffer, depth) : closest_axis(load);
    const bool plain_axes =
        std::ranges::count(buffer.axes, kNone, &BufferAxis::tensor_axis) == std::ssize(buffer.axes);
    if (machine_.has_cores() && plain_axes && panel_widths.size() == 1)
      layout.panel_width = *panel_widths.begin();
    if (machine_.is_host ? !copy : is_resident_(load)) layout.in_place = position;
  }

  /// The width of the register blocks of all contractions, or zero if they differ.
  int64_t common_panel_width() const {
    std::set<int64_t> widths;
    for (size_t at = 0; at < program_.code.size(); ++at) {
      const auto* compute = program_.code[at].as<Compute>();
      if (compute && compute->is_contraction() && !layout_.tilings[at].along)
        widths.insert(int64_t{layout_.tilings[at].vectors} * vector_lanes_);
    }
    return widths.size() == 1 ? *widths.begin() : 0;
  }

  /// True if only kernels use the buffer, each all of its rows, and a contraction among them.
  bool suits_panels(int buffer) const {
    const Buffer& block = program_.buffers[buffer];
    const int lane = lanes_.first_of(block.vars);
    bool contracted = false;
    for (size_t at = 0; at < program_.code.size(); ++at) {
      const Instruction& user = program_.code[at];
      if (std::ranges::count(reads_of(user), buffer) +
              std::ranges::count(writes_of(user), buffer) ==
          0)
        continue;
      const RegisterTiling& tiling = layout_.tilings[at];
      if (!user.as<Compute>() || user.as<Compute>()->scatter != kNone || tiling.along ||
          lane == kNone || tiling.n != lane ||
          program_.scopes[user.scope].innermost[lane] !=
              program_.scopes[block.scope].innermost[lane]) {
        return false;
      }
      contracted |= user.as<Compute>()->is_contraction() &&
                    (has(block.vars, tiling.k) || has(block.vars, tiling.m));
    }
    return contracted;
  }

  void lay_out_panels() {
    const int64_t width = common_panel_width();
    for (int buffer = 0; buffer < std::ssize(program_.buffers); ++buffer) {
      BufferLayout& layout = layout_.buffers[buffer];
      if (width != 0 && layout.in_place == kNone && suits_panels(buffer))
        layout.panel_width = width;
    }
  }

  bool is_computed(int buffer) const {
    return std::ranges::any_of(program_.code, [&](const Instruction& at) {
      return at.as<Compute>() && std::ranges::count(writes_of(at), buffer) > 0;
    });
  }

  /// A reduction that keeps its terms may write them over an operand that it is the last to read.
  void reuse_operands() {
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const auto* compute = program_.code[at].as<Compute>();
      if (!compute || compute->term_out == kNone) continue;
      const Buffer& term = program_.buffers[compute->term_out];
      BufferLayout& layout = layout_.buffers[compute->term_out];
      for (const int operand : reads_of(program_.code[at])) {
        const Buffer& source = program_.buffers[operand];
        const BufferLayout& other = layout_.buffers[operand];
        const auto is_plain = [](const BufferAxis& axis) { return axis.tensor_axis == kNone; };
        const int owner = other.replaces == kNone ? operand : other.replaces;
        if (is_computed(operand) && !is_reduced(operand) &&
            program_.buffers[owner].num_stages >= term.num_stages && source.vars == term.vars &&
            source.scope == term.scope && other.type == layout.type &&
            std::ranges::equal(source.axes, term.axes, {}, &BufferAxis::form, &BufferAxis::form) &&
            std::ranges::all_of(source.axes, is_plain) && readers_[operand].back() == at &&
            other.in_place == kNone && layout.in_place == kNone &&
            other.lane_axis == layout.lane_axis && other.panel_width == layout.panel_width) {
          layout.replaces = owner;
        }
      }
    }
  }

  /// The largest tensor of which a contraction gets a new block at each call.
  int load_to_prefetch(const Instruction& instruction) const {
    const auto* compute = instruction.as<Compute>();
    if (!machine_.is_host || !compute || !compute->is_contraction()) return kNone;
    int best = kNone;
    double most = 0;
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const auto* load = program_.code[at].as<Load>();
      if (!load || load->clipped || program_.code[at].scope != instruction.scope) continue;
      const VarSet vars = program_.buffers[load->buffer].vars;
      const double elements = product_of(lanes_.sizes(), vars);
      const bool is_side = (vars & compute->reduced) != 0 &&
                           &program_.code[readers_[load->buffer].front()] == &instruction;
      // Much work on a block in place hides its way from memory unaided.
      const bool is_hidden = layout_.buffers[load->buffer].in_place == at &&
                             product_of(lanes_.sizes(), compute->kept & ~vars) > kLittleReuse;
      if (!is_side || is_hidden || elements < most) continue;
      best = at;
      most = elements;
    }
    return best;
  }

  void note_stream(int position, const RegisterTiling& tiling) {
    if (position == kNone || tiling.along) return;
    const Window& load = *window_of(program_.code[position]);
    BufferLayout& layout = layout_.buffers[load.buffer];
    layout.streams_along_rows =
        layout.in_place == position && stride(load, tiling.n) == 1 &&
        !has(nest_.looped, tiling.n) &&
        program_.graph.vars[tiling.n].size * element_bytes(layout.type) >= kLongRowBytes;
  }

  bool is_reduced(int buffer) const {
    return std::ranges::any_of(readers_[buffer], [&](int reader) {
      return program_.code[reader].as<Reduce>() != nullptr;
    });
  }

  /// A result may be computed in its tensor if no other tile computes the same elements.
  void lay_out_store(const Store& store, int position) {
    const Buffer& buffer = program_.buffers[store.buffer];
    BufferLayout& layout = layout_.buffers[store.buffer];
    const bool exclusive = is_subset(nest_.distributed, buffer.vars) && !is_reduced(store.buffer);
    const int lane = lanes_.first_of(buffer.vars);
    bool reachable = lane == kNone || stride(store, lane) == 1;
    // A shard is row-major, whatever the caller's array is.
    if (!machine_.is_host)
      reachable = is_resident_(store) && (lane == kNone || store.index.back().factor_of(lane) == 1);
    if (!exclusive || !reachable || layout.in_place != kNone) return;
    layout.in_place = position;
    if (machine_.is_host) lend_to_operand(store.buffer, position);
  }

  /// An operand that the result's map is the last to read may lie in the tensor too. Its heavier
  /// kernel then hides the time that the tensor takes to reach the cache.
  void lend_to_operand(int result, int store) {
    const auto writes = [&](int buffer) {
      return std::ranges::find_if(program_.code, [&](const Instruction& at) {
        return std::ranges::count(writes_of(at), buffer) > 0;
      });
    };
    const auto map = writes(result);
    if (map->as<Compute>()->reduced != 0 || readers_[result].size() > 1) return;
    for (const int operand : reads_of(*map)) {
      const Buffer& buffer = program_.buffers[operand];
      const bool is_twin = buffer.vars == program_.buffers[result].vars &&
                           buffer.type == program_.buffers[result].type;
      if (is_twin && writes(operand)->as<Compute>() && layout_.buffers[operand].in_place == kNone &&
          readers_[operand].back() == map - program_.code.begin() && !is_reduced(operand)) {
        layout_.buffers[operand].in_place = store;
        return;
      }
    }
  }

  const Program& program_;
  const Pipeline& pipeline_;
  const Nest& nest_;
  const MachineSpec& machine_;
  int vector_lanes_;
  const std::function<bool(const Window&)>& is_resident_;
  LaneOrder lanes_;
  std::vector<std::vector<int>> readers_;
  Layout layout_;
};

}  // namespace

Layout choose_layout(const Program& program, const Pipeline& pipeline, const Nest& nest,
                     const MachineSpec& machine, const Cpu& cpu,
                     const std::function<bool(const Window&)>& is_resident) {
  return LayoutChooser(program, pipeline, nest, machine, cpu, is_resident).run();
}

Shape window_strides(const Program& program, const Window& window, const Shape& strides) {
  const Buffer& buffer = program.buffers[window.buffer];
  Shape steps;
  for (const BufferAxis& axis : buffer.axes) {
    int64_t step = axis.tensor_axis == kNone ? 0 : strides[axis.tensor_axis];
    for (size_t at = 0; axis.tensor_axis == kNone && at < strides.size(); ++at) {
      if (!is_box_axis(buffer, at))
        step += window.index[at].factor_of(axis.form.terms[0].var) * strides[at];
    }
    steps.push_back(step);
  }
  return steps;
}

int64_t window_origin(const Program& program, const Window& window, const Shape& strides) {
  int64_t origin = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!is_box_axis(program.buffers[window.buffer], axis))
      origin += window.index[axis].constant * strides[axis];
  }
  return origin;
}

}  // namespace kintile
