#include "targets/ttlang/conditions.h"

#include <kintile/errors.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "support/text.h"

namespace kintile::ttlang {
namespace {

using Points = std::vector<const Point*>;

/// A feature's range.
struct Test {
  size_t feature;
  int low, high;

  bool passes(const Point* point) const {
    return (*point)[feature] >= low && (*point)[feature] <= high;
  }
};

constexpr int kLowest = INT32_MIN;
constexpr int kHighest = INT32_MAX;

/// The test with the most information gain: it keeps many of `holds`, and few of `fails`.
Test best_test(size_t features, const Points& holds, const Points& fails) {
  const auto all = static_cast<double>(holds.size());
  const auto all_wrong = static_cast<double>(fails.size());
  Test best{};
  double best_gain = -HUGE_VAL;
  const auto consider = [&](Test test, double right, double wrong) {
    if (right == 0 || wrong == all_wrong) return;
    const double gain = right * std::log(right / (right + wrong) * (all + all_wrong) / all);
    if (gain <= best_gain + 1e-9) return;
    best = test;
    best_gain = gain;
  };
  for (size_t feature = 0; feature < features; ++feature) {
    std::map<int, std::pair<double, double>> counts;
    for (const Point* point : holds) ++counts[(*point)[feature]].first;
    for (const Point* point : fails) ++counts[(*point)[feature]].second;
    double right = 0;
    double wrong = 0;
    for (const auto& [value, count] : counts) {
      consider({feature, value, value}, count.first, count.second);
      consider({feature, value, kHighest}, all - right, all_wrong - wrong);
      consider({feature, kLowest, value}, right += count.first, wrong += count.second);
    }
  }
  if (best_gain == -HUGE_VAL) fail<RunError>("two steps of a TT-Lang kernel cannot be told apart");
  return best;
}

bool passes_all(std::span<const Test> tests, const Point* point) {
  return std::ranges::all_of(tests, [&](const Test& test) { return test.passes(point); });
}

/// Tests that some of `holds` pass together, and none of `fails`.
std::vector<Test> find_clause(size_t features, Points holds, const Points& fails) {
  std::vector<Test> tests;
  for (Points wrong = fails; !wrong.empty();) {
    const Test test = tests.emplace_back(best_test(features, holds, wrong));
    for (Points* points : {&holds, &wrong})
      std::erase_if(*points, [&](const Point* point) { return !test.passes(point); });
  }
  for (size_t at = tests.size(); at-- > 0;) {
    std::vector<Test> others = tests;
    others[at] = {0, kLowest, kHighest};
    if (std::ranges::none_of(fails, [&](const Point* point) { return passes_all(others, point); }))
      tests = others;
  }
  std::erase_if(tests,
                [](const Test& test) { return test.low == kLowest && test.high == kHighest; });
  return tests;
}

/// With no negative number, which TT-Lang's compiler cannot fold.
std::string text_of(const Feature& feature, const Test& test) {
  const int limit = test.low == kLowest ? test.high : test.low;
  const char* op = test.low == test.high ? "==" : test.low == kLowest ? "<=" : ">=";
  if (feature.minus.empty()) return fmt::format("{} {} {}", feature.plus, op, limit);
  const auto with = [](const std::string& side, int more) {
    return more > 0 ? fmt::format("{} + {}", side, more) : side;
  };
  return fmt::format("{} {} {}", with(feature.plus, -limit), op, with(feature.minus, limit));
}

}  // namespace

std::string condition_for(std::span<const Feature> features, Points holds, const Points& fails) {
  if (holds.empty() || fails.empty()) return holds.empty() ? "False" : "True";
  std::vector<std::vector<Test>> clauses;
  while (!holds.empty()) {
    const std::vector<Test>& tests =
        clauses.emplace_back(find_clause(features.size(), holds, fails));
    std::erase_if(holds, [&](const Point* point) { return passes_all(tests, point); });
  }
  return join_as(
      clauses,
      [&](const std::vector<Test>& tests) {
        const std::string text = join_as(
            tests, [&](const Test& test) { return text_of(features[test.feature], test); },
            " and ");
        return tests.size() > 1 && clauses.size() > 1 ? "(" + text + ")" : text;
      },
      " or ");
}

}  // namespace kintile::ttlang
