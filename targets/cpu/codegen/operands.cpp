#include "targets/cpu/codegen/operands.h"

#include <numeric>

#include "compiler/memory/layout.h"

namespace kintile::cpu::ir {

using Operand = KernelSpec::Operand;
using Term = KernelSpec::Term;

constexpr int kTranscendental = 12;  // Instructions.

namespace {

int group_of(const Operand& operand) {
  return operand.interleaved == kNone ? 1 : elements_in_word(operand.type);
}

/// A result of size one along the lanes has only its first lane valid.
Value in_lanes(const Value& index, const Site& site) {
  return index.type().lanes() == site.lanes ? index : ramp(index, index_constant(1), site.lanes);
}

}  // namespace

Value Site::mask() const {
  if (!valid.defined() || lanes == 1) return {};
  return ramp(0, 1, lanes) < splat(Halide::cast<int32_t>(Halide::min(valid, lanes)), lanes);
}

Operands::Operands(Body& body, const KernelSpec& spec, bool has_fma)
    : spec_(spec),
      arithmetic_(spec.narrow_integers, has_fma),
      lane_axis_(spec.form == KernelSpec::Form::Along ? kK : kN),
      words_(spec.operands.size()) {
  int at = 0;
  const auto next = [&] { return body.let(load(Halide::Int(64), kWords, at++)); };
  while (at < kFirstOperand) header_.push_back(next());
  for (size_t operand = 0; operand < words_.size(); ++operand) {
    std::ranges::generate(words_[operand], next);
    // Known strides save registers in the inner loop.
    const Operand& known = spec.operands[operand];
    const Value adjoining = index_constant(group_of(known));
    bases_.push_back(known.interleaved == kNone ? "" : body.pointer(words_[operand][0]));
    if (known.step == Operand::Step::Unit) words_[operand][1 + lane_axis_] = adjoining;
    if (known.rows_adjoin) words_[operand][1 + kM] = adjoining;
    if (known.columns_adjoin) words_[operand][1 + kN] = index_constant(1);
    if (known.k_stride != 0) words_[operand][1 + kK] = index_constant(known.k_stride);
    for (const KernelAxis axis : {kM, kN, kK}) {
      if (!known.varies[axis]) words_[operand][1 + axis] = index_constant(0);
    }
  }
}

Operands Operands::along_columns() const {
  Operands turned = *this;
  turned.lane_axis_ = kN;
  return turned;
}

bool Operands::is_strided(int operand) const {
  const Operand& known = spec_.operands[operand];
  return spec_.form == KernelSpec::Form::Along && lane_axis_ == kN
             ? !known.columns_adjoin
             : known.step == Operand::Step::Strided;
}

Value Operands::offset(int operand, Value m, const Value& n, Value k) const {
  const Operand& known = spec_.operands[operand];
  const int group = group_of(known);
  if (known.interleaved == kM) m = m / group * group;
  if (known.interleaved == kK) k = k / group * group;
  Value across = n * stride(operand, kN);
  if (known.step == Operand::Step::Panel) {
    const Value width = index_constant(spec_.panel_width);
    across = n / width * stride(operand, kN) + n % width * group;
  }
  return m * stride(operand, kM) + across + k * stride(operand, kK);
}

Value Operands::address(int operand, const Value& m, const Value& n, const Value& k) const {
  return words_[operand][0] +
         offset(operand, m, n, k) * index_constant(element_bytes(spec_.operands[operand].type));
}

Anchor Operands::anchor(Body& body, const Value& m, const Value& n) const {
  Anchor anchor{body.let(m), body.let(n), {}};
  for (int at = 0; at < std::ssize(spec_.operands); ++at) {
    const bool in_memory = spec_.operands[at].source == Operand::Source::Memory;
    anchor.pointers.push_back(in_memory ? body.pointer(address(at, anchor.m, anchor.n)) : "");
  }
  return anchor;
}

Value Operands::index_at(int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  const bool strided = is_strided(operand);
  const Value step = strided ? stride(operand, lane_axis_) : index_constant(1);
  Value first = site.k * stride(operand, kK);
  if (site.unrolled != 0) first += index_constant(site.unrolled * known.unrolled_stride);
  if (!known.varies[lane_axis_]) return first;
  if (site.n_shift != 0) first = strided ? first + step * site.n_shift : first + site.n_shift;
  if (!strided || !site.mask().defined()) return ramp(first, step, site.lanes);
  // Lanes outside the block read its last element again.
  const Value lane = Halide::min(ramp(index_constant(0), index_constant(1), site.lanes),
                                 splat(site.valid - 1, site.lanes));
  return splat(first, site.lanes) + lane * splat(step, site.lanes);
}

Value Operands::read(Body& body, int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  const Halide::Type type = arithmetic_.value_type(known.type);
  const Value& word = words_[operand][0];
  if (known.source == Operand::Source::Uniform) {
    const Value value = type.is_float()  ? bits_as(type, Halide::cast<uint32_t>(word))
                        : type.is_bool() ? word != 0
                                         : cast_to(type, word);
    return body.let(splat(value, site.lanes));
  }
  if (known.source == Operand::Source::Index) {
    if (known.unrolled_stride != 0)
      return arithmetic_.constant({.integer = site.unrolled}, known.type, site.lanes);
    const Value first = word + site.anchor->m * stride(operand, kM) +
                        (site.anchor->n + site.n_shift) * stride(operand, kN) +
                        site.k * stride(operand, kK);
    const Value one = Halide::Internal::make_one(type);
    return body.let(known.varies[lane_axis_] ? ramp(cast_to(type, first), one, site.lanes)
                                             : splat(cast_to(type, first), site.lanes));
  }
  return arithmetic_.from_memory(body, read_bits(body, operand, site), known.type);
}

Value Operands::word_index(int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  const Value first = offset(operand, site.anchor->m, site.anchor->n, site.k) / group_of(known);
  return known.varies[kN] ? ramp(first + site.n_shift, index_constant(1), site.lanes) : first;
}

Value Operands::first_bit(int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  const Value place = (known.interleaved == kM ? site.anchor->m : site.k) % group_of(known);
  return splat(Halide::cast<uint32_t>(place * (32 / group_of(known))), site.lanes);
}

Value Operands::read_alternate(Body& body, int operand, const Site& site) const {
  const Halide::Type type = Arithmetic::memory_type(spec_.operands[operand].type);
  Site lane = site;
  lane.lanes = 1;
  const Value first = body.let(index_at(operand, lane));
  std::vector<Value> halves;
  for (const int start : {0, site.lanes - 1}) {
    Site half = site;
    if (site.valid.defined()) half.valid = 2 * Halide::min(site.valid, site.lanes) - (1 + start);
    halves.push_back(
        body.let(load(type, site.anchor->pointers[operand],
                      ramp(first + start, index_constant(1), site.lanes), half.mask())));
  }
  std::vector<int> picks;
  for (int at = 0; at < 2 * site.lanes; at += 2) picks.push_back(at < site.lanes ? at : at + 1);
  return body.let(Halide::Internal::Shuffle::make(halves, picks));
}

Value Operands::read_bits(Body& body, int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  const Halide::Type type = Arithmetic::memory_type(known.type);
  const bool alternates = known.alternates && site.lanes > 1 &&
                          (spec_.form != KernelSpec::Form::Along || lane_axis_ == kK);
  const Value mask =
      known.varies[lane_axis_] && (alternates || !is_strided(operand)) ? site.mask() : Value();
  Value stored;
  if (alternates) {
    stored = read_alternate(body, operand, site);
  } else if (known.interleaved == kNone) {
    stored = body.let(load(type, site.anchor->pointers[operand], index_at(operand, site), mask));
  } else {
    const Value words = load(Halide::UInt(32), bases_[operand], word_index(operand, site), mask);
    stored = body.let(cast_to(type, splat(words, site.lanes) >> first_bit(operand, site)));
  }
  // Masked lanes are undefined, and an integer may go on to be a divisor.
  if (mask.defined() && !is_float(known.type))
    stored = Halide::select(mask, stored, Halide::Internal::make_zero(stored.type()));
  return splat(stored, site.lanes);
}

Value Operands::read_words(Body& body, int operand, const Site& site) const {
  const Operand& known = spec_.operands[operand];
  Value index = site.k;
  if (known.interleaved != kNone) index = index * stride(operand, kK);
  if (lane_axis_ == kK || known.varies[kN])
    index = ramp(index + site.n_shift, index_constant(1), site.lanes);
  // An interleaved buffer has room for whole vectors, so no lane needs a mask.
  return splat(body.let(load(Halide::UInt(32), site.anchor->pointers[operand], index)), site.lanes);
}

void Operands::write_bits(Body& body, int operand, const Site& site, const Value& bits) const {
  const Operand& known = spec_.operands[operand];
  const Value index = in_lanes(
      known.interleaved == kNone ? index_at(operand, site) : word_index(operand, site), site);
  if (known.interleaved == kNone)
    return body.add(store(site.anchor->pointers[operand], index, bits, site.mask()));
  const Value shift = body.let(first_bit(operand, site));
  const Value own = as_word(splat(Halide::UInt(bits.type().bits()).max(), site.lanes)) << shift;
  const Value old = body.let(load(Halide::UInt(32), bases_[operand], index));
  body.add(store(bases_[operand], index, (old & ~own) | as_word(bits) << shift, site.mask()));
}

void Operands::write(Body& body, int operand, const Site& site, const Value& value) const {
  write_bits(body, operand, site, Arithmetic::to_memory(body, value, spec_.operands[operand].type));
}

Value Operands::result_bits(Body& body, int term, const Site& site) const {
  const Term& last = spec_.terms[term];
  const DType type = spec_.operands[0].type;
  const Operand* source =
      last.kind == Term::Kind::Operand ? &spec_.operands[last.operands[0]] : nullptr;
  if (source && source->source == Operand::Source::Memory && source->type == type &&
      type != DType::Bool)
    return read_bits(body, last.operands[0], site);
  return Arithmetic::to_memory(body, evaluate_result(body, term, site), type);
}

void Operands::write_result(Body& body, int term, const Site& site) const {
  write_bits(body, 0, site, result_bits(body, term, site));
}

void Operands::write_words(Body& body, const Site& site, const Value& words) const {
  body.add(store(bases_[0], in_lanes(word_index(0, site), site), words, site.mask()));
}

void Operands::read_ahead(Body& body, const Site& site) const {
  for (int at = 0; at < std::ssize(spec_.operands); ++at) {
    const Operand& operand = spec_.operands[at];
    const int64_t bytes = operand.reads_ahead ? site.lanes * element_bytes(operand.type) : 0;
    for (int64_t line = 0; line < bytes; line += kLineBytes) {
      body.add(prefetch(address(at, site.anchor->m + word(kExtentM), site.anchor->n, site.k) +
                            index_constant(line),
                        Cache::L2));
    }
  }
}

std::vector<int> Operands::terms_under(int term) const {
  std::vector<bool> needed(term + 1);
  std::vector<int> terms;
  for (needed[term] = true; term >= 0; --term) {
    if (!needed[term]) continue;
    terms.insert(terms.begin(), term);
    if (spec_.terms[term].kind != Term::Kind::Map) continue;
    for (const int source : spec_.terms[term].operands) needed[source] = true;
  }
  return terms;
}

Value Operands::evaluate(Body& body, int term, const Site& site, const Value& accumulator) const {
  std::vector<Value> values(term + 1);
  for (const int at : terms_under(term)) {
    const Term& node = spec_.terms[at];
    switch (node.kind) {
      case Term::Kind::Constant:
        values[at] = arithmetic_.constant(node.value, node.type, site.lanes);
        break;
      case Term::Kind::Operand: values[at] = read(body, node.operands[0], site); break;
      case Term::Kind::Accumulator: values[at] = accumulator; break;
      case Term::Kind::Map: {
        std::vector<Value> sources;
        for (const int source : node.operands) sources.push_back(values[source]);
        values[at] = arithmetic_.apply(body, node, sources);
      }
    }
  }
  return values[term];
}

Value Operands::evaluate_result(Body& body, int term, const Site& site,
                                const Value& accumulator) const {
  const Term& last = spec_.terms[term];
  const bool only_rounds = last.kind == Term::Kind::Map && last.op == Op::Cast &&
                           last.type == spec_.operands[0].type && is_float(last.type) &&
                           is_float(spec_.terms[last.operands[0]].type);
  return evaluate(body, only_rounds ? last.operands[0] : term, site, accumulator);
}

bool Operands::is_light(int term) const { return weight(term) < kTranscendental; }

int Operands::interleaving(int term, int lanes) const {
  const bool gathers =
      std::ranges::count(spec_.operands, Operand::Step::Strided, &Operand::step) > 0;
  const int instructions = weight(term);
  // LLVM packs and unpacks the conditions of a wide vector, where it joins two of them.
  const auto is_condition = [&](int at) { return spec_.terms[at].type == DType::Bool; };
  if (term != kNone && std::ranges::count_if(terms_under(term), is_condition) > 1) return 1;
  if (gathers || instructions > 6 * kTranscendental) return 1;
  // They must not straddle two panels.
  return std::gcd(is_light(term) ? 4 : 2, static_cast<int>(spec_.panel_width) / lanes);
}

int Operands::weight(int term) const {
  int weight = 0;
  for (const int at : term == kNone ? std::vector<int>() : terms_under(term)) {
    const Term& node = spec_.terms[at];
    const bool is_slow = node.op == Op::Hash || node.op == Op::FloorDiv || node.op == Op::Mod ||
                         (is_transcendental(node.op) && node.op != Op::Div);
    if (node.kind == Term::Kind::Map) weight += is_slow ? kTranscendental : 1;
  }
  return weight;
}

}  // namespace kintile::cpu::ir
