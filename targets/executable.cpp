#include "targets/executable.h"

#include "cost/report.h"
#include "dsl/results.h"
#include "support/stopwatch.h"
#include "targets/backend.h"

namespace kintile {

Report Executable::profile(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                           const std::vector<double>& params) const {
  const Stopwatch watch;
  run(inputs, outputs, params);
  return measured_report(plan_, watch.seconds());
}

std::vector<Array> Executable::new_temporaries() const {
  std::vector<Array> temporaries;
  for (const StoredTensor& tensor : plan_.pipeline.tensors) {
    if (tensor.role == Role::Temporary)
      temporaries.push_back(Array::empty(tensor.type, tensor.shape));
  }
  return temporaries;
}

std::vector<Array> Executable::new_outputs() const {
  std::vector<Array> outputs;
  for (const StoredTensor& tensor : plan_.pipeline.tensors) {
    if (tensor.role == Role::Output) outputs.push_back(new_result(tensor.type, tensor.shape));
  }
  return outputs;
}

Report measured_report(const Plan& plan, double seconds) {
  Usage usage = model_plan(plan).usage;
  usage.cycles = seconds * plan.target->measured_clock_hz();
  return make_report(plan, usage, Report::Source::Measured);
}

}  // namespace kintile
