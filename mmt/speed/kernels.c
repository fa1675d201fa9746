// CPU kernels, where torch would sweep memory many times for little arithmetic.
// Tensors are stored as `real`, and all arithmetic is in float32. kernels.py builds this file.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

#define FOR(i, count) for (long i = 0; i < (count); i++)
#define INLINE static inline __attribute__((always_inline))
enum { LANES = 16, BLOCK = 8 };
// A vector wider than the machine's own goes through memory, at several times the cost.
#if defined(__AVX512F__)
enum { NATIVE = 16 };
#elif defined(__AVX__)
enum { NATIVE = 8 };
#else
enum { NATIVE = 4 };
#endif
typedef float vector __attribute__((vector_size(4 * NATIVE), aligned(4)));
typedef union { float value; uint32_t bits; } word;

#ifdef BF16
typedef uint16_t real;
static inline float load(real x) { return (word){.bits = (uint32_t)x << 16}.value; }
static inline real store(float x) {
  uint32_t bits = (word){.value = x}.bits;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to nearest, ties to even
}
#else
typedef float real;
static inline float load(real x) { return x; }
static inline real store(float x) { return x; }
#endif

static inline long padded(long count) { return (count + LANES - 1) / LANES * LANES; }

// exp(x) for x <= 0, as 2^n times a Taylor series of the remainder. Unlike libm's it vectorises.
static inline float exp_below_zero(float x) {
  word shifted = {.value = x * 1.44269504f + 0x1.8p23f};  // its low bits are now n
  float n = shifted.value - 0x1.8p23f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
  float tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)));
  float power = (word){.bits = (shifted.bits + 127) << 23}.value;
  return x < -87 ? 0 : (1 + r * (1 + r * (0.5f + r * tail))) * power;
}

// ---- The output layer

// In float32: `packed` holds the matrix LANES words at a time, each block as (width, LANES).
void logits(long threads, long rows, long words, long width, const float *states,
            const float *packed, float *out) {
  enum { TALL = 6, ACROSS = LANES / NATIVE, PANEL = 256 };  // a panel fits the second cache
#pragma omp parallel for num_threads(threads)
  for (long left = 0; left < words; left += PANEL)
    for (long top = 0; top < rows; top += TALL) {
      const float *state[TALL];
      FOR(n, TALL) state[n] = states + (top + n < rows ? top + n : top) * width;
      for (long w = left; w < left + PANEL && w < words; w += LANES) {
        vector sums[TALL][ACROSS] = {0};
        const vector *lines = (const vector *)(packed + w * width);
        FOR(n, TALL) __builtin_prefetch(out + (top + n) * words + w + LANES - 1, 1);
#pragma GCC unroll 4
        FOR(d, width) FOR(n, TALL) FOR(h, ACROSS) sums[n][h] += state[n][d] * lines[d * ACROSS + h];
        vector tile[TALL][ACROSS];  // a copy, so that the sums stay in registers
        FOR(n, TALL) FOR(h, ACROSS) tile[n][h] = sums[n][h];
        for (long n = 0; n < TALL && top + n < rows; n++) {
          float *to = out + (top + n) * words + w;
          if (w + LANES <= words) memcpy(to, tile[n], sizeof tile[n]);
          else memcpy(to, tile[n], sizeof(float) * (words - w));
        }
      }
    }
}

// Each row of logits, with the bias added, becomes its softmax. `normalizers` gets the log-sums.
void softmax(long threads, long rows, long words, real *logits, const real *bias,
             float *normalizers) {
#pragma omp parallel num_threads(threads)
  {
    float *restrict values = malloc(sizeof(float) * words);
#pragma omp for
    FOR(r, rows) {
      real *restrict row = logits + r * words;
      float most = -INFINITY, sum = 0;
#pragma omp simd reduction(max : most)
      FOR(w, words) {
        values[w] = load(row[w]) + load(bias[w]);
        most = values[w] > most ? values[w] : most;
      }
#pragma omp simd reduction(+ : sum)
      FOR(w, words) sum += values[w] = exp_below_zero(values[w] - most);
      float scale = 1 / sum;
      FOR(w, words) row[w] = store(values[w] * scale);
      normalizers[r] = most + logf(sum);
    }
    free(values);
  }
}

