#include "targets/cpu/host_layout.h"

#include "targets/cpu/dot_products.h"
#include "targets/cpu/joins.h"

namespace kintile::cpu {
namespace {

class HostLayout {
 public:
  HostLayout(const LayoutInput& input, const Cpu& cpu)
      : input_(input),
        program_(input.program),
        pipeline_(input.pipeline),
        nest_(input.nest),
        builder_(input, cpu, find_joins(input, cpu)) {
    layout_.trim_grain = int64_t{2} * cpu.lanes;
    choose_dot_products(input, cpu, builder_.lanes().sizes(), layout_);
  }

  Layout run() {
    const auto count = static_cast<int>(program_.code.size());
    for (int at = 0; at < count; ++at) {
      if (const auto* load = program_.code[at].as<Load>()) lay_out_load(*load, at);
      if (const auto* gather = program_.code[at].as<Gather>()) lay_out_gather(*gather, at);
      if (const auto* store = program_.code[at].as<Store>()) lay_out_store(*store, at);
    }
    builder_.add_panels();
    builder_.reuse_operands();
    for (int at = 0; at < count; ++at) {
      layout_.prefetches[at] = load_to_prefetch(program_.code[at]);
      note_stream(layout_.prefetches[at], layout_.tilings[at]);
    }
    return std::move(layout_);
  }

 private:
  /// An operand in place is prefetched, so packing pays only with much reuse.
  void lay_out_load(const Window& load, int position) {
    const LoadNeeds needs = builder_.orient(load, kLittleReuse);
    DType& type = layout_.buffers[load.buffer].type;
    const auto takes_words = [&](int reader) { return layout_.tilings[reader].group > 1; };
    const bool widens =
        needs.is_reused && std::ranges::none_of(builder_.readers_of(load.buffer), takes_words);
    if (widens && is_float(type)) type = DType::F32;
    if (widens && (type == DType::Int8 || type == DType::UInt8)) type = DType::Int32;
    if (!needs.must_copy && suits_joins(load)) layout_.buffers[load.buffer].in_place = position;
  }

  /// False if the window's tensor would make a contraction give up an axis of joined variables.
  bool suits_joins(const Window& window) const {
    for (size_t at = 0; !layout_.joins.links.empty() && at < program_.code.size(); ++at) {
      const auto* compute = program_.code[at].as<Compute>();
      if (!compute || !compute->is_contraction()) continue;
      const auto [m, n, k] = layout_.tilings[at].joined;
      const bool uses_it =
          compute->out == window.buffer ||
          std::ranges::count(compute->operands, window.buffer, &std::pair<NodeId, int>::second) > 0;
      if (uses_it && !lies_joined(input_, layout_.joins, window, m | n | k)) return false;
    }
    return true;
  }

  /// Kernels read boxes in place if each call needs only one.
  void lay_out_gather(const Gather& gather, int position) {
    if (!gather.is_boxed) return;
    BufferLayout& layout = layout_.buffers[gather.buffer];
    const BufferLayout element_by_element = layout;
    lay_out_load(gather, position);
    if (!moves_boxes(program_, layout_, gather)) layout = element_by_element;
    for (const int reader : builder_.readers_of(gather.buffer)) {
      const auto* compute = program_.code[reader].as<Compute>();
      const RegisterTiling& tiling = layout_.tilings[reader];
      const auto picks = [&](int var) { return has(gather.indirect, var); };
      if (!compute || !compute->has_kernel() ||
          std::ranges::any_of(std::array{tiling.m, tiling.n, tiling.k, tiling.unrolled}, picks))
        layout.in_place = kNone;
    }
    // A box that is not wanted is read from the tensor's start, and an open size may leave none.
    const auto is_open = [](const IndexExpr& size) { return !size.is_constant(); };
    if (gather.wanted != kNone &&
        std::ranges::any_of(pipeline_.tensors[gather.tensor].extents, is_open))
      layout.in_place = kNone;
  }

  /// True for a few rows that cores share and add to again and again. In the tensor, each core
  /// would keep prefetching the lines that its neighbour writes.
  bool is_contested(int buffer, int lane) const {
    const auto adds_to_it = [&](const Instruction& at) {
      const auto* compute = at.as<Compute>();
      return compute && compute->out == buffer && compute->start() != Compute::Start::Fresh;
    };
    return has(nest_.distributed, lane) && std::ranges::any_of(program_.code, adds_to_it) &&
           product_of(builder_.lanes().sizes(), program_.buffers[buffer].vars & ~bit(lane)) <=
               kLittleReuse;
  }

  void lay_out_store(const Store& store, int position) {
    const int lane = builder_.lanes().first_of(program_.buffers[store.buffer].vars);
    BufferLayout& layout = layout_.buffers[store.buffer];
    if (!builder_.is_exclusive(store) || layout.in_place != kNone || !suits_joins(store) ||
        (lane != kNone && builder_.stride(store, lane) != 1) || is_contested(store.buffer, lane)) {
      return;
    }
    layout.in_place = position;
    lend_to_operand(store.buffer, position);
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
    if (map->as<Compute>()->reduced() != 0 || builder_.readers_of(result).size() > 1) return;
    for (const int operand : reads_of(*map)) {
      const Buffer& buffer = program_.buffers[operand];
      const bool is_twin = buffer.vars == program_.buffers[result].vars &&
                           buffer.type == program_.buffers[result].type;
      if (is_twin && writes(operand)->as<Compute>() && layout_.buffers[operand].in_place == kNone &&
          layout_.buffers[operand].interleaved_axis == kNone &&
          builder_.readers_of(operand).back() == map - program_.code.begin() &&
          !builder_.is_reduced(operand)) {
        layout_.buffers[operand].in_place = store;
        return;
      }
    }
  }

  /// The largest tensor of which a contraction gets a new block at each call.
  int load_to_prefetch(const Instruction& instruction) const {
    const auto* compute = instruction.as<Compute>();
    if (!compute || !compute->is_contraction()) return kNone;
    int best = kNone;
    double most = 0;
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const Instruction& source = program_.code[at];
      const bool is_box = source.as<Gather>() ? moves_boxes(program_, layout_, *source.as<Gather>())
                                              : source.as<Load>() && !source.as<Load>()->clipped;
      if (!is_box || source.scope != instruction.scope) continue;
      const Window* load = window_of(source);
      const VarSet vars = program_.buffers[load->buffer].vars;
      const double elements = product_of(builder_.lanes().sizes(), vars);
      const bool is_side =
          (vars & compute->reduced()) != 0 &&
          &program_.code[builder_.readers_of(load->buffer).front()] == &instruction;
      // Do not prefetch an unpacked operand with high reuse: computation hides its memory latency.
      const bool is_covered =
          layout_.buffers[load->buffer].in_place == at &&
          product_of(builder_.lanes().sizes(), compute->kept & ~vars) > kLittleReuse;
      if (!is_side || is_covered || elements < most) continue;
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
        layout.in_place == position && builder_.stride(load, tiling.n) == 1 &&
        !has(nest_.looped, tiling.n) &&
        program_.graph.vars[tiling.n].size * element_bytes(layout.type) >= kLongRowBytes;
  }

  const LayoutInput& input_;
  const Program& program_;
  const Pipeline& pipeline_;
  const Nest& nest_;
  LayoutBuilder builder_;
  Layout& layout_ = builder_.layout;
};

}  // namespace

Layout host_layout(const LayoutInput& input, const Cpu& cpu) {
  return HostLayout(input, cpu).run();
}

}  // namespace kintile::cpu
