#include "targets/triton/stage.h"

#include "support/vectors.h"
#include "targets/triton/loops.h"
#include "targets/triton/model.h"

namespace kintile::triton {
namespace {

using Argument = KernelScope::Argument;

class StagePrinter {
 public:
  StagePrinter(const Plan& plan, size_t stage, ModuleNames& module, const HostCode& host,
               const Slab* slab)
      : plan_(plan),
        at_(stage),
        view_(plan.view(plan.stages[stage])),
        module_(module),
        host_(host),
        slab_(slab) {}

  std::string print(const std::string& suffix) {
    std::string stem = "compute";
    for (const StageOutput& output : view_.source.outputs)
      stem += "_" + plan_.pipeline.tensors[output.tensor].name;
    std::vector<std::string> names;
    for (size_t number = 0; number < launches_.size(); ++number)
      names.push_back(
          module_.names.fresh(stem + (number + 1 < launches_.size() ? "_in_parts" : "") + suffix));
    cut_into_parts();
    std::string text;
    for (int number = 0; number < std::ssize(names); ++number)
      text += print_one(number, names[number]);
    return text;
  }

 private:
  const Var& var_at(int var) const { return view_.program.graph.vars[var]; }
  std::string size_of(int var) const { return module_.host_text(var_at(var).extent); }

  std::string count_programs(int number, VarSet split) const {
    const KernelScope scope(plan_, at_, kernels_, number, module_, slab_);
    std::vector<std::string> counts;
    if (split != 0) counts.push_back(count_parts(split));
    for (const int var : Members{scope.kernel.kept}) counts.push_back(blocks_along(scope, var));
    return counts.empty() ? "1" : join(counts, " * ");
  }

  std::string count_parts(VarSet split) const {
    std::vector<std::string> counts;
    for (const int var : Members{split}) counts.push_back(splits_.at(var).parts);
    return join(counts, " * ");
  }

  void allocate(const TensorNames& tensor, const std::vector<std::string>& shape, DType type) {
    host_.before.line(
        fmt::format("{} = plan.temporary({}, {})", tensor.name, tuple_of(shape), torch_type(type)));
  }

  /// The host cuts each split variable into as many parts as it takes to fill the card.
  void cut_into_parts() {
    VarSet done = 0;
    for (const int var : Members{kernels_.split}) {
      const SplitNames names{module_.names.fresh(var_at(var).name + "_pieces"),
                             module_.names.fresh(var_at(var).name + "_piece")};
      host_.before.line(fmt::format(
          "{}, {} = _split({}, {}, min({}, {} // ({})))", names.parts, names.each,
          slab_ ? slab_->length : size_of(var), kernels_.grid_block(kernels_.list[0], var),
          done == 0 ? std::to_string(kernels_.most_parts())
                    : fmt::format("{} // ({})", kernels_.most_parts(), count_parts(done)),
          programs_to_fill(view_.machine, launches_[0]), count_programs(0, done)));
      splits_[var] = names;
      done |= bit(var);
    }
    for (const Partials& saved : kernels_.partials) {
      for (const int buffer : saved.buffers) {
        const Buffer& own = view_.program.buffers[buffer];
        std::vector<std::string> axes, shape;
        for (const int var : Members{saved.vars}) {
          axes.emplace_back("part");
          shape.push_back(splits_.at(var).parts);
        }
        for (const int var : Members{own.vars}) {
          axes.push_back(var_at(var).name);
          shape.push_back(size_of(var));
        }
        allocate(workspace_.partials[buffer] = module_.add_tensor(own.name + "_partial", axes),
                 shape, own.type);
      }
    }
  }

  /// Each program has its own, for the range that each variable has where the buffer is.
  void allocate_scratch(const Kernel& kernel) {
    const Program& program = view_.program;
    workspace_.scratch.clear();
    for (size_t at = 0; at < program.code.size(); ++at) {
      for (const int buffer : kernel.runs[at] ? writes_of(program.code[at]) : std::vector<int>()) {
        if (!kernels_.is_in_memory(buffer) || workspace_.scratch.contains(buffer)) continue;
        const Buffer& own = program.buffers[buffer];
        std::vector<std::string> axes{"program"}, shape{"programs"};
        for (const int var : Members{own.vars}) {
          const int loop = program.scopes[own.scope].innermost[var];
          axes.push_back(var_at(var).name);
          shape.push_back(loop != kNone           ? std::to_string(kernel.loop_sizes[loop])
                          : has(kernel.kept, var) ? std::to_string(kernels_.grid_block(kernel, var))
                                                  : size_of(var));
        }
        allocate(workspace_.scratch[buffer] = module_.add_tensor(own.name + "_scratch", axes),
                 shape, own.type);
      }
    }
  }

