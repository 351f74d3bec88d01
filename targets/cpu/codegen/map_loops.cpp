#include "compiler/memory/layout.h"
#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {
namespace {

using Halide::Internal::Shuffle;

/// How many rows of the result share its words.
int rows_in_word(const KernelSpec& spec) {
  const KernelSpec::Operand& result = spec.operands[0];
  return result.interleaved == kNone ? 1 : elements_in_word(result.type);
}

/// Of the rows from the site's on. The block's last row stands in for any past it.
Value interleaved_words(Body& body, const KernelContext& kernel, Site site) {
  const Operands& operands = kernel.operands;
  const Anchor& first = *site.anchor;
  Value words;
  for (int row = 0; row < rows_in_word(kernel.spec); ++row) {
    const Anchor anchor =
        operands.anchor(body, Halide::min(first.m + row, operands.word(kExtentM) - 1), first.n);
    site.anchor = &anchor;
    const Value bits = operands.result_bits(body, kernel.spec.term, site);
    words = row == 0 ? as_word(bits) : words | as_word(bits) << row * bits.type().bits();
  }
  return words;
}

/// Maps the part of row `m` from `first` to `end`, and the rows that share its words.
void map_row(Body& body, const KernelContext& kernel, const Value& m, const Value& first,
             const Value& end) {
  const Operands& operands = kernel.operands;
  const int lanes = kernel.lanes;
  const auto map_vector = [&](Body& inner, const Value& n, int width, const Value& valid) {
    const Anchor anchor = operands.anchor(inner, m, n);
    const Site site{.anchor = &anchor, .lanes = width, .valid = valid};
    if (rows_in_word(kernel.spec) == 1) return operands.write_result(inner, kernel.spec.term, site);
    operands.write_words(inner, site, interleaved_words(inner, kernel, site));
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

/// The source's neighbours along m are already the result's words.
void transpose_words(Body& body, const KernelContext& kernel, const Value& m, const Value& n) {
  const Operands& operands = kernel.operands;
  std::vector<Value> rows;
  for (int row = 0; row < kernel.lanes; ++row) {
    rows.push_back(body.let(load(Halide::UInt(32), body.pointer(operands.address(1, m, n + row)),
                                 ramp(0, 1, kernel.lanes))));
  }
  transpose_square(body, rows);
  for (int row = 0; row < kernel.lanes; ++row) {
    const Anchor anchor = operands.anchor(body, m + row * rows_in_word(kernel.spec), n);
    operands.write_words(body, {.anchor = &anchor, .lanes = kernel.lanes}, rows[row]);
  }
}

void transpose_tile(Body& body, const KernelContext& kernel, const Value& m, const Value& n) {
  if (rows_in_word(kernel.spec) > 1) return transpose_words(body, kernel, m, n);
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
  const int group = rows_in_word(kernel.spec);
  body.loop(
      (kernel.operands.word(kExtentM) + group - 1) / group, [&](Body& inner, const Value& step) {
        map_row(inner, kernel, step * group, index_constant(0), kernel.operands.word(kExtentN));
      });
}

void emit_transpose(Body& body, const KernelContext& kernel) {
  const int lanes = kernel.lanes;
  const Value& m_extent = kernel.operands.word(kExtentM);
  const Value& n_extent = kernel.operands.word(kExtentN);
  const int group = rows_in_word(kernel.spec);
  // A last square may overlap the one before, unless that would split a word or a panel.
  const auto covered = [&](const Value& extent, int side, bool may_overlap) {
    return body.let(may_overlap ? Halide::select(extent < side, index_constant(0), extent)
                                : extent / side * side);
  };
  const int height = lanes * group;
  const Value m_covered = covered(m_extent, height, group == 1);
  const Value n_covered = covered(n_extent, lanes, kernel.spec.panel_width == 0);
  body.loop((n_covered + lanes - 1) / lanes, [&](Body& strip, const Value& n_tile) {
    const Value n = strip.let(Halide::min(n_tile * lanes, n_covered - lanes));
    strip.loop((m_covered + height - 1) / height, [&](Body& tile, const Value& m_tile) {
      transpose_tile(tile, kernel, tile.let(Halide::min(m_tile * height, m_covered - height)), n);
    });
  });
  body.loop((m_extent + group - 1) / group, [&](Body& edge, const Value& step) {
    map_row(edge, kernel, step * group,
            edge.let(Halide::select(step * group < m_covered, n_covered, index_constant(0))),
            n_extent);
  });
}

}  // namespace kintile::cpu::ir
