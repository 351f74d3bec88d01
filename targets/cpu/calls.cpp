#include "targets/cpu/calls.h"

#include <limits>

#include "compiler/analysis/intervals.h"
#include "compiler/lower/online.h"
#include "support/vectors.h"
#include "targets/cpu/host_layout.h"

namespace kintile::cpu {
namespace {

using Operand = KernelSpec::Operand;
using Term = KernelSpec::Term;

/// By the buffer's axes.
Address axis_address(int origin, const IndexExpr& offset, std::span<const IndexExpr> strides,
                     DType type) {
  Address address{origin, offset * element_bytes(type), {}};
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (strides[axis] != 0) address.steps.push_back({axis, strides[axis] * element_bytes(type)});
  }
  return address;
}

Address in_tensor(const ShapedStage& stage, const Window& window) {
  const Placement* placement = stage.placements.find(window.tensor);
  std::vector<IndexExpr> strides = stage.pipeline.tensors[window.tensor].steps;
  if (placement) strides = {placement->strides.begin(), placement->strides.end()};
  const StoredTensor& tensor = stage.pipeline.tensors[window.tensor];
  Address address = axis_address(static_cast<int>(stage.program.buffers.size()) + window.tensor,
                                 window_origin(stage.program, window, strides),
                                 window_strides(stage.program, window, strides), tensor.type);
  for (const Instruction& instruction : stage.program.code) {
    const auto* gather = instruction.as<Gather>();
    for (size_t axis = 0; gather == &window && axis < strides.size(); ++axis) {
      if (const int buffer = gather->index_buffers[axis]; buffer != kNone)
        address.lookups.push_back(
            {buffer, strides[axis] * element_bytes(tensor.type), tensor.extents[axis]});
    }
  }
  return address;
}

Address by_variable(const Buffer& buffer, const Address& by_axis) {
  Affine bytes{{}, by_axis.offset};
  for (const auto& [axis, step] : by_axis.steps) bytes = bytes.plus(buffer.axes[axis].form, step);
  Address address{by_axis.origin, bytes.constant, {}, by_axis.lookups};
  for (const auto& [var, step] : bytes.terms) address.steps.push_back({var, step});
  return address;
}

Address in_buffer(const ShapedStage& stage, int buffer) {
  const std::span strides =
      std::span(stage.shapes[buffer].strides).first(stage.program.buffers[buffer].axes.size());
  return axis_address(buffer, 0, strides, stage.layout.buffers[buffer].type);
}

/// Adds an operand whose `steps` are in bytes. With `has_one_lane`, its stride along the lanes does
/// not matter.
int add_operand(KernelCall& call, Operand operand, Address address, const IndexExpr& panel_stride,
                bool has_one_lane) {
  const int64_t unit = operand.source == Operand::Source::Memory ? element_bytes(operand.type) : 1;
  const KernelAxis lanes = call.spec.form == KernelSpec::Form::Along ? kK : kN;
  const int64_t adjoining = operand.interleaved == kNone ? 1 : elements_in_word(operand.type);
  call.words.resize(std::max<size_t>(call.words.size(), kFirstOperand));
  call.words.emplace_back();
  for (const KernelAxis axis : {kM, kN, kK}) {
    const IndexExpr stride = floor_div(address.bytes_along(call.dims[axis]), unit);
    operand.varies[axis] = stride != 0;
    if (axis == lanes && stride != 0 && stride != adjoining && !has_one_lane)
      operand.step = Operand::Step::Strided;
    operand.alternates |= axis == lanes && operand.step == Operand::Step::Strided && stride == 2 &&
                          operand.source == Operand::Source::Memory && adjoining == 1;
    if (axis == lanes && panel_stride != 0) operand.step = Operand::Step::Panel;
    if (axis == kK && call.spec.contraction &&
        ((stride == 1 && adjoining == 1) || (panel_stride != 0 && stride == call.spec.panel_width)))
      operand.k_stride = stride.value();
    operand.rows_adjoin |= axis == kM && stride == adjoining && call.spec.contraction;
    operand.columns_adjoin |= axis == kN && lanes == kK && stride == 1;
    call.words.push_back(axis == lanes && panel_stride != 0 ? panel_stride : stride);
  }
  call.spec.operands.push_back(operand);
  call.addresses.push_back(std::move(address));
  return static_cast<int>(call.addresses.size()) - 1;
}

/// True if a step of `outer` goes as far in every operand as all `extent` steps of `inner` do.
bool continues(std::span<const Address> addresses, int inner, int outer, const IndexExpr& extent) {
  return std::ranges::all_of(addresses, [&](const Address& address) {
    return address.bytes_along(outer) == address.bytes_along(inner) * extent;
  });
}

class ComputeCallBuilder {
 public:
  ComputeCallBuilder(const ShapedStage& stage, int position)
      : stage_(stage),
        position_(position),
        graph_(stage.program.graph),
        compute_(*stage.program.code[position].as<Compute>()),
        tiling_(stage.layout.tilings[position]),
        whole_(graph_.whole_box()),
        unrolled_(tiling_.unrolled) {
    for (const auto& [node, buffer] : compute_.operands) {
      if (buffer != kNone && !buffer_address(stage, buffer).bytes_along(unrolled_).is_constant())
        unrolled_ = kNone;
    }
  }

