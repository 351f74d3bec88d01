// Lesson 6: from SUMMA to Cannon in one call, and what an error tells you.
#include <kintile/kintile.h>

#include <iostream>

using namespace kintile;

int main() try {
  const Algorithm product = kernels::matmul();
  const Machine mesh("dojo", {4, 4});
  const Sizes sizes{{"i", 1024}, {"j", 1024}, {"k", 4096}};

  // Tiles of a row need the same block of `a` at the same step, so they share a multicast.
  const Schedule spread = Schedule(product).distribute("i", Rows).distribute("j", Cols);
  const Schedule summa = spread.tile("k", 128);
  // Now each needs the block that its neighbour had a step earlier, so blocks shift.
  const Schedule cannon = summa.rotate("k", Rows, Cols);
  for (const Schedule& schedule : {summa, cannon}) {
    std::cout << lower(product, mesh, schedule, sizes)
              << to_string(emulate(product, mesh, schedule, sizes)) << '\n';
  }

  try {
    emulate(product, mesh, spread.tile("k", 2048), sizes);
  } catch (const ScheduleError& error) {
    std::cout << error.what() << '\n';
    return 0;
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
