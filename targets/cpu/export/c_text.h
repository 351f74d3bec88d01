// Writes C in which a user's names stay names, and a user's text stays a comment.
#pragma once

#include <kintile/dtype.h>

#include <set>
#include <string>
#include <vector>

namespace kintile::cpu {

/// Hands out identifiers that differ from each other, and from all that C or its library has taken.
class CNames {
 public:
  /// `wanted`, or as near to it as may be.
  std::string local(const std::string& wanted);
  /// For a function that is linked into a program, and so must not replace one of the library's.
  std::string global(const std::string& wanted);
  void reserve(const std::string& name) { taken_.insert(name); }
  void reserve_prefix(const std::string& prefix) { prefixes_.push_back(prefix); }

 private:
  std::vector<std::string> prefixes_{"kt_", "KT_", "kintile_", "KINTILE_"};
  std::set<std::string> taken_;
};

std::string c_type(DType type);

/// The identifiers in some code, outside its comments.
std::set<std::string> identifiers_in(const std::string& code);

class CWriter {
 public:
  void line(const std::string& code);
  /// Continuation lines, indented under the last.
  void more(const std::string& code);
  void comment(const std::string& text);
  /// A constant, which is left out if nothing in its block uses it.
  void define(const std::string& type, const std::string& name, const std::string& value);
  /// `head {`
  void open(const std::string& head);
  /// `} else {`
  void otherwise();
  void close(const std::string& after = "");

  std::string text() const;

 private:
  struct Line {
    int indent;
    std::string code;
    std::string defines{};
  };

  std::vector<Line> lines_;
  int indent_ = 0;
};

}  // namespace kintile::cpu
