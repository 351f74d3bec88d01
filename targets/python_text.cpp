#include "targets/python_text.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "support/text.h"

namespace kintile::python {
namespace {

constexpr size_t kLongestLine = 100;

bool is_word_byte(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/// Breaks a long line at its shallowest comma or operator. Only text in brackets may be broken.
std::string wrapped(const std::string& code, size_t indent, int depth = 0) {
  const std::string margin(indent, ' ');
  if (indent + code.size() <= kLongestLine || code.starts_with('#')) return margin + code + "\n";
  size_t best = 0;
  int best_depth = INT32_MAX;
  bool is_quoted = false;
  for (size_t at = 0, open = depth; at + 2 < code.size() && indent + at < kLongestLine; ++at) {
    if (code[at] == '\\') ++at;
    if (code[at] == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    open += static_cast<size_t>(code[at] == '(' || code[at] == '[');
    open -= static_cast<size_t>(code[at] == ')' || code[at] == ']');
    const bool may_break = code[at] == ' ' && at > kLongestLine / 3 && open > 0 &&
                           (code[at - 1] == ',' || code[at + 2] == ' ');
    if (!may_break || std::cmp_greater(open, best_depth)) continue;
    best = at;
    best_depth = static_cast<int>(open);
  }
  if (best == 0) return margin + code + "\n";
  return margin + code.substr(0, best) + "\n" +
         wrapped(code.substr(best + 1), indent + (depth == 0 ? 8 : 0), best_depth);
}

}  // namespace

Names::Names(const std::string& reserved)
    : reserved_(identifiers_in(
          "False None True and as assert async await break class continue def del elif else except "
          "finally for from global if import in is lambda nonlocal not or pass raise return try "
          "while "
          "with yield "
          "IndexError TypeError ValueError abs all any bool enumerate float int isinstance len "
          "list "
          "max dict min next str range self sorted sum tuple type zip " +
          reserved)) {}

std::string Names::fresh(const std::string& wanted) {
  std::string name;
  for (const char c : wanted) {
    const char kept = is_word_byte(c) ? c : '_';
    if (kept != '_' || (!name.empty() && name.back() != '_')) name += kept;
  }
  if (name.empty() || name[0] <= '9') name = "the_" + name;
  if (reserved_.contains(name)) name += '_';
  std::string unique = name;
  for (int copy = 2; !taken_.insert(unique).second; ++copy)
    unique = fmt::format("{}_{}", name, copy);
  return unique;
}

std::string uppercase(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

std::string string_literal(const std::string& text) {
  std::string literal = "\"";
  for (const char c : text)
    literal += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return literal + '"';
}

std::string float_literal(double value) {
  if (!std::isfinite(value)) return fmt::format("float(\"{}\")", std::isnan(value) ? NAN : value);
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string tuple_of(const std::vector<std::string>& items) {
  return "(" + join(items) + (items.size() == 1 ? ",)" : ")");
}

std::string torch_type(DType type) {
  switch (type) {
    case DType::F32: return "torch.float32";
    case DType::F64: return "torch.float64";
    case DType::BF16: return "torch.bfloat16";
    case DType::F16: return "torch.float16";
    case DType::F8E4M3: return "torch.float8_e4m3fn";
    case DType::F8E5M2: return "torch.float8_e5m2";
    case DType::Int8: return "torch.int8";
    case DType::UInt8: return "torch.uint8";
    case DType::Int32: return "torch.int32";
    case DType::Int64: return "torch.int64";
    case DType::Bool: break;
  }
  return "torch.bool";
}

std::set<std::string> identifiers_in(const std::string& code) {
  std::set<std::string> found;
  for (size_t at = 0; at < code.size(); ++at) {
    const size_t first = at;
    while (at < code.size() && is_word_byte(code[at])) ++at;
    if (at > first && (first == 0 || code[first - 1] != '.'))
      found.insert(code.substr(first, at - first));
  }
  return found;
}

void Writer::define(const std::string& name, const std::string& value) {
  lines_.push_back({depth_, name + " = " + value, name});
}

void Writer::open(const std::string& head) { lines_.push_back({depth_++, head + ":", "", true}); }

void Writer::call(const std::string& head, const std::vector<std::string>& items,
                  const std::string& after) {
  line(head + "(");
  for (const std::string& item : items) lines_.push_back({depth_ + 1, item + ","});
  line(")" + after);
}

void Writer::append(const Writer& other) {
  for (const Line& own : other.lines_) {
    lines_.push_back(own);
    lines_.back().depth += depth_;
  }
}

Writer Writer::pruned() const {
  std::set<std::string> used;
  Writer kept;
  int depth_below = 0;
  for (const Line& own : lines_ | std::views::reverse) {
    if (own.opens ? depth_below <= own.depth : !own.defines.empty() && used.erase(own.defines) == 0)
      continue;
    used.merge(identifiers_in(own.code.substr(own.defines.size())));
    kept.lines_.push_back({own.depth, own.code});
    depth_below = own.depth;
  }
  std::ranges::reverse(kept.lines_);
  return kept;
}

std::string Writer::text(int depth) const {
  return join_as(
      pruned().lines_,
      [&](const Line& own) {
        return own.code.empty() ? "\n" : wrapped(own.code, size_t{4} * (depth + own.depth));
      },
      "");
}

}  // namespace kintile::python
