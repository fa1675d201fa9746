// The machine's own vectors of floats. A wider one would go through memory, far more slowly.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

#if defined(__AVX512F__)
enum { NATIVE = 16 };
#elif defined(__AVX__)
enum { NATIVE = 8 };
#else
enum { NATIVE = 4 };
#endif

#define FOR(i, count) for (long i = 0; i < (count); i++)
#define BY(i, count, step) for (long i = 0; i < (count); i += (step))
#define UNROLLED(i, count) _Pragma("GCC unroll 24") FOR(i, count)
#define VECTORISED(i, count) _Pragma("omp simd") FOR(i, count)
#define INLINE static inline __attribute__((always_inline))
#define VECTOR_OF(type) type __attribute__((vector_size(sizeof(type) * NATIVE), aligned(1)))
typedef VECTOR_OF(float) vector;
typedef VECTOR_OF(uint32_t) bits;

// Runs its body for each vector's worth of `length`. All but the last have a constant `count`.
#define EACH_VECTOR(at, length, ...)                                      \
  do {                                                                    \
    long at = 0, count = NATIVE;                                          \
    for (; at + NATIVE <= (length); at += NATIVE) { __VA_ARGS__; }        \
    if ((count = (length) - at)) { __VA_ARGS__; }                         \
  } while (0)

static const union { uint32_t each[16]; bits all; } ORDER = {
  {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE vector spread(float x) { return x - (vector){0}; }
INLINE vector choose(bits mask, vector yes, vector no) {
  return (vector)(mask & (bits)yes | ~mask & (bits)no);
}
INLINE vector first_of(vector x, long count, float rest) {
  return count == NATIVE ? x : choose((bits)(ORDER.all < (uint32_t)count), x, spread(rest));
}

// Lanes of `a` are numbered first, and then those of `b`.
INLINE vector shuffle(vector a, vector b, bits lanes) {
#ifdef __clang__
  vector out;
  FOR(i, NATIVE) out[i] = lanes[i] < NATIVE ? a[lanes[i]] : b[lanes[i] - NATIVE];
  return out;
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

#if defined(__AVX512F__)
INLINE vector larger(vector a, vector b) { return _mm512_max_ps(a, b); }
INLINE int any_of(bits mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
#elif defined(__AVX2__)
INLINE vector larger(vector a, vector b) { return _mm256_max_ps(a, b); }
INLINE int any_of(bits mask) { return _mm256_movemask_ps((vector)mask); }
#else
INLINE vector larger(vector a, vector b) { return choose((bits)(a > b), a, b); }
INLINE int any_of(bits mask) {
  uint32_t found = 0;
  FOR(i, NATIVE) found |= mask[i];
  return found != 0;
}
#endif

#define HALVING(step) _Pragma("GCC unroll 4") for (uint32_t step = NATIVE / 2; step; step /= 2)

INLINE float sum_of(vector x) {
  HALVING(step) x += shuffle(x, x, ORDER.all ^ step);
  return x[0];
}

INLINE float most_of(vector x) {
  HALVING(step) x = larger(x, shuffle(x, x, ORDER.all ^ step));
  return x[0];
}

INLINE void transpose(vector square[NATIVE]) {
  HALVING(_) {  // perfect shuffles
    vector next[NATIVE];
    bits low = ORDER.all / 2 + ORDER.all % 2 * NATIVE, high = low + NATIVE / 2;
    UNROLLED(i, NATIVE / 2) {
      next[2 * i] = shuffle(square[i], square[i + NATIVE / 2], low);
      next[2 * i + 1] = shuffle(square[i], square[i + NATIVE / 2], high);
    }
    UNROLLED(i, NATIVE) square[i] = next[i];
  }
}

// exp(x) for x <= 0, as 2^n times a Taylor series of the remainder.
INLINE vector exp_below_zero(vector x) {
  vector shifted = x * 1.44269504f + 0x1.8p23f;  // its low bits are now n
  vector n = shifted - 0x1.8p23f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
  vector tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)));
  vector power = (vector)(((bits)shifted + 127) << 23);
  return choose((bits)(x < -87), spread(0), (1 + r * (1 + r * (0.5f + r * tail))) * power);
}

// Whole vectors are one move. Lanes past `count` read as zero, and are not written.
INLINE vector read_floats(const float *from, long count) {
  vector x = {0};
  return count == NATIVE ? *(vector *)from : (memcpy(&x, from, count * sizeof *from), x);
}

INLINE void write_floats(float *to, vector x, long count) {
  if (count == NATIVE) *(vector *)to = x;
  else memcpy(to, &x, count * sizeof *to);
}

INLINE void add_floats(float *to, vector x, long count) {
  write_floats(to, read_floats(to, count) + x, count);
}

#ifdef BF16
typedef uint16_t real;
typedef VECTOR_OF(real) reals;

INLINE vector read_reals(const real *from, long count) {
  reals x = {0};
  if (count == NATIVE) x = *(reals *)from;
  else memcpy(&x, from, count * sizeof *from);
#ifdef __AVX512F__
  return (vector)((bits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#else
  return (vector)(__builtin_convertvector(x, bits) << 16);
#endif
}

INLINE void write_reals(real *to, vector x, long count) {  // to nearest, ties to even
#ifdef __AVX512BF16__
  reals rounded = (reals)_mm512_cvtneps_pbh(x);
#else
  reals rounded = __builtin_convertvector(((bits)x + 0x7fff + ((bits)x >> 16 & 1)) >> 16, reals);
#endif
  if (count == NATIVE) *(reals *)to = rounded;
  else memcpy(to, &rounded, count * sizeof *to);
}
#else
typedef float real;
#define read_reals read_floats
#define write_reals write_floats
#endif

enum { CACHED = 64 / sizeof(real) };  // to a line of the cache
