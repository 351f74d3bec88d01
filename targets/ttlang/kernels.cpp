#include "targets/ttlang/kernels.h"

#include <cmath>

namespace kintile::ttlang {
namespace {

using Does = Step::Kind;
using Is = Formula::Kind;
using python::Writer;

enum class Kernel : uint8_t { Reader, Compute, Writer };

Kernel kernel_of(Does kind) {
  return kind >= Does::Evaluate ? Kernel::Compute
         : kind >= Does::Put    ? Kernel::Writer
                                : Kernel::Reader;
}

class OperationPrinter {
 public:
  OperationPrinter(const Plan& plan, const StagePlan& stage, const Dataflow& flow, Coord grid,
                   double placed_bytes, python::Names names)
      : stage_(plan.view(stage)),
        flow_(flow),
        grid_(grid),
        names_(std::move(names)),
        loops_(stage_, names_),
        buffers_(assign_buffers(flow, stage_, Blocking(stage_))),
        traffic_(derive_traffic(plan, stage, flow, loops_, grid, buffers_,
                                room_for_buffers(stage_) - placed_bytes - buffers_.bytes(),
                                names_)) {
    for (const DeviceArray& array : flow.arrays)
      arrays_.push_back(names_.fresh(array.name + "_array"));
    for (const DataflowBuffer& buffer : buffers_.list) {
      const auto is_named = [&](int value) { return flow.values[value].name != "t"; };
      const auto named = std::ranges::find_if(buffer.values, is_named);
      dfbs_.push_back(names_.fresh(
          flow.values[named == buffer.values.end() ? buffer.values[0] : *named].name + "_dfb"));
    }
  }

  Operation print(const std::string& name) {
    Writer kernels;
    add_kernel(kernels, Kernel::Reader, "datamovement", "read");
    add_kernel(kernels, Kernel::Compute, "compute", "compute");
    add_kernel(kernels, Kernel::Writer, "datamovement", "write");
    Writer code;
    code.open(fmt::format("def {}({})", name,
                          join_as(uniforms_, [](const auto& uniform) { return uniform.second; })));
    // A buffer that the matrix unit reads would be unpacked for it in sums too.
    code.line(fmt::format(
        "@ttl.operation(grid=({}, {}), fp32_dest_acc_en=True, options=\"--no-ttl-fpu-binary-ops\")",
        grid_.col, grid_.row));
    code.open(fmt::format("def operation({}, f32, bf16)", join(arrays_)));
    for (size_t at = 0; at < dfbs_.size(); ++at) {
      const DataflowBuffer& buffer = buffers_.list[at];
      code.line(fmt::format(
          "{} = ttl.make_dataflow_buffer_like({}, shape=({}, {}), block_count={})", dfbs_[at],
          buffer.is_bf16 ? "bf16" : "f32", buffer.tiles.first, buffer.tiles.second, buffer.blocks));
    }
    for (const PipeNet& net : traffic_.nets) code.call(net.name + " = _pipe_net", net.pipes());
    code.append(kernels);
    code.close();
    code.line("");
    code.line("return operation");
    Operation operation{name, code.text(), {}, traffic_.unshared_blocks, traffic_.shared_blocks};
    for (const auto& [node, text] : uniforms_) operation.uniforms.push_back(node);
    return operation;
  }

 private:
  /// Each drops its own unused lines, as the kernels have their names in common.
  void add_kernel(Writer& all, Kernel kernel, const char* decorator, const char* name) {
    kernel_ = kernel;
    code_ = {};
    code_.line(fmt::format("@ttl.{}()", decorator));
    code_.open(fmt::format("def {}()", name));
    code_.line("x, y = ttl.node(dims=2)");
    when(traffic_.has_work, [&] {
      const int opened = loops_.open_items(code_);
      add_steps(flow_.steps, 0);
      close(opened);
    });
    code_.close();
    all.line("");
    all.append(code_.pruned());
  }

  void close(int count) {
    while (count-- > 0) code_.close();
  }

  template <typename Write>
  void when(const std::string& condition, Write write) {
    constexpr size_t kLongestBare = 50;
    if (condition == "False") return;
    if (condition == "True") return write();
    code_.open(condition.size() > kLongestBare ? "if (" + condition + ")" : "if " + condition);
    write();
    code_.close();
  }

  std::string is_source_of(int net) const {
    return net == kNone ? "False" : traffic_.nets[net].name + ".is_src()";
  }

  std::string condition_of(const Step& step) const {
    if (step.kind == Does::IfForwards) return traffic_.loads.at(step.position).forwards;
    if (step.kind == Does::IfSendsPart) return is_source_of(traffic_.combines.at(step.position).up);
    if (step.kind == Does::IfSendsTotal)
      return is_source_of(traffic_.combines.at(step.position).down);
    return traffic_.conditions.at({step.kind, step.position});
  }

