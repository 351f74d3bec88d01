#include "ops/shape_rules.h"

#include <kintile/errors.h>

#include <algorithm>

#include "support/text.h"

namespace kintile {

const std::vector<ShapeRule>& shape_rules() {
  using enum Leading;
  constexpr std::string_view kHeads = "[batch, heads, length, dim]";
  constexpr std::string_view kNoAxis = "x needs at least one axis";
  static const std::vector<ShapeRule> rules{
      {.name = "matmul",
       .arguments = {{"a", "ik", Own, "[..., rows, inner] or a vector"},
                     {"b", "kj", Own, "[..., inner, cols] or a vector"}},
       .result = "ij",
       .optional = "ij",
       .refusal = "a and b need at least one axis"},
      // These two first move their axis to the end.
      {.name = "softmax", .arguments = {{"x", "j"}}, .result = "j", .optional = "j"},
      {.name = "log_softmax", .arguments = {{"x", "j"}}, .result = "j", .optional = "j"},
      {.name = "attention",
       .arguments = {{"q", "hid", Own, kHeads},
                     {"k", "hjd", Own, kHeads},
                     {"v", "hje", Own, kHeads},
                     {"mask", "hij", Stretched}},
       .result = "hie",
       .optional = "h",
       .refusal = "q, k and v must be [batch, heads, length, dim]"},
      {.name = "layer_norm",
       .arguments = {{"x", "j"}, {"weight", "j", None}, {"bias", "j", None}},
       .result = "j",
       .refusal = kNoAxis},
      {.name = "rms_norm",
       .arguments = {{"x", "j"}, {"weight", "j", None}},
       .result = "j",
       .refusal = kNoAxis},
      {.name = "mlp",
       .arguments = {{"x", "m", Own, "[..., model]"},
                     {"w1", "mh", None, "[model, hidden]"},
                     {"w2", "ho", None, "[hidden, out]"}},
       .result = "o",
       .refusal = kNoAxis},
      {.name = "cross_entropy",
       .arguments = {{"logits", "j"}, {"labels", "", Exact}},
       .result = "",
       .refusal = "logits {} need one label a row, but labels have shape {}"},
      // It takes one batch axis at most, so that is a core axis.
      {.name = "conv2d",
       .arguments = {{"x", "nchw", None, "[batch, channels, height, width]"},
                     {"w", "ocrs", None, "[filters, channels, height, width]"}},
       .result = "noyx",
       .optional = "n"},
      {.name = "rope",
       .arguments = {{"x", "thd", Own, "[..., length, heads, dim]"},
                     {"cos", "nr", None, "[positions, pairs]"},
                     {"sin", "nr", None, "[positions, pairs]"},
                     {"positions", "t", Stretched}},
       .result = "thd",
       .refusal = "x must be [..., length, heads, dim], but has shape {}"},
      {.name = "quantized_matmul",
       .arguments = {{"x", "k", Own, "[..., inner]"},
                     {"w", "wj", None, "int32 [inner / 8, cols] or int8 [inner, cols]"},
                     {"scales", "gj", None, "[groups, cols]"},
                     {"zeros", "gj", None, "[groups, cols]"}},
       .result = "j",
       .refusal = kNoAxis},
      {.name = "moe",
       .arguments = {{"x", "d", Own, "[..., model]"},
                     {"w1", "eud", None, "[experts, 2 * hidden, model]"},
                     {"w2", "edf", None, "[experts, model, hidden]"},
                     {"router_logits", "e", Own, "[..., experts]"}},
       .result = "d",
       .refusal = "x and router_logits need at least one axis"},
      // It first moves its axis to the end.
      {.name = "topk", .arguments = {{"input", "j"}}, .result = "j", .optional = "j"},
      {.name = "linear_cross_entropy",
       .arguments = {{"x", "d", Own, "[..., model]"},
                     {"weight", "jd", None, "[classes, model]"},
                     {"labels", "", Exact}},
       .result = "",
       .refusal = "x {0} needs one label a row, but labels have shape {2}"},
  };
  return rules;
}

std::optional<size_t> ShapeRule::optional_axis(const ArgumentRule& argument) const {
  const size_t axis = argument.dims.find_first_of(optional);
  if (axis == std::string_view::npos || argument.leading == Leading::Stretched) return {};
  return axis;
}

CallShapes::CallShapes(std::string_view name, const Arguments& arguments)
    : rule_(*std::ranges::find(shape_rules(), name, &ShapeRule::name)), shapes_(arguments) {
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    const ArgumentRule& argument = rule_.arguments[at];
    if (!shapes_[at] || missing_axis(at)) continue;
    const size_t rank = shapes_[at]->size();
    const size_t core_rank = argument.dims.size();
    if (argument.leading == Leading::None ? rank == core_rank : rank >= core_rank) continue;
    if (!argument.usage.empty()) {
      fail<ValueError>("{}: {} must be {}, but has shape {}", name, argument.name, argument.usage,
                       shape_text(*shapes_[at]));
    }
    if (argument.leading == Leading::Own) refuse();
  }
}