// The log-probabilities and ids of each row's best words from `first` on, and that of `first - 1`.
void best_words(long threads, long rows, long words, long first, long count, const real *logits,
                float *values, int64_t *ids, float *ends) {
#pragma omp parallel for num_threads(threads)
  FOR(r, rows) {
    const real *row = logits + r * words;
    float *best = values + r * count, most = -INFINITY, sum = 0;
    int64_t *id = ids + r * count;
    FOR(i, count) best[i] = -INFINITY, id[i] = first;
    for (long start = first; start < words; start += 128) {
      long end = start + 128 < words ? start + 128 : words;
      int rivals = 0;  // most stretches have none, and counting them vectorises
      for (long w = start; w < end; w++) rivals += load(row[w]) > best[count - 1];
      for (long w = start, i; rivals && w < end; w++) {
        if (!(load(row[w]) > best[count - 1])) continue;
        for (i = count - 1; i && load(row[w]) > best[i - 1]; i--)
          best[i] = best[i - 1], id[i] = id[i - 1];
        best[i] = load(row[w]), id[i] = w;
      }
    }
    FOR(w, first) most = fmaxf(most, load(row[w]));
    most = fmaxf(most, best[0]);
#pragma omp simd reduction(+ : sum)
    FOR(w, words) sum += exp_below_zero(load(row[w]) - most);
    FOR(i, count) best[i] -= most + logf(sum);
    ends[r] = load(row[first - 1]) - (most + logf(sum));
  }
}

// ---- Dropout, the residual sum and layer normalisation

// `normal` gets the rows before weight and bias, and `scales` their inverse deviations.
void add_and_norm(long threads, long rows, long width, double boost, double epsilon,
                  const real *states, const real *change, const uint8_t *kept, const real *weight,
                  const real *bias, real *restrict out, real *restrict normal, float *scales) {
#pragma omp parallel for num_threads(threads)
  FOR(r, rows) {
    float sums[width], mean = 0, variance = 0, factor = boost;
    long at = r * width;
#pragma omp simd reduction(+ : mean)
    FOR(d, width) {
      sums[d] = load(states[at + d]) + load(change[at + d]) * kept[at + d] * factor;
      mean += sums[d];
    }
    mean /= width;
#pragma omp simd reduction(+ : variance)
    FOR(d, width) variance += (sums[d] - mean) * (sums[d] - mean);
    float scale = scales[r] = 1 / sqrtf(variance / width + (float)epsilon);
#pragma omp simd
    FOR(d, width) {
      float value = (sums[d] - mean) * scale;
      normal[at + d] = store(value);
      out[at + d] = store(value * load(weight[d]) + load(bias[d]));
    }
  }
}

// `d_affine` is (threads, 2, width) zeros: each thread's sums for the weight and the bias.
void add_and_norm_backward(long threads, long rows, long width, double boost, const real *d_out,
                           const real *normal, const float *scales, const uint8_t *kept,
                           const real *weight, real *restrict d_states, real *restrict d_change,
                           float *d_affine) {
#pragma omp parallel for num_threads(threads)
  FOR(thread, threads) {
    float *restrict d_weight = d_affine + 2 * thread * width, *restrict d_bias = d_weight + width;
    for (long r = rows * thread / threads; r < rows * (thread + 1) / threads; r++) {
      float d_normal[width], mean = 0, along = 0, scale = scales[r], factor = boost;
      long at = r * width;
#pragma omp simd reduction(+ : mean, along)
      FOR(d, width) {
        float upstream = load(d_out[at + d]), value = load(normal[at + d]);
        d_weight[d] += upstream * value, d_bias[d] += upstream;
        mean += d_normal[d] = upstream * load(weight[d]);
        along += d_normal[d] * value;
      }
      mean /= width, along /= width;
#pragma omp simd
      FOR(d, width) {
        float gradient = (d_normal[d] - mean - load(normal[at + d]) * along) * scale;
        d_states[at + d] = store(gradient);
        d_change[at + d] = store(gradient * kept[at + d] * factor);
      }
    }
  }
}

// ---- Attention. One head of one sentence fits the first cache, as zero-padded float32 matrices.
// Queries go LANES at a time, so a block of weights is (S, LANES) and its softmax needs no shuffle.

typedef struct { real *data; long sentence, head, position; } Heads;  // with its strides
typedef struct { long b, h, T, S, D; } Place;

INLINE void read_rows(float *restrict to, Heads from, Place at, long first, long count) {
  const real *rows = from.data + at.b * from.sentence + at.h * from.head + first * from.position;
  FOR(i, count) {
    __builtin_prefetch(rows + i * from.position + from.sentence);
#pragma omp simd
    FOR(d, at.D) to[i * padded(at.D) + d] = load(rows[i * from.position + d]);
  }
}

