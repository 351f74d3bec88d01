#include "codegen/loops.h"

namespace kintile::ir {
namespace {

using Halide::Internal::Shuffle;

/// Formulas heavier than this are not unrolled: they hide their own latency, and compile slowly.
constexpr int kLightFormula = 11;
constexpr int kLineElements = 16;

/// A register block of running totals.
class Totals {
 public:
  Totals(const KernelContext& kernel, std::string memory)
      : kernel_(kernel),
        spec_(kernel.spec),
        operands_(kernel.operands),
        memory_(std::move(memory)) {}

  static void with(Body& body, const KernelContext& kernel, int count,
                   const std::function<void(Body&, const Totals&)>& fill) {
    body.with_stack(
        element(kernel), count * kernel.lanes,
        [&](Body& inner, const std::string& memory) { fill(inner, Totals(kernel, memory)); });
  }

  Value get(const Value& at) const {
    return load(element(kernel_), memory_, ramp(at * kernel_.lanes, 1, kernel_.lanes));
  }
  Value get(int at) const {
    return load(element(kernel_), memory_, ramp(at * kernel_.lanes, 1, kernel_.lanes));
  }
  void set(Body& body, int at, const Value& value) const {
    body.add(store(memory_, ramp(at * kernel_.lanes, 1, kernel_.lanes), value));
  }

  void clear(Body& body, int count) const {
    for (int at = 0; at < count; ++at) set(body, at, identity());
  }

  /// Adds the term at a site.
  void add(Body& body, int at, const Site& site) const {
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
    set(body, at, merge(body, body.let(get(at)), only_valid(term)));
  }

  Value merge(Body& body, const Value& total, const Value& value) const {
    return operands_.arithmetic().apply(body, spec_.op, type(kernel_), {total, value});
  }

  /// Reduces a vector to a scalar.
  Value fold(Body& body, Value vector) const {
    for (int half = vector.type().lanes() / 2; half >= 1; half /= 2) {
      vector = merge(body, body.let(Shuffle::make_slice(vector, 0, 1, half)),
                     body.let(Shuffle::make_slice(vector, half, 1, half)));
    }
    return vector;
  }

  /// Hides from LLVM that a value came from fused multiply-adds, which it takes to be finite.
  Value settled(Body& body, const Value& total) const {
    if (!spec_.contraction || spec_.finish == kNone) return body.let(total);
    const Value zero =
        splat(Halide::cast<uint32_t>(operands_.word(kAlwaysZero)), total.type().lanes());
    return body.let(bits_as(Halide::Float(32), bits_as(Halide::UInt(32), total) ^ zero));
  }

  /// Stores a finished total, on top of the old result unless `fresh`.
  void put(Body& body, const Site& site, Value total, bool fresh) const {
    if (!fresh) {
      total = merge(body,
                    spec_.repair == kNone ? operands_.read(body, 0, site)
                                          : operands_.evaluate(body, spec_.repair, site),
                    total);
    }
    operands_.write(
        body, 0, site,
        spec_.finish == kNone ? total : operands_.evaluate_result(body, spec_.finish, site, total));
  }

  /// A fresh result may hold anything, so the two cases are separate code.
  void for_each_start(Body& body, const std::function<void(Body&, bool fresh)>& fill) const {
    if (!spec_.may_continue) return fill(body, true);
    body.when(
        operands_.word(kIsFresh) != 0, [&](Body& inner) { fill(inner, true); },
        [&](Body& inner) { fill(inner, false); });
  }

 private:
  static DType type(const KernelContext& kernel) {
    return is_float(kernel.spec.terms[kernel.spec.term].type) ? DType::F32 : DType::Int64;
  }
  static Halide::Type element(const KernelContext& kernel) {
    return kernel.operands.arithmetic().value_type(type(kernel));
  }
  Value identity() const {
    return operands_.arithmetic().constant(identity_of(spec_.op, type(kernel_)), type(kernel_),
                                           kernel_.lanes);
  }

