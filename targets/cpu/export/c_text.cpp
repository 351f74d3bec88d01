#include "targets/cpu/export/c_text.h"

#include <algorithm>
#include <cctype>
#include <regex>

#include "support/text.h"

namespace kintile::cpu {
namespace {

/// Keywords of C and of C++, which may include the header, and the macros of the headers in use.
const std::regex kReserved(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|"
    "co_return|co_yield|compl|complex|concept|const|const_cast|consteval|constexpr|constinit|"
    "continue|decltype|default|delete|do|double|dynamic_cast|else|enum|errno|explicit|export|"
    "extern|false|float|for|free|friend|goto|if|inline|int|linux|long|malloc|math_errhandling|"
    "mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|"
    "register|reinterpret_cast|requires|restrict|return|sched_priority|short|signed|sizeof|static|"
    "static_assert|static_cast|stderr|stdin|stdout|struct|switch|template|this|thread_local|throw|"
    "true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unix|unsigned|using|virtual|void|"
    "volatile|while|xor|xor_eq|"
    // The C library's functions that generated formulas call.
    "cos|erf|exp|fabs|floor|log|log10|log2|pow|sin|sqrt|tanh|"
    // Macros and types go by their form.
    "[A-Z][A-Z0-9]{2,}|[A-Z]+[0-9]*_\\w*|I|\\w*_t");

/// The functions of the C library that a kernel is likely to be named after.
const std::regex kLibrary(
    "(a?(sin|cos|tan)h?|atan2|cbrt|ceil|conj|copysign|drem|erfc?|exp|exp10|exp2|expm1|fabs|fdim|"
    "finite|floor|fma|fmax|fmin|fmod|frexp|[lt]?gamma|hypot|ilogb|is(finite|inf|nan|normal)|"
    "[jy][01n]|ldexp|l{0,2}rint|l{0,2}round|log|log10|log1p|log2|logb|modf|nan|nearbyint|"
    "nextafter|nexttoward|pow|remainder|remquo|roundeven|scalbl?n?|signbit|significand|sincos|"
    "sqrt|trunc|c(abs|arg|cos|exp|imag|log|pow|proj|real|sin|sqrt|tan))[fl]?|"
    "abort|l{0,2}abs|access|alloca|assert|ato(f|i|l|ll)|bcopy|bind|bsearch|bzero|calloc|clock|"
    "clone|close|l{0,2}div|drand48|dup|error|exit|ffs|fork|r?index|kill|link|main|"
    "mem(chr|cmp|cpy|move|set)|nice|open|pipe|poll|printf|puts|qsort|raise|s?rand|s?random|read|"
    "realloc|remove|rename|p?select|send|signal|sleep|socket|stat|str(cat|chr|cmp|cpy|dup|len)|"
    "swab|sync|system|time|times|truncate|wait|write|(omp|GOMP|pthread|sched|atomic)_\\w*");

bool is_word_byte(char c) { return (c & 0x80) == 0 && (std::isalnum(c) != 0 || c == '_'); }

/// Breaks a line that is too long at a comma, or else at a space.
std::string wrapped(const std::string& code, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string text;
  for (size_t first = 0, margin = indent; first < code.size(); margin = indent + 4) {
    const size_t room = kWidth - std::min(margin, kWidth / 2);
    const size_t comma = code.rfind(", ", first + room - 1);
    size_t last = code.rfind(' ', std::min(first + room, code.size() - 3));
    if (comma != std::string::npos && comma > first + room / 2) last = comma + 1;
    if (last == std::string::npos || last <= first) last = code.find(' ', first);
    if (last == std::string::npos || code.size() - first <= room) last = code.size();
    text += std::string(margin, ' ') + code.substr(first, last - first) + '\n';
    first = last + 1;
  }
  return code.empty() ? "\n" : text;
}

}  // namespace

std::string CNames::local(const std::string& wanted) {
  std::string name;
  for (const char c : wanted) {
    const char kept = is_word_byte(c) ? c : '_';
    if (kept != '_' || (!name.empty() && name.back() != '_')) name += kept;
  }
  const auto starts_it = [&](const std::string& prefix) { return name.starts_with(prefix); };
  if (name.empty() || std::isdigit(name[0]) != 0 || std::ranges::any_of(prefixes_, starts_it))
    name = "the_" + name;
  if (std::regex_match(name, kReserved)) name += '_';
  std::string unique = name;
  for (int copy = 2; !taken_.insert(unique).second; ++copy) unique = name + std::to_string(copy);
  return unique;
}

std::string CNames::global(const std::string& wanted) {
  return local(std::regex_match(CNames().local(wanted), kLibrary) ? wanted + "_" : wanted);
}

std::string c_type(DType type) {
  switch (type) {
    case DType::F32: return "float";
    case DType::F64: return "double";
    case DType::BF16:
    case DType::F16: return "uint16_t";
    case DType::Int8: return "int8_t";
    case DType::UInt8:
    case DType::F8E4M3:
    case DType::F8E5M2: return "uint8_t";
    case DType::Int32: return "int32_t";
    case DType::Int64: return "int64_t";
    case DType::Bool: break;
  }
  return "bool";
}

std::set<std::string> identifiers_in(const std::string& code) {
  std::set<std::string> found;
  for (size_t at = 0; at < code.size(); ++at) {
    if (code.compare(at, 2, "/*") == 0) at = code.find("*/", at + 2);
    const size_t first = at;
    while (at < code.size() && is_word_byte(code[at])) ++at;
    if (at > first) found.insert(code.substr(first, at - first));
  }
  return found;
}

void CWriter::line(const std::string& code) { lines_.push_back({indent_, code}); }
void CWriter::more(const std::string& code) { lines_.push_back({indent_ + 4, code}); }

void CWriter::comment(const std::string& text) {
  // No pair of characters may end the comment, start another, or make a trigraph or a spliced line.
  std::string safe;
  for (const char c : text) {
    const char last = safe.empty() ? ' ' : safe.back();
    if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?'))
      safe += ' ';
    safe += c == '\\' ? '|' : c;
  }
  line("/* " + safe + " */");
}

void CWriter::define(const std::string& type, const std::string& name, const std::string& value) {
  lines_.push_back({indent_, fmt::format("const {} {} = {};", type, name, value), name});
}

void CWriter::open(const std::string& head) {
  line(head.empty() ? "{" : head + " {");
  indent_ += 2;
}

void CWriter::otherwise() { lines_.push_back({indent_ - 2, "} else {"}); }

void CWriter::close(const std::string& after) {
  indent_ -= 2;
  line("}" + after);
}

std::string CWriter::text() const {
  // Names are never reused, so a definition is needed if any later line that stays has its name.
  std::set<std::string> used;
  std::vector<std::string> kept;
  for (auto at = lines_.rbegin(); at != lines_.rend(); ++at) {
    if (!at->defines.empty() && !used.contains(at->defines)) continue;
    used.merge(identifiers_in(at->code));
    kept.push_back(wrapped(at->code, at->indent));
  }
  std::ranges::reverse(kept);
  return join(kept, "");
}

}  // namespace kintile::cpu
