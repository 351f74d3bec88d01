#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {
namespace {

using Halide::Internal::Shuffle;

/// Maps the part of row `m` from `first` to `end`.
void map_row(Body& body, const KernelContext& kernel, const Value& m, const Value& first,
             const Value& end) {
  const Operands& operands = kernel.operands;
  const int lanes = kernel.lanes;
  const auto map_vector = [&](Body& inner, const Value& n, int width, const Value& valid) {
    const Anchor anchor = operands.anchor(inner, m, n);
    const Site site{.anchor = &anchor, .lanes = width, .valid = valid};
    operands.write(inner, 0, site, operands.evaluate_result(inner, kernel.spec.term, site));
  };
  Value done = first;
  const auto map_whole = [&](int width) {
    const Value count = body.let((end - done) / width);
    body.loop(count, [&](Body& inner, const Value& step) {
      map_vector(inner, done + step * width, width, {});
    });
    done = body.let(done + count * width);
  };
  const bool widens = kernel.spec.form == KernelSpec::Form::Map && lanes > 1;
  const int together = widens ? operands.interleaving(kernel.spec.term, lanes) : 1;
  if (together > 1) map_whole(together * lanes);
  map_whole(lanes);
  if (lanes == 1) return;
  body.when(done < end,
            [&](Body& inner) { map_vector(inner, done, lanes, inner.let(end - done)); });
}

/// Swaps ever smaller blocks across the diagonal.
void transpose_square(Body& body, std::vector<Value>& rows) {
  const auto size = static_cast<int>(rows.size());
  for (int block = size / 2; block >= 1; block /= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < size; ++lane) {
      const bool second = (lane & block) != 0;
      low.push_back(second ? size + lane - block : lane);
      high.push_back(second ? size + lane : lane + block);
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const std::vector<Value> pair{rows[row], rows[row + block]};
      rows[row] = body.let(Shuffle::make(pair, low));
      rows[row + block] = body.let(Shuffle::make(pair, high));
    }
  }
}

void transpose_tile(Body& body, const KernelContext& kernel, const Value& m, const Value& n) {
  const Operands& operands = kernel.operands;
  const DType type = kernel.spec.operands[1].type;
  const Anchor corner = operands.anchor(body, m, n);
  std::vector<Value> rows;
  for (int row = 0; row < kernel.lanes; ++row) {
    const Value index = ramp(operands.stride(1, kN) * row, index_constant(1), kernel.lanes);
    const Value value = operands.arithmetic().from_memory(
        body, load(Arithmetic::memory_type(type), corner.pointers[1], index), type);
    rows.push_back(type == DType::Bool ? body.let(cast_to(Halide::Int(32), value)) : value);
  }
  transpose_square(body, rows);
  for (int row = 0; row < kernel.lanes; ++row) {
    const Anchor anchor = operands.anchor(body, m + row, n);
    operands.write(body, 0, {.anchor = &anchor, .lanes = kernel.lanes}, rows[row]);
  }
}

}  // namespace

void emit_map(Body& body, const KernelContext& kernel) {
  body.loop(kernel.operands.word(kExtentM), [&](Body& inner, const Value& m) {
    map_row(inner, kernel, m, index_constant(0), kernel.operands.word(kExtentN));
  });
}

void emit_transpose(Body& body, const KernelContext& kernel) {
  const int lanes = kernel.lanes;
  const Value& m_extent = kernel.operands.word(kExtentM);
  const Value& n_extent = kernel.operands.word(kExtentN);
  const Value m_tiles = body.let(m_extent / lanes);
  const Value n_tiles = body.let(n_extent / lanes);
  body.loop(n_tiles, [&](Body& strip, const Value& n_tile) {
    strip.loop(m_tiles, [&](Body& tile, const Value& m_tile) {
      transpose_tile(tile, kernel, m_tile * lanes, n_tile * lanes);
    });
  });
  body.loop(m_extent, [&](Body& edge, const Value& m) {
    map_row(edge, kernel, m,
            edge.let(Halide::select(m < m_tiles * lanes, n_tiles * lanes, index_constant(0))),
            n_extent);
  });
}

}  // namespace kintile::cpu::ir
