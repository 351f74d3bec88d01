#include "targets/cpu/codegen/accumulators.h"

#include <algorithm>
#include <cmath>

#include "targets/cpu/codegen/vector_math.h"

namespace kintile::cpu::ir {
namespace {

using Halide::Internal::Shuffle;

DType accumulator_type(const KernelSpec& spec) {
  return is_float(spec.terms[spec.term].type) ? DType::F32 : DType::Int64;
}

Halide::Type element_of(const KernelContext& kernel) {
  return kernel.operands.arithmetic().value_type(accumulator_type(kernel.spec));
}

/// True if the kernel does more with an accumulator than arithmetic, through which NaN passes
/// untested.
bool may_test_accumulator(const KernelSpec& spec) {
  const auto tests = [](const KernelSpec::Term& term) {
    return term.kind == KernelSpec::Term::Kind::Map && term.op > Op::Div;
  };
  return spec.operands[0].type != DType::F32 || std::ranges::any_of(spec.terms, tests);
}

}  // namespace

Accumulators::Accumulators(const KernelContext& kernel, std::string memory)
    : spec_(kernel.spec),
      operands_(kernel.operands),
      lanes_(kernel.lanes),
      type_(accumulator_type(kernel.spec)),
      memory_(std::move(memory)) {}

void Accumulators::in_registers(Body& body, const KernelContext& kernel, int count,
                                const Fill& fill) {
  body.with_stack(
      element_of(kernel), count * kernel.lanes, false,
      [&](Body& inner, const std::string& name) { fill(inner, Accumulators(kernel, name)); });
}

void Accumulators::in_memory(Body& body, const KernelContext& kernel, int count, const Fill& fill) {
  body.with_stack(
      element_of(kernel), count * kernel.lanes, true,
      [&](Body& inner, const std::string& name) { fill(inner, Accumulators(kernel, name)); });
}

Value Accumulators::get(int at) const { return elements(at * lanes_, lanes_); }

Value Accumulators::elements(const Value& first, int lanes) const {
  return load(operands_.arithmetic().value_type(type_), memory_,
              ramp(Halide::cast<int32_t>(first), 1, lanes));
}

void Accumulators::set(Body& body, int at, const Value& value) const {
  set_elements(body, at * lanes_, value);
}

void Accumulators::set_elements(Body& body, int first, const Value& value) const {
  body.add(store(memory_, ramp(first, 1, value.type().lanes()), value));
}

void Accumulators::clear(Body& body, int count) const {
  for (int at = 0; at < count; ++at) set(body, at, identity());
}

Value Accumulators::identity() const {
  return operands_.arithmetic().constant(identity_of(spec_.op, type_), type_, lanes_);
}

void Accumulators::add(Body& body, int at, const Site& site) const {
  const auto only_valid = [&](const Value& value) {
    return spec_.form == KernelSpec::Form::Along && site.mask().defined()
               ? body.let(Halide::select(site.mask(), value, identity()))
               : value;
  };
  if (spec_.contraction) {
    const std::vector<int>& sides = spec_.terms[spec_.term].operands;
    const Value a = only_valid(operands_.evaluate(body, sides[0], site));
    return set(body, at,
               body.fused(a, only_valid(operands_.evaluate(body, sides[1], site)), get(at)));
  }
  const Value term = operands_.evaluate(body, spec_.term, site);
  if (spec_.term_out != kNone) operands_.write(body, spec_.term_out, site, term);
  const Value accumulator = body.let(get(at));
  if (!is_float_extreme())
    return set(body, at, merge(body, accumulator, fold(body, only_valid(term), lanes_)));
  std::vector<Value> parts;
  for (int first = 0; first < site.lanes; first += lanes_)
    parts.push_back(body.let(Shuffle::make_slice(only_valid(term), first, 1, lanes_)));
  set(body, at, extreme(body, spec_.op == Op::Maximum, accumulator, parts));
}

void Accumulators::accumulate(Body& body, int count, const Value& steps,
                              const std::function<void(Body&, const Value&)>& fill) const {
  constexpr int kRun = 16;
  if (spec_.op != Op::Add || type_ != DType::F32) return body.loop(steps, fill);
  const Halide::Type f64 = Halide::Float(64);
  const Value length = body.let(steps);
  const Value is_long = body.let(kRun < length);
  body.with_stack(f64, count * lanes_, true, [&](Body& outer, const std::string& wide) {
    const auto place = [&](int at) { return ramp(at * lanes_, 1, lanes_); };
    const auto sum = [&](Body& inner, int at) {
      return inner.let(load(f64, wide, place(at)) + float_cast(f64, get(at)));
    };
    outer.when(is_long, [&](Body& inner) {
      for (int at = 0; at < count; ++at)
        inner.add(store(wide, place(at), Halide::Internal::make_zero(f64.with_lanes(lanes_))));
    });
    outer.loop((length + kRun - 1) / kRun, [&](Body& runs, const Value& run) {
      runs.when(0 < run, [&](Body& inner) {
        for (int at = 0; at < count; ++at) inner.add(store(wide, place(at), sum(inner, at)));
        clear(inner, count);
      });
      runs.loop(Halide::min(length - run * kRun, kRun),
                [&](Body& inner, const Value& step) { fill(inner, inner.let(run * kRun + step)); });
    });
    outer.when(is_long, [&](Body& inner) {
      for (int at = 0; at < count; ++at)
        set(inner, at, inner.let(float_cast(Halide::Float(32), sum(inner, at))));
    });
  });
}

bool Accumulators::is_float_extreme() const { return spec_.op != Op::Add && type_ == DType::F32; }

Value Accumulators::merge(Body& body, const Value& accumulator, const Value& value) const {
  return operands_.arithmetic().apply(body, spec_.op, type_, {accumulator, value});
}

Value Accumulators::fold(Body& body, Value vector, int lanes) const {
  // One test for NaN, beside the chain of merges, is quicker than one in each link.
  const Value whole = vector;
  const bool tests_once = is_float_extreme() && lanes == 1;
  for (int half = vector.type().lanes() / 2; half >= lanes; half /= 2) {
    // Halide's RISC-V back end aborts on a slice of two neighbouring lanes.
    const auto part = [&](int first) {
      return body.let(half == 2 ? Shuffle::make({vector}, {first, 3 - first})
                                : Shuffle::make_slice(vector, first, 1, half));
    };
    const Value low = part(0);
    vector = tests_once ? extreme_of_numbers(body, spec_.op == Op::Maximum, low, part(half))
                        : merge(body, low, part(half));
  }
  return tests_once ? nan_if_any(body, vector, whole) : vector;
}

Value Accumulators::fold_each(Body& body, std::vector<Value> vectors) const {
  const auto count = static_cast<int>(vectors.size());
  // Lane `l` ends up with terms of vector `l % count`. Shuffles within four lanes are cheap.
  for (int step = 1; step < count; step *= 2) {
    std::vector<int> own;
    std::vector<int> other;
    for (int lane = 0; lane < lanes_; ++lane) {
      const int from = (lane & step) != 0 ? lanes_ : 0;
      own.push_back(from + lane);
      other.push_back(from + (lane ^ step));
    }
    for (int at = 0; at < count; at += 2 * step) {
      const std::vector<Value> pair{vectors[at], vectors[at + step]};
      vectors[at] =
          merge(body, body.let(Shuffle::make(pair, own)), body.let(Shuffle::make(pair, other)));
    }
  }
  return fold(body, vectors[0], count);
}

Value Accumulators::settled(Body& body, const Value& accumulator) const {
  const bool is_tested = spec_.contraction && type_ == DType::F32 && spec_.finish != kNone &&
                         may_test_accumulator(spec_);
  return body.let(is_tested ? opaque(body.let(accumulator)) : accumulator);
}

Value Accumulators::compensated_sum(Body& body, const Site& site, const Value& old,
                                    const Value& part) const {
  const auto if_finite = [&](const Value& value) {
    const Value x = body.let(value);
    return body.let(Halide::select(magnitude(body, x) < splat(INFINITY, site.lanes), x,
                                   splat(0.0F, site.lanes)));
  };
  const Value added = body.let(part + if_finite(old * operands_.read(body, spec_.carry, site)));
  const Value sum = body.let(old + added);
  // Knuth's two-sum finds exactly what that addition lost.
  const Value taken = body.let(sum - old);
  operands_.write(body, spec_.carry, site, body.let((old - (sum - taken) + (added - taken)) / sum));
  return sum;
}

void Accumulators::put(Body& body, const Site& site, Value accumulator, bool fresh) const {
  const bool carries = spec_.carry != kNone;
  if (spec_.scale != kNone)
    accumulator = body.let(accumulator * operands_.evaluate(body, spec_.scale, site));
  if (fresh && carries) operands_.write(body, spec_.carry, site, splat(0.0F, site.lanes));
  if (!fresh) {
    const Value old = spec_.rescale == kNone ? operands_.read(body, 0, site)
                                             : operands_.evaluate(body, spec_.rescale, site);
    accumulator =
        carries ? compensated_sum(body, site, old, accumulator) : merge(body, old, accumulator);
  }
  operands_.write(body, 0, site,
                  spec_.finish == kNone
                      ? accumulator
                      : operands_.evaluate_result(body, spec_.finish, site, accumulator));
}

void Accumulators::for_each_start(Body& body, const std::function<void(Body&, bool)>& fill) const {
  if (!spec_.may_continue) return fill(body, true);
  body.when(
      operands_.word(kIsFresh) != 0, [&](Body& inner) { fill(inner, true); },
      [&](Body& inner) { fill(inner, false); });
}

}  // namespace kintile::cpu::ir
