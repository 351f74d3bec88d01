#include "targets/ttlang/module.h"

#include "compiler/pipeline.h"
#include "dsl/signature.h"
#include "targets/ttlang/host_text.h"
#include "targets/ttlang/kernels.h"

namespace kintile::ttlang {
namespace {

using python::string_literal;
using python::tuple_of;

python::Names module_names() {
  return python::Names(
      "EVERY_CORE INF NAN NEG_INF bf16 chip col compute device f32 grid group hasattr object "
      "operation out "
      "params pipe print rank read row setattr getattr slice torch ttl ttnn write x y");
}

/// All cores read a placed tensor as they would one in DRAM, so the plan has no shards.
Plan without_shards(const Plan& plan) {
  Directives calls = plan.schedule.data().directives;
  std::erase_if(calls, [](const Directive& call) { return call.as<PlaceCall>() != nullptr; });
  Plan plain = make_plan(plan.problem, *plan.target, make_schedule(plan.problem.algorithm, calls));
  for (StagePlan& stage : plain.stages) {
    const std::vector<VarSet> owners = owners_of(stage.program);
    for (size_t at = 0; at < owners.size(); ++at)
      stage.program.code[at].first_part_only = owners[at];
  }
  return plain;
}

std::string as_comment(const std::string& text) {
  std::string lines = "# ";
  for (const char c : text) lines += c == '\n' ? "\n# " : std::string{c};
  return lines + "\n";
}

class ModulePrinter {
 public:
  explicit ModulePrinter(const Plan& given) : given_(given), plan_(without_shards(given)) {
    for (const StoredTensor& tensor : plan_.pipeline.tensors)
      tensors_.push_back(names_.fresh(tensor.name));
    for (const Param& param : algorithm_.params()) params_.push_back(names_.fresh(param.name()));
    for (const StagePlan& stage : plan_.stages) {
      for (const TileWork& work : stage.mapping.tiles)
        grid_ = {std::max(grid_.row, work.coords.tile.row + 1),
                 std::max(grid_.col, work.coords.tile.col + 1)};
    }
  }

