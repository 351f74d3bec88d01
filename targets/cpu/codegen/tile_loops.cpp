// Contractions on Intel's AMX. Tile registers 0 to 3 hold two by two blocks of the result, 4 and 5
// rows of one side, and 6 and 7 interleaved columns of the other.

#include "targets/cpu/codegen/accumulators.h"
#include "targets/cpu/codegen/lookahead.h"
#include "targets/cpu/codegen/tile_instructions.h"

namespace kintile::cpu::ir {
namespace {

using Halide::Internal::make_zero;

constexpr int kRowTiles = 4;
constexpr int kColumnTiles = 6;
constexpr int kBlockSide = 2 * kTileSide;
constexpr int kTileRowBytes = kTileSide * sizeof(int32_t);
constexpr int kStepsBetweenPauses = 2;

/// Where the two tiles of a side lie.
struct TilePair {
  std::array<Value, 2> addresses;
  Value row_bytes;
};

class TileLoops {
 public:
  explicit TileLoops(const KernelContext& kernel)
      : kernel_(kernel),
        spec_(kernel.spec),
        operands_(kernel.operands),
        rows_(spec_.side(spec_.operands[spec_.side(0)].interleaved == kNone ? 0 : 1)),
        columns_(spec_.side(0) + spec_.side(1) - rows_),
        depth_(kTileSide * spec_.group) {}

  void emit(Body& body) {
    const auto blocks = [&](KernelWord extent) {
      return body.let((operands_.word(extent) + (kBlockSide - 1)) / kBlockSide);
    };
    const Value strips = blocks(kExtentM);
    panels_ = blocks(kExtentN);
    steps_ = body.let(operands_.word(kExtentK) / depth_);
    rest_ = body.let(operands_.word(kExtentK) % depth_);
    const Value pauses =
        strips * panels_ * Lookahead::pauses_in(spec_, steps_, kStepsBetweenPauses);
    Lookahead::with(body, kernel_, pauses, [&](Body& outer, const Lookahead& ahead) {
      outer.loop(strips, [&](Body& inner, const Value& strip) {
        const Value m = inner.let(strip * kBlockSide);
        const Value height = inner.let(Halide::min(operands_.word(kExtentM) - m, kBlockSide));
        inner.when(strip == 0 || height < kBlockSide, [&](Body& once) { configure(once, height); });
        reduce_strip(inner, ahead, m, height);
      });
    });
    // Linux would otherwise save the tiles at each switch of threads.
    body.add(tile_instruction("tilerelease", {}));
  }

 private:
  /// A tile has at least one row, so a lower one that is not needed repeats the strip's last.
  static Value lower_row(const Value& height) { return Halide::min(height - 1, kTileSide); }

  static void configure(Body& body, const Value& height) {
    constexpr int kBytes = 64, kWidths = 16, kHeights = 48, kTiles = 8;
    const std::array heights{Halide::min(height, kTileSide), height - lower_row(height)};
    body.with_stack(Halide::UInt(8), kBytes, true, [&](Body& inner, const std::string& table) {
      std::vector<Value> bytes(kBytes, 0);
      bytes[0] = 1;  // The palette.
      for (int at = 0; at < kTiles; ++at) {
        bytes[kWidths + 2 * at] = kTileRowBytes;
        bytes[kHeights + at] = at < kRowTiles      ? heights[at / 2]
                               : at < kColumnTiles ? heights[at % 2]
                                                   : Value(kTileSide);
      }
      for (int at = 0; at < kBytes; ++at)
        inner.add(store(table, at, Halide::cast<uint8_t>(bytes[at])));
      inner.add(tile_instruction("ldtilecfg", {}, {address_of(table)}));
    });
  }

  void multiply(Body& body, const TilePair& rows, const TilePair& columns) const {
    const auto sign = [&](int operand) {
      return spec_.operands[operand].type == DType::Int8 ? "s" : "u";
    };
    const std::string product =
        spec_.group == 2 ? "tdpbf16ps" : std::string("tdpb") + sign(rows_) + sign(columns_) + "d";
    for (int at = 0; at < 4; ++at) {
      const int row = at / 2, column = at % 2;
      if (column == 0) {
        body.add(tile_instruction("tileloadd", {kRowTiles + row},
                                  {rows.addresses[row], rows.row_bytes}));
      }
      // Columns stream past, and should not push the rows out of the L1 cache.
      if (row == 0) {
        body.add(tile_instruction("tileloaddt1", {kColumnTiles + column},
                                  {columns.addresses[column], columns.row_bytes}));
      }
      body.add(tile_instruction(product, {at, kRowTiles + row, kColumnTiles + column}));
    }
  }

  /// The last, short step reads copies that are padded with zeros.
  void pad_rows(Body& body, const std::string& padded, const Value& m, const Value& height) const {
    const Halide::Type element = Halide::UInt(32 / spec_.group);
    const Value mask = Site{.anchor = nullptr, .lanes = depth_, .valid = rest_}.mask();
    body.loop(height, [&](Body& inner, const Value& row) {
      const std::string source =
          inner.pointer(operands_.address(rows_, m + row, index_constant(0), steps_ * depth_));
      const Value elements = load(element, source, ramp(0, 1, depth_), mask);
      inner.add(store(padded, ramp(row * depth_, index_constant(1), depth_),
                      Halide::select(mask, elements, make_zero(elements.type()))));
    });
  }

