#include "targets/cpu/codegen/lookahead.h"

namespace kintile::cpu::ir {
namespace {

using Ahead = KernelSpec::Ahead;
enum Field : uint8_t { kNext, kRunEnd, kLinesLeft, kFields };

}  // namespace

void Lookahead::with(Body& body, const KernelContext& kernel, const Value& pauses,
                     const std::function<void(Body&, const Lookahead&)>& fill) {
  Lookahead ahead(kernel);
  if (kernel.spec.ahead == Ahead::Never) return fill(body, ahead);
  const Operands& operands = kernel.operands;
  const Value lines = body.let(operands.word(kAheadRunLines) * operands.word(kAheadRuns));
  const Value parts = body.let(Halide::max(pauses, 1));
  ahead.quota_ = body.let((lines + parts - 1) / parts);
  body.with_stack(Halide::Int(64), kFields, false, [&](Body& inner, const std::string& state) {
    const Value& first = operands.word(kAheadAddress);
    inner.add(store(state, int{kNext}, first));
    inner.add(store(state, int{kRunEnd},
                    first + operands.word(kAheadRunLines) * index_constant(kLineBytes)));
    inner.add(store(state, int{kLinesLeft}, lines));
    ahead.state_ = state;
    fill(inner, ahead);
  });
}

void Lookahead::pause(Body& body) const {
  if (state_.empty()) return;
  const Operands& operands = kernel_.operands;
  const Value line = index_constant(kLineBytes);
  const auto get = [&](Body& at, Field field) {
    return at.let(load(Halide::Int(64), state_, static_cast<int>(field)));
  };
  const Value left = get(body, kLinesLeft);
  const Value count = body.let(Halide::min(left, quota_));
  body.add(store(state_, int{kLinesLeft}, left - count));
  body.loop(count, [&](Body& inner, const Value&) {
    const Value address = get(inner, kNext);
    const Value end = get(inner, kRunEnd);
    for (int64_t part = 0; part < kAheadParts; ++part)
      inner.add(
          prefetch(address + operands.word(kAheadPartBytes) * index_constant(part), Cache::L2));
    const Value wraps = inner.let(address + line == end);
    const Value next_end = inner.let(end + operands.word(kAheadStride));
    inner.add(store(
        state_, int{kNext},
        Halide::select(wraps, next_end - operands.word(kAheadRunLines) * line, address + line)));
    inner.add(store(state_, int{kRunEnd}, Halide::select(wraps, next_end, end)));
  });
}

Value Lookahead::pauses_in(const KernelSpec& spec, const Value& count, int steps_between) {
  return spec.ahead == Ahead::Often ? (count + steps_between - 1) / steps_between
                                    : index_constant(1);
}

void Lookahead::loop(Body& body, const Value& count, int steps_between,
                     const std::function<void(Body&, const Value&)>& fill) const {
  if (kernel_.spec.ahead != Ahead::Often) {
    pause(body);
    return body.loop(count, fill);
  }
  body.loop(pauses_in(kernel_.spec, count, steps_between), [&](Body& outer, const Value& part) {
    pause(outer);
    const Value first = outer.let(part * steps_between);
    outer.loop(Halide::min(count - first, steps_between),
               [&](Body& inner, const Value& step) { fill(inner, inner.let(first + step)); });
  });
}

}  // namespace kintile::cpu::ir