  KernelCall build(bool unmasked) {
    KernelSpec& spec = call_.spec;
    call_.dims = {tiling_.m, tiling_.n, tiling_.k};
    if (unrolled_ != kNone) spec.unrolled = static_cast<int>(graph_.vars[unrolled_].size);
    if (compute_.reduced() != 0)
      spec.form = tiling_.along ? KernelSpec::Form::Along : KernelSpec::Form::Across;
    spec.op = compute_.op();
    spec.contraction = compute_.is_contraction();
    const auto* scan = compute_.as<Compute::Scan>();
    spec.narrow_integers = is_float(graph_[compute_.term].type) ||
                           (!scan && (compute_.reduced() == 0 || spec.op == Op::Add));
    spec.rows = tiling_.rows;
    spec.vectors = tiling_.vectors;

    buffer_operand(compute_.out);
    if (compute_.term_out() != kNone) spec.term_out = buffer_operand(compute_.term_out());
    if (compute_.carry() != kNone) spec.carry = buffer_operand(compute_.carry());
    const bool has_finish = compute_.finish() != kNone;
    const NodeId term = unmasked && !has_finish ? compute_.unmasked->formula : compute_.term;
    if (!add_scaled_product(term)) spec.term = add_formula(term);
    spec.rescale = add_formula(compute_.rescale());
    spec.finish =
        add_formula(unmasked && has_finish ? compute_.unmasked->formula : compute_.finish());
    if (scan) {
      spec.form = KernelSpec::Form::Scan;
      spec.initial = add_formula(scan->initial);
      spec.decay = add_formula(scan->decay);
      spec.reverse = scan->reverse;
      spec.exclusive = scan->exclusive;
    }
    if (tiling_.group > 1 && spec.scale == kNone && has_words(0) && has_words(1)) {
      spec.group = tiling_.group;
      spec.in_tiles = tiling_.in_tiles;
    }
    choose_outer_loops();
    spec.may_continue = compute_.start() != Compute::Start::Fresh || !call_.outer_reduced.empty();
    choose_integers();
    choose_next_block();
    return std::move(call_);
  }

 private:
  /// The layout only hopes to join variables. The addresses decide.
  void choose_outer_loops() {
    VarSet inside = unrolled_ == kNone ? 0 : bit(unrolled_);
    for (const KernelAxis axis : {kM, kN, kK}) {
      int var = call_.dims[axis];
      if (var == kNone) continue;
      inside |= bit(var);
      if (std::ranges::count(call_.spec.operands, int{axis}, &Operand::interleaved) > 0) continue;
      for (int outer = stage_.layout.joins.outer_of(var);
           outer != kNone && has(tiling_.joined[axis], outer) &&
           continues(call_.addresses, var, outer, graph_.vars[var].extent);
           outer = stage_.layout.joins.outer_of(var)) {
        call_.joined_dims[axis].push_back(var = outer);
        inside |= bit(var);
      }
    }
    for (const int var : Members{compute_.vars() & ~inside})
      (has(compute_.kept, var) ? call_.outer_kept : call_.outer_reduced).push_back(var);
  }

