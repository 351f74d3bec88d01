// The names that one generated function has for sizes, arrays, params and formulas.
#pragma once

#include "compiler/loops/closed_form.h"
#include "targets/cpu/export/c_text.h"

namespace kintile::cpu {

/// A function's parameter.
struct CArgument {
  std::string type;
  std::string name;
};

class CScope {
 public:
  /// `names` has the file's own names taken.
  CScope(const Plan& plan, CNames names);

  CWriter code;
  CNames names;
  Symbols symbols;
  std::vector<CArgument> tensors;  ///< As the pipeline's.
  std::vector<CArgument> sizes;    ///< The inputs' dims, in order of first appearance.
  std::vector<CArgument> params;

  /// The symbol for the size that the caller gives for one of the inputs' dims.
  IndexExpr argument_for(const std::string& dim) const;
  std::string text(const IndexExpr& expr);
  /// A symbol for a value that the generated code works out.
  IndexExpr define(const std::string& name, const std::string& value);
  /// The same for a formula; a constant or a symbol stands for itself.
  IndexExpr let(const std::string& name, const IndexExpr& value);
  /// Opens a loop over a range, and returns its index.
  IndexExpr open_loop(const std::string& name, const RangeExpr& range);
  void open_loop(const IndexExpr& index, const RangeExpr& range);

  /// Opens a block that runs if the condition holds, unless it always does.
  void when(const IndexExpr& condition, const std::function<void()>& fill);

 private:
  std::map<int, std::string> symbol_names_;
};

}  // namespace kintile::cpu