  std::string print_one(int number, const std::string& name) {
    const Kernel& kernel = kernels_.list[number];
    Writer& host = number == 0 ? host_.each : host_.after;
    host.line("programs = " + count_programs(number, kernel.split));
    allocate_scratch(kernel);
    // Triton would load from scratch memory ahead of the stores to it.
    const bool may_pipeline = workspace_.scratch.empty();
    const bool asks = may_pipeline && launches_[number].shared_bytes == 0;
    KernelScope scope(plan_, at_, kernels_, number, module_, slab_);
    const KernelBody body =
        print_kernel(scope, workspace_, splits_, asks ? fetch_depth(view_.nest) : std::nullopt);

    Writer code;
    std::vector<Argument> arguments = scope.arguments;
    std::ranges::stable_sort(arguments, {}, &Argument::kind);
    Writer rest = scope.uniforms;
    rest.append(body.code);
    const std::set<std::string> used = identifiers_in(rest.text());
    std::erase_if(arguments,
                  [&](const Argument& argument) { return !used.contains(argument.names[0]); });
    const std::vector<std::string> extents = scope.extent_names();
    std::vector<std::string> numbers, values;
    for (const Argument& argument : arguments) {
      if (argument.kind == Argument::Kind::Tensor && argument.names.size() > 1) {
        numbers.insert(numbers.end(), argument.names.begin() + 1, argument.names.end());
        values.push_back(fmt::format("*{}.stride()", argument.names[0]));
      } else if (argument.kind == Argument::Kind::Size &&
                 std::ranges::count(extents, argument.names[0]) > 0) {
        numbers.push_back(argument.names[0]);
        values.push_back(fmt::format("plan.if_dense({})", argument.value));
      }
    }
    if (!numbers.empty()) {
      code.line(fmt::format("{0} = _multiples({0}, EIGHTS)", tuple_of(numbers)));
      arguments.push_back(
          {Argument::Kind::Constant, {"EIGHTS"}, fmt::format("_eights({})", join(values))});
    }
    // Triton passes an argument that is 1 as a Python number, and a small one in 32 bits.
    std::vector<std::string> sizes;
    for (const Argument& argument : arguments) {
      const std::string& own = argument.names[0];
      if (argument.kind == Argument::Kind::Size) {
        code.define(own, fmt::format("tl.cast({}, INDEX)", own));
        sizes.push_back(argument.value);
      }
      if (argument.kind == Argument::Kind::Param)
        code.define(own, fmt::format("tl.full([], {}, tl.float64)", own));
    }
    code.append(rest);
    arguments.push_back(
        {Argument::Kind::Constant,
         {"INDEX"},
         scope.needs_wide_indices ? "tl.int64" : fmt::format("plan.index_type({})", join(sizes))});
    for (const auto& [own, value] :
         {std::pair("PRECISION", "plan.precision"), {"ON_NVIDIA", "plan.on_nvidia"}}) {
      if (used.contains(own)) arguments.push_back({Argument::Kind::Constant, {own}, value});
    }

    std::vector<std::string> declared, passed{name, "programs"};
    for (const Argument& argument : arguments) {
      const char* type = argument.kind == Argument::Kind::Constant ? ": tl.constexpr"
                         : argument.kind == Argument::Kind::Param  ? ": tl.float64"
                                                                   : "";
      declared.push_back(join(argument.names) + type);
      passed.push_back(argument.value);
    }
    passed.push_back(fmt::format("num_warps={}, num_stages={}", launches_[number].warps,
                                 may_pipeline ? launches_[number].stages : 1));
    if (body.checks_indices) passed.emplace_back("debug=True, sanitize_overflow=False");
    host.call("plan.launch", passed);
    Writer head;
    head.line("@triton.jit");
    head.call("def " + name, declared, ":");
    return "\n\n" + head.text() + code.text(1);
  }

  const Plan& plan_;
  size_t at_;
  MappedStage view_;
  ModuleNames& module_;
  HostCode host_;
  const Slab* slab_;
  Kernels kernels_{view_};
  std::vector<Launch> launches_ = plan_launches(view_, kernels_);
  std::map<int, SplitNames> splits_;
  Workspace workspace_;
};

}  // namespace

void print_stage(const Plan& plan, size_t stage, const std::string& suffix, ModuleNames& module,
                 std::string& functions, const HostCode& host, const Slab* slab) {
  functions += StagePrinter(plan, stage, module, host, slab).print(suffix);
}

}  // namespace kintile::triton