  int operand(Operand::Source source, DType type, Address address,
              const IndexExpr& panel_stride = 0, int interleaved = kNone) {
    const int lane = tiling_.lane_var();
    const int64_t unit = source == Operand::Source::Memory ? element_bytes(type) : 1;
    const Operand made{.source = source,
                       .type = type,
                       .unrolled_stride = address.bytes_along(unrolled_).value() / unit,
                       .interleaved = interleaved};
    return add_operand(call_, made, std::move(address), panel_stride,
                       lane == kNone || graph_.vars[lane].extent == 1);
  }

  int buffer_operand(int buffer) {
    if (buffer == compute_.out && !call_.addresses.empty()) return 0;
    const BufferLayout& layout = stage_.layout.buffers[buffer];
    if (layout.panel_width != 0) call_.spec.panel_width = layout.panel_width;
    int interleaved = kNone;
    if (layout.interleaved_axis != kNone) {
      const Affine& form = stage_.program.buffers[buffer].axes[layout.interleaved_axis].form;
      interleaved = has(form.vars(), tiling_.k) ? kK : kM;
    }
    const int index = operand(Operand::Source::Memory, layout.type, buffer_address(stage_, buffer),
                              stage_.shapes[buffer].panel_stride, interleaved);
    call_.spec.operands[index].reads_ahead = is_fetched_ahead(buffer);
    return operands_[buffer] = index;
  }

  /// True if a dot product can read this side of the product.
  bool has_words(int side) const {
    const Operand& own = call_.spec.operands[call_.spec.side(side)];
    const bool lies_along_k = own.k_stride == 1 && (tiling_.along || !own.varies[kN]);
    return elements_in_word(own.type) == tiling_.group &&
           (lies_along_k || (own.interleaved == kK && !tiling_.along));
  }

  /// For x * (w * scale), as with quantised weights.
  bool add_scaled_product(NodeId term) {
    if (!compute_.is_contraction() || tiling_.along || !is_float(graph_[term].type)) return false;
    const VarSet depth = bit(tiling_.k) | (unrolled_ == kNone ? 0 : bit(unrolled_));
    const std::vector<NodeId>& sides = graph_[term].operands;
    for (const int side : {0, 1}) {
      if (compute_.has_operand(sides[side]) || !graph_.is_map(sides[side], Op::Mul)) continue;
      const std::vector<NodeId>& factors = graph_[sides[side]].operands;
      const int steady = (graph_[factors[0]].free & depth) == 0 ? 0 : 1;
      if ((graph_[factors[steady]].free & depth) != 0) continue;
      KernelSpec& spec = call_.spec;
      const Term product{Term::Kind::Map,
                         graph_[term].type,
                         Op::Mul,
                         {add_formula(sides[1 - side]), add_formula(factors[1 - steady])}};
      spec.term = static_cast<int>(spec.terms.size());
      spec.terms.push_back(product);
      spec.scale = add_formula(factors[steady]);
      return true;
    }
    return false;
  }

  void choose_integers() {
    using Int32 = std::numeric_limits<int32_t>;
    if (!call_.spec.narrow_integers) return;
    const auto fit_up_to = [&](int64_t size) {
      const auto fits = [&](NodeId id) {
        // An epilogue reads the sum.
        const bool is_sum = std::ranges::count(compute_.operands, std::pair(id, kNone)) > 0;
        const Interval values =
            is_sum || id == compute_.term
                ? interval_of_sum(graph_, compute_.term, compute_.reduced(), size)
                : widest_interval(graph_, id, size);
        return values.is_inside(Int32::min(), Int32::max());
      };
      return std::ranges::all_of(integers_, fits);
    };
    call_.spec.narrow_integers = fit_up_to(kMaxDimSize);
    // Below this, the few sizes that would gain are not worth a second kernel.
    constexpr int64_t kLeastSize = 1 << 10;
    for (int64_t size = kMaxBlockExtent; !call_.spec.narrow_integers && size >= kLeastSize;
         size /= 2) {
      if (!fit_up_to(size)) continue;
      call_.narrow_up_to = size;
      return;
    }
  }

