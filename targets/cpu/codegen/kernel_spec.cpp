#include "targets/cpu/codegen/kernel_spec.h"

#include "support/text.h"

namespace kintile::cpu {

std::string to_string(const KernelSpec& spec) {
  std::string text = fmt::format(
      "form {} ahead {} {}x{} panel {} op {} term {} repair {} finish {} out {} carry {} flags "
      "{:d}{:d}{:d}\n",
      static_cast<int>(spec.form), static_cast<int>(spec.ahead), spec.rows, spec.vectors,
      spec.panel_width, op_name(spec.op), spec.term, spec.rescale, spec.finish, spec.term_out,
      spec.carry, spec.may_continue, spec.contraction, spec.narrow_integers);
  text += fmt::format("scan {} {} {:d}{:d} unrolled {} scale {}\n", spec.initial, spec.decay,
                      spec.reverse, spec.exclusive, spec.unrolled, spec.scale);
  text += fmt::format("group {} {:d}\n", spec.group, spec.in_tiles);
  for (const KernelSpec::Operand& operand : spec.operands) {
    text += fmt::format("operand {} {} {:d}{:d}{:d} {} {} {} {:d}{:d}{:d}{:d} {}\n",
                        static_cast<int>(operand.source), to_string(operand.type),
                        operand.varies[kM], operand.varies[kN], operand.varies[kK],
                        static_cast<int>(operand.step), operand.k_stride, operand.unrolled_stride,
                        operand.rows_adjoin, operand.columns_adjoin, operand.reads_ahead,
                        operand.alternates, operand.interleaved);
  }
  for (const KernelSpec::Term& term : spec.terms) {
    text += fmt::format(
        "term {} {} {} ({}) {:a} {} {:d}{:d}\n", static_cast<int>(term.kind), to_string(term.type),
        op_name(term.op), join_as(term.operands, [](int id) { return std::to_string(id); }),
        term.value.real, term.value.integer, term.decides_integer, term.never_positive);
  }
  return text;
}

}  // namespace kintile::cpu
