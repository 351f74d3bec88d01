#include "compiler/loops/closed_form.h"

namespace kintile {
namespace {

class LoopCloser {
 public:
  LoopCloser(const StagePlan& stage, const TileExpr& tile, Symbols& symbols, bool may_be_empty)
      : stage_(stage),
        program_(stage.program),
        tile_(tile),
        symbols_(symbols),
        may_be_empty_(may_be_empty) {}

  /// Adds the instructions from `first` to before `last`, which are those of one scope.
  void add_body(Statements& body, int first, int last, const BoxExpr& box) {
    for (int position = first; position < last; ++position) {
      const auto* begin = program_.code[position].as<LoopBegin>();
      if (!begin) {
        body.push_back({step_at(position, box)});
        continue;
      }
      add_loop(body, position, box);
      position = begin->end;
    }
  }

 private:
  IndexExpr let(Statements& body, const std::string& name, const IndexExpr& value) {
    const IndexExpr::Atom* atom = value.atom();
    if (value.is_constant() || (atom && atom->kind == IndexExpr::Atom::Kind::Symbol)) return value;
    IndexExpr symbol = symbols_.add(name);
    body.push_back({Let{symbol, value}});
    return symbol;
  }

  Do step_at(int position, const BoxExpr& box) const {
    const Instruction& instruction = program_.code[position];
    Do step{position, box};
    for (const int var : Members{instruction.first_part_only})
      step.only_if = both(step.only_if, tile_.is_first_part[var]);
    const auto* compute = instruction.as<Compute>();
    if (!compute) return step;
    step.is_fresh = compute->start() == Compute::Start::Continue ? 0 : 1;
    for (const auto& [var, counter] : open_) {
      if (compute->start() == Compute::Start::FirstBlock && has(compute->reduced(), var))
        step.is_fresh = both(step.is_fresh, is_equal(counter, 0));
    }
    if (compute->unmasked)
      step.is_unmasked = holds_all_over(program_.graph, compute->unmasked->when, box);
    return step;
  }

  bool starts_accumulator(int position, int var) const {
    const auto first = program_.code.begin() + position;
    return std::any_of(first, program_.code.begin() + first->as<LoopBegin>()->end,
                       [&](const Instruction& at) {
                         const auto* compute = at.as<Compute>();
                         return compute && compute->start() == Compute::Start::FirstBlock &&
                                has(compute->reduced(), var);
                       });
  }

  void add_loop(Statements& outer, int position, BoxExpr box) {
    const LoopBegin& begin = *program_.code[position].as<LoopBegin>();
    const int index = program_.scopes[begin.body].loop;
    const int var = stage_.nest.loops[index].var;
    const Steps<IndexExpr>& steps = tile_.steps[index];
    const std::string& name = program_.graph.vars[var].name;
    const RangeExpr whole = box[var];

    VisibleRange mask{whole, true};
    if (begin.fully_masked != kNone)
      mask = visible_range(program_.graph, begin.fully_masked, var, box);
    RangeExpr visible = mask.range;
    const bool cuts_begin = visible.begin != whole.begin;
    const bool cuts_end = visible.end != whole.end;
    if (cuts_begin) visible.begin = let(outer, name + "_visible", visible.begin);
    if (cuts_begin || cuts_end)
      visible.end = let(outer, name + "_masked", greatest(visible.end, visible.begin));

    For loop{{var, stage_.nest.loops[index].size, whole, {}},
             symbols_.add(name + "_step"),
             steps.meeting(whole, visible),
             {},
             begin.end};
    const bool runs_once = may_be_empty_ && starts_accumulator(position, var);
    if (runs_once) loop.steps.end = greatest(loop.steps.end, 1);

    RangeExpr block = steps.block(whole, loop.steps == RangeExpr{0, 1} ? 0 : loop.step);
    const int64_t grain = stage_.layout.trim_grain;
    const bool trims = (cuts_begin || cuts_end) && grain != 0 && loop.size > grain;
    block.begin = let(loop.body, name + (trims && cuts_begin ? "_block" : "_begin"), block.begin);
    // The same end, from the begin that now has a name.
    const bool is_plain = steps.shards == 1;
    if (is_plain) block.end = Steps<IndexExpr>{steps.size}.block({block.begin, whole.end}, 0).end;
    if (is_plain && loop.size == 1 && !runs_once && !cuts_begin) block.end = block.begin + 1;
    if (!is_plain || cuts_begin || (cuts_end && steps.cyclic_parts != 1)) {
      const RangeExpr seen = block.clipped_to(visible);
      loop.body.push_back(
          {SkipIf{is_at_most(seen.end, seen.begin), is_plain && steps.cyclic_parts == 1}});
    }
    if (trims) {
      const RangeExpr kept = trimmed(block, visible, grain);
      if (cuts_end) block.end = kept.end;
      if (cuts_begin) block.begin = let(loop.body, name + "_begin", kept.begin);
    }
    if (block.size() != 1) block.end = let(loop.body, name + "_end", block.end);
    box[var] = loop.block = block;
    if (!mask.is_exact) {
      const IndexExpr masked = holds_all_over(program_.graph, begin.fully_masked, box);
      if (masked != 0) loop.body.push_back({SkipIf{masked}});
    }

    open_.emplace_back(var, loop.step);
    add_body(loop.body, position + 1, begin.end, box);
    open_.pop_back();
    outer.push_back({std::move(loop)});
  }