  void choose_next_block() {
    const int source = stage_.layout.prefetches[position_];
    if (source == kNone) return;
    const Window& window = *window_of(stage_.program.code[source]);
    const Buffer& buffer = stage_.program.buffers[window.buffer];
    if (stage_.layout.buffers[window.buffer].streams_along_rows) {
      call_.spec.operands[operands_.at(window.buffer)].reads_ahead = true;
      return;
    }
    NextBlock next{buffer.scope, by_variable(buffer, in_tensor(stage_, window)), kNone,
                   element_bytes(stage_.pipeline.tensors[window.tensor].type)};
    for (const auto& [var, bytes] : next.address.steps) {
      if (std::ranges::count(call_.dims, var) == 0) continue;
      if (bytes == next.element_bytes && graph_.vars[var].extent != 1 && next.run_var == kNone) {
        next.run_var = var;
      } else {
        next.other_var = var;
        next.other_bytes = bytes;
      }
    }
    if (next.run_var == kNone) return;
    for (const KernelAxis axis : {kM, kN, kK}) {
      int var = call_.dims[axis];
      for (const int outer : call_.joined_dims[axis]) {
        if (!continues({&next.address, 1}, var, outer, graph_.vars[var].extent)) return;
        var = outer;
      }
    }
    if (const auto* gather = stage_.program.code[source].as<Gather>()) {
      for (const int var : joined(call_.outer_kept, call_.outer_reduced)) {
        if (has(gather->indirect, var) && graph_.vars[var].size > 1 &&
            !has(stage_.source.batch, var))
          next.box_var = var;
      }
      const auto picks = [&](int var) { return has(gather->indirect, var); };
      if (std::ranges::any_of(call_.dims, picks)) return;
    }
    if (stage_.layout.buffers[window.buffer].in_place == source)
      next.reading = next.run_var == tiling_.k ? KT_ROW_BY_ROW : KT_ROWS_AT_ONCE;
    // With little work for each line, the lines of one register block are too many to prefetch at
    // once.
    call_.spec.ahead = volume(whole_, compute_.kept & ~buffer.vars) <= kLittleReuse
                           ? KernelSpec::Ahead::Often
                           : KernelSpec::Ahead::EachRegisterBlock;
    call_.next_block = std::move(next);
  }

  /// By its last pass a block is in the cache, so memory is idle and can fetch the next, and the
  /// lines that the pass will then write.
  bool is_fetched_ahead(int buffer) const {
    const std::vector<Instruction>& code = stage_.program.code;
    const int source = stage_.layout.buffers[buffer].in_place;
    if (stage_.prices[compute_].term_ops < kOpsThatHideMemory || source == kNone ||
        !tiling_.along || compute_.is_contraction() ||
        !has(stage_.program.buffers[buffer].vars, tiling_.m) ||
        has(stage_.nest.looped, tiling_.k)) {
      return false;
    }
    if (!code[source].as<Load>()) return buffer == compute_.term_out();
    const auto last = std::find_if(code.rbegin(), code.rend(), [&](const Instruction& at) {
      return at.as<Compute>() && at.as<Compute>()->reduced() != 0 &&
             std::ranges::count(reads_of(at), buffer) > 0;
    });
    return last != code.rend() && last->as<Compute>() == &compute_;
  }

  bool is_truncated(NodeId id) const {
    for (NodeId user = id + 1; user < graph_.size(); ++user) {
      const bool truncates = (graph_.is_map(user, Op::Cast) && !is_float(graph_[user].type)) ||
                             graph_.is_map(user, Op::FloorDiv) || graph_.is_map(user, Op::Floor) ||
                             graph_.is_map(user, Op::Round);
      if (truncates && std::ranges::binary_search(graph_.reachable({&user, 1}), id)) return true;
    }
    return false;
  }

