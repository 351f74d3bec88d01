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
  };
  return catalog;
}

Algorithm make_kernel(const std::string& name, const TextPairs& options) {
  const KernelEntry& entry = find_entry(kernel_catalog(), name, "kernel");
  return entry.make(Options(entry.name, entry.options, options));
}

}  // namespace kintile