  Module print() {
    std::vector<std::string> inputs, outputs;
    for (size_t at = 0; at < tensors_.size(); ++at) {
      const Role role = plan_.pipeline.tensors[at].role;
      if (role != Role::Temporary) (role == Role::Input ? inputs : outputs).push_back(tensors_[at]);
    }
    host_.open(fmt::format("def {}({}*, device=None, **params)", name_,
                           inputs.empty() ? "" : join(inputs) + ", "));
    host_.line(
        R"("""Takes and returns PyTorch tensors. Without a `device`, it opens the first for the call.""")");
    for (size_t at = 0; at < inputs.size(); ++at) {
      const StoredTensor& tensor = plan_.pipeline.tensors[at];
      host_.line(fmt::format("{0} = _checked({0}, {1}, {2}, {3})", inputs[at],
                             string_literal(tensor.name), numbers(tensor.shape),
                             python::torch_type(tensor.type)));
    }
    const std::string defaults = join_as(algorithm_.params(), [](const Param& param) {
      return fmt::format(
          "{}: {}", string_literal(param.name()),
          param.default_value() ? python::float_literal(*param.default_value()) : "None");
    });
    host_.line(fmt::format("{}_params(params, {{{}}})",
                           params_.empty() ? "" : tuple_of(params_) + " = ", defaults));
    host_.open("with _Chip(device) as chip");
    for (const StagePlan& stage : plan_.stages) add_stage(stage);
    for (int at = 0; at < std::ssize(tensors_); ++at) {
      if (plan_.pipeline.tensors[at].role == Role::Output) bring_to_host(at);
    }
    host_.close();
    host_.line("return " + join(outputs));
    const std::string heading = fmt::format(
        "Written by Kintile for Tenstorrent's TT-Lang.\n{} on {}: {}, {}\n{}{}", algorithm_.name(),
        to_string(plan_.machine), sizes_text(algorithm_, plan_.problem.sizes),
        to_string(plan_.problem.float_type), to_string(given_.schedule), notes_);
    return {name_, fmt::format("{}{}\n\nif _SIMULATED:\n    # The simulator starts only the cores "
                               "that some pipe reaches.\n"
                               "    EVERY_CORE = _pipe_net(ttl.Pipe(src=(0, 0), dst=(slice(0, {}), "
                               "slice(0, {}))))\n\n\n{}{}",
                               as_comment(heading), support_text(), grid_.col, grid_.row,
                               operations_, host_.text())};
  }

 private:
  /// How an array lies: a function from its variables to its elements, their sizes, and its
  /// matrices' rows and columns with the padding.
  struct Layout {
    std::string arguments, body, sizes;
  };
  struct Stored {
    std::string array;
    Layout layout;
    bool is_on_host = false;
  };

  static std::string numbers(const Shape& shape) {
    std::vector<std::string> texts;
    for (const int64_t size : shape) texts.push_back(std::to_string(size));
    return tuple_of(texts);
  }

  /// Without `names`, variables are called by their places, so that equal layouts have equal text.
  Layout layout_of(const StagePlan& stage, const DeviceArray& array,
                   const std::vector<std::string>* names) const {
    const Dag& graph = stage.program.graph;
    const auto padded = [&](int var) {
      return var == kNone ? kTileSide
                          : round_up(graph.vars[var].size, stage.mapping.fixed_blocks[var]);
    };
    std::vector<int> vars;
    for (const int var : Members{array.leading}) {
      if (graph.vars[var].size > 1) vars.push_back(var);
    }
    vars.insert(vars.end(), {array.frame.rows, array.frame.cols});
    HostNames host{std::vector<std::string>(graph.vars.size(), "0"), params_};
    std::vector<std::string> arguments;
    Shape sizes;
    for (const int var : vars) {
      arguments.push_back(var == kNone || !names ? fmt::format("_{}", arguments.size())
                                                 : (*names)[var]);
      sizes.push_back(var == kNone                             ? 1
                      : array.kind == DeviceArray::Kind::Valid ? padded(var)
                                                               : graph.vars[var].size);
      if (var != kNone) host.vars[var] = arguments.back();
    }
    Shape matrix{padded(array.frame.rows), padded(array.frame.cols)};
    if (array.is_diagonal) {
      const int64_t above = matrix[1] - stage.mapping.fixed_blocks[array.frame.cols];
      matrix = {matrix[0] + above, matrix[1] - above};
      std::ranges::copy(matrix, sizes.end() - 2);
      host.vars[array.frame.rows] = fmt::format("({} - {})", host.vars[array.frame.rows], above);
    }
    std::string body;
    if (array.kind == DeviceArray::Kind::Tensor) {
      std::vector<std::string> indices;
      for (const Affine& form : window_of(stage.program.code[array.position])->index)
        indices.push_back(host_text(form, host));
      body = tuple_of(indices);
    } else if (array.kind == DeviceArray::Kind::Table) {
      body = host_text(graph, array.node, host);
    } else {
      const int var = std::max(array.frame.rows, array.frame.cols);
      body = fmt::format("torch.where({} < {}, INF, 0.0)", host.vars[var], graph.vars[var].size);
    }
    return {join(arguments), body, numbers(sizes) + ", " + numbers(matrix)};
  }

  static std::string text_of(const Layout& layout) {
    return fmt::format("lambda {}: {}, {}", layout.arguments, layout.body, layout.sizes);
  }

  void bring_to_host(int tensor) {
    const auto found = stored_.find(tensor);
    if (found == stored_.end() || std::exchange(found->second.is_on_host, true)) return;
    const StoredTensor& own = plan_.pipeline.tensors[tensor];
    host_.line(fmt::format("{} = chip.download({}, {}, {}, {})", tensors_[tensor],
                           found->second.array, text_of(found->second.layout), numbers(own.shape),
                           python::torch_type(own.type)));
  }

  /// A tensor stays on the device between stages, unless they lay it out differently.
  std::string array_for(const StagePlan& stage, const DeviceArray& array,
                        const std::vector<std::string>& vars) {
    const Window* window =
        array.position == kNone ? nullptr : window_of(stage.program.code[array.position]);
    const int tensor = window ? window->tensor : kNone;
    const auto [known, added] =
        arrays_.try_emplace({tensor, text_of(layout_of(stage, array, nullptr))});
    if (!added) return known->second;
    const std::string& name = known->second = names_.fresh(array.name + "_array");
    const Layout layout = layout_of(stage, array, &vars);
    const std::string options = fmt::format("ttnn.{}{}", array.is_bf16 ? "bfloat16" : "float32",
                                            given_.placements.find(tensor) ? ", in_l1=True" : "");
    if (!window) {
      host_.line(fmt::format("{} = chip.table({}, {})", name, text_of(layout), options));
    } else if (stage.program.code[array.position].as<Store>()) {
      host_.line(fmt::format("{} = chip.empty({}, {})", name, layout.sizes, options));
      stored_[tensor] = {name, layout};
    } else {
      bring_to_host(tensor);
      host_.line(fmt::format("{} = chip.upload({}, {}, {})", name, tensors_[tensor],
                             text_of(layout), options));
    }
    return name;
  }

  void add_stage(const StagePlan& stage) {
    const LaidOutStage view = plan_.view(stage);
    const Dataflow flow =
        make_dataflow(view, shapes_of(view, Blocking(view), choose_tile_vars(view.source)))
            .or_raise();
    const std::string& first = plan_.pipeline.tensors[view.source.outputs[0].tensor].name;
    const Operation operation =
        print_operation(plan_, stage, flow, grid_, static_cast<double>(given_.placements.bytes()),
                        names_.fresh("stage_" + first), module_names());
    operations_ += operation.text + "\n\n";
    if (operation.unshared_blocks > 0) {
      notes_ += fmt::format(
          "\n{} has more routes than its pipe nets and L1 allow, so {} of its {} shared blocks "
          "come "
          "from DRAM.",
          operation.name, operation.unshared_blocks, operation.shared_blocks);
    }
    python::Names names = names_;
    std::vector<std::string> vars;
    for (const Var& var : stage.program.graph.vars) vars.push_back(names.fresh(var.name));
    std::vector<std::string> arrays;
    std::pair<int64_t, int64_t> largest{1, 1};
    for (const DeviceArray& array : flow.arrays) arrays.push_back(array_for(stage, array, vars));
    for (const Value& value : flow.values) {
      const auto [rows, cols] = tiles_of(value.frame, stage.mapping);
      largest = {std::max(largest.first, rows), std::max(largest.second, cols)};
    }
    const auto uniform = [&](NodeId id) {
      return host_text(stage.program.graph, id, {{}, params_});
    };
    host_.line(fmt::format("chip.run({}, [{}], [{}], {})", operation.name,
                           join_as(operation.uniforms, uniform), join(arrays),
                           numbers({largest.first * kTileSide, largest.second * kTileSide})));
  }

  const Plan& given_;
  Plan plan_;
  const Algorithm& algorithm_ = plan_.problem.algorithm;
  python::Names names_ = module_names();
  std::string name_ = names_.fresh(algorithm_.name());
  std::vector<std::string> tensors_, params_;
  Coord grid_{1, 1};
  python::Writer host_;
  std::string operations_, notes_;
  std::map<std::pair<int, std::string>, std::string> arrays_;  ///< By tensor and layout.
  std::map<int, Stored> stored_;
};

}  // namespace

Module print_module(const Plan& plan) { return ModulePrinter(plan).print(); }

}  // namespace kintile::ttlang
