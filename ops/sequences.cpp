// The ready calls on sequences, which have their heads after their length.
#include <algorithm>
#include <bit>
#include <span>

#include "ops/batched.h"
#include "ops/lengths.h"

namespace kintile {
namespace {

/// An int64 that does not fit stays out of range, where `astype` would wrap it.
Array as_int32(const Array& array) {
  if (array.dtype() != DType::Int64) return array;
  const Array wide = array.astype(DType::Int64);
  for (int64_t& value : std::span(wide.data<int64_t>(), wide.size()))
    value = std::clamp<int64_t>(value, INT32_MIN, INT32_MAX);
  return wide.astype(DType::Int32);
}

Array as_f32(const Array& array) { return converted(array, {DType::BF16, DType::F16}, DType::F32); }

Variant variant_of(std::string_view name, Algorithm (*make)(const SequenceOptions&),
                   const SequenceOptions& options) {
  Variant variant{name,
                  {options.softmax_scale.has_value(), options.causal, options.window_size[0],
                   options.window_size[1], std::bit_cast<int64_t>(options.softcap)},
                  [make, &options] { return make(options); }};
  if (options.softmax_scale) variant.params["softmax_scale"] = *options.softmax_scale;
  return variant;
}

}  // namespace

Array paged_attention(const Array& q, const Array& k_cache, const Array& v_cache,
                      const Array& cache_seqlens, const Array& block_table,
                      const SequenceOptions& options, const CallOptions& call) {
  if (block_table.rank() == 2 && k_cache.rank() == 4)
    check_cache_seqlens(cache_seqlens, block_table.shape()[1], k_cache.shape()[1]);
  return run_unbatched(variant_of("paged_attention", kernels::paged_attention, options),
                       {q, k_cache, v_cache, as_int32(cache_seqlens), as_int32(block_table)},
                       call)[0];
}

Array varlen_attention(const Array& q, const Array& k, const Array& v, const Array& cu_seqlens_q,
                       const Array& cu_seqlens_k, const SequenceOptions& options,
                       const CallOptions& call) {
  if (q.rank() == 3) check_cu_seqlens("cu_seqlens_q", cu_seqlens_q, q.shape()[0]);
  if (k.rank() == 3) check_cu_seqlens("cu_seqlens_k", cu_seqlens_k, k.shape()[0]);
  return run_unbatched(variant_of("varlen_attention", kernels::varlen_attention, options),
                       {q, k, v, as_int32(cu_seqlens_q), as_int32(cu_seqlens_k)}, call)[0];
}

LinearAttention linear_attention(const Array& q, const Array& k, const Array& v,
                                 const std::optional<Array>& g,
                                 const std::optional<Array>& initial_state,
                                 const LinearAttentionOptions& options, const CallOptions& call) {
  const Decay decay = !g ? Decay::None : g->rank() >= 4 ? Decay::Channel : Decay::Scalar;
  std::vector<Array> inputs{q, k, v};
  if (g) {
    inputs.push_back(as_f32(*g));
    if (q.rank() == 4) {
      const Shape shape(q.shape().begin(), q.shape().end() - (decay == Decay::Scalar ? 1 : 0));
      inputs.back() = broadcast("linear_attention", "g", inputs.back(), shape);
    }
  }
  if (initial_state) inputs.push_back(as_f32(*initial_state));
  Variant variant{
      "linear_attention",
      {static_cast<int64_t>(decay), initial_state.has_value(), options.scale.has_value(),
       options.output_final_state},
      [&] { return kernels::linear_attention(options, decay, initial_state.has_value()); }};
  if (options.scale) variant.params["scale"] = *options.scale;
  const std::vector<Array> results = run_unbatched(variant, inputs, call);
  return {results[0], options.output_final_state ? std::optional(results[1]) : std::nullopt};
}

Array rope(const Array& x, const Array& cos, const Array& sin,
           const std::optional<Array>& positions, bool interleaved, const CallOptions& call) {
  std::optional<Array> wide = positions;
  if (positions) wide = converted(*positions, {DType::Int32}, DType::Int64);
  const RopeInputs takes{positions.has_value(),
                         cos.dtype() == DType::F32 && x.dtype() != DType::F32};
  const auto make = [&] { return kernels::rope(interleaved, takes); };
  return ViewedCall("rope", {&x, &cos, &sin, wide ? &*wide : nullptr})
      .run({"rope", {interleaved, takes.positions, takes.f32_tables}, make}, call);
}

}  // namespace kintile
