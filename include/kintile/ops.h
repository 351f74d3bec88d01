// The ready kernels as calls on arrays of any rank and strides.
#pragma once

#include <kintile/kernel.h>
#include <kintile/kernels.h>

namespace kintile {

struct CallOptions {
  std::optional<Machine> machine{};  ///< The host, if left out.
  /// As for `compile`. It binds by name, so it may be made for any variant of the kernel.
  std::optional<Schedule> schedule{};
  std::optional<Array> out{};
  /// For the second result of a call that has two. It goes with `out`.
  std::optional<Array> second_out{};
};

struct TopK {
  Array values;
  Array indices;
};

struct LinearAttention {
  Array output;
  std::optional<Array> final_state;
};

/// With NumPy's batching and broadcasting.
Array matmul(const Array& a, const Array& b, const CallOptions& call = {});

Array softmax(const Array& x, int axis = -1, const CallOptions& call = {});
Array log_softmax(const Array& x, int axis = -1, const CallOptions& call = {});

/// On [batch, heads, length, dim]. The mask broadcasts, and is bool (true attends) or added.
Array attention(const Array& q, const Array& k, const Array& v,
                const std::optional<Array>& mask = {}, const AttentionOptions& options = {},
                const CallOptions& call = {});

/// Over the last axis.
Array layer_norm(const Array& x, const std::optional<Array>& weight = {},
                 const std::optional<Array>& bias = {}, double eps = kLayerNormEps,
                 const CallOptions& call = {});
Array rms_norm(const Array& x, const std::optional<Array>& weight = {},
               std::optional<double> eps = {}, const CallOptions& call = {});

/// gelu(x @ w1) @ w2
Array mlp(const Array& x, const Array& w1, const Array& w2, const CallOptions& call = {});

/// One loss for each row of the last axis.
Array cross_entropy(const Array& logits, const Array& labels, const CallOptions& call = {});

/// On NCHW.
Array conv2d(const Array& x, const Array& w, const Conv2dOptions& options = {},
             const CallOptions& call = {});

/// q is [batch, length, heads, dim], and each cache [pages, slots, key heads, dim]. Sequence b has
/// cache_seqlens[b] keys, in the pages that block_table[b] lists.
Array paged_attention(const Array& q, const Array& k_cache, const Array& v_cache,
                      const Array& cache_seqlens, const Array& block_table,
                      const SequenceOptions& options = {}, const CallOptions& call = {});

/// On [tokens, heads, dim]. Sequence b has the tokens from cu_seqlens[b] up to cu_seqlens[b + 1].
Array varlen_attention(const Array& q, const Array& k, const Array& v, const Array& cu_seqlens_q,
                       const Array& cu_seqlens_k, const SequenceOptions& options = {},
                       const CallOptions& call = {});

/// On [batch, length, heads, dim]. g is the logarithm of the decay. With four axes it has one for
/// each channel of k, and otherwise it broadcasts to [batch, length, heads].
LinearAttention linear_attention(const Array& q, const Array& k, const Array& v,
                                 const std::optional<Array>& g = {},
                                 const std::optional<Array>& initial_state = {},
                                 const LinearAttentionOptions& options = {},
                                 const CallOptions& call = {});

/// x is [..., length, heads, dim], and cos and sin are [positions, pairs].
Array rope(const Array& x, const Array& cos, const Array& sin,
           const std::optional<Array>& positions = {}, bool interleaved = false,
           const CallOptions& call = {});

/// x @ ((w - zeros) * scales). An int32 w holds 4-bit weights, as kernels::quantized_matmul says.
Array quantized_matmul(const Array& x, const Array& w, const Array& scales,
                       const std::optional<Array>& zeros = {}, const CallOptions& call = {});

/// Each token's top_k experts, weighted by the softmax of its logits. Expert e is
/// w2[e] @ (silu(gate) * up), where gate and up are the halves of w1[e] @ x.
Array moe(const Array& x, const Array& w1, const Array& w2, const Array& router_logits,
          int64_t top_k = 2, bool renormalize = true, const CallOptions& call = {});

/// Sorted, with equals in the order of their indices. NaN is the largest.
TopK topk(const Array& input, int64_t k, int dim = -1, bool largest = true,
          const CallOptions& call = {});

/// cross_entropy(x @ weight.T, labels), without storing the logits.
Array linear_cross_entropy(const Array& x, const Array& weight, const Array& labels,
                           int64_t ignore_index = kIgnoredLabel, const CallOptions& call = {});

}  // namespace kintile
