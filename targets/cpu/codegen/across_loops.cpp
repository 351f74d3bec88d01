// Reductions whose lanes run along a kept axis. A matrix product is one.

#include <algorithm>
#include <numeric>

#include "targets/cpu/codegen/accumulators.h"
#include "targets/cpu/codegen/dots.h"
#include "targets/cpu/codegen/lookahead.h"

namespace kintile::cpu::ir {
namespace {

constexpr int kUnroll = 4;
constexpr int kRoundsBetweenPauses = 4;

/// A register block. Rows past `rows` repeat the last one, and are not stored.
struct Tile {
  Value m;
  Value n;
  Value rows;
  int height;
  int vectors;
  Value valid;  ///< Defined for the masked vector at the edge.
  /// If dot products leave an excess in each sum, a vector for each row that cancels it.
  const Accumulators* offsets;
};

void store_tile(Body& body, const KernelContext& kernel, const Accumulators& accumulators,
                const Tile& tile, const std::vector<Anchor>& anchors) {
  const int count = tile.height * tile.vectors;
  if (kernel.operands.is_light(kernel.spec.finish) && !tile.valid.defined()) {
    return accumulators.for_each_start(body, [&](Body& start, bool fresh) {
      for (int row = 0; row < tile.height; ++row) {
        start.when(row < tile.rows, [&](Body& inner) {
          for (int at = 0; at < tile.vectors; ++at) {
            const Site site{
                .anchor = &anchors[row], .lanes = kernel.lanes, .n_shift = at * kernel.lanes};
            accumulators.put(inner, site,
                             accumulators.settled(inner, accumulators.get(row * tile.vectors + at)),
                             fresh);
          }
        });
      }
    });
  }
  // A heavy formula is compiled once, and loops over the accumulators.
  const int together =
      std::gcd(tile.vectors, kernel.operands.interleaving(kernel.spec.finish, kernel.lanes));
  const int parts = tile.vectors / together;
  const int lanes = together * kernel.lanes;
  Accumulators::in_memory(body, kernel, count, [&](Body& outer, const Accumulators& spilled) {
    for (int at = 0; at < count; ++at)
      spilled.set(outer, at, accumulators.settled(outer, accumulators.get(at)));
    outer.loop(tile.rows * parts, [&](Body& inner, const Value& at) {
      const Anchor anchor =
          kernel.operands.anchor(inner, tile.m + at / parts, tile.n + at % parts * lanes);
      const Value accumulator = inner.let(spilled.elements(at * lanes, lanes));
      accumulators.for_each_start(inner, [&](Body& start, bool fresh) {
        accumulators.put(start, {.anchor = &anchor, .lanes = lanes, .valid = tile.valid},
                         accumulator, fresh);
      });
    });
  });
}

/// Asks early for what a contraction will need from far away: the block of the result that it is
/// about to add to, and one line of each row of the next strip.
void prefetch_nearby(Body& body, const KernelContext& kernel, const Tile& tile) {
  const Operands& operands = kernel.operands;
  if (kernel.spec.rescale != kNone || kernel.spec.finish != kNone) return;
  const int width = tile.vectors * kernel.lanes;
  const Value k = body.let(Halide::min(tile.n / width * (kLineElements * kernel.spec.group),
                                       operands.word(kExtentK) - 1));
  for (int row = 0; row < tile.height; ++row) {
    for (int n = 0; n < width; n += kLineElements) {
      body.add(prefetch(
          operands.address(0, tile.m + row, tile.n + (n + std::min(width, kLineElements) - 1)),
          Cache::L1));
    }
    for (int at = 1; at < std::ssize(kernel.spec.operands); ++at) {
      const KernelSpec::Operand& operand = kernel.spec.operands[at];
      if (operand.k_stride == 1 && operand.varies[kM] &&
          kernel.spec.ahead != KernelSpec::Ahead::Often)
        body.add(
            prefetch(operands.address(at, tile.m + (tile.height + row), tile.n, k), Cache::L1));
    }
  }
}

/// The processor's own prefetcher loses track of many rows, and stops at the end of each page.
void prefetch_along_rows(Body& body, const KernelContext& kernel, const Tile& tile,
                         const Value& k) {
  constexpr int64_t kLeadBytes = 512;
  for (int at = 1; at < std::ssize(kernel.spec.operands); ++at) {
    const KernelSpec::Operand& operand = kernel.spec.operands[at];
    const int64_t bytes = operand.reads_ahead
                              ? int64_t{tile.vectors} * kernel.lanes * element_bytes(operand.type)
                              : 0;
    for (int64_t line = 0; line < bytes; line += kLineBytes) {
      body.add(prefetch(
          kernel.operands.address(at, tile.m, tile.n, k) + index_constant(kLeadBytes + line),
          Cache::L1));
    }
  }
}

/// Rows that lie next to each other need one pointer, if none of them has to repeat another.
Value row_of(const Tile& tile, int row) {
  return Halide::Internal::is_const(tile.rows) ? tile.m + row
                                               : tile.m + Halide::min(tile.rows - 1, row);
}

void reduce_tile(Body& body, const KernelContext& kernel, const Lookahead& ahead,
                 const Tile& tile) {
  const bool is_main = kernel.spec.contraction && !tile.valid.defined();
  // With strides that are unknown, unrolling runs out of registers for addresses.
  const auto steps_evenly = [](const KernelSpec::Operand& operand) {
    return !operand.varies[kK] || operand.k_stride != 0 ||
           (operand.rows_adjoin && operand.interleaved == kK);
  };
  const bool unrolls = is_main && kernel.spec.unrolled == 1 &&
                       Halide::Internal::is_const(tile.rows) &&
                       std::ranges::all_of(kernel.spec.operands, steps_evenly);
  const int unroll = unrolls ? kUnroll : 1;
  const int group = kernel.spec.uses_dot_products() ? kernel.spec.group : 1;
  const bool streams = std::ranges::any_of(kernel.spec.operands, &KernelSpec::Operand::reads_ahead);
  if (is_main && !streams) prefetch_nearby(body, kernel, tile);
  std::vector<Anchor> anchors;
  for (int row = 0; row < tile.height; ++row)
    anchors.push_back(kernel.operands.anchor(body, row_of(tile, row), tile.n));

  const int count = tile.height * tile.vectors;
  Accumulators::in_registers(
      body, kernel, count, [&](Body& outer, const Accumulators& accumulators) {
        const auto add_terms = [&](Body& inner, const Value& k) {
          if (is_main) prefetch_along_rows(inner, kernel, tile, k);
          for (int step = 0; step < kernel.spec.unrolled; ++step) {
            for (int row = 0; row < tile.height; ++row) {
              for (int at = 0; at < tile.vectors; ++at) {
                accumulators.add(
                    inner, row * tile.vectors + at,
                    {&anchors[row], kernel.lanes, k, at * kernel.lanes, tile.valid, step});
              }
            }
          }
        };
        const auto add_step = [&](Body& inner, const Value& k) {
          if (group == 1) return add_terms(inner, k);
          for (int at = 0; at < count; ++at) {
            const Site site{&anchors[at / tile.vectors], kernel.lanes, k,
                            at % tile.vectors * kernel.lanes};
            accumulators.set(inner, at, add_dot_product(inner, kernel, accumulators.get(at), site));
          }
        };
        const auto add_round = [&](Body& inner, const Value& round) {
          for (int step = 0; step < unroll; ++step)
            add_step(inner, inner.let(round * unroll + step));
        };
        accumulators.clear(outer, count);
        for (int at = 0; tile.offsets && at < count; ++at)
          accumulators.set(outer, at, tile.offsets->get(at / tile.vectors));
        const Value extent = outer.let(kernel.operands.word(kExtentK) / group);
        if (kernel.spec.contraction) {
          ahead.loop(outer, extent / unroll, kRoundsBetweenPauses * kUnroll / unroll, add_round);
        } else {
          accumulators.accumulate(outer, count, extent, add_terms);
        }
        if (unroll > 1) {
          outer.loop(extent % unroll, [&](Body& inner, const Value& step) {
            add_step(inner, extent / unroll * unroll + step);
          });
        }
        if (group > 1) {
          outer.loop(kernel.operands.word(kExtentK) % group, [&](Body& inner, const Value& step) {
            add_terms(inner, inner.let(extent * group + step));
          });
        }
        store_tile(outer, kernel, accumulators, tile, anchors);
      });
}

void reduce_rows(Body& body, const KernelContext& kernel, const Lookahead& ahead, const Value& m,
                 const Value& rows, int height, const Accumulators* offsets) {
  const KernelSpec& spec = kernel.spec;
  const int vectors = spec.contraction ? spec.vectors : 1;
  const KernelContext main =
      kernel.widened(spec.contraction ? 1 : kernel.operands.interleaving(spec.term, kernel.lanes));
  const int width = vectors * main.lanes;
  const Value& extent = kernel.operands.word(kExtentN);
  const Value whole = body.let(extent / width);
  body.loop(whole, [&](Body& inner, const Value& step) {
    reduce_tile(inner, main, ahead, {m, step * width, rows, height, vectors, {}, offsets});
  });
  Value done = body.let(whole * width);
  if (main.lanes > 2 * kernel.lanes) {
    const KernelContext pair = kernel.widened(2);
    const Value fits = body.let(done + pair.lanes <= extent);
    body.when(fits, [&](Body& inner) {
      reduce_tile(inner, pair, ahead, {m, done, rows, height, 1, {}, offsets});
    });
    done = body.let(Halide::select(fits, done + pair.lanes, done));
  }
  body.loop((extent - done + kernel.lanes - 1) / kernel.lanes, [&](Body& inner, const Value& step) {
    const Value n = inner.let(done + step * kernel.lanes);
    reduce_tile(inner, kernel, ahead, {m, n, rows, height, 1, inner.let(extent - n), offsets});
  });
}

void reduce_strip(Body& body, const KernelContext& kernel, const Lookahead& ahead, const Value& m,
                  const Value& rows, int height) {
  if (!has_excess(kernel)) return reduce_rows(body, kernel, ahead, m, rows, height, nullptr);
  const Tile strip{m, index_constant(0), rows, height, 1, {}, nullptr};
  std::vector<Anchor> anchors;
  for (int row = 0; row < height; ++row)
    anchors.push_back(kernel.operands.anchor(body, row_of(strip, row), strip.n));
  Accumulators::in_registers(body, kernel, height, [&](Body& outer, const Accumulators& sums) {
    sums.clear(outer, height);
    outer.loop(
        kernel.operands.word(kExtentK) / kernel.spec.group, [&](Body& inner, const Value& k) {
          for (int row = 0; row < height; ++row)
            sums.set(inner, row,
                     add_excess(inner, kernel, sums.get(row), {&anchors[row], kernel.lanes, k}));
        });
    for (int row = 0; row < height; ++row)
      sums.set(outer, row, sums.difference(outer, sums.identity(), sums.get(row)));
    reduce_rows(outer, kernel, ahead, m, rows, height, &sums);
  });
}

}  // namespace

void emit_across(Body& body, const KernelContext& kernel) {
  const int tall = kernel.spec.rows;
  const Value& extent = kernel.operands.word(kExtentM);
  // Rows that are left over go to one or two lower blocks, which waste less than a tall one.
  const int low = tall >= 5 ? (2 * tall + 2) / 3 : tall;
  const Value rest = body.let(extent % tall);
  const Value borrows = low < tall && tall < extent && 0 < rest && rest + tall <= 2 * low;
  const Value tall_strips = body.let(extent / tall - Halide::cast<int64_t>(borrows));
  const Value low_strips = body.let((extent - tall_strips * tall + low - 1) / low);
  const Value pauses =
      (tall_strips + low_strips) *
      (kernel.operands.word(kExtentN) / (kernel.spec.vectors * kernel.lanes)) *
      Lookahead::pauses_in(kernel.spec,
                           kernel.operands.word(kExtentK) / (kUnroll * kernel.spec.group),
                           kRoundsBetweenPauses);
  Lookahead::with(body, kernel, pauses, [&](Body& outer, const Lookahead& ahead) {
    outer.loop(tall_strips, [&](Body& inner, const Value& strip) {
      reduce_strip(inner, kernel, ahead, inner.let(strip * tall), index_constant(tall), tall);
    });
    if (tall == 1) return;
    outer.loop(low_strips, [&](Body& inner, const Value& strip) {
      const Value m = inner.let(tall_strips * tall + strip * low);
      reduce_strip(inner, kernel, ahead, m, inner.let(Halide::min(extent - m, low)), low);
    });
  });
}

}  // namespace kintile::cpu::ir
