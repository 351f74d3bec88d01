// Kernels on the host, and the compiler's own speed: scripts/bench --native
#include <benchmark/benchmark.h>
#include <kintile/kintile.h>

#include <algorithm>
#include <random>

namespace kintile {
namespace {

Array random_array(const Shape& shape) {
  Array array = Array::empty(DType::F32, shape);
  std::mt19937 random(0);
  std::generate_n(array.data<float>(), array.size(),
                  [&] { return std::normal_distribution<float>()(random); });
  return array;
}

/// The first call compiles, so it is not timed.
template <typename Call>
void time_warm(benchmark::State& state, const char* unit, int64_t work, Call call) {
  call();
  for ([[maybe_unused]] auto step : state) benchmark::DoNotOptimize(call());
  state.counters[unit] =
      benchmark::Counter(static_cast<double>(work), benchmark::Counter::kIsIterationInvariantRate);
}

void host_matmul(benchmark::State& state) {
  const int64_t n = state.range(0);
  const Array a = random_array({n, n});
  time_warm(state, "flops", 2 * n * n * n, [&] { return matmul(a, a); });
}
BENCHMARK(host_matmul)->Arg(8)->Arg(256)->Arg(1000)->Arg(2048)->UseRealTime();

void host_attention(benchmark::State& state) {
  const int64_t length = state.range(0), dim = state.range(1);
  const Array q = random_array({1, 8, length, dim});
  time_warm(state, "flops", 32 * length * length * dim, [&] { return attention(q, q, q); });
}
BENCHMARK(host_attention)->Args({512, 64})->Args({2048, 128})->UseRealTime();

void host_softmax(benchmark::State& state) {
  const Array x = random_array({state.range(0), state.range(1)});
  time_warm(state, "bytes", 8 * x.size(), [&] { return softmax(x); });
}
BENCHMARK(host_softmax)->Args({128, 1024})->Args({4096, 4096})->UseRealTime();

void default_schedule(benchmark::State& state) {
  const auto side = static_cast<int>(state.range(0));
  const Machine machine = side == 0 ? Machine("host") : Machine("dojo", {side, side});
  time_warm(state, "schedules", 1, [&] { return lower(kernels::attention(), machine); });
}
BENCHMARK(default_schedule)->Arg(0)->Arg(5)->Arg(16);

void emulate_ring(benchmark::State& state) {
  const Schedule ring =
      Schedule(kernels::attention()).distribute("i", Tiles).tile("j", 82).rotate("j", Tiles);
  const Machine mesh("dojo", {5, 5});
  time_warm(state, "runs", 1, [&] { return emulate(kernels::attention(), mesh, ring); });
}
BENCHMARK(emulate_ring);

}  // namespace
}  // namespace kintile
