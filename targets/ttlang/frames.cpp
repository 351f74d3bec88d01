#include "targets/ttlang/frames.h"

#include <ranges>

namespace kintile::ttlang {

Frames::Frames(const MappedStage& stage, VarSet tile_vars)
    : program_(stage.program), tile_vars_(tile_vars), frames_(program_.buffers.size()) {
  for (const Instruction& instruction : program_.code) {
    const auto* load = instruction.as<Load>();
    if (load && stage.pipeline.tensors[load->tensor].role != Role::Input)
      frames_[load->buffer] = of_window(*load);
  }
  for (const Instruction& instruction : program_.code | std::views::reverse) {
    if (const auto* store = instruction.as<Store>(); store && !frames_[store->buffer])
      frames_[store->buffer] = of_window(*store);
    if (const auto* compute = instruction.as<Compute>()) pass_back(*compute);
  }
  for (size_t at = 0; at < frames_.size(); ++at)
    frames_[at] = frames_[at].value_or(in_order(program_.buffers[at].vars));
}

Frame Frames::in_order(VarSet vars) const {
  Frame frame;
  for (const int var : Members{vars & tile_vars_})
    (frame.rows == kNone ? frame.rows : frame.cols) = var;
  return frame;
}

Frame Frames::of_window(const Window& window) const {
  const Frame frame = in_order(program_.buffers[window.buffer].vars);
  const auto axis_of = [&](int var) {
    return std::ranges::find_if(window.index,
                                [&](const Affine& form) { return has(form.vars(), var); });
  };
  return axis_of(frame.cols) < axis_of(frame.rows) ? frame.transposed() : frame;
}

Frame Frames::of_terms(const Compute& compute, Frame out) const {
  for (const int var : Members{compute.reduced() & tile_vars_})
    (out.rows == kNone ? out.rows : out.cols) = var;
  return out;
}

std::vector<std::pair<NodeId, Frame>> Frames::sides_of(const Compute& compute, Frame out) const {
  if (!compute.is_contraction()) return {};
  const Dag& graph = program_.graph;
  NodeId left = graph[compute.term].operands[0];
  NodeId right = graph[compute.term].operands[1];
  if (!is_matrix_product(graph[left].free, graph[right].free, compute.reduced(), tile_vars_))
    return {};
  if (has(graph[right].free, out.rows) || has(graph[left].free, out.cols)) std::swap(left, right);
  const int depth = *Members{compute.reduced() & tile_vars_};
  return {{left, {out.rows, depth}}, {right, {depth, out.cols}}};
}

void Frames::pass_back(const Compute& compute) {
  std::optional<Frame>& out = frames_[compute.out];
  const int term_out = compute.term_out();
  if (!out)
    out = term_out != kNone && frames_[term_out] ? frames_[term_out]->only(compute.kept)
                                                 : in_order(compute.kept);
  const Frame terms = of_terms(compute, *out);
  if (term_out != kNone) frames_[term_out] = terms;
  const std::vector<std::pair<NodeId, Frame>> sides = sides_of(compute, *out);
  for (const auto& [node, buffer] : compute.operands) {
    if (buffer == kNone || frames_[buffer]) continue;
    const auto side = std::ranges::find(sides, node, &std::pair<NodeId, Frame>::first);
    const VarSet vars = program_.buffers[buffer].vars;
    const Frame wanted =
        side != sides.end() ? side->second : (sides.empty() ? terms : *out).only(vars);
    if (wanted == in_order(vars) || wanted == in_order(vars).transposed()) frames_[buffer] = wanted;
  }
}

}  // namespace kintile::ttlang
