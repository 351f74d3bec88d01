#include "autotune/comparison.h"

#include <cmath>
#include <deque>
#include <numbers>
#include <numeric>

#include "dsl/evaluator.h"
#include "dsl/nodes.h"
#include "support/parallel.h"

namespace kintile {
namespace {

struct Precision {
  double rounding;   ///< The largest relative error of one.
  double tolerance;  ///< A few roundings of a narrow type, or many of f32.
};

int fraction_bits(DType type) {
  if (element_bytes(type) == 1) return byte_float(type).fraction_bits;
  return type == DType::BF16 ? 7 : type == DType::F16 ? 10 : 23;
}

/// Of the narrowest float type that the problem uses.
Precision precision_of(const Problem& problem) {
  DType coarsest = problem.float_type;
  for (const Tensor& func : problem.algorithm.data().funcs) {
    for_each_node(*func.node().body, [&](const ExprNode& node) {
      if (is_float(node.type) && fraction_bits(node.type) < fraction_bits(coarsest))
        coarsest = node.type;
    });
  }
  if (element_bytes(coarsest) == 1) return {std::ldexp(0.5, -fraction_bits(coarsest)), 0.3};
  if (coarsest == DType::BF16) return {0x1p-8, 4e-2};
  return coarsest == DType::F16 ? Precision{0x1p-11, 5e-3} : Precision{0x1p-24, 2e-4};
}

/// The outputs are compared in this many shares, side by side.
constexpr int kShares = 2;

Shape unflatten(int64_t offset, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    index[axis] = offset % shape[axis];
  return index;
}

struct Sample {
  int64_t offset;
  double wanted;
  double difference;
};

/// Collects samples of one output.
class Comparison {
 public:
  Comparison(Evaluator& evaluator, size_t output, const Array& array)
      : evaluator_(evaluator), output_(output), array_(array) {}

  void add(int64_t offset) {
    const DType type = array_.dtype();
    const Shape index = unflatten(offset, array_.shape());
    const double wanted = convert(evaluator_.element(output_, index), type, DType::F64).real;
    const double found = array_.at(index);
    const double rounded =
        is_float(type) ? convert({.real = wanted}, DType::F64, type).real : wanted;
    if (std::isfinite(rounded) && std::isfinite(found)) {
      samples.push_back({offset, wanted, std::abs(found - wanted)});
    } else {
      const bool is_same = found == rounded || (std::isnan(found) && std::isnan(rounded));
      samples.push_back({offset, rounded, is_same ? 0 : inf});
    }
  }

  std::vector<Sample> samples;

 private:
  Evaluator& evaluator_;
  size_t output_;
  const Array& array_;
};

/// Visits runs of neighbours, which share most of their work, in an order that covers the array
/// evenly wherever it stops.
void compare_runs(Comparison& comparison, Evaluator& evaluator, const Array& array, uint64_t seed,
                  int64_t share, const ParallelLoop& loop) {
  constexpr int64_t kRun = 8;
  constexpr uint64_t kMostTerms = 25'000'000 / kShares;
  constexpr int64_t kMostElements = 200'000 / kShares;
  const int64_t size = array.size();
  const int64_t runs = ceil_div(size, kRun);
  auto step = static_cast<int64_t>(static_cast<double>(runs) / std::numbers::phi +
                                   static_cast<double>(seed % 97));
  while (std::gcd(step, runs) != 1) ++step;
  const uint64_t limit = evaluator.terms() + kMostTerms;
  // It starts with the last run, where ragged edges meet.
  for (int64_t done = 0, run = runs - 1; done < runs; ++done, run = (run + step) % runs) {
    if (done % kShares != share) continue;
    const bool has_enough =
        evaluator.terms() > limit || std::ssize(comparison.samples) >= kMostElements;
    if (loop.has_failed() || (done >= kShares && has_enough)) return;
    for (int64_t at = run * kRun; at < std::min(size, (run + 1) * kRun); ++at) comparison.add(at);
  }
}

void compare_suspects(Comparison& comparison, const Array& array) {
  constexpr int kMostSuspects = 4;
  int suspects = 0;
  for (int64_t at = 0, size = array.size();
       is_float(array.dtype()) && at < size && suspects < kMostSuspects; ++at) {
    if (std::isfinite(load_element(array.raw_data(), array.dtype(), at).real)) continue;
    comparison.add(at);
    ++suspects;
  }
}

/// Puts a difference in proportion. Where terms cancel, the result says nothing of their size, so
/// that is found from how far the result moves when each step is off by one rounding.
class ErrorScale {
 public:
  ErrorScale(const Problem& problem, const TrialData& data)
      : problem_(problem), data_(data), precision_(precision_of(problem)) {}