  Term term_of(NodeId id) {
    const Node& node = graph_[id];
    const auto from = [&](int index) {
      return Term{Term::Kind::Operand, node.type, Op::Add, {index}};
    };
    const auto leaf = std::ranges::find(compute_.operands, id, &std::pair<NodeId, int>::first);
    if (leaf != compute_.operands.end()) {
      return leaf->second == kNone ? Term{Term::Kind::Accumulator, node.type}
                                   : from(buffer_operand(leaf->second));
    }
    if (node.kind == Kind::Constant) return {.type = node.type, .value = node.value};
    if (node.kind == Kind::Index)
      return from(operand(Operand::Source::Index, node.type, {kNone, 0, {{node.ref, 1}}}));
    if (node.is_uniform()) {
      const int index = operand(Operand::Source::Uniform, node.type, {});
      call_.uniforms.emplace_back(kFirstOperand + index * kWordsPerOperand, id);
      return from(index);
    }
    Term term{Term::Kind::Map, node.type, node.op};
    for (const NodeId source : node.operands) term.operands.push_back(terms_.at(source));
    term.decides_integer = node.op == Op::Log && is_truncated(id);
    term.never_positive = node.op == Op::Exp && is_below_its_maximum(graph_, node.operands[0]);
    return term;
  }

  /// Terms are numbered in the order of the formula, so that a spec does not depend on node ids.
  int add_formula(NodeId id) {
    if (id == kNone) return kNone;
    if (const auto known = terms_.find(id); known != terms_.end()) return known->second;
    const Node& node = graph_[id];
    const bool is_leaf = compute_.has_operand(id);
    if (!is_leaf && !node.is_uniform()) {
      for (const NodeId source : node.operands) add_formula(source);
    }
    if (node.type == DType::Int64) integers_.push_back(id);
    call_.spec.terms.push_back(term_of(id));
    return terms_[id] = static_cast<int>(call_.spec.terms.size()) - 1;
  }

  const ShapedStage& stage_;
  int position_;
  const Dag& graph_;
  const Compute& compute_;
  const RegisterTiling& tiling_;
  Box whole_;
  int unrolled_;
  KernelCall call_;
  std::vector<NodeId> integers_;
  std::map<NodeId, int> terms_;
  std::map<int, int> operands_;  ///< By buffer.
};

/// For a window whose buffer does not lie in its tensor.
KernelCall copy_call(const ShapedStage& stage, int position) {
  const Window& window = *window_of(stage.program.code[position]);
  const bool is_load = !stage.program.code[position].as<Store>();
  const auto* gather = stage.program.code[position].as<Gather>();
  const Buffer& buffer = stage.program.buffers[window.buffer];
  const BufferLayout& layout = stage.layout.buffers[window.buffer];
  // A result that already lies in one output may be copied to a second.
  const Address near = layout.in_place == kNone
                           ? in_buffer(stage, window.buffer)
                           : in_tensor(stage, *window_of(stage.program.code[layout.in_place]));
  std::array sides{std::pair(near, layout.type),
                   std::pair(in_tensor(stage, window), stage.pipeline.tensors[window.tensor].type)};
  if (!is_load) std::swap(sides[0], sides[1]);

  const Box whole = stage.program.graph.whole_box();
  const auto size_of = [&](int axis) {
    return axis == kNone ? 1 : buffer.axes[axis].form.over(whole).size();
  };
  const BoxExpr open = stage.program.graph.open_box();
  const auto is_single = [&](int axis) {
    return axis == kNone || buffer.axes[axis].form.over(open).size() == 1;
  };
  const auto contiguous_axis = [&](const auto& side) {
    for (const auto& [axis, bytes] : side.first.steps) {
      const bool picks_box = gather && (buffer.axes[axis].form.vars() & gather->indirect) != 0;
      if (bytes == element_bytes(side.second) && !is_single(axis) && !picks_box) return axis;
    }
    return kNone;
  };
  KernelCall call;
  auto& [m, n, k] = call.dims;
  const std::array addresses{sides[0].first, sides[1].first};
  const auto joined_to = [&](int axis) {
    std::vector<int> run;
    for (int outer = 0; axis != kNone && axis != layout.interleaved_axis; axis = outer) {
      outer = joined_axis(buffer, stage.layout.joins, axis);
      if (outer == kNone || outer == n || outer == m || outer == layout.interleaved_axis ||
          !continues(addresses, axis, outer, size_of(axis)))
        break;
      run.push_back(outer);
    }
    return run;
  };
  // A vector's mask costs more than this many single stores.
  constexpr int64_t kShortestRow = 4;
  const int row = is_load ? kNone : contiguous_axis(sides[0]);
  n = row == kNone || (size_of(row) < kShortestRow && joined_to(row).empty()) ? layout.lane_axis
                                                                              : row;
  m = !is_single(n) && contiguous_axis(sides[1]) != n ? contiguous_axis(sides[1]) : kNone;
  const bool interleaves = layout.interleaved_axis != kNone;
  if (m != kNone && (interleaves ? m == layout.interleaved_axis : contiguous_axis(sides[0]) == n))
    call.spec.form = KernelSpec::Form::Transpose;
  if (interleaves) m = layout.interleaved_axis;
  call.joined_dims[kN] = joined_to(n);
  const auto is_free = [&](int axis) {
    return axis != n && std::ranges::count(call.joined_dims[kN], axis) == 0;
  };
  const bool choose_m = m == kNone;
  for (int axis = 0; choose_m && axis < std::ssize(buffer.axes); ++axis) {
    if (gather && (buffer.axes[axis].form.vars() & gather->indirect) != 0) continue;
    if (is_free(axis) && (m == kNone || size_of(axis) >= std::min(size_of(m), kShortestRow)))
      m = axis;
  }
  call.joined_dims[kM] = joined_to(m);
  for (int axis = 0; axis < std::ssize(buffer.axes); ++axis) {
    if (axis != m && is_free(axis) && std::ranges::count(call.joined_dims[kM], axis) == 0)
      call.outer_kept.push_back(axis);
  }

  call.spec.panel_width = is_load ? layout.panel_width : 0;
  add_operand(call, {.type = sides[0].second, .interleaved = interleaves ? int{kM} : kNone},
              sides[0].first, is_load ? stage.shapes[window.buffer].panel_stride : IndexExpr(),
              is_single(n));
  add_operand(call, {.type = sides[1].second}, sides[1].first, 0, is_single(n));
  call.spec.terms = {{Term::Kind::Operand, sides[1].second, Op::Add, {1}}};
  call.spec.term = 0;
  call.spec.narrow_integers = sides[1].second != DType::Int64;
  return call;
}

/// Its index buffers go by variables, so this copy does too.
KernelCall gather_call(const ShapedStage& stage, int position) {
  const Buffer& buffer = stage.program.buffers[window_of(stage.program.code[position])->buffer];
  KernelCall call = copy_call(stage, position);
  const auto to_variable = [&](int& axis) {
    axis = axis == kNone ? kNone : buffer.axes[axis].form.terms[0].var;
  };
  std::ranges::for_each(call.dims, to_variable);
  std::ranges::for_each(call.outer_kept, to_variable);
  for (Address& address : call.addresses) address = by_variable(buffer, address);
  return call;
}

}  // namespace

