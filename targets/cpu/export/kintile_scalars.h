/* The arithmetic of Kintile's formulas, for the values that exported code works out itself.
   Integers wrap, division rounds down, and an integer division by zero gives zero. */
#ifndef KINTILE_SCALARS_H
#define KINTILE_SCALARS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline int64_t kt_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kt_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t kt_add(uint64_t a, uint64_t b) { return (int64_t)(a + b); }
static inline int64_t kt_sub(uint64_t a, uint64_t b) { return (int64_t)(a - b); }
static inline int64_t kt_mul(uint64_t a, uint64_t b) { return (int64_t)(a * b); }
static inline int64_t kt_abs(int64_t a) { return a < 0 ? kt_sub(0, a) : a; }

static inline int64_t kt_shift_left(uint64_t a, uint64_t count) {
  return count < 64 ? (int64_t)(a << count) : 0;
}
static inline int64_t kt_shift_right(int64_t a, uint64_t count) {
  return a >> (count < 64 ? count : 63);
}

static inline int64_t kt_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return kt_mul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t kt_mod(int64_t a, int64_t b) {
  return b == 0 ? 0 : kt_sub(a, kt_mul(kt_div(a, b), b));
}

static inline uint32_t kt_mix(uint32_t word) {
  word = (word ^ word >> 16) * 0x85ebca6bU;
  word = (word ^ word >> 13) * 0xc2b2ae35U;
  return word ^ word >> 16;
}

static inline int64_t kt_hash(uint64_t seed, uint64_t counter) {
  const uint32_t key = kt_mix((uint32_t)seed + 1);
  const uint32_t other = kt_mix(key + (uint32_t)(seed >> 32)) + (uint32_t)(counter >> 32);
  return kt_mix(kt_mix((uint32_t)counter ^ key) + other) >> 8;
}

static inline double kt_fmin(double a, double b) { return isnan(a) || a < b ? a : b; }
static inline double kt_fmax(double a, double b) { return isnan(a) || a > b ? a : b; }

static inline double kt_fmod(double a, double b) {
  const double rest = fmod(a, b);
  return copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

static inline double kt_fdiv(double a, double b) {
  const double rest = fmod(a, b);
  if (b == 0) return a / b;
  return copysign(round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)), a / b);
}

/* A float as an integer from -most - 1 to most. NaN gives zero. */
static inline int64_t kt_saturate(double x, int64_t most) {
  if (isnan(x)) return 0;
  return x >= (double)most ? most : x <= -(double)most - 1 ? -most - 1 : (int64_t)x;
}

/* To the nearest float with this many significant bits, whose normal numbers have exponents from
   1 - bias to top. */
static inline double kt_narrow(double x, int bits, int top, int bias) {
  if (x == 0 || !isfinite(x)) return x;
  const int last = (int)kt_max(ilogb(x), 1 - bias) - (bits - 1);
  x = ldexp(rint(ldexp(x, -last)), last);
  return fabs(x) < ldexp(1, top + 1) ? x : x * INFINITY;
}

static inline float kt_from_bf16(uint16_t bits) {
  const uint32_t wide = (uint32_t)bits << 16;
  float x;
  memcpy(&x, &wide, sizeof x);
  return x;
}

static inline float kt_from_f16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                     : exponent == 0 ? ldexpf((float)fraction, -24)
                                     : ldexpf((float)(fraction + 1024), exponent - 25);
  return bits >> 15 ? -size : size;
}

static inline float kt_from_f8e5m2(uint8_t bits) { return kt_from_f16((uint16_t)(bits << 8)); }

static inline float kt_from_f8e4m3(uint8_t bits) {
  return (bits & 127) == 127 ? NAN
                             : 256 * kt_from_f16((uint16_t)((bits & 128) << 8 | (bits & 127) << 7));
}

/* How a block kernel takes a float. */
static inline int64_t kt_bits(double x) {
  const float narrow = (float)x;
  uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  return bits;
}

/* An integer that orders as the float does. The zeros are equal, and NaN is the greatest. */
static inline int64_t kt_key_of(double x) {
  const int32_t bits = (int32_t)kt_bits((float)x + 0.0F);
  return isnan(x) ? INT32_MAX : bits < 0 ? bits ^ INT32_MAX : bits;
}

#endif
