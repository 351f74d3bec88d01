// Scans. Each step waits for the one before, so the lanes run along another axis.

#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {
namespace {

void scan_lines(Body& body, const KernelContext& kernel, const Anchor& anchor, int lanes,
                const Value& valid) {
  const KernelSpec& spec = kernel.spec;
  const Operands& operands = kernel.operands;
  const DType type = spec.operands[0].type;
  const Halide::Type element = operands.arithmetic().value_type(type);
  const Value& steps = operands.word(kExtentK);
  const Value all = ramp(0, 1, lanes);
  body.with_stack(element, lanes, false, [&](Body& outer, const std::string& state) {
    outer.add(store(state, all,
                    operands.evaluate(outer, spec.initial,
                                      {.anchor = &anchor, .lanes = lanes, .valid = valid})));
    outer.loop(steps, [&](Body& inner, const Value& step) {
      const Site site{&anchor, lanes, spec.reverse ? inner.let(steps - 1 - step) : step, 0, valid};
      const auto apply = [&](Op op, const Value& value, int term) {
        return operands.arithmetic().apply(inner, op, type,
                                           {value, operands.evaluate(inner, term, site)});
      };
      const Value before = inner.let(load(element, state, all));
      const Value after = apply(
          spec.op, spec.decay == kNone ? before : apply(Op::Mul, before, spec.decay), spec.term);
      inner.add(store(state, all, after));
      operands.write(inner, 0, site, spec.exclusive ? before : after);
    });
  });
}

}  // namespace

void emit_scan(Body& body, const KernelContext& kernel) {
  const Operands& operands = kernel.operands;
  const Value& extent = operands.word(kExtentN);
  const int together = kernel.lanes > 1 ? operands.interleaving(kernel.spec.term, kernel.lanes) : 1;
  const int width = together * kernel.lanes;
  body.loop(operands.word(kExtentM), [&](Body& row, const Value& m) {
    const Value whole = row.let(extent / width);
    row.loop(whole, [&](Body& inner, const Value& step) {
      scan_lines(inner, kernel, operands.anchor(inner, m, step * width), width, {});
    });
    if (width == 1) return;
    row.loop((extent % width + kernel.lanes - 1) / kernel.lanes, [&](Body& inner,
                                                                     const Value& step) {
      const Value n = inner.let(whole * width + step * kernel.lanes);
      scan_lines(inner, kernel, operands.anchor(inner, m, n), kernel.lanes, inner.let(extent - n));
    });
  });
}

}  // namespace kintile::cpu::ir
