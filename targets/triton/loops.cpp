#include "targets/triton/loops.h"

#include <ranges>

#include "compiler/analysis/intervals.h"
#include "targets/triton/mask_survey.h"

namespace kintile::triton {
namespace {

/// The rows of blocks that run together, so that they share their columns in the L2 cache.
constexpr int kBandRows = 8;

std::string host_lanes(const KernelScope& scope, int var) {
  constexpr int64_t kLeastLanes = 16;
  const int64_t lanes =
      has(scope.kernels.growing, var) ? kMostGrowingLanes : scope.kernel.lanes[var];
  if (!has(scope.kernels.whole, var) || lanes <= kLeastLanes) return std::to_string(lanes);
  return fmt::format("_lanes({}, {})", scope.module.host_text(scope.graph.vars[var].extent), lanes);
}

class LoopPrinter {
 public:
  LoopPrinter(KernelScope& scope, const Workspace& workspace,
              const std::map<int, SplitNames>& splits, std::optional<int> loop_stages)
      : scope_(scope),
        splits_(splits),
        loop_stages_(loop_stages),
        instructions_(scope, workspace) {}

  KernelBody print() {
    name_lanes();
    TileExpr tile{{}, {}, std::vector<IndexExpr>(scope_.extents.size(), 1)};
    for (const IndexExpr& extent : scope_.extents) tile.item.push_back({0, extent});
    for (const Loop& loop : nest_.loops) tile.steps.push_back({loop.size});
    find_place(tile.item);
    for (const int var : Members{kernels_.whole | kernels_.single})
      enter_block(var, tile.item[var], true);
    for (const auto& [var, names] : splits_) define_parts(var, names);
    print_body(closed_form(scope_.stage, tile, scope_.symbols, false), {});
    return {code_, instructions_.checks_indices};
  }

 private:
  /// What is known in the middle of a loop, where all blocks are whole.
  struct Interior {
    RangeExpr range;
    std::set<int> unmasked;  ///< The Computes, by position, that no mask touches there.
  };

  std::string text(const IndexExpr& expr) { return scope_.text(expr); }
  const std::string& name_of(int var) const { return scope_.graph.vars[var].name; }

  IndexExpr let(const std::string& name, const std::string& value) {
    const std::string own = scope_.names.fresh(name);
    code_.define(own, value);
    return scope_.symbol_for(own);
  }
  IndexExpr let(const std::string& name, const IndexExpr& value) {
    const bool is_plain = value.is_constant() || (value.atom() && value.atom()->operands.empty());
    return is_plain ? value : let(name, text(value));
  }

  void name_lanes() {
    for (int var = 0; var < std::ssize(scope_.extents); ++var) {
      Lane& lane = scope_.lanes[var];
      const std::string count = host_lanes(scope_, var);
      if (kernel_.lanes[var] > 1)
        lane.count = count.starts_with('_') ? scope_.constant_argument(name_of(var), count) : count;
      mask_names_.push_back(scope_.names.fresh(name_of(var) + "_ok"));
      if (std::ranges::count(nest_.loops, var, &Loop::var) > 1 ||
          kernel_.blocks[var] != kernel_.lanes[var])
        continue;
      const std::string size = scope_.module.host_text(scope_.graph.vars[var].extent);
      lane.is_even = scope_.constant_argument(name_of(var) + "_even",
                                              fmt::format("_divides({}, {})", count, size));
    }
  }

  /// Under a mask the longest programs should start first, so that the short ones fill in at the
  /// end.
  bool is_longest_last(int var) const {
    const NodeId fully_masked = mask_of(program_);
    if (fully_masked == kNone || !has(scope_.graph[fully_masked].free, var)) return false;
    const auto work = [&](int64_t index) {
      constexpr int kWorkLimit = 200;
      Box box = scope_.graph.whole_box();
      box[var] = {index, index + 1};
      return unmasked_fraction(scope_.graph, fully_masked, box, std::vector<int64_t>(box.size(), 1),
                               kWorkLimit, 0.5);
    };
    return work(scope_.graph.vars[var].size - 1) > work(0);
  }

