#include "compiler/lower/emit.h"

#include "compiler/analysis/data_masks.h"
#include "compiler/lower/reductions.h"

namespace kintile {

std::optional<Refusal> emit_loops(Program& program, const EmitInput& input,
                                  std::span<const NodeId> roots) {
  const std::vector<StageOutput>& outputs = input.stage.outputs;
  Dag& graph = program.graph;
  std::vector<NodeId> stored;
  for (size_t at = 0; at < roots.size(); ++at) {
    const StoredTensor& tensor = input.pipeline.tensors[outputs[at].tensor];
    stored.push_back(graph.cast(tensor.type, roots[at]));
    if (graph[stored.back()].kind == Kind::Map)
      graph.labels.emplace(stored.back(), Label{tensor.name});
  }

  std::vector<NodeId> computed = stored;
  std::vector<NodeId> counts(outputs.size(), kNone);
  for (size_t at = 0; at < outputs.size(); ++at) {
    // A skip leaves out every store of its scope.
    const NodeId wanted = outputs[at].wanted;
    if (wanted == kNone || outputs.size() > 1) continue;
    computed.push_back(counts[at] = end_in_block(graph, outputs[at].wanted_along, wanted));
  }

  LoopTree tree(program, input.nest);
  const Formulas formulas(graph, input, tree, computed);
  ReductionEmitter emitter(program, input, tree, formulas);
  std::vector<Sink> sinks;
  for (size_t at = 0; at < stored.size(); ++at) {
    sinks.push_back({outputs[at].vars(), [&, at](int scope) {
                       if (counts[at] != kNone)
                         emitter.values().skip_unless(
                             counts[at], {.ends = outputs[at].wanted_along},
                             tree.hoisted(graph[outputs[at].wanted].free, scope));
                       emitter.values().store(outputs[at], stored[at], scope);
                     }});
  }
  tree.place(sinks, 0, false);
  return tree.finish();
}

}  // namespace kintile
