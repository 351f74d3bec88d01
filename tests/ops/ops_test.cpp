#include "ops/shape_rules.h"
#include "tests/support.h"

namespace kintile {
namespace {

TEST(Ops, MatmulBroadcastsAVectorOverABatch) {
  const float a[] = {1, 2, 3, 4, 5, 6, 7, 8}, b[] = {10, 1};
  const Array c = matmul(Array(a, {2, 2, 2}), Array(b, {2}), {.machine = Machine("dojo", {2, 2})});
  EXPECT_EQ(c.shape(), (Shape{2, 2}));
  EXPECT_THAT(std::vector(c.data<float>(), c.data<float>() + 4),
              testing::ElementsAre(12, 34, 56, 78));
}

TEST(Ops, AttentionTakesItsOptions) {
  const float zeros[5] = {}, values[] = {1, 2, 3, 4, 5}, wanted[] = {1, 1.5, 2.5, 3.5, 4.5};
  const Array flat(zeros, {5, 1});
  const Array found =
      attention(flat, flat, Array(values, {5, 1}), {}, {.causal = Causal::TopLeft, .window = 2});
  EXPECT_EQ(largest_difference(found, Array(wanted, {5, 1})), 0);
}

TEST(ShapeRules, GiveTheResultsShapeWithoutData) {
  const Shape stack{5, 1, 2, 3}, matrices{4, 3, 7}, vector{3};
  EXPECT_EQ(CallShapes("matmul", {&stack, &matrices}).result(), (Shape{5, 4, 2, 7}));
  EXPECT_EQ(CallShapes("matmul", {&vector, &matrices}).result(), (Shape{4, 7}));
  EXPECT_EQ(CallShapes("matmul", {&stack, &vector}).result(), (Shape{5, 1, 2}));

  const Shape q{9, 8}, k{6, 1, 5, 8}, v{5, 2}, mask{5};
  const CallShapes attention("attention", {&q, &k, &v, &mask});
  EXPECT_EQ(attention.stretched(3), (Shape{6, 1, 9, 5}));
  EXPECT_EQ(attention.result(), (Shape{6, 1, 9, 2}));
}

}  // namespace
}  // namespace kintile