ShapedStage::ShapedStage(const LaidOutStage& stage) : MappedStage(stage) {
  for (const BufferMemory& memory : stage.memory) {
    BufferShape<IndexExpr>& shape = shapes.emplace_back();
    std::ranges::copy(memory.strides, shape.strides.begin());
    shape.panel_stride = memory.panel_stride;
  }
}

Address buffer_address(const ShapedStage& stage, int buffer) {
  const int in_place = stage.layout.buffers[buffer].in_place;
  return by_variable(stage.program.buffers[buffer],
                     in_place == kNone
                         ? in_buffer(stage, buffer)
                         : in_tensor(stage, *window_of(stage.program.code[in_place])));
}

std::vector<InstructionCalls> choose_calls(const ShapedStage& stage) {
  std::vector<InstructionCalls> calls(stage.program.code.size());
  for (int at = 0; at < std::ssize(calls); ++at) {
    const Instruction& instruction = stage.program.code[at];
    if (const auto* compute = instruction.as<Compute>()) {
      if (!compute->has_kernel()) continue;
      calls[at].plain = ComputeCallBuilder(stage, at).build(false);
      if (compute->unmasked) calls[at].unmasked = ComputeCallBuilder(stage, at).build(true);
      continue;
    }
    const Window* window = window_of(instruction);
    if (!window || !stage.traits.shared_memory ||
        stage.layout.buffers[window->buffer].in_place == at)
      continue;
    const auto* gather = instruction.as<Gather>();
    if (!gather) calls[at].plain = copy_call(stage, at);
    if (gather && moves_boxes(stage.program, stage.layout, *gather))
      calls[at].plain = gather_call(stage, at);
  }
  return calls;
}

}  // namespace kintile::cpu
