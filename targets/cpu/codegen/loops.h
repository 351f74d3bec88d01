// The loop nest of each form of block kernel. None reads or writes outside its block.
#pragma once

#include "machine/cpu.h"
#include "targets/cpu/codegen/operands.h"

namespace kintile::cpu::ir {

struct KernelContext {
  const KernelSpec& spec;
  const Operands& operands;
  int lanes;
  Cpu cpu;

  /// Several vectors as one, so that their instructions alternate and hide each other's latency.
  KernelContext widened(int vectors) const { return {spec, operands, lanes * vectors, cpu}; }
};

inline constexpr int kLineElements = kLineBytes / sizeof(float);

void emit_map(Body& body, const KernelContext& kernel);
void emit_transpose(Body& body, const KernelContext& kernel);
void emit_across(Body& body, const KernelContext& kernel);
void emit_tiles(Body& body, const KernelContext& kernel);
void emit_along(Body& body, const KernelContext& kernel);
void emit_scan(Body& body, const KernelContext& kernel);

}  // namespace kintile::cpu::ir
