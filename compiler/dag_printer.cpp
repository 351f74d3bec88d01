#include "compiler/dag_printer.h"

#include "support/text.h"

namespace kintile {

std::string DagPrinter::print(const Stage& stage, std::span<const NodeId> roots) const {
  std::vector<int> readers(graph_.size());
  for (const NodeId id : graph_.reachable(roots)) {
    for (const NodeId operand : graph_[id].operands) ++readers[operand];
  }
  std::string text;
  std::map<NodeId, Printed> printed;
  std::map<std::string, int> name_counts;
  // Depth first, since the order of ids depends on the order in which C++ evaluates arguments.
  const std::function<Printed(NodeId)> visit = [&](NodeId id) {
    const Node& node = graph_[id];
    if (const std::optional<Printed> simple = leaf(node)) return *simple;
    if (printed.contains(id)) return printed.at(id);
    std::vector<Printed> operands(node.operands.size());
    for (size_t at = 0; at < operands.size(); ++at) operands[at] = visit(node.operands[at]);
    const Printed value = expression(node, operands);
    const auto label = graph_.labels.find(id);
    const bool has_label = label != graph_.labels.end();
    const bool is_shared = node.kind == Kind::Map && readers[id] > 1;
    if (!has_label && !is_shared && node.kind != Kind::Reduce) return printed[id] = value;
    std::string name = has_label ? label->second.name : "%";
    if (const int count = ++name_counts[name]; !has_label || count > 1)
      name += fmt::format("{}{}", has_label ? "." : "", count);
    text += fmt::format("{} = {}\n", name, value.text);
    return printed[id] = {name};
  };
  for (size_t at = 0; at < roots.size(); ++at) {
    const std::string value = visit(roots[at]).text;
    const StageOutput& output = stage.outputs[at];
    text += fmt::format("store {} = {}\n", access(output.tensor, output.index), value);
  }
  return text;
}

Printed DagPrinter::expression(const Node& node, const std::vector<Printed>& operands) const {
  const auto text_of = [](const Printed& operand) { return operand.text; };
  switch (node.kind) {
    case Kind::Constant:
    case Kind::Size:
    case Kind::Param:
    case Kind::Index: return *leaf(node);
    case Kind::Read: return {access(node.ref, node.index)};
    case Kind::Gather:
      return {fmt::format("gather({}({}), where {})", pipeline_.tensors[node.ref].name,
                          join_as(std::span(operands).subspan(1), text_of), operands[0].text)};
    case Kind::Scan:
      return print_scan(node.op, graph_.vars[node.ref].name, node.reverse, node.exclusive,
                        operands);
    case Kind::Reduce:
      if (node.rank() != kNone)
        return {fmt::format("top({}, {}, {})", names(node.bound), names(bit(node.rank())),
                            operands[0].text)};
      return {fmt::format("{}({}, {}{})", node.contraction ? "contract" : reduction_name(node.op),
                          names(node.bound), operands[0].text,
                          node.rescale() == kNone ? "" : ", rescaled to " + operands[1].text)};
    case Kind::Running: return {fmt::format("running({})", operands[0].text)};
    case Kind::Previous: return {fmt::format("previous({})", operands[0].text)};
    case Kind::Accumulator: return {"accumulator"};
    case Kind::Map: break;
  }
  return print_op(node.op, node.type, operands);
}

std::string DagPrinter::names(VarSet vars) const {
  std::vector<std::string> parts;
  for (const int var : Members{vars}) parts.push_back(graph_.vars[var].name);
  return parts.size() == 1 ? parts[0] : "{" + join(parts) + "}";
}

std::string DagPrinter::affine(const Affine& form) const {
  std::vector<std::string> parts;
  for (const auto& [var, factor] : form.terms)
    parts.push_back((factor == 1 ? "" : to_string(factor) + " * ") + graph_.vars[var].name);
  if (form.constant != 0 || parts.empty()) parts.push_back(to_string(form.constant));
  return join(parts, " + ");
}

std::string DagPrinter::access(int tensor, const std::vector<Affine>& index) const {
  return fmt::format("{}({})", pipeline_.tensors[tensor].name,
                     join_as(index, [&](const Affine& form) { return affine(form); }));
}

std::optional<Printed> DagPrinter::leaf(const Node& node) const {
  if (node.is_known()) return print_constant(node.value, node.type);
  if (node.kind == Kind::Size) return Printed{fmt::format("size({})", to_string(*node.formula))};
  if (node.kind == Kind::Index) return Printed{graph_.vars[node.ref].name};
  if (node.kind == Kind::Param) return Printed{algorithm_.params()[node.ref].name()};
  return {};
}

}  // namespace kintile
