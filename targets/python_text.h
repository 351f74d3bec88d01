// Writes Python in which a user's names stay names, and a user's text stays text.
#pragma once

#include <kintile/dtype.h>

#include <set>
#include <string>
#include <vector>

namespace kintile::python {

/// Hands out identifiers that differ from each other, and from Python's and the `reserved` words.
class Names {
 public:
  explicit Names(const std::string& reserved);

  std::string fresh(const std::string& wanted);

 private:
  std::set<std::string> reserved_, taken_;
};

std::string uppercase(std::string text);
std::string string_literal(const std::string& text);
std::string float_literal(double value);
/// "(a, b)", and "(a,)" for one.
std::string tuple_of(const std::vector<std::string>& items);

std::string torch_type(DType type);

std::set<std::string> identifiers_in(const std::string& code);

class Writer {
 public:
  void line(const std::string& code) { lines_.push_back({depth_, code}); }
  /// An assignment, which is left out if nothing uses it. Nothing may assign its name in a loop
  /// that also reads it earlier, other than by `line`.
  void define(const std::string& name, const std::string& value);
  /// `head:`, which is left out with an empty body.
  void open(const std::string& head);
  void close() { --depth_; }
  /// `head(`, each item on a line of its own, and `)after`.
  void call(const std::string& head, const std::vector<std::string>& items,
            const std::string& after = "");
  void append(const Writer& other);

  /// Without the lines that are left out.
  Writer pruned() const;
  std::string text(int depth = 0) const;

 private:
  struct Line {
    int depth;
    std::string code;
    std::string defines{};
    bool opens = false;
  };

  std::vector<Line> lines_;
  int depth_ = 0;
};

}  // namespace kintile::python
