// The instructions whose results depend on the order of lanes: scans, and ranked selections.
#include "targets/triton/instructions.h"

namespace kintile::triton {

Term InstructionPrinter::variable(const std::string& name, const Term& first) {
  const std::string own = scope_.names.fresh(name);
  scope_.code.line(own + " = " + first.text);
  return {own, first.type, first.vars};
}

Term InstructionPrinter::taken(const Term& block, const std::string& places, int var,
                               const Axes& axes) const {
  return {fmt::format("_taken({}, {}, {})", block.text, places,
                      std::ranges::find(axes, var) - axes.begin()),
          block.type, block.vars};
}

/// Each level doubles the number of steps that a lane has merged.
void InstructionPrinter::scan(const Compute& compute, const Axes& axes) {
  const Compute::Scan& scan = *compute.as<Compute::Scan>();
  begin(compute, {compute.term, scan.initial, scan.decay}, axes);
  const DType type = is_float(program_.buffers[compute.out].type) ? DType::F32 : DType::Int64;
  const auto block_of = [&](const std::string& name, NodeId formula) {
    return variable(name, terms_.spread(terms_.converted(terms_.print(formula), type)));
  };
  const auto assign = [&](const Term& name, const Term& holds, const Term& value) {
    scope_.code.line(name.text + " = " + terms_.apply(Op::Select, {holds, value, name}).text);
  };
  const Term total = block_of("total", compute.term);
  const Term initial = block_of("initial", scan.initial);
  const std::optional<Term> decay =
      scan.decay == kNone ? std::nullopt : std::optional(block_of("decay", scan.decay));
  const auto after = [&](const Term& earlier) {
    return terms_.apply(scan.op,
                        {decay ? terms_.apply(Op::Mul, {*decay, earlier}) : earlier, total});
  };

  const std::string place = indices_of(bit(scan.var), axes)[0];
  const auto back = [&](const std::string& steps) {
    return fmt::format("{} {} {}", place, scan.reverse ? '+' : '-', steps);
  };
  const auto reaches = [&](const std::string& steps) {
    const std::string bound =
        scan.reverse ? " < " + scope_.text(scope_.extents[scan.var]) : " >= 0";
    return Term{"_mask(" + back(steps) + bound + ")", DType::Bool, set_of(axes) & bit(scan.var)};
  };
  assign(total, terms_.apply(Op::Not, {reaches("1")}), after(initial));
  if (!has(set_of(axes), scan.var))
    return write(compute.out, scan.exclusive ? initial : total, axes);

  const std::string level = scope_.names.fresh("level");
  const std::string steps = "(1 << " + level + ")";
  scope_.code.open(fmt::format("for {} in tl.static_range({})", level,
                               std::bit_width<uint64_t>(kMostGrowingLanes)));
  scope_.code.open(fmt::format("if {} < {}", steps, scope_.lanes[scan.var].count));
  assign(total, reaches(steps), after(taken(total, back(steps), scan.var, axes)));
  if (decay) {
    assign(*decay, reaches(steps),
           terms_.apply(Op::Mul, {*decay, taken(*decay, back(steps), scan.var, axes)}));
  }
  scope_.code.close();
  scope_.code.close();
  if (scan.exclusive) assign(initial, reaches("1"), taken(total, back("1"), scan.var, axes));
  write(compute.out, scan.exclusive ? initial : total, axes);
}

/// Keys differ from each other. Once the best are good, few blocks have one that beats the last.
void InstructionPrinter::keep_best(int buffer, const Axes& kept, int rank, const Term& keys,
                                   const Axes& axes, VarSet reduced) {
  const Axes rows = scope_.axes_of(set_of(kept) & ~bit(rank));
  const Term best = variable("best", operand(buffer, kept));
  terms_.begin(kept, {});
  const Term last =
      terms_.reduced(within(best, bit(rank), kept, Op::Minimum), bit(rank), Op::Minimum);
  terms_.begin(axes, {});
  const Term left = variable("keys", terms_.spread(within(terms_.converted(keys, DType::Int64),
                                                          reduced, axes, Op::Maximum)));
  const Term greatest = terms_.reduced(left, reduced, Op::Maximum);
  const Term most = variable("most", greatest);
  const std::string place = indices_of(bit(rank), kept)[0];

  scope_.code.open(fmt::format("while _any({} > {})", most.text, last.text));
  const std::string entering = KernelScope::aligned(most.text, rows, kept);
  scope_.code.line(
      fmt::format("{0} = tl.maximum({0}, tl.where({1} > 0, tl.minimum({2}, {3}), {3}))", best.text,
                  place, taken(best, place + " - 1", rank, kept).text, entering));
  const Term stays{
      fmt::format("({} < {})", left.text, KernelScope::aligned(most.text, rows, axes))};
  scope_.code.line(left.text + " = " +
                   terms_.or_identity(left, {stays.text}, set_of(axes), Op::Maximum).text);
  scope_.code.line(most.text + " = " + greatest.text);
  scope_.code.close();
  terms_.begin(kept, {});
  write(buffer, best, kept);
}

}  // namespace kintile::triton