  bool allows(double error) const { return error <= precision_.tolerance; }

  double largest_error(size_t output, const Array& array, std::vector<Sample> samples) {
    double magnitude = std::numeric_limits<double>::min();
    for (const Sample& sample : samples) {
      if (std::isfinite(sample.wanted)) magnitude = std::max(magnitude, std::abs(sample.wanted));
    }
    // The worst comes first, so a wrong kernel is known after one element.
    std::ranges::sort(samples, std::greater(), &Sample::difference);
    double largest = 0;
    for (const Sample& sample : samples) {
      if (std::isinf(sample.difference)) return inf;
      double scale = magnitude;
      for (size_t trial = 0; trial < kMostTrials && !allows(sample.difference / scale); ++trial)
        scale = std::max(scale, size_of_terms(trial, output, array, sample));
      largest = std::max(largest, std::min(sample.difference / scale, kLargestError));
      if (!allows(largest)) break;
    }
    return largest;
  }

 private:
  /// In one trial the roundings may cancel too.
  static constexpr size_t kMostTrials = 8;
  static constexpr double kLargestError = std::numeric_limits<double>::max();

  double size_of_terms(size_t trial, size_t output, const Array& array, const Sample& sample) {
    if (trial == disturbed_.size()) {
      disturbed_.emplace_back(problem_.algorithm, data_.inputs, data_.params,
                              Evaluator::Noise{trial, precision_.rounding});
    }
    const Scalar value = disturbed_[trial].element(output, unflatten(sample.offset, array.shape()));
    const double moved = std::abs(convert(value, array.dtype(), DType::F64).real - sample.wanted);
    return std::isfinite(moved) ? moved / precision_.rounding : 0;
  }

  const Problem& problem_;
  const TrialData& data_;
  Precision precision_;
  std::deque<Evaluator> disturbed_;
};

}  // namespace

CheckResult compare_with_reference(const Problem& problem, const TrialData& data,
                                   const std::vector<Array>& outputs, uint64_t seed) {
  std::array<Evaluator, kShares> evaluators{{{problem.algorithm, data.inputs, data.params},
                                             {problem.algorithm, data.inputs, data.params}}};
  ErrorScale scale(problem, data);
  double error = 0;
  bool is_vacuous = false;
  int64_t compared = 0;
  int64_t total = 0;
  for (size_t at = 0; at < outputs.size(); ++at) {
    if (outputs[at].size() == 0) continue;
    std::vector<Comparison> shares;
    shares.reserve(kShares);
    for (Evaluator& evaluator : evaluators) shares.emplace_back(evaluator, at, outputs[at]);
    ParallelLoop loop;
    loop.for_each(kShares, [&](int64_t share) {
      compare_runs(shares[share], evaluators[share], outputs[at], seed, share, loop);
    });
    std::vector<Sample>& samples = shares[0].samples;
    for (const Comparison& other : std::span(shares).subspan(1))
      samples.insert(samples.end(), other.samples.begin(), other.samples.end());
    compared += std::ssize(samples);
    total += outputs[at].size();
    compare_suspects(shares[0], outputs[at]);
    is_vacuous |= std::ranges::none_of(
        samples, [](const Sample& sample) { return std::isfinite(sample.wanted); });
    error = std::max(error, scale.largest_error(at, outputs[at], std::move(samples)));
  }
  return {error, scale.allows(error),
          compared == total ? fmt::format("all {} outputs", total)
                            : fmt::format("{} of {} outputs", compared, total),
          is_vacuous};
}

}  // namespace kintile
