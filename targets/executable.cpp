#include "targets/executable.h"

#include "cost/model.h"
#include "cost/report.h"
#include "dsl/results.h"
#include "support/stopwatch.h"
#include "support/vectors.h"
#include "targets/cpu/host.h"
#include "targets/mesh/emulator.h"

namespace kintile {

Usage Executable::run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                      const std::vector<double>& params) const {
  const std::vector<StoredTensor>& stored = plan_.pipeline.tensors;
  std::vector<Array> temporaries;
  for (const StoredTensor& tensor : std::span(stored).subspan(inputs.size() + outputs.size()))
    temporaries.push_back(Array::empty(tensor.type, tensor.shape));
  if (!plan_.machine.is_host()) {
    Values values(plan_, kernels_, joined(joined(inputs, outputs), temporaries), params);
    return emulate_plan(plan_, {&values});
  }
  std::vector<int64_t> addresses;
  addresses.reserve(stored.size());
  for (const std::vector<Array>* arrays : {&inputs, &outputs, &std::as_const(temporaries)}) {
    for (const Array& array : *arrays) addresses.push_back(address_of(array.raw_data()));
  }
  run_on_host(plan_, kernels_, addresses, params);
  return {};
}

Report Executable::profile(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                           const std::vector<double>& params) const {
  const Stopwatch watch;
  const Usage usage = run(inputs, outputs, params);
  return plan_.machine.is_host() ? measured_report(plan_, watch.seconds())
                                 : make_report(plan_, usage, Report::Source::Emulated);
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
  usage.cycles = seconds * host_clock_hz();
  return make_report(plan, usage, Report::Source::Measured);
}

}  // namespace kintile
