#include "targets/cpu/codegen/body.h"

namespace kintile::cpu::ir {

namespace hi = Halide::Internal;

Value Body::bind(const Value& value) {
  if (value.as<hi::Variable>() || hi::is_const(value)) return value;
  std::string name = new_name();
  items_.emplace_back(std::pair(name, value));
  return hi::Variable::make(value.type(), name);
}

Value Body::let(const Value& value) { return bind(hi::strictify_float(value)); }

Value Body::fused(const Value& a, const Value& b, const Value& c) { return bind(a * b + c); }

std::string Body::pointer(const Value& address) {
  std::string name = new_name();
  items_.emplace_back(std::pair(name, as_pointer(address)));
  return name;
}

Stmt Body::nested(const std::function<void(Body&)>& fill) {
  Body inner(names_);
  fill(inner);
  return inner.finish();
}

void Body::loop(const Value& count, const std::function<void(Body&, const Value&)>& fill) {
  const std::string name = new_name();
  const Stmt body = nested([&](Body& inner) {
    fill(inner, inner.let(Halide::cast<int64_t>(hi::Variable::make(Halide::Int(32), name))));
  });
  add(hi::For::make(name, 0, Halide::cast<int32_t>(count), hi::ForType::Serial,
                    Halide::Partition::Never, Halide::DeviceAPI::None, body));
}

void Body::when(const Value& condition, const std::function<void(Body&)>& fill,
                const std::function<void(Body&)>& otherwise) {
  const Stmt taken = nested(fill);
  add(hi::IfThenElse::make(condition, taken, otherwise ? nested(otherwise) : Stmt()));
}

void Body::with_stack(Halide::Type type, int count, bool indexed,
                      const std::function<void(Body&, const std::string&)>& fill) {
  const std::string name = new_name();
  const Stmt body = nested([&](Body& inner) { fill(inner, name); });
  // Halide reuses a freed slot of the same type, and one indexed use keeps them all in memory.
  if (indexed) count *= std::exchange(type, Halide::UInt(8)).bytes();
  add(hi::Allocate::make(name, type, Halide::MemoryType::Stack, {count}, hi::const_true(),
                         hi::Block::make(body, hi::Free::make(name))));
}

Stmt Body::finish() const {
  Stmt rest = hi::Evaluate::make(0);
  for (auto item = items_.rbegin(); item != items_.rend(); ++item) {
    const auto* named = std::get_if<0>(&*item);
    rest = named ? hi::LetStmt::make(named->first, named->second, rest)
                 : hi::Block::make(std::get<1>(*item), rest);
  }
  return rest;
}

Value index_constant(int64_t value) { return hi::make_const(Halide::Int(64), value); }

Value splat(const Value& value, int lanes) {
  return value.type().lanes() == lanes ? value : hi::Broadcast::make(value, lanes);
}

Value ramp(const Value& first, const Value& step, int lanes) {
  return lanes == 1 ? first : hi::Ramp::make(first, step, lanes);
}

Value bits_as(Halide::Type element, const Value& value) {
  return Halide::reinterpret(element.with_lanes(value.type().lanes()), value);
}

Value cast_to(Halide::Type element, const Value& value) {
  return Halide::cast(element.with_lanes(value.type().lanes()), value);
}

Value as_word(const Value& bits) {
  return cast_to(Halide::UInt(32), bits_as(Halide::UInt(bits.type().bits()), bits));
}

Value opaque(const Value& value) {
  const Halide::Type type = value.type();
  const Halide::Type word = Halide::UInt(type.bits());
  const Value zero = Halide::cast(word, hi::Variable::make(Halide::Int(64), kHiddenZero));
  return Halide::reinterpret(type, bits_as(word, value) ^ splat(zero, type.lanes()));
}

Value float_cast(Halide::Type element, const Value& value) {
  // An f16 is only ever loaded, stored or cast back.
  const auto hidden = [](const Value& side) {
    return side.type().bits() == 16 ? side : opaque(side);
  };
  return hidden(cast_to(element, hidden(value)));
}

Value builtin(const char* name, const Value& x) {
  return hi::Call::make(x.type(), name, {x}, hi::Call::PureExtern);
}

Value load(Halide::Type element, const std::string& pointer, const Value& index,
           const Value& mask) {
  const int lanes = index.type().lanes();
  return hi::Load::make(element.with_lanes(lanes), pointer, index, Halide::Buffer<>(),
                        Halide::Parameter(), mask.defined() ? mask : hi::const_true(lanes),
                        hi::ModulusRemainder());
}

Stmt store(const std::string& pointer, const Value& index, const Value& value, const Value& mask) {
  return hi::Store::make(pointer, value, index, Halide::Parameter(),
                         mask.defined() ? mask : hi::const_true(index.type().lanes()),
                         hi::ModulusRemainder());
}

Stmt intrinsic(const std::string& name, const std::vector<Value>& arguments) {
  return hi::Evaluate::make(
      hi::Call::make(Halide::Int(32), "llvm." + name, arguments, hi::Call::Extern));
}

Value as_pointer(const Value& address) {
  return Halide::reinterpret(Halide::Handle(), Halide::cast<uint64_t>(address));
}

Value address_of(const std::string& memory) {
  return Halide::cast<int64_t>(
      Halide::reinterpret<uint64_t>(hi::Variable::make(Halide::Handle(), memory)));
}

Stmt prefetch(const Value& address, Cache cache) {
  // Halide's own prefetch asks that the line not be kept. These arguments say: read, where, data.
  return intrinsic("prefetch.p0", {as_pointer(address), 0, static_cast<int>(cache), 1});
}

}  // namespace kintile::cpu::ir