INLINE void write_rows(Heads to, const float *from, Place at, long first, long count) {
  real *rows = to.data + at.b * to.sentence + at.h * to.head + first * to.position;
  FOR(i, count) {
#pragma omp simd
    FOR(d, at.D) rows[i * to.position + d] = store(from[i * padded(at.D) + d]);
  }
}

INLINE void interleave(float *restrict to, const float *restrict from, long half) {
  FOR(i, half) to[2 * i] = from[i], to[2 * i + 1] = from[half + i];
}

// Four perfect shuffles transpose a matrix of sixteen rows.
INLINE void transpose(float *block, float *spare, long columns) {
  FOR(_, 2) interleave(spare, block, 8 * columns), interleave(block, spare, 8 * columns);
}

// out = a b, or out += a b, where a(i, k) lies at a[i * down + k * across].
INLINE void product(float *restrict out, int add, const float *a, long down, long across,
                    const float *b, long rows, long inner, long columns) {
  for (long i = 0; i < rows; i += BLOCK)
    for (long j = 0; j < columns; j += NATIVE) {
      vector sums[BLOCK];
      FOR(n, BLOCK) sums[n] = add ? *(vector *)(out + (i + n) * columns + j) : (vector){0};
      FOR(k, inner) {
        vector line = *(const vector *)(b + k * columns + j);
        FOR(n, BLOCK) sums[n] += a[(i + n) * down + k * across] * line;
      }
      FOR(n, BLOCK) *(vector *)(out + (i + n) * columns + j) = sums[n];
    }
}

// Query t of the block sees key s only where s <= t + ahead.
INLINE void softmax_over_keys(float *scores, const float *bias, long S, int ahead, float scale) {
  float most[LANES], sums[LANES];
  FOR(t, LANES) most[t] = -INFINITY, sums[t] = 0;
  FOR(s, S) {
    float *line = scores + s * LANES, shift = bias[s];
#pragma omp simd
    for (int t = 0; t < LANES; t++) {
      line[t] = (int)s > t + ahead ? -INFINITY : line[t] * scale + shift;
      most[t] = line[t] > most[t] ? line[t] : most[t];
    }
  }
  FOR(s, S) {
    float *line = scores + s * LANES;
#pragma omp simd
    FOR(t, LANES) sums[t] += line[t] = exp_below_zero(line[t] - most[t]);
  }
  for (long t = 0; t < LANES; t += NATIVE) {
    vector inverse = 1 / *(vector *)(sums + t);
    FOR(s, S) *(vector *)(scores + s * LANES + t) *= inverse;
  }
}

INLINE void attend_head(Place at, float *scratch, long causal, Heads queries, Heads keys,
                        Heads values, const float *bias, Heads out, float *weights) {
  long S = at.S, D = padded(at.D), size = padded(S) * D;
  float *k = scratch, *v = k + size, *block = v + size, *spare = block + size;
  read_rows(k, keys, at, 0, S), read_rows(v, values, at, 0, S);
  for (long first = 0; first < at.T; first += LANES, weights += padded(S) * LANES) {
    long count = at.T - first < LANES ? at.T - first : LANES;
    read_rows(block, queries, at, first, count), transpose(block, spare, D);
    product(weights, 0, k, D, 1, block, S, at.D, LANES);
    softmax_over_keys(weights, bias, S, causal ? first : S, 1 / sqrtf(at.D));
    product(spare, 0, weights, 1, LANES, v, count, S, D);
    write_rows(out, spare, at, first, count);
  }
}

INLINE void attend_head_backward(Place at, float *scratch, Heads d_out, Heads queries, Heads keys,
                                 Heads values, const float *weights, Heads d_queries, Heads d_keys,
                                 Heads d_values) {
  long S = at.S, D = padded(at.D), size = padded(S) * D;
  float *k = scratch, *v = k + size, *block = v + size, *spare = block + size;
  float *d_k = spare + size, *d_v = d_k + size, *d_scores = d_v + size, scale = 1 / sqrtf(at.D);
  read_rows(k, keys, at, 0, S), read_rows(v, values, at, 0, S);
  for (long first = 0; first < at.T; first += LANES, weights += padded(S) * LANES) {
    long count = at.T - first < LANES ? at.T - first : LANES;
    read_rows(block, d_out, at, first, count);
    product(d_v, first > 0, weights, LANES, 1, block, S, count, D);
    transpose(block, spare, D);
    product(d_scores, 0, v, D, 1, block, S, at.D, LANES);
    for (long t = 0, row = LANES / NATIVE; t < LANES; t += NATIVE) {
      vector *weight = (vector *)(weights + t), *gradient = (vector *)(d_scores + t), mean = {0};
      FOR(s, S) mean += weight[s * row] * gradient[s * row];
      FOR(s, S) gradient[s * row] = weight[s * row] * (gradient[s * row] - mean) * scale;
    }
    product(spare, 0, d_scores, 1, LANES, k, count, S, D);
    write_rows(d_queries, spare, at, first, count);
    read_rows(block, queries, at, first, count);
    product(d_k, first > 0, d_scores, LANES, 1, block, S, count, D);
  }
  write_rows(d_keys, d_k, at, 0, S), write_rows(d_values, d_v, at, 0, S);
}

