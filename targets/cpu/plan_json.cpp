#include "targets/cpu/plan_json.h"

#include "compiler/memory/sharing.h"
#include "dsl/nodes.h"

namespace kintile::cpu {
namespace {

constexpr int kVersion = 1;

template <typename Items, typename Convert>
Json list_of(const Items& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json optional(int index) { return index == kNone ? Json() : Json(index); }
Json members_of(VarSet vars) { return list_of(Members{vars}, std::identity()); }
Json names_of(const std::vector<Axis>& axes) {
  return list_of(axes, [](Axis axis) { return to_string(axis); });
}
Json place_of(Coord tile) { return {tile.row, tile.col}; }

Json ranges_of(const Box& box) {
  return list_of(box, [](Range range) { return Json{range.begin, range.end}; });
}

Json form_of(const Affine& form) {
  return {{"constant", form.constant.value()},
          {"terms", list_of(form.terms, [](const Affine::Term& term) {
             return Json{term.var, term.factor.value()};
           })}};
}

Json address_of(const Address& address) {
  Json json{{"origin", optional(address.origin)},
            {"offset", address.offset.value()},
            {"steps", list_of(address.steps, [](const Address::Step& step) {
               return Json{step.dim, step.bytes.value()};
             })}};
  for (const auto& [buffer, bytes, size] : address.lookups)
    json["lookups"].push_back({buffer, bytes.value(), size.value()});
  return json;
}

class StageWriter {
 public:
  StageWriter(const Plan& plan, const StagePlan& stage,
              const std::function<std::string(const KernelSpec&)>& name_of)
      : stage_(stage),
        program_(stage.program),
        view_(plan.view(stage)),
        calls_(choose_calls(ShapedStage(view_))),
        name_of_(name_of) {}

  Json write() {
    const auto variable = [](const Var& var) {
      return Json{{"name", var.name}, {"size", var.size}};
    };
    const auto tile = [](const TileWork& work) {
      const GridCoords& coords = work.coords;
      Json positions;
      for (const Axis axis : {Groups, Rows, Cols, Tiles})
        positions[std::string(to_string(axis))] = coords.position(axis);
      return Json{{"tile", place_of(coords.tile)},
                  {"positions", positions},
                  {"shares",
                   list_of(work.items, [](const WorkItem& item) { return ranges_of(item.box); })}};
    };
    Json buffers = Json::array();
    for (int at = 0; at < std::ssize(program_.buffers); ++at) buffers.push_back(buffer(at));
    const Json code = body();
    return {{"vars", list_of(program_.graph.vars, variable)},
            {"sram_bytes", stage_.sram_bytes},
            {"tiles", list_of(stage_.mapping.tiles, tile)},
            {"buffers", buffers},
            {"nodes", nodes_},
            {"code", code}};
  }

  Json operator()(const Alloc& alloc) const { return {{"op", "alloc"}, {"buffer", alloc.buffer}}; }
  Json operator()(const Store& store) const { return window("store", store); }

  Json operator()(const Load& load) const {
    Json json = window("load", load);
    json["shared_over"] = names_of(sharing_axes(view_, load.buffer));
    json["shifts"] = may_shift(view_, load.buffer, stage_.memory[load.buffer].num_stages);
    return json;
  }

  Json operator()(const Gather& gather) const {
    Json json = window("gather", gather);
    json["index_buffers"] = list_of(gather.index_buffers, optional);
    json["wanted"] = optional(gather.wanted);
    return json;
  }

  Json operator()(const Compute& compute) {
    constexpr std::array kStarts{"fresh", "first_block", "continue"};
    for (const auto& [id, source] : compute.operands) inputs_[id] = source;
    Json json{{"op", "compute"},
              {"buffer", compute.out},
              {"kept", members_of(compute.kept)},
              {"reduced", members_of(compute.reduced())},
              {"reduction", reduction_name(compute.op())},
              {"start", kStarts.at(static_cast<size_t>(compute.start()))},
              {"contraction", compute.is_contraction()},
              {"term_buffer", optional(compute.term_out())}};
    if (compute.carry() != kNone) json["carry_buffer"] = compute.carry();
    if (compute.is_scatter()) {
      json["scatter"] = {{"into", compute.as<Compute::Scatter>()->into},
                         {"index", compute.operands[0].second},
                         {"term", compute.operands[1].second}};
    } else if (const auto* top = compute.as<Compute::Top>()) {
      json["top"] = {{"rank", top->rank}, {"term", compute.operands[0].second}};
    } else {
      if (const auto* scan = compute.as<Compute::Scan>()) {
        json["scan"] = {{"var", scan->var},
                        {"reverse", scan->reverse},
                        {"exclusive", scan->exclusive},
                        {"initial", node(scan->initial)},
                        {"decay", node(scan->decay)}};
      }
      for (const auto& [key, id] : {std::pair("term", compute.term),
                                    {"repair", compute.rescale()},
                                    {"finish", compute.finish()}})
        json[key] = node(id);
    }
    return json;
  }

  Json operator()(const Reduce& reduce) const {
    Json json{{"op", "combine"},
              {"buffer", reduce.buffer},
              {"reduction", reduction_name(reduce.op)},
              {"to_all", reduce.to_all},
              {"teams", reduction_groups(stage_.mapping, reduce.vars)}};
    if (reduce.rank != kNone) json["rank"] = reduce.rank;
    return json;
  }

  Json operator()(const SkipUnless& skip) const {
    return {{"op", "skip_unless"}, {"buffer", skip.buffer}};
  }

  Json operator()(const LoopBegin& begin) {
    const Loop& loop = stage_.nest.loops[program_.scopes[begin.body].loop];
    Json json{
        {"op", "loop"},
        {"var", loop.var},
        {"block", std::min(stage_.mapping.steps_of(loop).size, program_.graph.vars[loop.var].size)},
        {"rotated_over", names_of(loop.rotation)},
        {"shards", stage_.mapping.shard_count(loop)},
        {"dealt_over", stage_.mapping.steps_of(loop).cyclic_parts},
        {"hidden", node(begin.fully_masked)}};
    if (!loop.rotation.empty() && !stage_.mapping.fixed_blocks.empty()) json["whole_shards"] = true;
    ++position_;
    json["body"] = body();
    return json;
  }

  Json operator()(const LoopEnd&) const { return {}; }

 private:
  Json body() {
    Json list = Json::array();
    for (; position_ < std::ssize(program_.code) && !program_.code[position_].as<LoopEnd>();
         ++position_) {
      const int position = position_;
      inputs_.clear();
      written_.clear();
      Json json = std::visit(*this, program_.code[position].what);
      json["first_part_only"] = members_of(program_.code[position].first_part_only);
      if (const std::optional<KernelCall>& plain = calls_[position].plain)
        json["call"] = call(*plain);
      list.push_back(std::move(json));
    }
    return list;
  }

  Json buffer(int at) const {
    const Buffer& block = program_.buffers[at];
    const BufferMemory& memory = stage_.memory[at];
    const BufferLayout& layout = stage_.layout.buffers[at];
    Json json{
        {"name", block.name},
        {"dtype", to_string(layout.type)},
        {"axes", list_of(block.axes, [](const BufferAxis& axis) { return form_of(axis.form); })},
        {"slots", memory.num_stages},
        {"offset", memory.offset},
        {"slot_bytes", static_cast<int64_t>(memory.slot_bytes)},
        {"strides", Shape(memory.strides.begin(), memory.strides.begin() + std::ssize(block.axes))},
        {"lane_axis", optional(layout.lane_axis)},
        {"panel_width", layout.panel_width},
        {"panel_stride", memory.panel_stride},
        {"replaces", optional(layout.replaces)}};
    if (layout.interleaved_axis != kNone) json["interleaved_axis"] = layout.interleaved_axis;
    return json;
  }

  static Json window(const char* op, const Window& window) {
    Json json{{"op", op},
              {"buffer", window.buffer},
              {"tensor", window.tensor},
              {"index", list_of(window.index, form_of)}};
    if (window.source != kNone) json["source"] = window.source;
    return json;
  }

  Json call(const KernelCall& call) {
    Json uniforms = Json::array();
    for (const auto& [word, id] : call.uniforms) uniforms.push_back({word, node(id)});
    Json json{{"kernel", name_of_(call.spec)},
              {"dims", list_of(call.dims, optional)},
              {"outer_kept", call.outer_kept},
              {"outer_reduced", call.outer_reduced},
              {"words", list_of(call.words, std::mem_fn(&IndexExpr::value))},
              {"addresses", list_of(call.addresses, address_of)},
              {"uniforms", uniforms}};
    if (!std::ranges::all_of(call.joined_dims, &std::vector<int>::empty))
      json["joined_dims"] = call.joined_dims;
    return json;
  }

  /// Its place in the stage's list. A node may end at another buffer in each instruction.
  Json node(NodeId id) {
    if (id == kNone) return {};
    if (const auto known = written_.find(id); known != written_.end()) return known->second;
    const Node& source = program_.graph[id];
    Json json{{"dtype", to_string(source.type)}};
    if (const auto input = inputs_.find(id); input != inputs_.end()) {
      json["buffer"] = optional(input->second);
    } else if (source.is_known()) {
      json["constant"] = is_float(source.type) ? Json(fmt::format("{}", source.value.real))
                                               : Json(source.value.integer);
    } else if (source.kind == Kind::Index || source.kind == Kind::Param) {
      json[source.kind == Kind::Index ? "var" : "param"] = source.ref;
    } else {
      json["op"] = op_name(source.op);
      json["operands"] = list_of(source.operands, [&](NodeId operand) { return node(operand); });
    }
    nodes_.push_back(std::move(json));
    return written_[id] = nodes_.size() - 1;
  }

  const StagePlan& stage_;
  const Program& program_;
  LaidOutStage view_;
  std::vector<InstructionCalls> calls_;
  const std::function<std::string(const KernelSpec&)>& name_of_;
  int position_ = 0;
  Json nodes_ = Json::array();
  // Of the instruction that is being written.
  std::map<NodeId, int> inputs_;
  std::map<NodeId, size_t> written_;
};

Json tensors_of(const Plan& plan) {
  constexpr std::array kRoles{"input", "output", "temporary"};
  Json list = list_of(plan.pipeline.tensors, [&](const StoredTensor& tensor) {
    return Json{{"name", tensor.name},
                {"role", kRoles.at(static_cast<size_t>(tensor.role))},
                {"dtype", to_string(tensor.type)},
                {"shape", tensor.shape},
                {"strides", tensor.strides}};
  });
  for (const Placement& placement : plan.placements.list) {
    const auto shard = [](const TileShard& held) {
      return Json{{"tile", place_of(held.tile)}, {"box", ranges_of(held.box)}};
    };
    list[placement.tensor]["placed"] = {{"offset", placement.offset},
                                        {"strides", placement.strides},
                                        {"shards", list_of(placement.shards, shard)}};
  }
  return list;
}

}  // namespace

Json to_json(const Plan& plan, const std::function<std::string(const KernelSpec&)>& name_of) {
  Json json = json_header("program", kVersion);
  json["algorithm"] = plan.problem.algorithm.name();
  json["machine"] = plan.machine.name();
  json["mesh"] = {plan.machine.mesh().rows, plan.machine.mesh().cols};
  json["params"] = list_of(plan.problem.algorithm.params(), std::mem_fn(&Param::name));
  json["schedule"] = to_json(plan.schedule)["calls"];
  json["tensors"] = tensors_of(plan);
  json["stages"] = list_of(plan.stages, [&](const StagePlan& stage) {
    return StageWriter(plan, stage, name_of).write();
  });
  return json;
}

}  // namespace kintile::cpu