  const StagePlan& stage_;
  const Program& program_;
  const TileExpr& tile_;
  Symbols& symbols_;
  bool may_be_empty_;
  std::vector<std::pair<int, IndexExpr>> open_;  ///< Each open loop's variable and step.
};

void print(const Statements& statements, const std::function<std::string(int)>& describe,
           const std::string& indent, std::string& text) {
  const auto unless = [](const IndexExpr& condition, const char* words) {
    return condition.is_constant() ? "" : fmt::format("  [{} {}]", words, to_string(condition));
  };
  const Overloaded line{
      [](const Let& let) { return to_string(let.symbol) + " = " + to_string(let.value); },
      [](const SkipIf& skip) { return "skip if " + to_string(skip.condition); },
      [&](const Do& step) {
        const std::string own = describe(step.position);
        return own.empty()
                   ? own
                   : own + unless(step.only_if, "if") + unless(step.is_fresh, "overwrites if") +
                         unless(step.is_unmasked, "unmasked if");
      },
      [](const For& loop) {
        return fmt::format("for {} from {} below {}:", to_string(loop.step),
                           to_string(loop.steps.begin), to_string(loop.steps.end));
      }};
  for (const Statement& statement : statements) {
    if (const std::string own = std::visit(line, statement.what); !own.empty())
      text += indent + own + '\n';
    if (const auto* loop = std::get_if<For>(&statement.what))
      print(loop->body, describe, indent + "  ", text);
  }
}

}  // namespace

Symbols::Symbols(const Algorithm& algorithm) {
  for (const Dim& dim : algorithm.dims()) names_.push_back(dim.name());
}

IndexExpr Symbols::add(const std::string& name, bool never_negative) {
  names_.push_back(name);
  return IndexExpr::symbol(static_cast<int>(names_.size()) - 1, name, 0, never_negative);
}

TileExpr any_tile(const StagePlan& stage, Symbols& symbols) {
  const std::vector<Var>& vars = stage.program.graph.vars;
  TileExpr tile{stage.program.graph.open_box(), {}, {}};
  for (const int var : Members{stage.nest.distributed}) {
    tile.item[var].begin = symbols.add(vars[var].name + "_from");
    tile.item[var].end = symbols.add(vars[var].name + "_to");
  }
  for (const RangeExpr& range : tile.item) tile.is_first_part.push_back(is_equal(range.begin, 0));
  for (const Loop& loop : stage.nest.loops) {
    const Steps<int64_t> steps = stage.mapping.steps_of(loop);
    tile.steps.push_back({steps.size, steps.shards,
                          steps.shards == 1 ? 0 : symbols.add(vars[loop.var].name + "_shard"),
                          steps.cyclic_parts, steps.has_whole_shards});
  }
  return tile;
}

Statements closed_form(const StagePlan& stage, const TileExpr& tile, Symbols& symbols,
                       bool may_be_empty) {
  Statements body;
  LoopCloser(stage, tile, symbols, may_be_empty)
      .add_body(body, 0, static_cast<int>(stage.program.code.size()), tile.item);
  return body;
}

std::vector<IndexExpr> extents_in(const StagePlan& stage, const TileExpr& tile, int scope) {
  std::vector<IndexExpr> extents;
  for (const RangeExpr& range : tile.item) extents.push_back(range.size());
  for (int at = 0; at < std::ssize(stage.nest.loops); ++at) {
    const int var = stage.nest.loops[at].var;
    if (at > stage.program.scopes[scope].innermost[var]) continue;
    extents[var] = tile.steps[at].size == 1 ? 1 : tile.steps[at].largest_block(extents[var]);
  }
  return extents;
}

std::string to_string(const Statements& statements,
                      const std::function<std::string(int)>& describe) {
  std::string text;
  print(statements, describe, "", text);
  return text;
}

}  // namespace kintile