// Tiny's heads are 32 wide, and a width known to the compiler is twice as fast.
#define EACH_HEAD(function, ...)                                                   \
  _Pragma("omp parallel num_threads(threads)") {                                   \
    float *scratch = calloc(7 * padded(S) * padded(D), sizeof(float));             \
    _Pragma("omp for") FOR(b, B) FOR(h, H) {                                       \
      float *own = weights + (b * H + h) * padded(S) * padded(T);                  \
      if (D == 32) function((Place){b, h, T, S, 32}, scratch, __VA_ARGS__);        \
      else function((Place){b, h, T, S, D}, scratch, __VA_ARGS__);                 \
    }                                                                              \
    free(scratch);                                                                 \
  }

void attend(long threads, long B, long H, long T, long S, long D, long causal, Heads queries,
            Heads keys, Heads values, const float *bias, Heads out, float *weights) {
  EACH_HEAD(attend_head, causal, queries, keys, values, bias + b * S, out, own)
}

void attend_backward(long threads, long B, long H, long T, long S, long D, Heads d_out,
                     Heads queries, Heads keys, Heads values, float *weights, Heads d_queries,
                     Heads d_keys, Heads d_values) {
  EACH_HEAD(attend_head_backward, d_out, queries, keys, values, own, d_queries, d_keys, d_values)
}

// One decoding step. `past` is (slots, 2, H, D) keys and values, and each row names T slots.
INLINE void attend_past_head(long H, long D, long T, const real *query, const real *past,
                             const int64_t *slots, real *out) {
  float weights[padded(T)], sums[D], most = -INFINITY, total = 0;
  FOR(t, padded(T)) weights[t] = -INFINITY;
  FOR(t, T) {
    const real *key = past + slots[t] * 2 * H * D;
    float score = 0;
#pragma omp simd reduction(+ : score)
    FOR(d, D) score += load(query[d]) * load(key[d]);
    weights[t] = score / sqrtf(D), most = weights[t] > most ? weights[t] : most;
  }
#pragma omp simd reduction(+ : total)
  FOR(t, padded(T)) total += weights[t] = exp_below_zero(weights[t] - most);
  FOR(d, D) sums[d] = 0;
  FOR(t, T) FOR(d, D) sums[d] += weights[t] * load(past[(slots[t] * 2 + 1) * H * D + d]);
  FOR(d, D) out[d] = store(sums[d] / total);
}

void attend_past(long threads, long B, long H, long D, long T, const real *queries,
                 const real *past, const int64_t *slots, real *out) {
#pragma omp parallel for num_threads(threads)
  FOR(b, B) FOR(h, H) {
    long at = (b * H + h) * D;
    if (D == 32) attend_past_head(H, 32, T, queries + at, past + h * D, slots + b * T, out + at);
    else attend_past_head(H, D, T, queries + at, past + h * D, slots + b * T, out + at);
  }
}

// ---- Products in bf16. oneDNN generates code for each new shape, and every batch has its own.

#if defined(BF16) && defined(__AVX512BF16__) && !defined(__AMX_BF16__)  // oneDNN can use AMX
#include <immintrin.h>

typedef struct { const real *data; long line, inner; } Lines;  // with its strides; one of them is 1
typedef uint32_t __attribute__((aligned(2), may_alias)) pair;  // neighbours along the inner axis
typedef struct { const real *bias; real *out; float *total; long columns; } Result;
enum { TALL = 6, WIDE = 64 };                  // a tile fills the registers
enum { BAND = 384, PANEL = 256, DEEP = 512 };  // a block of tiles fits the second cache

INLINE long least(long a, long b) { return a < b ? a : b; }