  void add_steps(const std::vector<Step>& steps, int scope) {
    in_scope_.emplace_back();
    for (const Step& step : steps) {
      if (step.kind == Does::EachPart) {
        add_merges(step, scope);
      } else if (step.has_body()) {
        const auto* loop =
            step.kind == Does::Loop ? stage_.program.code[step.position].as<LoopBegin>() : nullptr;
        const int opened = loop ? loops_.open_loop(code_, loop->body) : 0;
        when(condition_of(step), [&] { add_steps(step.body, loop ? loop->body : scope); });
        close(opened);
      } else if (kernel_of(step.kind) == kernel_) {
        kernel_ == Kernel::Compute ? add_computing(step) : add_moving(step, scope);
      }
    }
    in_scope_.pop_back();
  }

  const std::string& dfb_of(int value) const { return dfbs_[buffers_.of_value[value]]; }

  /// A name that an outer body has would become a result of the `if` or the loop between them.
  const std::string& new_name(int value) {
    size_t outer = 0;
    for (size_t depth = 0; depth + 1 < in_scope_.size(); ++depth)
      outer += in_scope_[depth].count(value);
    in_scope_.back().insert(value);
    const auto [known, added] = value_names_.try_emplace({value, outer});
    if (added) known->second = names_.fresh(flow_.values[value].name);
    return held_[value] = known->second;
  }

  std::string shape_of(Frame frame) const {
    const auto [rows, cols] = tiles_of(frame, stage_.mapping);
    return fmt::format("({}, {})", rows, cols);
  }

  /// The sides that the wider frame has, and the other lacks.
  static std::string dims_between(Frame a, Frame b) {
    return a.rows == b.rows ? "[1]" : a.cols == b.cols ? "[0]" : "[0, 1]";
  }

  std::string text_of(const Formula& formula, bool is_operand = false) {
    std::vector<std::string> of;
    for (const Formula& argument : formula.arguments)
      of.push_back(text_of(argument, formula.kind == Is::Infix));
    const auto fill = [&](const std::string& number) {
      return fmt::format("ttl.block.fill({}, shape={}, dtype=ttnn.float32)", number,
                         shape_of(formula.frame));
    };
    switch (formula.kind) {
      case Is::Read: return held_.at(formula.value);
      case Is::Constant: {
        const auto number = static_cast<float>(formula.number);
        return fill(std::isnan(number)   ? "NAN"
                    : std::isinf(number) ? (number > 0 ? "INF" : "NEG_INF")
                                         : python::float_literal(formula.number));
      }
      case Is::Uniform: {
        const auto [known, added] = uniforms_.try_emplace(formula.value);
        if (added) known->second = names_.fresh("uniform");
        return fill(known->second);
      }
      case Is::Call: return fmt::format("ttl.math.{}({})", formula.op, join(of));
      case Is::Infix:
        return fmt::format(fmt::runtime(is_operand ? "({} {} {})" : "{} {} {}"), of[0], formula.op,
                           of[1]);
      case Is::Cast: return fmt::format("ttl.math.typecast({}, ttnn.{})", of[0], formula.op);
      case Is::Broadcast:
        return fmt::format("ttl.block.broadcast({}, dims={}, shape={})", of[0],
                           dims_between(formula.frame, formula.arguments[0].frame),
                           shape_of(formula.frame));
      case Is::Transpose: return fmt::format("ttl.block.transpose({})", of[0]);
      case Is::Reduce:
        return fmt::format("ttl.math.{}({}, dims={})", formula.op, of[0],
                           dims_between(formula.frame, formula.arguments[0].frame));
      case Is::Product: break;
    }
    return of[0] + " @ " + of[1];
  }

  void add_computing(const Step& step) {
    if (step.kind == Does::Wait)
      code_.line(fmt::format("{} = {}.wait()", new_name(step.value), dfb_of(step.value)));
    if (step.kind == Does::Touch)
      code_.line(fmt::format("ttl.math.typecast({}, ttnn.float32)  # It may be unread.",
                             held_.at(step.value)));
    if (step.kind == Does::Pop) code_.line(held_.at(step.value) + ".pop()");
    if (step.kind != Does::Evaluate) return;
    code_.open(fmt::format("with {}.reserve() as out", dfb_of(step.value)));
    code_.line(fmt::format("out.store({})", text_of(*step.formula)));
    code_.close();
  }

