#include "kernels/catalog.h"

#include <kintile/errors.h>
#include <kintile/kernels.h>

#include "support/text.h"

namespace kintile {
namespace {

Algorithm make_attention(const Options& options) {
  const auto mask = options.choice<Mask>("mask", {{"false", Mask::None},
                                                  {"true", Mask::Bool},
                                                  {"bool", Mask::Bool},
                                                  {"additive", Mask::Additive},
                                                  {"float", Mask::Additive}});
  AttentionInputs takes(mask);
  takes.grouped = options.choice<bool>("grouped", {{"true", true}, {"false", false}});
  takes.dropout = options.number("dropout").value_or(0);
  return kernels::attention({read_causal(options), options.number("scale"),
                             options.integer("window"), options.number("softcap")},
                            takes);
}

Algorithm make_conv2d(const Options& options) {
  Conv2dOptions conv;
  conv.stride = options.pair("stride").value_or(conv.stride);
  conv.padding = options.pair("padding").value_or(conv.padding);
  return kernels::conv2d(conv);
}

/// For an option that holds unless it is turned off.
bool is_on(const Options& options, const std::string& key) {
  return options.choice<bool>(key, {{"true", true}, {"false", false}});
}

SequenceOptions read_sequence_options(const Options& options) {
  return {options.number("softmax_scale"), options.flag("causal"),
          options.pair("window_size").value_or(SequenceOptions().window_size),
          options.number("softcap").value_or(0)};
}

Algorithm make_linear_attention(const Options& options) {
  const auto decay = options.choice<Decay>(
      "decay", {{"scalar", Decay::Scalar}, {"channel", Decay::Channel}, {"false", Decay::None}});
  return kernels::linear_attention({options.number("scale"), options.flag("output_final_state")},
                                   decay, options.flag("initial_state"));
}

Algorithm make_topk(const Options& options) {
  const std::optional<std::string> dtype = options.text("dtype");
  return kernels::topk(options.integer("k").value_or(50), is_on(options, "largest"),
                       dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt);
}

}  // namespace

Causal read_causal(const Options& options) {
  return options.choice<Causal>("causal", {{"false", Causal::No},
                                           {"true", Causal::TopLeft},
                                           {"top_left", Causal::TopLeft},
                                           {"bottom_right", Causal::BottomRight}});
}

const std::vector<KernelEntry>& kernel_catalog() {
  static const std::vector<KernelEntry> catalog{
      {"matmul", {}, [](const Options&) { return kernels::matmul(); }},
      {"softmax", {}, [](const Options&) { return kernels::softmax(); }},
      {"log_softmax", {}, [](const Options&) { return kernels::log_softmax(); }},
      {"attention",
       {"mask", "causal", "scale", "window", "softcap", "grouped", "dropout"},
       make_attention},
      {"layer_norm",
       {"weight", "bias", "eps"},
       [](const Options& o) {
         return kernels::layer_norm(o.flag("weight"), o.flag("bias"),
                                    o.number("eps").value_or(kLayerNormEps));
       }},
      {"rms_norm",
       {"weight", "eps"},
       [](const Options& o) { return kernels::rms_norm(o.flag("weight"), o.number("eps")); }},
      {"mlp", {}, [](const Options&) { return kernels::mlp(); }},
      {"cross_entropy", {}, [](const Options&) { return kernels::cross_entropy(); }},
      {"conv2d", {"stride", "padding"}, make_conv2d},
      {"paged_attention",
       {"softmax_scale", "causal", "window_size", "softcap"},
       [](const Options& o) { return kernels::paged_attention(read_sequence_options(o)); }},
      {"varlen_attention",
       {"softmax_scale", "causal", "window_size", "softcap"},
       [](const Options& o) { return kernels::varlen_attention(read_sequence_options(o)); }},
      {"linear_attention",
       {"decay", "scale", "initial_state", "output_final_state"},
       make_linear_attention},
      {"rope",
       {"interleaved", "positions", "f32_tables"},
       [](const Options& o) {
         return kernels::rope(o.flag("interleaved"), {o.flag("positions"), o.flag("f32_tables")});
       }},
      {"quantized_matmul",
       {"bits", "zeros"},
       [](const Options& o) {
         return kernels::quantized_matmul(o.integer("bits").value_or(4), o.flag("zeros"));
       }},
      {"moe",
       {"top_k", "renormalize"},
       [](const Options& o) {
         return kernels::moe(o.integer("top_k").value_or(2), is_on(o, "renormalize"));
       }},
      {"topk", {"k", "largest", "dtype"}, make_topk},
      {"linear_cross_entropy",
       {"ignore_index"},
       [](const Options& o) {
         return kernels::linear_cross_entropy(o.integer("ignore_index").value_or(kIgnoredLabel));
       }},
  };
  return catalog;
}

Algorithm make_kernel(const std::string& name, const TextPairs& options) {
  const KernelEntry& entry = find_entry(kernel_catalog(), name, "kernel");
  return entry.make(Options(entry.name, entry.options, options));
}

}  // namespace kintile