  void pad_columns(Body& body, const std::string& padded, const Value& n) const {
    body.loop(index_constant(kTileSide), [&](Body& inner, const Value& row) {
      const Value first = inner.let(row * spec_.group);
      const Value bits = Halide::clamp(rest_ - first, 0, spec_.group) * (32 / spec_.group);
      const Value kept =
          Halide::cast<uint32_t>((index_constant(1) << Halide::cast<uint64_t>(bits)) - 1);
      const Value k = steps_ * depth_ + Halide::min(first, rest_ - 1);
      for (const int half : {0, kTileSide}) {
        const std::string source =
            inner.pointer(operands_.address(columns_, index_constant(0), column_of(n, half), k));
        inner.add(
            store(padded, ramp(row * kBlockSide + half, index_constant(1), kTileSide),
                  load(Halide::UInt(32), source, ramp(0, 1, kTileSide)) & splat(kept, kTileSide)));
      }
    });
  }

  /// A second tile that is not needed repeats the first, as its panel may not exist.
  Value column_of(const Value& n, int shift) const {
    return Halide::select(n + shift < operands_.word(kExtentN), n + shift, n);
  }

  void reduce_strip(Body& body, const Lookahead& ahead, const Value& m, const Value& height) const {
    const Halide::Type word = Halide::UInt(32);
    body.with_stack(
        word, kBlockSide * kTileSide, true, [&](Body& strip, const std::string& padded) {
          strip.when(0 < rest_, [&](Body& inner) { pad_rows(inner, padded, m, height); });
          const Value first = address_of(padded);
          const TilePair last_rows{{first, first + lower_row(height) * kTileRowBytes},
                                   index_constant(kTileRowBytes)};
          strip.loop(panels_, [&](Body& inner, const Value& panel) {
            const Value n = inner.let(panel * kBlockSide);
            for (int at = 0; at < kRowTiles; ++at) inner.add(tile_instruction("tilezero", {at}));
            add_whole_steps(inner, ahead, m, n, height);
            inner.when(0 < rest_, [&](Body& last) { add_last_step(last, last_rows, n); });
            store_block(inner, m, n, height);
          });
        });
  }

  void add_whole_steps(Body& body, const Lookahead& ahead, const Value& m, const Value& n,
                       const Value& height) const {
    const Value zero = index_constant(0);
    const Value word_bytes = index_constant(sizeof(int32_t));
    const Value second = body.let(column_of(n, kTileSide));
    ahead.loop(body, steps_, kStepsBetweenPauses, [&](Body& inner, const Value& step) {
      const Value k = inner.let(step * depth_);
      multiply(
          inner,
          {{operands_.address(rows_, m, zero, k),
            operands_.address(rows_, m + lower_row(height), zero, k)},
           operands_.stride(rows_, kM) * word_bytes / spec_.group},
          {{operands_.address(columns_, zero, n, k), operands_.address(columns_, zero, second, k)},
           operands_.stride(columns_, kK) * word_bytes});
    });
  }

  void add_last_step(Body& body, const TilePair& rows, const Value& n) const {
    const Halide::Type word = Halide::UInt(32);
    body.with_stack(
        word, kBlockSide * kTileSide, true, [&](Body& inner, const std::string& padded) {
          pad_columns(inner, padded, n);
          const Value first = address_of(padded);
          multiply(inner, rows,
                   {{first, first + kTileRowBytes}, index_constant(int64_t{2} * kTileRowBytes)});
        });
  }

  void store_block(Body& body, const Value& m, const Value& n, const Value& height) const {
    constexpr int kPitch = 2 * kTileRowBytes;
    Accumulators::in_memory(
        body, kernel_, 2 * kBlockSide, [&](Body& outer, const Accumulators& sums) {
          for (int at = 0; at < kRowTiles; ++at) {
            const Value corner =
                sums.address() + (at / 2 * kTileSide * kPitch + at % 2 * kTileRowBytes);
            outer.add(tile_instruction("tilestored", {at}, {corner, index_constant(kPitch)}));
          }
          const Value width = outer.let(Halide::min(operands_.word(kExtentN) - n, kBlockSide));
          sums.for_each_start(outer, [&](Body& start, bool fresh) {
            start.loop((width + (kTileSide - 1)) / kTileSide, [&](Body& half, const Value& vector) {
              const Value shift = half.let(vector * kTileSide);
              half.loop(height, [&](Body& inner, const Value& row) {
                const Anchor anchor = operands_.anchor(inner, m + row, n + shift);
                sums.put(inner, {.anchor = &anchor, .lanes = kTileSide, .valid = width - shift},
                         inner.let(sums.elements(row * kBlockSide + shift, kTileSide)), fresh);
              });
            });
          });
        });
  }

  const KernelContext& kernel_;
  const KernelSpec& spec_;
  const Operands& operands_;
  int rows_;     ///< The operand that is contiguous along k.
  int columns_;  ///< The interleaved one.
  int depth_;    ///< Of one step.
  Value panels_, steps_, rest_;
};

}  // namespace

void emit_tiles(Body& body, const KernelContext& kernel) { TileLoops(kernel).emit(body); }

}  // namespace kintile::cpu::ir
