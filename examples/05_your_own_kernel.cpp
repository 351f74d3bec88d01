// Lesson 5: write a kernel in C++, then schedule it, tune it and run it.
#include <kintile/kintile.h>

#include <cmath>
#include <iostream>
#include <random>

using namespace kintile;

int main() try {
  // The log of the partition function of each row, over scores that are never stored.
  const Dim i("i"), j("j"), d("d");
  const Input x("x", {i, d}), w("w", {j, d});
  const Func score("score"), top("top"), log_z("log_z");
  score(i, j) = sum(d, x(i, d) * w(j, d));
  top(i) = max(j, score(i, j));
  log_z(i) = top(i) + log(sum(j, exp(score(i, j) - top(i))));
  const Algorithm partition("partition", {x, w}, {log_z});

  constexpr int64_t kRows = 100, kClasses = 1500, kDepth = 32;
  std::vector<float> data((kRows + kClasses) * kDepth);
  std::mt19937 random(0);
  for (float& value : data) value = std::normal_distribution<float>()(random);
  const std::vector<Array> inputs{Array(data.data(), {kRows, kDepth}),
                                  Array(&data[kRows * kDepth], {kClasses, kDepth})};
  const Array wanted = reference(partition)(inputs)[0];

  // The block size of j is left open, and the compiler fills it.
  const Machine mesh("dojo", {5, 5});
  const Schedule by_hand = Schedule(partition).distribute(i, Rows).distribute(j, Cols).tile(j);
  const Tuned tuned =
      autotune(partition, mesh, {{"i", kRows}, {"j", kClasses}, {"d", kDepth}}, DType::F32);

  for (const Kernel& kernel : {compile(partition, mesh, by_hand),
                               compile(partition, mesh, tuned.schedule), compile(partition)}) {
    const auto [outputs, report] = kernel.profile(inputs);
    std::cout << to_string(kernel.schedule()) << '\n' << to_string(report) << '\n';
    for (int64_t row = 0; row < kRows; ++row) {
      if (!(std::abs(outputs[0].at({row}) - wanted.at({row})) < 1e-4)) return 1;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
