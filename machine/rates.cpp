#include "machine/rates.h"

#include <algorithm>

#include "machine/topology.h"

namespace kintile {

ContractionRate contraction_rate(const MachineSpec& machine, DType inputs) {
  const MatrixSpec& matrix = machine.matrix;
  for (const DType type : {inputs, DType::F32}) {
    const auto rate = matrix.flops_per_cycle.find(type);
    if (rate == matrix.flops_per_cycle.end()) continue;
    const auto step_flops = static_cast<double>(2 * matrix.rows * matrix.cols * matrix.depth);
    const auto step_bytes =
        static_cast<double>((matrix.rows + matrix.cols) * matrix.depth * element_bytes(type));
    const double step_cycles =
        std::max(step_flops / rate->second + matrix.step_cycles,
                 matrix.feed_bytes_per_cycle > 0 ? step_bytes / matrix.feed_bytes_per_cycle : 0);
    return {type,
            matrix.separate ? Engine::Matrix : Engine::Vector,
            rate->second,
            matrix.rows,
            matrix.cols,
            matrix.depth,
            matrix.startup_cycles,
            step_flops / step_cycles};
  }
  const VectorSpec& vector = machine.vector;
  const double fused_flops = 2 * static_cast<double>(vector.lanes) * vector.ops_per_cycle;
  return {DType::F32, Engine::Vector,        fused_flops, 1, vector.lanes,
          1,          vector.startup_cycles, fused_flops};
}

DType native_type(const MachineSpec& machine) {
  std::map<DType, double> rates = machine.matrix.flops_per_cycle;
  std::erase_if(rates, [](const auto& rate) { return element_bytes(rate.first) == 1; });
  const auto fastest =
      std::ranges::max_element(rates, {}, [](const auto& rate) { return rate.second; });
  return fastest == rates.end() ? DType::F32 : fastest->first;
}

double vector_cycles(const MachineSpec& machine, double elements) {
  return elements / (static_cast<double>(machine.vector.lanes) * machine.vector.ops_per_cycle);
}

double dram_bytes_per_cycle(const MachineSpec& machine) {
  return static_cast<double>(dram_ports(machine).size()) * machine.dram.port.bytes_per_cycle;
}

}  // namespace kintile