  const KernelContext& kernel_;
  const KernelSpec& spec_;
  const Operands& operands_;
  std::string memory_;
};

/// A register block with lanes along n. Rows past `rows` repeat the last one, and are not stored.
struct AcrossTile {
  Value m;
  Value n;
  Value rows;
  int height;
  int vectors;
  Value valid;  ///< Defined for the masked vector at the edge.
};

void store_across(Body& body, const KernelContext& kernel, const Totals& totals,
                  const AcrossTile& tile, const std::vector<Anchor>& anchors) {
  const int count = tile.height * tile.vectors;
  if (kernel.operands.weight(kernel.spec.finish) <= kLightFormula && !tile.valid.defined()) {
    return totals.for_each_start(body, [&](Body& start, bool fresh) {
      for (int row = 0; row < tile.height; ++row) {
        start.when(row < tile.rows, [&](Body& inner) {
          for (int at = 0; at < tile.vectors; ++at) {
            const Site site{
                .anchor = &anchors[row], .lanes = kernel.lanes, .n_shift = at * kernel.lanes};
            totals.put(inner, site, totals.settled(inner, totals.get(row * tile.vectors + at)),
                       fresh);
          }
        });
      }
    });
  }
  Totals::with(body, kernel, count, [&](Body& outer, const Totals& spilled) {
    for (int at = 0; at < count; ++at)
      spilled.set(outer, at, totals.settled(outer, totals.get(at)));
    outer.loop(tile.rows * tile.vectors, [&](Body& inner, const Value& at) {
      const Anchor anchor = kernel.operands.anchor(inner, tile.m + at / tile.vectors,
                                                   tile.n + at % tile.vectors * kernel.lanes);
      const Value total = inner.let(spilled.get(Halide::cast<int32_t>(at)));
      totals.for_each_start(inner, [&](Body& start, bool fresh) {
        totals.put(start, {.anchor = &anchor, .lanes = kernel.lanes, .valid = tile.valid}, total,
                   fresh);
      });
    });
  });
}

/// Asks early for what a contraction will need from far away: the block of the result that it is
/// about to add to, and one line of each row of the next strip.
void prefetch_ahead(Body& body, const KernelContext& kernel, const AcrossTile& tile) {
  const Operands& operands = kernel.operands;
  const int width = tile.vectors * kernel.lanes;
  const Value k =
      body.let(Halide::min(tile.n / width * kLineElements, operands.word(kExtentK) - 1));
  for (int row = 0; row < tile.height; ++row) {
    for (int n = 0; kernel.spec.repair == kNone && kernel.spec.finish == kNone && n < width;
         n += kLineElements) {
      body.add(prefetch(
          operands.address(0, tile.m + row, tile.n + (n + std::min(width, kLineElements) - 1))));
    }
    for (int at = 1; at < std::ssize(kernel.spec.operands); ++at) {
      const KernelSpec::Operand& operand = kernel.spec.operands[at];
      if (operand.k_stride == 1 && operand.varies[kM])
        body.add(prefetch(operands.address(at, tile.m + (tile.height + row), tile.n, k)));
    }
  }
}

void reduce_across(Body& body, const KernelContext& kernel, const AcrossTile& tile) {
  const KernelSpec& spec = kernel.spec;
  const bool is_main = spec.contraction && !tile.valid.defined() && tile.height == spec.rows;
  const auto steps_evenly = [](const KernelSpec::Operand& operand) {
    return !operand.varies[kK] || operand.k_stride != 0;
  };
  const int unroll = is_main && std::ranges::all_of(spec.operands, steps_evenly) ? 4 : 1;
  if (is_main) prefetch_ahead(body, kernel, tile);
  std::vector<Anchor> anchors;
  for (int row = 0; row < tile.height; ++row)
    anchors.push_back(
        kernel.operands.anchor(body, tile.m + Halide::min(tile.rows - 1, row), tile.n));
  Totals::with(body, kernel, tile.height * tile.vectors, [&](Body& outer, const Totals& totals) {
    const auto add_terms = [&](Body& inner, const Value& k) {
      for (int row = 0; row < tile.height; ++row) {
        for (int at = 0; at < tile.vectors; ++at) {
          totals.add(inner, row * tile.vectors + at,
                     {&anchors[row], kernel.lanes, k, at * kernel.lanes, tile.valid});
        }
      }
    };
    totals.clear(outer, tile.height * tile.vectors);
    const Value& extent = kernel.operands.word(kExtentK);
    outer.loop(extent / unroll, [&](Body& inner, const Value& round) {
      for (int step = 0; step < unroll; ++step) add_terms(inner, inner.let(round * unroll + step));
    });
    if (unroll > 1)
      outer.loop(extent % unroll, [&](Body& inner, const Value& step) {
        add_terms(inner, extent / unroll * unroll + step);
      });
    store_across(outer, kernel, totals, tile, anchors);
  });
}

void reduce_strip(Body& body, const KernelContext& kernel, const Value& m, const Value& rows,
                  int height) {
  const int vectors =
      kernel.operands.weight(kernel.spec.term) > 2 * kLightFormula ? 1 : kernel.spec.vectors;
  const int width = vectors * kernel.lanes;
  const Value& extent = kernel.operands.word(kExtentN);
  const Value whole = body.let(extent / width);
  body.loop(whole, [&](Body& inner, const Value& step) {
    reduce_across(inner, kernel, {m, step * width, rows, height, vectors, {}});
  });
  body.loop((extent - whole * width + kernel.lanes - 1) / kernel.lanes,
            [&](Body& inner, const Value& step) {
              const Value n = inner.let(whole * width + step * kernel.lanes);
              reduce_across(inner, kernel, {m, n, rows, height, 1, inner.let(extent - n)});
            });
}

/// A register block of dot products, or one row reduction with `chains` independent totals.
void reduce_along(Body& body, const KernelContext& kernel, const Value& m, const Value& n,
                  int chains) {
  const Operands& operands = kernel.operands;
  const int lanes = kernel.lanes;
  const int cols = kernel.spec.vectors;
  const int count = kernel.spec.rows * cols;
  const auto anchor_at = [&](Body& inner, const Value& row, const Value& col) {
    return operands.anchor(inner, Halide::min(m + row, operands.word(kExtentM) - 1),
                           Halide::min(n + col, operands.word(kExtentN) - 1));
  };
  std::vector<Anchor> anchors;
  for (int at = 0; at < count; ++at) anchors.push_back(anchor_at(body, at / cols, at % cols));

  Totals::with(body, kernel, count * chains, [&](Body& outer, const Totals& totals) {
    const auto add_vectors = [&](Body& inner, int chain, const Value& k, const Value& valid) {
      for (int at = 0; chain * lanes % kLineElements == 0 && at < std::ssize(kernel.spec.operands);
           ++at) {
        if (kernel.spec.operands[at].reads_ahead)
          inner.add(prefetch(operands.address(at, m + operands.word(kExtentM), n, k)));
      }
      for (int at = 0; at < count; ++at)
        totals.add(inner, chain * count + at, {&anchors[at], lanes, k, 0, valid});
    };
    totals.clear(outer, count * chains);
    const Value& extent = operands.word(kExtentK);
    const Value rounds = outer.let(extent / (chains * lanes));
    const Value vectors = outer.let(extent / lanes);
    outer.loop(rounds, [&](Body& inner, const Value& round) {
      for (int chain = 0; chain < chains; ++chain)
        add_vectors(inner, chain, inner.let(round * (chains * lanes)) + chain * lanes, {});
    });
    if (chains > 1) {
      outer.loop(vectors - rounds * chains, [&](Body& inner, const Value& step) {
        add_vectors(inner, 0, (rounds * chains + step) * lanes, {});
      });
    }
    outer.when(vectors * lanes < extent, [&](Body& inner) {
      add_vectors(inner, 0, vectors * lanes, inner.let(extent - vectors * lanes));
    });

    const KernelContext scalar{kernel.spec, operands, 1};
    Totals::with(outer, scalar, count, [&](Body& folded, const Totals& results) {
      for (int at = 0; at < count; ++at) {
        Value total = folded.let(totals.get(at));
        for (int chain = 1; chain < chains; ++chain)
          total = totals.merge(folded, total, folded.let(totals.get(chain * count + at)));
        results.set(folded, at, totals.settled(folded, totals.fold(folded, total)));
      }
      folded.loop(Halide::min(operands.word(kExtentM) - m, kernel.spec.rows),
                  [&](Body& rows, const Value& row) {
                    rows.loop(Halide::min(operands.word(kExtentN) - n, cols),
                              [&](Body& inner, const Value& col) {
                                const Anchor anchor = operands.anchor(inner, m + row, n + col);
                                const Value total =
                                    inner.let(results.get(Halide::cast<int32_t>(row * cols + col)));
                                totals.for_each_start(inner, [&](Body& start, bool fresh) {
                                  totals.put(start, {.anchor = &anchor, .lanes = 1}, total, fresh);
                                });
                              });
                  });
    });
  });
}

}  // namespace

void emit_across(Body& body, const KernelContext& kernel) {
  const int tall = kernel.spec.rows;
  const Value& extent = kernel.operands.word(kExtentM);
  // Rows that are left over go to one or two lower blocks, which waste less than a tall one.
  const int low = tall >= 5 ? (2 * tall + 2) / 3 : tall;
  const Value rest = body.let(extent % tall);
  const Value borrows = tall < extent && 0 < rest && rest + tall <= 2 * low;
  const Value tall_strips = body.let(
      low == tall ? (extent + tall - 1) / tall
                  : extent / tall + Halide::select(low < rest, 1, Halide::select(borrows, -1, 0)));
  body.loop(tall_strips, [&](Body& inner, const Value& strip) {
    reduce_strip(inner, kernel, inner.let(strip * tall),
                 inner.let(Halide::min(extent - strip * tall, tall)), tall);
  });
  if (low == tall) return;
  body.loop(Halide::max(extent - tall_strips * tall + low - 1, 0) / low,
            [&](Body& inner, const Value& strip) {
              const Value m = inner.let(tall_strips * tall + strip * low);
              reduce_strip(inner, kernel, m, inner.let(Halide::min(extent - m, low)), low);
            });
}

void emit_along(Body& body, const KernelContext& kernel) {
  const KernelSpec& spec = kernel.spec;
  const int chains =
      !spec.contraction && kernel.operands.weight(spec.term) <= kLightFormula ? 4 : 1;
  const auto blocks = [&](KernelWord extent, int size) {
    return (kernel.operands.word(extent) + size - 1) / size;
  };
  // n is the longer side, so its rows stream past while those of m stay in the cache.
  body.loop(blocks(kExtentN, spec.vectors), [&](Body& outer, const Value& col) {
    outer.loop(blocks(kExtentM, spec.rows), [&](Body& inner, const Value& row) {
      reduce_along(inner, kernel, inner.let(row * spec.rows), inner.let(col * spec.vectors),
                   chains);
    });
  });
}

}  // namespace kintile::ir