  /// Whether a contraction over a loop has its rows along one variable and its columns along the
  /// other.
  bool are_sides(int first, int second) const {
    return std::ranges::any_of(program_.code, [&](const Instruction& at) {
      const auto* compute = at.as<Compute>();
      return compute && compute->is_contraction() && (compute->reduced() & nest_.looped) != 0 &&
             is_subset(bit(first) | bit(second), compute->rows() | compute->cols()) &&
             has(compute->rows(), first) != has(compute->rows(), second) &&
             !has(kernels_.whole, first) && !has(kernels_.whole, second);
    });
  }

  /// The last variable changes fastest. Parts go outside, so that neighbours share their operands.
  void find_place(BoxExpr& item) {
    std::vector<int> grid;
    for (const VarSet vars : {kernel_.split, kernel_.kept}) {
      for (const int var : Members{vars}) grid.push_back(var);
    }
    code_.define("program", "tl.program_id(0).to(INDEX)");
    std::string rest = "program";
    std::map<int, std::string>& places = instructions_.places;
    std::map<int, std::string> counts;
    for (const int var : grid | std::views::reverse) {
      const bool is_split = has(kernel_.split, var);
      places[var] = scope_.names.fresh(name_of(var) + (is_split ? "_part" : "_place"));
      counts[var] = text(scope_.size_argument(
          name_of(var) + "_count", is_split ? splits_.at(var).parts : blocks_along(scope_, var)));
      code_.define(places[var], var == grid[0] ? rest : fmt::format("{} % {}", rest, counts[var]));
      rest += " // " + counts[var];
    }
    if (const size_t count = grid.size(); count >= 2 && are_sides(grid[count - 2], grid.back())) {
      const int rows = grid[count - 2], cols = grid.back();
      code_.line(fmt::format("{0}, {1} = tl.swizzle2d({0}, {1}, {2}, {3}, {4})", places[rows],
                             places[cols], counts[rows], counts[cols], kBandRows));
    }
    for (const int var : grid) {
      const bool is_split = has(kernel_.split, var);
      if (!is_split && is_longest_last(var))
        code_.line(fmt::format("{0} = {1} - 1 - {0}", places[var], counts[var]));
      IndexExpr length = kernels_.grid_block(kernel_, var);
      if (has(kernels_.whole, var) && host_lanes(scope_, var).starts_with('_'))
        length = scope_.symbol_for(scope_.lanes[var].count);
      if (is_split)
        length = length * scope_.size_argument(name_of(var) + "_each", splits_.at(var).each);
      const RangeExpr all =
          var == scope_.slab_var ? scope_.slab_range : RangeExpr{0, scope_.extents[var]};
      IndexExpr begin = all.begin + scope_.symbol_for(places[var]) * length;
      // The last slab may have nothing for the last parts.
      if (is_split && var == scope_.slab_var) begin = least(begin, all.end);
      begin = let(name_of(var) + "_from", scope_.offset_text(begin));
      item[var] = {begin, begin + length};
      if (!has(kernels_.single, var))
        item[var].end =
            let(name_of(var) + "_to", scope_.offset_text(least(item[var].end, all.end)));
    }
    // The kernel uses no others, but loops over them are still worked out.
    for (const int var : Members{kernels_.single & ~kernel_.kept})
      item[var] = {0, kernel_.blocks[var]};
  }

  void define_parts(int var, const SplitNames& names) {
    Lane& lane = scope_.lanes[scope_.parts_var(var)];
    lane.count = scope_.constant_argument(lane.index,
                                          fmt::format("triton.next_power_of_2({})", names.parts));
    lane.mask = scope_.names.fresh(lane.index + "_ok");
    code_.define(lane.index, fmt::format("tl.arange(0, {}).to(INDEX)", lane.count));
    code_.define(lane.mask,
                 fmt::format("{} < {}", lane.index,
                             text(scope_.size_argument(lane.index + "_count", names.parts))));
  }

