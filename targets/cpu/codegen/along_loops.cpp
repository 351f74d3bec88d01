// Reductions whose lanes run along the reduced axis: dot products, and reductions of rows.

#include <algorithm>
#include <bit>

#include "targets/cpu/codegen/accumulators.h"
#include "targets/cpu/codegen/dots.h"
#include "targets/cpu/codegen/lookahead.h"

namespace kintile::cpu::ir {
namespace {

constexpr int kVectorsBetweenPauses = 8;

bool stores_vectors(const KernelSpec& spec) {
  return spec.vectors % kFoldedTogether == 0 && spec.operands[0].columns_adjoin;
}

/// Adds the terms from `first` to the end of the axis, a vector at a time.
void add_rest(Body& body, const KernelContext& kernel, const Lookahead& ahead,
              const Accumulators& accumulators, const std::vector<Anchor>& anchors,
              const Value& first) {
  const auto add_vectors = [&](Body& inner, const Value& k, const Value& valid) {
    for (int at = 0; at < std::ssize(anchors); ++at)
      accumulators.add(inner, at, {&anchors[at], kernel.lanes, k, 0, valid});
  };
  const Value& extent = kernel.operands.word(kExtentK);
  const Value vectors = body.let((extent - first) / kernel.lanes);
  const auto add_step = [&](Body& inner, const Value& step) {
    add_vectors(inner, inner.let(first + step * kernel.lanes), {});
  };
  kernel.spec.uses_dot_products() ? body.loop(vectors, add_step)
                                  : ahead.loop(body, vectors, kVectorsBetweenPauses, add_step);
  const Value done = body.let(first + vectors * kernel.lanes);
  body.when(done < extent,
            [&](Body& inner) { add_vectors(inner, done, inner.let(extent - done)); });
}

/// Adds the whole vectors of words, by dot products. Returns how far it got.
Value add_words(Body& body, const KernelContext& kernel, const Lookahead& ahead,
                const Accumulators& accumulators, const std::vector<Anchor>& anchors) {
  if (!kernel.spec.uses_dot_products()) return index_constant(0);
  const int terms = kernel.lanes * kernel.spec.group;
  const Value steps = body.let(kernel.operands.word(kExtentK) / terms);
  ahead.loop(body, steps, kVectorsBetweenPauses, [&](Body& inner, const Value& step) {
    const Value k = inner.let(step * kernel.lanes);
    for (int at = 0; at < std::ssize(anchors); ++at) {
      const Site site{&anchors[at], kernel.lanes, k};
      Value sum = add_dot_product(inner, kernel, accumulators.get(at), site);
      if (has_excess(kernel))
        sum = accumulators.difference(inner, sum,
                                      add_excess(inner, kernel, accumulators.identity(), site));
      accumulators.set(inner, at, sum);
    }
  });
  return body.let(steps * terms);
}

/// Adds most of a row into the one accumulator, in wide vectors. Returns how far it got.
Value add_wide(Body& body, const KernelContext& kernel, const Accumulators& accumulators,
               const Anchor& row) {
  const Operands& operands = kernel.operands;
  const int lanes = kernel.lanes * operands.interleaving(kernel.spec.term, kernel.lanes);
  const Value rounds = body.let(operands.word(kExtentK) / lanes);
  accumulators.accumulate(body, 1, rounds, [&](Body& inner, const Value& round) {
    const Value k = inner.let(round * lanes);
    operands.read_ahead(inner, {&row, lanes, k});
    accumulators.add(inner, 0, {&row, lanes, k});
  });
  return body.let(rounds * lanes);
}

/// Of a whole register block whose results lie side by side.
void store_vectors(Body& body, const KernelContext& kernel, const Accumulators& accumulators,
                   const std::vector<Anchor>& anchors) {
  std::vector<Value> results;
  for (int first = 0; first < std::ssize(anchors); first += kFoldedTogether) {
    std::vector<Value> group;
    for (int at = 0; at < kFoldedTogether; ++at)
      group.push_back(body.let(accumulators.get(first + at)));
    results.push_back(accumulators.settled(body, accumulators.fold_each(body, group)));
  }
  const Operands columns = kernel.operands.along_columns();
  accumulators.for_each_start(body, [&](Body& start, bool fresh) {
    for (size_t at = 0; at < results.size(); ++at) {
      accumulators.through(columns).put(
          start, {.anchor = &anchors[at * kFoldedTogether], .lanes = kFoldedTogether}, results[at],
          fresh);
    }
  });
}

void store_scalars(Body& body, const KernelContext& kernel, const Accumulators& accumulators,
                   const std::vector<Anchor>& anchors) {
  const Operands& operands = kernel.operands;
  const auto count = static_cast<int>(anchors.size());
  const int cols = kernel.spec.vectors;
  const KernelContext scalar{kernel.spec, operands, 1, kernel.cpu};
  const Value& m = anchors[0].m;
  const Value& n = anchors[0].n;
  Accumulators::in_memory(body, scalar, count, [&](Body& outer, const Accumulators& results) {
    for (int at = 0; at < count;) {
      std::vector<Value> group(std::bit_floor<unsigned>(std::min(kFoldedTogether, count - at)));
      const int first = at;
      for (Value& vector : group) vector = outer.let(accumulators.get(at++));
      results.set_elements(outer, first,
                           accumulators.settled(outer, accumulators.fold_each(outer, group)));
    }
    const Value rows_here = outer.let(Halide::min(operands.word(kExtentM) - m, kernel.spec.rows));
    const Value cols_here = outer.let(Halide::min(operands.word(kExtentN) - n, cols));
    accumulators.for_each_start(outer, [&](Body& start, bool fresh) {
      const auto put = [&](Body& inner, const Value& row, const Value& col) {
        const Anchor anchor = operands.anchor(inner, m + row, n + col);
        accumulators.put(inner, {.anchor = &anchor, .lanes = 1},
                         inner.let(results.elements(row * cols + col, 1)), fresh);
      };
      const auto in_loops = [&](Body& edge) {
        edge.loop(rows_here, [&](Body& line, const Value& row) {
          line.loop(cols_here, [&](Body& inner, const Value& col) { put(inner, row, col); });
        });
      };
      const auto unrolled = [&](Body& inner) {
        for (int at = 0; at < count; ++at)
          put(inner, index_constant(at / cols), index_constant(at % cols));
      };
      if (count == 1) return unrolled(start);
      if (stores_vectors(kernel.spec) || !operands.is_light(kernel.spec.finish))
        return in_loops(start);
      start.when(rows_here * cols_here == count, unrolled, in_loops);
    });
  });
}

void store_tile(Body& body, const KernelContext& kernel, const Accumulators& accumulators,
                const std::vector<Anchor>& anchors) {
  const KernelSpec& spec = kernel.spec;
  const auto as_scalars = [&](Body& inner) { store_scalars(inner, kernel, accumulators, anchors); };
  if (!stores_vectors(spec) || !kernel.operands.is_light(spec.finish)) return as_scalars(body);
  body.when(
      anchors[0].m + spec.rows <= kernel.operands.word(kExtentM) &&
          anchors[0].n + spec.vectors <= kernel.operands.word(kExtentN),
      [&](Body& inner) { store_vectors(inner, kernel, accumulators, anchors); }, as_scalars);
}

/// A register block of dot products, or one row's reduction.
void reduce_tile(Body& body, const KernelContext& kernel, const Lookahead& ahead, const Value& m,
                 const Value& n) {
  const Operands& operands = kernel.operands;
  const int cols = kernel.spec.vectors;
  const int count = kernel.spec.rows * cols;
  std::vector<Anchor> anchors;
  for (int at = 0; at < count; ++at) {
    anchors.push_back(operands.anchor(body, Halide::min(m + at / cols, operands.word(kExtentM) - 1),
                                      Halide::min(n + at % cols, operands.word(kExtentN) - 1)));
  }
  Accumulators::in_registers(
      body, kernel, count, [&](Body& inner, const Accumulators& accumulators) {
        accumulators.clear(inner, count);
        const Value done = kernel.spec.contraction
                               ? add_words(inner, kernel, ahead, accumulators, anchors)
                               : add_wide(inner, kernel, accumulators, anchors[0]);
        add_rest(inner, kernel, ahead, accumulators, anchors, done);
        store_tile(inner, kernel, accumulators, anchors);
      });
}

}  // namespace

void emit_along(Body& body, const KernelContext& kernel) {
  const KernelSpec& spec = kernel.spec;
  const auto blocks = [&](KernelWord extent, int size) {
    return body.let((kernel.operands.word(extent) + size - 1) / size);
  };
  const Value cols = blocks(kExtentN, spec.vectors);
  const Value rows = blocks(kExtentM, spec.rows);
  const Value pauses =
      rows * cols *
      Lookahead::pauses_in(spec, kernel.operands.word(kExtentK) / (kernel.lanes * spec.group),
                           kVectorsBetweenPauses);
  Lookahead::with(body, kernel, pauses, [&](Body& whole, const Lookahead& ahead) {
    // n is the longer side, so its rows stream past while those of m stay in the cache.
    whole.loop(cols, [&](Body& outer, const Value& col) {
      outer.loop(rows, [&](Body& inner, const Value& row) {
        reduce_tile(inner, kernel, ahead, inner.let(row * spec.rows),
                    inner.let(col * spec.vectors));
      });
    });
  });
}

}  // namespace kintile::cpu::ir