  /// The block of an array, in tiles. Its matrices lie one below another.
  std::string slice_of(int number, int scope) const {
    const DeviceArray& array = flow_.arrays[number];
    const auto [height, width] = tiles_of(array.frame, stage_.mapping);
    const auto count_of = [&](int var) { return var == kNone ? 1 : loops_.block_count(var); };
    const int64_t above = array.is_diagonal ? (count_of(array.frame.cols) - 1) * width : 0;
    const auto times = [&](int var, int64_t tiles) {
      const std::string block = var == kNone ? "0" : loops_.block_of(var, scope);
      return block == "0" || tiles == 1 ? block : fmt::format("{} * {}", block, tiles);
    };
    std::vector<std::string> top{times(array.frame.rows, height), std::to_string(above)};
    int64_t stride = count_of(array.frame.rows) * height + above;
    for (int var = kMaxVars; var-- > 0;) {
      if (!has(array.leading, var)) continue;
      top.insert(top.begin(), times(var, stride));
      stride *= count_of(var);
    }
    std::erase(top, "0");
    std::string row = top.empty() ? "0" : join(top, " + ");
    std::string col = times(array.frame.cols, width);
    if (array.is_diagonal && col != "0") row += " - " + std::exchange(col, "0");
    const auto range = [](const std::string& first, int64_t size) {
      return first == "0" ? fmt::format("0:{}", size) : fmt::format("{0} : {0} + {1}", first, size);
    };
    return fmt::format("{}[{}, {}]", arrays_[number], range(row, height), range(col, width));
  }

  void use_nets(const NetUses& uses, const std::string& block, bool sends) {
    if (uses.empty()) return;
    const std::string callback = names_.fresh((sends ? "send_" : "receive_") + block);
    code_.open(fmt::format("def {}(pipe)", callback));
    code_.line(
        fmt::format("ttl.copy({}, {}).wait()", sends ? block : "pipe", sends ? "pipe" : block));
    code_.close();
    for (const auto& use : uses)
      when(use.second, [&] {
        code_.line(fmt::format("{}.if_{}({})", traffic_.nets[use.first].name, sends ? "src" : "dst",
                               callback));
      });
  }

  void add_merges(const Step& step, int scope) {
    const CombineTraffic& combine = traffic_.combines.at(step.position);
    for (const std::string& cores :
         kernel_ == Kernel::Compute ? combine.merges : std::vector<std::string>())
      when(cores, [&] { add_steps(step.body, scope); });
    if (kernel_ != Kernel::Reader || combine.up == kNone) return;
    const int value = std::ranges::find(step.body, Does::ReceivePart, &Step::kind)->value;
    const std::string block = names_.fresh(flow_.values[value].name + "_block");
    const std::string receive = names_.fresh("receive_" + block);
    code_.open(fmt::format("def {}(pipe)", receive));
    code_.open(fmt::format("with {}.reserve() as {}", dfb_of(value), block));
    code_.line(fmt::format("ttl.copy(pipe, {}).wait()", block));
    close(2);
    code_.line(fmt::format("{}.if_dst({})", traffic_.nets[combine.up].name, receive));
  }

  void add_moving(const Step& step, int scope) {
    const bool reads = kernel_ == Kernel::Reader;
    const std::string block = names_.fresh(flow_.values[step.value].name + "_block");
    code_.line(fmt::format("{} = {}.{}()", block, dfb_of(step.value), reads ? "reserve" : "wait"));
    const auto load = traffic_.loads.find(step.position);
    const LoadTraffic& traffic = load == traffic_.loads.end() ? LoadTraffic() : load->second;
    if (step.kind == Does::Fetch) {
      when(traffic.from_dram, [&] {
        code_.line(fmt::format("ttl.copy({}, {}).wait()", slice_of(step.array, scope), block));
      });
      use_nets(traffic.receives, block, false);
      use_nets(traffic.passes_on, block, true);
    } else if (step.kind == Does::Put) {
      code_.line(fmt::format("ttl.copy({}, {}).wait()", block, slice_of(step.array, scope)));
    } else if (step.kind == Does::Forward) {
      use_nets(
          traffic.shifts.size() == 1 ? NetUses{{traffic.shifts[0].first, "True"}} : traffic.shifts,
          block, true);
    } else {
      const CombineTraffic& combine = traffic_.combines.at(step.position);
      use_nets({{step.kind == Does::SendPart ? combine.up : combine.down, "True"}}, block, !reads);
    }
    code_.line(block + (reads ? ".push()" : ".pop()"));
  }

  LaidOutStage stage_;
  const Dataflow& flow_;
  Coord grid_;
  python::Names names_;
  Loops loops_;
  Buffers buffers_;
  Traffic traffic_;
  std::vector<std::string> arrays_, dfbs_;
  std::map<NodeId, std::string> uniforms_;
  std::map<std::pair<int, size_t>, std::string> value_names_;
  // Of the kernel that is being printed.
  Kernel kernel_ = Kernel::Reader;
  Writer code_;
  std::vector<std::set<int>> in_scope_;  ///< The values that each open body has named.
  std::map<int, std::string> held_;
};

}  // namespace

Operation print_operation(const Plan& plan, const StagePlan& stage, const Dataflow& flow,
                          Coord grid, double placed_bytes, const std::string& name,
                          python::Names names) {
  return OperationPrinter(plan, stage, flow, grid, placed_bytes, std::move(names)).print(name);
}

}  // namespace kintile::ttlang
