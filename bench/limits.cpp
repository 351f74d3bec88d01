// What the hardware can do at best, for the benchmark to set kernels against. It shares no code
// with the kernels, and is built for the processor that builds it.

#include <omp.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector [[gnu::vector_size(kVectorBytes)]] = float;

/// Keeps a result from being optimised away.
void keep(const Vector& value) { asm volatile("" : : "m"(value)); }

/// This thread's part of a range of bytes, in whole pages.
std::array<int64_t, 2> own_part(int64_t bytes) {
  const auto edge = [&](int64_t thread) {
    return thread == omp_get_num_threads() ? bytes
                                           : bytes * thread / omp_get_num_threads() / 4096 * 4096;
  };
  return {edge(omp_get_thread_num()), edge(omp_get_thread_num() + 1)};
}

}  // namespace

extern "C" {

/// Does this many FLOPs as independent multiply-adds in registers.
void multiply_add(double flops) {
  constexpr int kChains = 12;
#pragma omp parallel
  {
    const auto rounds = static_cast<int64_t>(flops / omp_get_num_threads() /
                                             (2.0 * kChains * kVectorBytes / sizeof(float)));
    Vector factor = Vector{} + 0.5F;
    asm volatile("" : "+m"(factor));
    Vector totals[kChains];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector size.
#pragma GCC unroll 12
    for (int chain = 0; chain < kChains; ++chain)
      totals[chain] = factor * static_cast<float>(chain + 1);
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (Vector& total : totals) total = total * factor + factor;
    }
    Vector all{};
#pragma GCC unroll 12
    for (const Vector& total : totals) all += total;
    keep(all);
  }
}

#if defined(__AVX512BF16__)
void dot_products(double flops) {
  constexpr int kChains = 12;
#pragma omp parallel
  {
    const auto rounds = static_cast<int64_t>(flops / omp_get_num_threads() /
                                             (2.0 * kChains * kVectorBytes / sizeof(uint16_t)));
    const Vector pairs = Vector{} + 0.001F;
    Vector totals[kChains]{};  // NOLINT(modernize-avoid-c-arrays): as above.
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (Vector& total : totals) asm volatile("vdpbf16ps %1, %1, %0" : "+v"(total) : "v"(pairs));
    }
  }
}
#endif

void copy_bytes(char* to, const char* from, int64_t bytes) {
#pragma omp parallel
  {
    const auto [begin, end] = own_part(bytes);
    std::memcpy(to + begin, from + begin, end - begin);
  }
}

/// Touches every cache line, in several streams at once, which is quicker than one.
void read_bytes(const char* from, int64_t bytes) {
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLineBytes = 64;
#pragma omp parallel
  {
    const auto [begin, end] = own_part(bytes);
    const int64_t length = (end - begin) / kStreams;
    int seen = 0;
    for (int64_t at = begin; at < begin + length; at += kLineBytes) {
#pragma GCC unroll 4
      for (int64_t stream = 0; stream < kStreams; ++stream) seen |= from[at + stream * length];
    }
    asm volatile("" : : "r"(seen));
  }
}

}  // extern "C"