  /// Unless `may_overhang`, the block's first index is in range; and with `is_whole`, all are.
  void enter_block(int var, const RangeExpr& block, bool may_overhang, bool is_whole = false) {
    Lane& lane = scope_.lanes[var];
    lane.first = text(block.begin);
    const std::string offset = block.begin == 0 ? "" : lane.first + " + ";
    const bool is_scalar = lane.count.empty();
    if (!is_scalar) {
      code_.define(lane.index, fmt::format("{}tl.arange(0, {}).to(INDEX)", offset, lane.count));
    } else {
      code_.define(lane.index, may_overhang && !block.begin.is_constant()
                                   ? lane.first
                                   : fmt::format("tl.cast({}, INDEX)", lane.first));
    }
    // The host launches nothing if every output is empty.
    const auto has_var = [&](const StageOutput& output) { return has(output.vars(), var); };
    const bool is_there = !may_overhang || std::ranges::all_of(scope_.source.outputs, has_var);
    lane.mask = (is_scalar && is_there) || (is_whole && kernel_.blocks[var] == kernel_.lanes[var])
                    ? ""
                    : mask_names_[var];
    const IndexExpr& size = scope_.extents[var];
    code_.define(mask_names_[var],
                 lane.is_even.empty()
                     ? fmt::format("{} < {}", lane.index,
                                   text(may_overhang ? least(block.end, size) : block.end))
                     : fmt::format("({} < {}) | {}", lane.index, text(size), lane.is_even));
  }

  bool is_live(const Statement& statement) const {
    if (const auto* loop = std::get_if<For>(&statement.what))
      return std::ranges::any_of(loop->body,
                                 [&](const Statement& inner) { return is_live(inner); });
    const auto* step = std::get_if<Do>(&statement.what);
    if (!step) return false;
    const auto* alloc = program_.code[step->position].as<Alloc>();
    const auto merges_it = [&](const auto& merge) { return merge.second == alloc->buffer; };
    return kernel_.runs[step->position] ||
           (alloc && std::ranges::any_of(kernel_.merges, merges_it));
  }

  bool is_live_carry(int buffer) const {
    for (size_t at = 0; at < program_.code.size(); ++at) {
      const auto* compute = program_.code[at].as<Compute>();
      if (kernel_.runs[at] && compute && compute->carry() == buffer) return true;
    }
    return false;
  }

  /// `enter` defines the lanes of a loop's block, once its bounds have names.
  void print_body(const Statements& body, const Interior* interior,
                  const std::function<void()>& enter = {}) {
    int opened = 0;
    bool is_entered = !enter;
    for (const Statement& statement : body) {
      if (const auto* let = std::get_if<Let>(&statement.what); let) {
        code_.define(text(let->symbol), text(let->value));
        continue;
      }
      if (const auto* skip = std::get_if<SkipIf>(&statement.what)) {
        // A test would keep Triton from loading ahead, and a hidden block adds nothing.
        if (skip->is_rare || interior) continue;
        code_.open("if " + text(negation(skip->condition)));
        ++opened;
        continue;
      }
      if (!std::exchange(is_entered, true)) enter();
      if (const auto* loop = std::get_if<For>(&statement.what)) {
        if (is_live(statement)) print_loop(*loop);
        const auto saved = std::ranges::find(kernels_.partials, loop->end, &Partials::position);
        if (saved != kernels_.partials.end())
          instructions_.exchange(static_cast<int>(saved - kernels_.partials.begin()));
        continue;
      }
      const Do& step = std::get<Do>(statement.what);
      if (const auto* skip = program_.code[step.position].as<SkipUnless>()) {
        if (!kernel_.runs[step.position] || settled_.contains(step.position)) continue;
        code_.open("if " + instructions_.condition_of(*skip));
        ++opened;
        continue;
      }
      print_step(step, interior && interior->unmasked.contains(step.position));
    }
    while (opened-- > 0) code_.close();
  }

  /// An instruction outside a variable's innermost loop gets a loop of its own over those blocks.
  void print_step(const Do& step, bool is_unmasked) {
    const Instruction& instruction = program_.code[step.position];
    const auto* alloc = instruction.as<Alloc>();
    if (alloc) instructions_.allocate(alloc->buffer, step.box);
    if (alloc ? !is_live_carry(alloc->buffer) : !kernel_.runs[step.position]) return;
    int opened = 0;
    const auto open_loops = [&](VarSet vars) {
      for (const int var : Members{vars & ~blocks_in(instruction.scope)}) {
        const Steps<IndexExpr> steps{kernel_.blocks[var]};
        const IndexExpr counter = scope_.symbol_for(scope_.names.fresh(name_of(var) + "_step"));
        code_.open(fmt::format("for {} in range({})", text(counter),
                               text(steps.count(step.box[var].size()))));
        enter_block(var, steps.block(step.box[var], counter), false);
        ++opened;
      }
    };
    const auto* compute = instruction.as<Compute>();
    if (compute && compute->is_in_block() &&
        !is_subset(compute->reduced(), blocks_in(instruction.scope))) {
      open_loops(compute->kept);
      instructions_.clear(*compute);
      open_loops(compute->reduced());
      Compute adding = *compute;
      std::get<Compute::Reduction>(adding.kind).start = Compute::Start::Continue;
      instructions_.print({adding, instruction.scope}, is_unmasked);
    } else {
      open_loops(alloc ? program_.buffers[alloc->buffer].vars : kernels_.vars_of(instruction));
      instructions_.print(instruction, is_unmasked);
    }
    while (opened-- > 0) code_.close();
  }

