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

}  // namespace kintile
