#pragma once

#include "compiler/dag_printer.h"
#include "compiler/ir/program.h"

namespace kintile {

/// Prints a Program as pseudo-code, at any point of lowering. The printer of a Plan, in
/// printer.cpp, overrides the parts that need block sizes, a mapping or a layout.
class ProgramPrinter {
 public:
  ProgramPrinter(const Algorithm& algorithm, const Pipeline& pipeline, const Nest& nest,
                 const Program& program)
      : pipeline_(pipeline),
        nest_(nest),
        program_(program),
        dag_printer_(algorithm, pipeline, program.graph) {}
  ProgramPrinter(const ProgramPrinter&) = delete;
  ProgramPrinter& operator=(const ProgramPrinter&) = delete;
  virtual ~ProgramPrinter() = default;

  /// Every statement, indented by its loops and by `depth` more.
  std::string code(int depth = 0);
  /// Empty for an instruction that has no line.
  std::string statement(int position);
  /// "x[i, j]"
  std::string block(int buffer) const;

 protected:
  virtual int num_stages(int buffer) const { return program_.buffers[buffer].num_stages; }
  virtual std::optional<int64_t> block_size(const LoopBegin&) const { return {}; }
  virtual std::string load_verb(const Load&, int /*position*/) const { return "load"; }
  virtual std::vector<std::string> load_notes(const Load&) const { return {}; }
  virtual bool is_in_place(const Window&, int /*position*/) const { return false; }

 private:
  std::string text_of(const Alloc& alloc) const;
  std::string text_of(const Load& load) const;
  std::string text_of(const Store& store) const;
  std::string text_of(const Gather& gather) const;
  std::string text_of(const Compute& compute);
  std::string text_of(const Reduce& reduce) const;
  std::string text_of(const SkipUnless& skip) const;
  std::string text_of(const LoopBegin& begin);
  static std::string text_of(const LoopEnd&) { return ""; }
  Printed formula(const Compute& compute, NodeId id, const Printed& accumulator);
  const std::string& name_of(int buffer) const { return program_.buffers[buffer].name; }

  const Pipeline& pipeline_;
  const Nest& nest_;
  const Program& program_;
  DagPrinter dag_printer_;
  int position_ = 0;
  int printed_nodes_ = 0;
};

}  // namespace kintile