  VarSet blocks_in(int scope) const {
    VarSet vars = 0;
    for (int var = 0; var < std::ssize(scope_.extents); ++var)
      vars |= kernels_.is_block(var, scope) ? bit(var) : 0;
    return vars;
  }

  /// A test in a loop keeps Triton from loading ahead. So a pass over the mask's data, in long
  /// blocks, first finds the steps from the first visible index to the last.
  RangeExpr visible_steps(const For& loop) {
    const std::optional<MaskSurvey> survey = survey_of(scope_, loop);
    if (!survey) return loop.steps;
    const std::string& name = name_of(loop.var);
    const RangeExpr all{
        let(name + "_start",
            greatest(loop.whole.begin, loop.whole.begin + loop.steps.begin * loop.size)),
        let(name + "_stop", least(loop.whole.end, loop.whole.begin + loop.steps.end * loop.size))};
    const std::string first = scope_.names.fresh(name + "_seen");
    const std::string end = scope_.names.fresh(name + "_unseen");
    code_.line("# Where the mask's data leaves anything visible.");
    code_.line(fmt::format("{} = tl.cast({}, INDEX)", first, text(all.end)));
    code_.line(fmt::format("{} = tl.cast({}, INDEX)", end, text(all.begin)));

    const Lane own = scope_.lanes[loop.var];
    Lane& lane = scope_.lanes[scope_.widened = loop.var];
    lane = {scope_.names.fresh(name + "_wide"), std::to_string(survey->lanes),
            scope_.names.fresh(name + "_at"), scope_.names.fresh(name + "_wide_ok")};
    code_.open(fmt::format("for {} in range({}, {}, {})", lane.first, text(all.begin),
                           text(all.end), lane.count));
    code_.define(lane.index,
                 fmt::format("{} + tl.arange(0, {}).to(INDEX)", lane.first, lane.count));
    code_.define(lane.mask, fmt::format("{} < {}", lane.index, text(all.end)));
    for (const int position : survey->inputs) instructions_.print(program_.code[position], false);
    const auto [least_index, last_index] = instructions_.counted_range(*survey->count, loop.var);
    code_.line(fmt::format("{0} = tl.minimum({0}, {1})", first, least_index));
    code_.line(fmt::format("{0} = tl.maximum({0}, {1} + 1)", end, last_index));
    code_.close();
    lane = own;
    scope_.widened = kNone;

    if (!survey->expects_holes) settled_.insert(survey->skip);
    const IndexExpr begin = scope_.symbol_for(first);
    return Steps<IndexExpr>{loop.size}.meeting(loop.whole,
                                               {begin, greatest(scope_.symbol_for(end), begin)});
  }

  /// Only a loop with a contraction and other work is bound by that work, and worth printing twice.
  std::optional<Interior> interior_of(const For& loop) const {
    Interior interior{loop.whole, {}};
    bool contracts = false, has_more = false;
    for (const Statement& statement : loop.body) {
      const auto* step = std::get_if<Do>(&statement.what);
      const auto* compute = step ? program_.code[step->position].as<Compute>() : nullptr;
      if (!compute || !kernel_.runs[step->position]) continue;
      (kernels_.as_dot(kernel_, *compute) ? contracts : has_more) = true;
      if (!compute->unmasked || !has(scope_.graph[compute->unmasked->when].free, loop.var))
        continue;
      BoxExpr box = step->box;
      box[loop.var] = loop.whole;
      const std::optional<RangeExpr> sure =
          sure_range(scope_.graph, compute->unmasked->when, loop.var, box);
      if (!sure) continue;
      interior.range = interior.range.clipped_to(*sure);
      interior.unmasked.insert(step->position);
    }
    const bool has_test = std::ranges::any_of(loop.body, [](const Statement& statement) {
      const auto* skip = std::get_if<SkipIf>(&statement.what);
      return skip && !skip->is_rare;
    });
    if (has_test && interior.unmasked.empty()) return {};
    return contracts && has_more ? std::optional(interior) : std::nullopt;
  }

