#include "targets/ttlang/holds.h"

namespace kintile::ttlang {
namespace {

using Does = Step::Kind;

/// Calls `visit(read, is_for_matrix)` for each Read in the formula.
template <typename AnyFormula, typename Visit>
void for_each_read(AnyFormula& formula, const Visit& visit, bool is_for_matrix = false) {
  if (formula.kind == Formula::Kind::Read) visit(formula, is_for_matrix);
  for (AnyFormula& argument : formula.arguments)
    for_each_read(argument, visit, formula.is_for_matrix());
}

/// A plain copy suits a buffer of either kind.
void find_vector_reads(const std::vector<Step>& steps, std::set<int>& found) {
  for (const Step& step : steps) {
    find_vector_reads(step.body, found);
    if (!step.formula || step.formula->kind == Formula::Kind::Read) continue;
    for_each_read(*step.formula, [&](const Formula& read, bool is_for_matrix) {
      if (!is_for_matrix) found.insert(read.value);
    });
  }
}

void separate_units(Dataflow& flow, std::vector<Step>& steps, const std::set<int>& by_vector) {
  std::vector<Step> result;
  for (Step& step : steps) {
    separate_units(flow, step.body, by_vector);
    std::map<int, int> copies;
    const auto redirect = [&](Formula& read, bool is_for_matrix) {
      if (!is_for_matrix) return;
      if (by_vector.contains(read.value) && !copies.contains(read.value)) {
        const int copy = flow.add({flow.values[read.value].name + "_copy", read.frame});
        result.push_back(
            {.kind = Does::Evaluate, .value = copies[read.value] = copy, .formula = read});
      }
      if (copies.contains(read.value)) read.value = copies[read.value];
      flow.values[read.value].is_for_matrix = true;
    };
    if (step.formula) for_each_read(*step.formula, redirect);
    result.push_back(std::move(step));
  }
  steps = std::move(result);
}

class Holder {
 public:
  Holder(Dataflow& flow, const Program& program) : flow_(flow), program_(program) {}

  /// `outer` has the values that live on after the steps.
  void run(std::vector<Step>& steps, const std::set<int>& outer) {
    std::vector<std::set<int>> reads(steps.size()), writes(steps.size());
    std::map<int, std::pair<size_t, size_t>> spans;
    for (size_t at = 0; at < steps.size(); ++at) {
      add_accesses(steps[at], reads[at], writes[at]);
      for (const std::set<int>* accessed : {&reads[at], &writes[at]}) {
        for (const int value : *accessed)
          spans.try_emplace(value, at, at).first->second.second = at;
      }
    }
    std::vector<Step> result;
    for (size_t at = 0; at < steps.size(); ++at) {
      std::set<int> living = outer;
      for (const auto& [value, span] : spans) {
        if (span.first != span.second) living.insert(value);
      }
      if (steps[at].has_body()) {
        enter(std::move(steps[at]), reads[at], writes[at], living, result);
      } else {
        take(std::move(steps[at]), reads[at], result);
      }
      for (const auto& [value, span] : spans) {
        const bool is_own =
            !outer.contains(value) && (living.contains(value) || !steps[at].has_body());
        if (span.second == at && is_own && flow_.values[value].role != Value::Role::ToWriter)
          drop(value, result);
      }
    }
    steps = std::move(result);
  }

 private:
  void hold(int value, std::vector<Step>& steps) {
    if (held_.emplace(value, false).second) steps.push_back({.kind = Does::Wait, .value = value});
  }

  void drop(int value, std::vector<Step>& steps) {
    hold(value, steps);
    if (!held_[value]) steps.push_back({.kind = Does::Touch, .value = value});
    steps.push_back({.kind = Does::Pop, .value = value});
    held_.erase(value);
  }

  /// A block cannot be put back, so a copy takes its place.
  void put_back(int value, std::vector<Step>& steps) {
    if (held_.contains(value))
      take({.kind = Does::Evaluate, .value = value, .formula = flow_.read(value)}, {value}, steps);
  }

  void take(Step step, const std::set<int>& reads, std::vector<Step>& steps) {
    for (const int value : reads) {
      hold(value, steps);
      held_[value] = true;
    }
    const int written = step.kind == Does::Evaluate ? step.value : kNone;
    steps.push_back(std::move(step));
    if (!held_.contains(written)) return;
    flow_.values[written].is_updated = true;
    drop(written, steps);
  }

  void enter(Step step, const std::set<int>& reads, const std::set<int>& writes,
             const std::set<int>& living, std::vector<Step>& steps) {
    for (const int value : writes) put_back(value, steps);
    for (const int value : reads) {
      if (living.contains(value) && !writes.contains(value)) hold(value, steps);
    }
    const std::map<int, bool> before = held_;
    run(step.body, living);
    for (const int value : writes) put_back(value, step.body);
    // What the unmasked formula reads, the masked one reads too.
    const bool surely_runs = step.kind == Does::IfUnmasked ||
                             (step.kind == Does::Loop &&
                              program_.code[step.position].as<LoopBegin>()->fully_masked == kNone);
    if (!surely_runs) held_ = before;
    steps.push_back(std::move(step));
  }

  Dataflow& flow_;
  const Program& program_;
  std::map<int, bool> held_;  ///< And whether it has surely been read.
};

}  // namespace

void add_accesses(const Step& step, std::set<int>& read, std::set<int>& written) {
  for (const Step& inner : step.body) add_accesses(inner, read, written);
  if (step.formula)
    for_each_read(*step.formula, [&](const Formula& leaf, bool) { read.insert(leaf.value); });
  if (step.kind == Does::Evaluate || (step.kind >= Does::Fetch && step.kind <= Does::ReceiveTotal))
    written.insert(step.value);
  if (step.kind >= Does::Wait) read.insert(step.value);
}

void add_holds(Dataflow& flow, const Program& program) {
  std::set<int> by_vector;
  find_vector_reads(flow.steps, by_vector);
  separate_units(flow, flow.steps, by_vector);
  Holder(flow, program).run(flow.steps, {});
}

}  // namespace kintile::ttlang
