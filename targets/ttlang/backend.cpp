#include "targets/ttlang/backend.h"

#include "compiler/distribute/fixed_blocks.h"
#include "support/files.h"
#include "targets/mesh/backend.h"
#include "targets/ttlang/module.h"
#include "targets/ttlang/traffic.h"

namespace kintile::ttlang {
namespace {

/// What the search asks of one Program again and again.
struct Memo {
  VarSet tile_vars;
  std::map<Shapes, OrRefusal<Dataflow>> flows{};
};

struct Footprint {
  Buffers buffers;
  int nets;
  const Dataflow* flow;
};

/// A block cannot be read or written in part.
std::optional<Refusal> check_whole_blocks(const MappedStage& stage) {
  for (const Buffer& buffer : stage.program.buffers) {
    for (const int var : Members{buffer.vars}) {
      if (stage.program.scopes[buffer.scope].innermost[var] != kNone ||
          stage.mapping.spans[var] <= stage.mapping.fixed_blocks[var])
        continue;
      return cannot(
          "use '{0}' in parts, as the loop over '{1}' would; tile '{1}' further out, or not at all",
          buffer.name, stage.program.graph.vars[var].dim);
    }
  }
  return {};
}

OrRefusal<Footprint> footprint_of(const MappedStage& stage, const Blocking& blocking, Memo& memo) {
  if (std::optional<Refusal> refusal = check_whole_blocks(stage)) return *refusal;
  const Shapes shapes = shapes_of(stage, blocking, memo.tile_vars);
  auto known = memo.flows.find(shapes);
  if (known == memo.flows.end())
    known = memo.flows.emplace(shapes, make_dataflow(stage, shapes)).first;
  if (!known->second) return known->second.refusal();
  const Dataflow& flow = *known->second;
  return Footprint{assign_buffers(flow, stage, blocking), combine_nets(flow), &flow};
}

Refusal explain_overflow(const MappedStage& stage, const Footprint& footprint, double bytes) {
  const DataflowBuffer& largest =
      *std::ranges::max_element(footprint.buffers.list, {}, [](const DataflowBuffer& buffer) {
        return buffer.tiles.first * buffer.tiles.second * buffer.blocks;
      });
  return too_large(
      "tt-lang needs {} of L1 for this schedule, and a core has {}; the largest buffer, of '{}', "
      "is {} x {}x{} "
      "tiles. Use smaller blocks, or leave their sizes open",
      bytes_text(bytes), bytes_text(room_for_buffers(stage)),
      footprint.flow->values[largest.values[0]].name, largest.blocks, largest.tiles.first,
      largest.tiles.second);
}

class TensixBackend final : public mesh::MeshBackend {
 public:
  TensixBackend(const Machine& machine, const Cpu& cpu, TargetTraits traits, bool writes_module)
      : MeshBackend(machine, cpu, std::move(traits)), writes_module_(writes_module) {}

  std::optional<uint32_t> grained_vars(const Stage& stage) const override {
    if (find_unsupported(stage) || !spec().dead.empty()) return {};
    return choose_tile_vars(stage);
  }

  Layout choose_layout(const LayoutInput& input) const override {
    Layout layout = MeshBackend::choose_layout(input);
    layout.memo = std::make_shared<std::optional<Memo>>();
    return layout;
  }

  double export_overflow(const MappedStage& stage, const Blocking& blocking) const override {
    if (stage.mapping.fixed_blocks.empty()) return inf;
    std::optional<Memo>& memo = *std::static_pointer_cast<std::optional<Memo>>(stage.layout.memo);
    if (!memo) memo = Memo{choose_tile_vars(stage.source)};
    OrRefusal<Footprint> footprint = footprint_of(stage, blocking, *memo);
    if (!footprint || footprint->nets > kMostPipeNets) return inf;
    return std::max((footprint->buffers.bytes() + static_cast<double>(stage.placements.bytes())) /
                        room_for_buffers(stage),
                    static_cast<double>(footprint->buffers.count()) / kMostBuffers);
  }

  std::optional<Refusal> refusal_of(const MappedStage& stage) const override {
    if (!writes_module_) return {};
    if (!spec().dead.empty())
      return cannot("leave out dead tiles; a card hides its own, so give the mesh that is left");
    if (std::optional<Refusal> refusal = find_unsupported(stage.source)) return refusal;
    Memo memo{choose_tile_vars(stage.source)};
    if (stage.mapping.fixed_blocks.empty()) {
      const auto blocks =
          fix_blocks(stage.program.graph, stage.nest, stage.mapping, memo.tile_vars, kTileSide);
      return blocks ? too_large(
                          "tt-lang's blocks of whole tiles do not fit in L1 under this schedule; "
                          "use smaller ones")
                    : cannot("take this schedule: {}", blocks.refusal().reason);
    }
    OrRefusal<Footprint> footprint = footprint_of(stage, Blocking(stage), memo);
    if (!footprint) return footprint.refusal();
    const double bytes = footprint->buffers.bytes() + static_cast<double>(stage.placements.bytes());
    if (bytes > room_for_buffers(stage)) return explain_overflow(stage, *footprint, bytes);
    if (footprint->buffers.count() > kMostBuffers) {
      return too_large(
          "tt-lang needs {} dataflow buffers for this stage, and a core has {}; store a Func with "
          "stage()",
          footprint->buffers.count(), kMostBuffers);
    }
    if (footprint->nets <= kMostPipeNets) return {};
    return too_large(
        "tt-lang needs {} pipe nets to combine this stage's results, and a core has {}; store a "
        "Func with stage(), or distribute no reduced dim",
        footprint->nets, kMostPipeNets);
  }

  void emit(const Plan& plan, const std::string& folder) const override {
    if (!writes_module_) return MeshBackend::emit(plan, folder);
    const Module module = print_module(plan);
    write_file(folder + "/" + module.name + ".py", module.text);
  }

 private:
  bool writes_module_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu,
                                            bool writes_module) {
  TargetTraits traits = described_traits(machine.spec());
  traits.narrow_temporaries = traits.overlays_buffers = traits.exports_fixed_blocks = true;
  traits.block_grain = kTileSide;
  return std::make_shared<const TensixBackend>(machine, cpu, std::move(traits), writes_module);
}

}  // namespace kintile::ttlang
