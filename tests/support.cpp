#include "tests/support.h"

#include <cmath>
#include <filesystem>
#include <random>

#include "dsl/arrays.h"
#include "runtime/planner.h"

namespace kintile {
namespace {

/// Keeps the tests away from the user's cache.
class PrivateCache : public testing::Environment {
 public:
  void SetUp() override {
    root = testing::TempDir() + "kintile-test-XXXXXX";
    ASSERT_NE(mkdtemp(root.data()), nullptr);
    setenv("KINTILE_CACHE_DIR", (root + "/cache").c_str(), 1);
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  std::string root;
};

const auto* const private_cache =
    static_cast<PrivateCache*>(testing::AddGlobalTestEnvironment(new PrivateCache));

}  // namespace

Array random_array(const Shape& shape, uint64_t seed) {
  Array array = Array::empty(DType::F32, shape);
  std::mt19937_64 random(seed + array.size());
  std::generate_n(array.data<float>(), array.size(),
                  [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return array;
}

double largest_difference(const Array& a, const Array& b) {
  if (a.shape() != b.shape()) return inf;
  double largest = 0;
  Shape index(a.shape().size());
  do {
    const double difference = std::abs(a.at(index) - b.at(index));
    largest = std::max(largest, std::isnan(difference) ? inf : difference);
  } while (advance(index, a.shape()));
  return largest;
}

Algorithm textbook_attention() {
  Dim i("i"), j("j"), d("d"), e("e");
  Input q("q", {i, d}), k("k", {j, d}), v("v", {j, e});
  Func s("s"), m("m"), p("p"), l("l"), o("o");
  s(i, j) = sum(d, q(i, d) * k(j, d)) * rsqrt(d.size());
  m(i) = max(j, s(i, j));
  p(i, j) = exp(s(i, j) - m(i));
  l(i) = sum(j, p(i, j));
  o(i, e) = sum(j, p(i, j) / l(i) * v(j, e));
  return {"attention", {q, k, v}, {o}};
}

Plan plan_of(const Schedule& schedule, const Machine& machine, const Sizes& sizes) {
  return make_plan(describe_problem(schedule.algorithm(), machine, sizes, DType::F32),
                   *backend_for(machine), schedule);
}

std::string scratch_folder() {
  std::string folder = private_cache->root + "/scratch-XXXXXX";
  return mkdtemp(folder.data()) ? folder : "";
}

}  // namespace kintile
