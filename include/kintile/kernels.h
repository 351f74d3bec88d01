// The ready algorithms. Their semantics and defaults are PyTorch's, where it has the operator.
#pragma once

#include <kintile/algorithm.h>

#include <array>

namespace kintile {

inline constexpr double kLayerNormEps = 1e-5;
inline constexpr int64_t kIgnoredLabel = -100;

enum class Mask : uint8_t { None, Bool, Additive };
enum class Causal : uint8_t { No, TopLeft, BottomRight };

struct AttentionOptions {
  Causal causal = Causal::No;
  std::optional<double> scale{};
  /// A query sees keys that are fewer than this many places from its own.
  std::optional<int64_t> window{};
  std::optional<double> softcap{};
};

/// What the algorithm of attention takes, beside q, k and v.
struct AttentionInputs {
  AttentionInputs(Mask mask_kind = Mask::None) : mask(mask_kind) {}

  Mask mask;
  /// Otherwise k and v have a head for each query head, and its gradient takes fewer products.
  bool grouped = true;
  /// The share of weights that are dropped. Unless it is zero, the last input is an int64 seed.
  double dropout = 0;
};

struct Conv2dOptions {
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> padding{0, 0};
};

/// As FlashAttention names them. A sequence's last query has the place of its last key.
struct SequenceOptions {
  std::optional<double> softmax_scale{};
  bool causal = false;
  /// A query sees this many keys before its own place, and after it. A negative number is no limit.
  std::array<int64_t, 2> window_size{-1, -1};
  double softcap = 0;  ///< None, if zero.
};

struct RopeInputs {
  /// Otherwise a token's position is its index.
  bool positions = false;
  /// Otherwise cos and sin have the type of x.
  bool f32_tables = false;
};

/// Whether the state of linear attention decays by one factor a step, or by one for each channel.
enum class Decay : uint8_t { None, Scalar, Channel };

struct LinearAttentionOptions {
  std::optional<double> scale{};
  bool output_final_state = false;
};

namespace kernels {

/// a(b, i, k), b(b, k, j) -> c(b, i, j)
Algorithm matmul();

/// x(i, j) -> y(i, j)
Algorithm softmax();
Algorithm log_softmax();

/// q(b, h, i, d), k(b, g, j, d), v(b, g, j, e), and mask(b, h, i, j) if it has one -> o(b, h, i,
/// e). A scale that is given becomes the default of the param "scale".
Algorithm attention(const AttentionOptions& options = {}, const AttentionInputs& takes = {});

/// x(i, j), then weight(j) and bias(j) if it has them -> y(i, j). `eps` is the default of a param.
Algorithm layer_norm(bool weight = false, bool bias = false, double eps = kLayerNormEps);
Algorithm rms_norm(bool weight = false, std::optional<double> eps = {});

/// x(token, model), w1(model, hidden), w2(hidden, out) -> y(token, out)
Algorithm mlp();

/// logits(i, j), labels(i) -> loss(i). The label -100 is ignored.
Algorithm cross_entropy();

/// image(n, c, h, w), filter(o, c, r, s) -> result(n, o, y, x)
Algorithm conv2d(const Conv2dOptions& options = {});

/// q(b, i, h, d), k_cache(n, s, g, d), v_cache(n, s, g, e), cache_seqlens(b), block_table(b, p) ->
/// o(b, i, h, e). A scale that is given becomes the default of the param "softmax_scale".
Algorithm paged_attention(const SequenceOptions& options = {});

/// q(i, h, d), k(j, g, d), v(j, g, e), cu_seqlens_q(c), cu_seqlens_k(c) -> o(i, h, e)
Algorithm varlen_attention(const SequenceOptions& options = {});

/// q(b, t, h, d), k(b, t, h, d), v(b, t, h, e), then if it has them g(b, t, h) or g(b, t, h, d),
/// and initial_state(b, h, d, e) -> o(b, t, h, e), and final_state(b, h, d, e) if it is asked for.
/// g is the logarithm of the decay. It and the states are f32.
Algorithm linear_attention(const LinearAttentionOptions& options = {}, Decay decay = Decay::Scalar,
                           bool initial_state = false);

/// x(b, t, h, d), cos(n, r), sin(n, r), and positions(b, t) if it has them -> y(b, t, h, d)
Algorithm rope(bool interleaved = false, const RopeInputs& takes = {});

/// x(i, k), w, scales(g, j), and zeros(g, j) if it has them -> y(i, j). With 8 bits, w(k, j) is
/// int8. With 4, w(word, j) is int32, and a word holds eight values of k, from its low end.
Algorithm quantized_matmul(int64_t bits = 4, bool zeros = false);

/// x(t, d), w1(e, u, d), w2(e, d, f), f32 router_logits(t, e) -> y(t, d). The first half of u
/// gates the second.
Algorithm moe(int64_t top_k = 2, bool renormalize = true);

/// x(i, j) -> values(i, k), indices(i, k). Without a `dtype`, x is any float.
Algorithm topk(int64_t k = 50, bool largest = true, std::optional<DType> dtype = {});

/// x(i, d), weight(j, d), labels(i) -> loss(i)
Algorithm linear_cross_entropy(int64_t ignore_index = kIgnoredLabel);

}  // namespace kernels
}  // namespace kintile