std::optional<size_t> CallShapes::missing_axis(size_t argument) const {
  const ArgumentRule& own = rule_.arguments[argument];
  return shapes_[argument]->size() + 1 == own.dims.size() ? rule_.optional_axis(own) : std::nullopt;
}

bool CallShapes::lacks(char dim) const {
  if (rule_.optional.find(dim) == std::string_view::npos) return false;
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    const ArgumentRule& argument = rule_.arguments[at];
    if (shapes_[at] && argument.leading != Leading::Stretched &&
        argument.dims.find(dim) != std::string_view::npos && !missing_axis(at))
      return false;
  }
  return true;
}

Shape CallShapes::stretched(size_t argument) const {
  Shape shape = batch();
  for (const char dim : rule_.arguments[argument].dims) shape.push_back(size_of(dim).value_or(1));
  return shape;
}

Shape CallShapes::result(const Sizes& derived) const {
  Shape shape = batch();
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    if (is_given(at, Leading::Exact) && *shapes_[at] != shape) refuse();
  }
  for (const char dim : rule_.result) {
    if (lacks(dim)) continue;
    const std::optional<int64_t> size = size_of(dim);
    shape.push_back(size ? *size : derived.at({dim}));
  }
  return shape;
}

bool CallShapes::is_given(size_t argument, Leading leading) const {
  return shapes_[argument] && rule_.arguments[argument].leading == leading;
}

Shape CallShapes::batch() const {
  Shape batch;
  batch.reserve(shapes_[0]->size() + 1);  // For the core axes too, to allocate once.
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    if (!is_given(at, Leading::Own) || missing_axis(at)) continue;
    const size_t rank = shapes_[at]->size() - rule_.arguments[at].dims.size();
    if (rank > batch.size()) batch.insert(batch.begin(), rank - batch.size(), 1);
    for (size_t axis = 0; axis < rank; ++axis) {
      int64_t& size = batch[batch.size() - rank + axis];
      const int64_t own = (*shapes_[at])[axis];
      if (size != 1 && own != 1 && size != own) refuse_batch();
      if (own != 1) size = own;
    }
  }
  return batch;
}

std::optional<int64_t> CallShapes::size_of(char dim) const {
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    const std::string_view dims = rule_.arguments[at].dims;
    const size_t axis = dims.find(dim);
    if (!shapes_[at] || axis == std::string_view::npos) continue;
    const std::optional<size_t> missing = missing_axis(at);
    if (missing == axis) return 1;
    const size_t from_end = dims.size() - axis - (missing > axis ? 1 : 0);
    return (*shapes_[at])[shapes_[at]->size() - from_end];
  }
  return {};
}

void CallShapes::refuse() const {
  const auto text = [&](size_t at) { return shapes_[at] ? shape_text(*shapes_[at]) : ""; };
  fail<ValueError>("{}: {}", rule_.name,
                   fmt::format(fmt::runtime(rule_.refusal), text(0), text(1), text(2), text(3)));
}

void CallShapes::refuse_batch() const {
  std::vector<std::string> shapes;
  for (size_t at = 0; at < rule_.arguments.size(); ++at) {
    if (!is_given(at, Leading::Own)) continue;
    Shape shape = *shapes_[at];
    if (const std::optional<size_t> axis = missing_axis(at))
      shape.insert(shape.begin() + static_cast<ptrdiff_t>(*axis), 1);
    shapes.push_back(shape_text(shape));
  }
  fail<ValueError>("{}: the leading axes of {} do not broadcast", rule_.name,
                   join(shapes, " and "));
}

}  // namespace kintile