  void print_steps(const For& loop, const IndexExpr& counter, const RangeExpr& steps,
                   const Interior* interior, const std::optional<IndexExpr>& step = {}) {
    const std::string bounds = (steps.begin == 0 ? "" : text(steps.begin) + ", ") + text(steps.end);
    code_.open(fmt::format("for {} in {}", text(counter),
                           loop_stages_
                               ? fmt::format("tl.range({}, num_stages={})", bounds, *loop_stages_)
                               : fmt::format("range({})", bounds)));
    if (step) code_.define(text(loop.step), text(*step));
    const int scope =
        program_.code[program_.code[loop.end].as<LoopEnd>()->begin].as<LoopBegin>()->body;
    print_body(loop.body, interior, [&] {
      if (!has(kernels_.single, loop.var) && kernels_.is_block(loop.var, scope))
        enter_block(loop.var, loop.block, false, interior != nullptr);
    });
    code_.close();
  }

  void print_loop(const For& loop) {
    const bool is_single = has(kernels_.single, loop.var);
    if (is_single && loop.steps == RangeExpr{0, 1}) return print_body(loop.body, nullptr);
    const std::optional<Interior> interior = is_single ? std::nullopt : interior_of(loop);
    const RangeExpr steps = is_single ? loop.steps : visible_steps(loop);
    if (!interior) return print_steps(loop, loop.step, steps, nullptr);

    const std::string& name = name_of(loop.var);
    const RangeExpr all{let(name + "_first", steps.begin), let(name + "_last", steps.end)};
    const RangeExpr inside = Steps<IndexExpr>{loop.size}.inside(loop.whole, interior->range);
    const bool has_head = interior->range.begin != loop.whole.begin;
    const IndexExpr begin =
        has_head ? let(name + "_inner", least(greatest(inside.begin, all.begin), all.end))
                 : all.begin;
    const IndexExpr end = let(name + "_outer", greatest(least(inside.end, all.end), begin));
    code_.line("# Whole blocks, which need no mask.");
    print_steps(loop, loop.step, {begin, end}, &*interior);

    const std::string& is_even = scope_.lanes[loop.var].is_even;
    const bool is_only_ragged = interior->unmasked.empty() && !is_even.empty();
    code_.line("# The blocks at the edges.");
    if (is_only_ragged) code_.open("if not " + is_even);
    if (has_head) {
      const IndexExpr edge = scope_.symbol_for(scope_.names.fresh(name + "_edge"));
      print_steps(loop, edge, {all.begin, all.end - (end - begin)}, nullptr,
                  choose(is_below(edge, begin), edge, edge + end - begin));
    } else {
      print_steps(loop, loop.step, {end, all.end}, nullptr);
    }
    if (is_only_ragged) code_.close();
  }

  KernelScope& scope_;
  const std::map<int, SplitNames>& splits_;
  std::optional<int> loop_stages_;
  const Kernels& kernels_ = scope_.kernels;
  const Kernel& kernel_ = scope_.kernel;
  const Program& program_ = scope_.stage.program;
  const Nest& nest_ = scope_.stage.nest;
  Writer& code_ = scope_.code;
  InstructionPrinter instructions_;
  std::vector<std::string> mask_names_;
  /// The positions of the SkipUnless instructions that their loop's bounds have made needless.
  std::set<int> settled_;
};

}  // namespace

KernelBody print_kernel(KernelScope& scope, const Workspace& workspace,
                        const std::map<int, SplitNames>& splits, std::optional<int> loop_stages) {
  return LoopPrinter(scope, workspace, splits, loop_stages).print();
}

std::string blocks_along(const KernelScope& scope, int var) {
  return fmt::format("_blocks({}, {})",
                     var == scope.slab_var ? scope.slab->span
                                           : scope.module.host_text(scope.graph.vars[var].extent),
                     has(scope.kernels.whole, var)
                         ? host_lanes(scope, var)
                         : std::to_string(scope.kernels.grid_block(scope.kernel, var)));
}

}  // namespace kintile::triton
