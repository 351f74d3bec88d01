#include <cmath>

#include "tests/support.h"

namespace kintile {
namespace {

TEST(Expr, PrintsWithTheBracketsThatItNeeds) {
  const Dim i("i"), j("j");
  EXPECT_EQ(to_string((i - (j - 1)) * 2.0 / floordiv(i, 2)), "(i - (j - 1)) * 2.0 / (i // 2)");
  EXPECT_EQ(to_string(select((i >= j) & ~(j == 0), sum({i, j}, i), -inf)),
            "select((j <= i) & ~(j == 0), sum({i, j}, i), -inf)");
}

TEST(Func, IsDefinedOnceAndMayCopyAnother) {
  const Dim i("i");
  const Input x("x", {i});
  const Func f("f"), g("g");
  f(i) = x(i) + 1;
  g(i) = f(i);
  EXPECT_EQ(to_string(Algorithm("copy", {x}, {g})),
            "copy: x(i) -> g(i)\n  f(i) = x(i) + 1\n  g(i) = f(i)\n");
  EXPECT_THAT([&] { f(i) = 0; }, ThrowsMessage<ValueError>(HasSubstr("'f' is already defined")));
}

TEST(Reference, MatchesAttentionWorkedOutByHand) {
  const float q[] = {1}, k[] = {0, std::log(3.0F)}, v[] = {4, 8};
  const Array o =
      reference(textbook_attention())({Array(q, {1, 1}), Array(k, {2, 1}), Array(v, {2, 1})})[0];
  EXPECT_EQ(o.dtype(), DType::F64);
  EXPECT_NEAR(o.at({0, 0}), 0.25 * 4 + 0.75 * 8, 1e-6);
}

TEST(Array, RoundsToNearestEvenAndChecksItsType) {
  float values[] = {1 + 0x1p-8F, 1 + 0x3p-8F};
  const Array narrow = Array(values, {2}).astype(DType::BF16);
  EXPECT_EQ(narrow.at({0}), 1);
  EXPECT_EQ(narrow.at({1}), 1 + 0x1p-6);
  EXPECT_THAT([&] { narrow.data<float>(); },
              ThrowsMessage<TypeError>(HasSubstr("holds bf16, not f32")));
  EXPECT_THAT([&] { narrow.at({2}); }, ThrowsMessage<IndexError>(HasSubstr("[2] is outside")));
}

TEST(Schedule, PrintsAsTheCodeThatMadeIt) {
  const Algorithm attention = textbook_attention();
#define KINTILE_SCHEDULE                      \
  Schedule(attention)                         \
      .group({}, 2)                           \
      .distribute({"i", "e"}, Groups, true)   \
      .tile("j")                              \
      .rotate("j", Rows, Cols)                \
      .fetch("k", {}, 3)                      \
      .place("v", {{"j", Rows}, {"e", Cols}}) \
      .registers({{"i", 6}, {"j", {}}})       \
      .stage("s")
#define KINTILE_TEXT(...) #__VA_ARGS__
#define KINTILE_EXPANDED(...) KINTILE_TEXT(__VA_ARGS__)
  const auto squeezed = [](std::string text) {
    std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
    const std::string comment = "/*cyclic=*/";
    if (const size_t at = text.find(comment); at != std::string::npos)
      text.erase(at, comment.size());
    return text;
  };
  EXPECT_EQ(squeezed(to_string(KINTILE_SCHEDULE)), squeezed(KINTILE_EXPANDED(KINTILE_SCHEDULE)));
}

TEST(Schedule, ErrorsNameTheCallersLine) {
  const auto bad = [] { return Schedule(textbook_attention()).tile("n", 4); };
  const std::string place = "algorithm_test.cpp:" + std::to_string(__LINE__ - 1) + ": tile(n, 4)";
  EXPECT_THAT(bad, ThrowsMessage<ScheduleError>(HasSubstr(place)));
}

}  // namespace
}  // namespace kintile