// `count` lines, as (depth / 2, room) pairs.
INLINE void pack(pair *restrict to, long room, Lines from, long first, long count, long start,
                 long depth) {
  const real *at = from.data + first * from.line + start * from.inner;
  if (from.line == 1) FOR(k, depth / 2) {
    const real *even = at + 2 * k * from.inner, *odd = even + from.inner;
    for (long j = 8 * from.inner; j < 8 * from.inner + count; j += 32)
      __builtin_prefetch(even + j, 0, 2), __builtin_prefetch(odd + j, 0, 2);
    FOR(j, count) to[k * room + j] = even[j] | (pair)odd[j] << 16;
  }
  else FOR(j, count) FOR(k, depth / 2) to[k * room + j] = *(pair *)(at + j * from.line + 2 * k);
  const real *last = at + (depth - 1) * from.inner;
  if (depth % 2) FOR(j, count) to[depth / 2 * room + j] = last[j * from.line];
}

// Up to TALL rows from `top`, by WIDE columns from `first`. Sums beyond the result are dropped.
INLINE void tile(Result to, long top, long rows, long first, const pair *left, long down,
                 long along, const pair *right, long pairs) {
  __m512 sums[TALL][WIDE / 16] = {0};
  const pair *row[TALL];
  long corner = top * to.columns + first;
  FOR(n, TALL) {
    row[n] = left + (n < rows ? n : 0) * down;
    if (to.out) FOR(h, 2) __builtin_prefetch(to.out + corner + n * to.columns + 32 * h, 1);
    else FOR(h, 4) __builtin_prefetch(to.total + corner + n * to.columns + 16 * h, 1);
  }
  FOR(k, pairs) FOR(n, TALL) FOR(h, WIDE / 16)
    sums[n][h] = _mm512_dpbf16_ps(sums[n][h], (__m512bh)_mm512_set1_epi32(row[n][k * along]),
                                  (__m512bh)_mm512_load_si512(right + k * WIDE + 16 * h));
  uint64_t used = ~0ull >> (WIDE - least(WIDE, to.columns - first));
#pragma GCC unroll 6
  FOR(n, TALL) if (n < rows) {
#pragma GCC unroll 4
    FOR(h, WIDE / 16) {
      __mmask16 mask = used >> 16 * h;
      long at = corner + n * to.columns + 16 * h;
      __m512 sum = sums[n][h];
      if (to.bias) {
        __m256i bias = _mm256_maskz_loadu_epi16(mask, to.bias + first + 16 * h);
        sum += (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bias), 16);
      }
      if (to.out) _mm256_mask_storeu_epi16(to.out + at, mask, (__m256i)_mm512_cvtneps_pbh(sum));
      else _mm512_mask_storeu_ps(to.total + at, mask,
                                 sum + _mm512_maskz_loadu_ps(mask, to.total + at));
    }
  }
}

// out = left right' + bias or, where `out` and `bias` are null, total += left right'.
void multiply(long threads, long rows, long columns, long inner, Lines left, Lines right,
              const real *bias, real *out, float *total) {
  long deep = out ? inner : DEEP, room = (deep + 1) / 2;
  int in_place = left.inner == 1 && (left.line | inner) % 2 == 0;  // it already lies in pairs
  long down = in_place ? left.line / 2 : 1, along = in_place ? 1 : BAND;
#pragma omp parallel for num_threads(threads)
  FOR(thread, threads) {
    pair *panel = aligned_alloc(64, room * (PANEL + BAND) * sizeof(pair));
    pair *band = panel + room * PANEL;
    for (long start = 0, end = rows * (thread + 1) / threads; start < inner; start += deep)
      for (long first = 0; first < columns; first += PANEL) {
        long depth = least(deep, inner - start), width = least(PANEL, columns - first);
        for (long j = 0; j < width; j += WIDE)
          pack(panel + j * room, WIDE, right, first + j, least(WIDE, width - j), start, depth);
        for (long top = rows * thread / threads; top < end; top += BAND) {
          long height = least(BAND, end - top);
          if (!in_place) pack(band, BAND, left, top, height, start, depth);
          const pair *from = in_place ? (pair *)(left.data + top * left.line + start) : band;
          for (long j = 0; j < width; j += WIDE)
            for (long i = 0; i < height; i += TALL)
              tile((Result){bias, out, total, columns}, top + i, height - i, first + j,
                   from + i * down, down, along, panel + j * room, (depth + 1) / 2);
        }
      }
    free(panel);
  }
}
#endif
