// Attention. One head of one sentence fits the first cache, as zero-padded float32 matrices.
// Queries go LANES at a time, so a block of weights is (S, LANES) and its softmax needs no shuffle.

enum { LANES = 16, BLOCK = 8 };
typedef struct { real *data; long sentence, head, position; } Heads;  // with its strides
typedef struct { long b, h, T, S, D; float scale; } Place;

INLINE long padded(long count) { return (count + LANES - 1) / LANES * LANES; }

INLINE void read_rows(float *restrict to, Heads from, Place at, long first, long rows) {
  const real *row = from.data + at.b * from.sentence + at.h * from.head + first * from.position;
  for (long i = 0; i < rows; i++, row += from.position) EACH_VECTOR(d, at.D, {
    __builtin_prefetch(row + from.sentence + d, 0, 2);
    *(vector *)(to + i * padded(at.D) + d) = read_reals(row + d, count);
  });
}

INLINE void write_rows(Heads to, const float *from, Place at, long first, long rows) {
  real *row = to.data + at.b * to.sentence + at.h * to.head + first * to.position;
  for (long i = 0; i < rows; i++, row += to.position) EACH_VECTOR(d, at.D, {
    __builtin_prefetch(row + to.sentence + d, 1, 2);
    write_reals(row + d, *(vector *)(from + i * padded(at.D) + d), count);
  });
}

// (LANES, columns) to (columns, LANES).
static void turn(float *restrict to, const float *restrict from, long columns) {
  BY(t, LANES, NATIVE)
    BY(d, columns, NATIVE) {
      vector square[NATIVE];
      UNROLLED(n, NATIVE) square[n] = *(vector *)(from + (t + n) * columns + d);
      transpose(square);
      UNROLLED(n, NATIVE) *(vector *)(to + (d + n) * LANES + t) = square[n];
    }
}

// out = a b, or out += a b, where a(i, k) lies at a[i * down + k * across].
INLINE void product(float *restrict out, int add, const float *a, long down, long across,
                    const float *b, long rows, long inner, long columns) {
  BY(i, rows, BLOCK)
    BY(j, columns, NATIVE) {
      vector sums[BLOCK];
      UNROLLED(n, BLOCK) sums[n] = add ? *(vector *)(out + (i + n) * columns + j) : (vector){0};
      FOR(k, inner) {
        vector line = *(const vector *)(b + k * columns + j);
        UNROLLED(n, BLOCK) sums[n] += a[(i + n) * down + k * across] * line;
      }
      UNROLLED(n, BLOCK) *(vector *)(out + (i + n) * columns + j) = sums[n];
    }
}

// Query t of the block sees key s only where s <= t + ahead.
static void softmax_over_keys(float *scores, const float *bias, long S, long ahead, float scale) {
  for (long t = 0, row = LANES / NATIVE; t < LANES; t += NATIVE) {
    vector *line = (vector *)(scores + t), most = spread(-INFINITY), sums = {0};
    FOR(s, S) {
      bits hidden = (bits)(ORDER.all + (uint32_t)(t + ahead) < (uint32_t)s);
      line[s * row] = choose(hidden, spread(-INFINITY), line[s * row] * scale + bias[s]);
      most = larger(most, line[s * row]);
    }
    FOR(s, S) sums += line[s * row] = exp_below_zero(line[s * row] - most);
    vector inverse = 1 / sums;
    FOR(s, S) line[s * row] *= inverse;
  }
}

INLINE void attend_head(Place at, float *scratch, long causal, Heads queries, Heads keys,
                        Heads values, const float *bias, Heads out, float *weights) {
  long S = at.S, D = padded(at.D), size = padded(S) * D;
  float *k = scratch, *v = k + size, *block = v + size, *spare = block + size;
  read_rows(k, keys, at, 0, S), read_rows(v, values, at, 0, S);
  for (long first = 0; first < at.T; first += LANES, weights += padded(S) * LANES) {
    long count = least(LANES, at.T - first);
    read_rows(block, queries, at, first, count), turn(spare, block, D);
    product(weights, 0, k, D, 1, spare, S, at.D, LANES);
    softmax_over_keys(weights, bias, S, causal ? first : S, at.scale);
    product(spare, 0, weights, 1, LANES, v, count, S, D);
    write_rows(out, spare, at, first, count);
  }
}

INLINE void attend_head_backward(Place at, float *scratch, Heads d_out, Heads queries, Heads keys,
                                 Heads values, const float *weights, Heads d_queries, Heads d_keys,
                                 Heads d_values) {
  long S = at.S, D = padded(at.D), size = padded(S) * D;
  float *k = scratch, *v = k + size, *block = v + size, *spare = block + size;
  float *d_k = spare + size, *d_v = d_k + size, *d_scores = d_v + size;
  read_rows(k, keys, at, 0, S), read_rows(v, values, at, 0, S);
  for (long first = 0; first < at.T; first += LANES, weights += padded(S) * LANES) {
    long count = least(LANES, at.T - first);
    FOR(s, S) __builtin_prefetch(weights + (padded(at.T) * padded(S)) + s * LANES);
    read_rows(block, d_out, at, first, count), turn(spare, block, D);
    product(d_v, first > 0, weights, LANES, 1, block, S, count, D);
    product(d_scores, 0, v, D, 1, spare, S, at.D, LANES);
    for (long t = 0, row = LANES / NATIVE; t < LANES; t += NATIVE) {
      vector *weight = (vector *)(weights + t), *gradient = (vector *)(d_scores + t), mean = {0};
      FOR(s, S) mean += weight[s * row] * gradient[s * row];
      FOR(s, S) gradient[s * row] = weight[s * row] * (gradient[s * row] - mean) * at.scale;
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
    long bytes = 7 * padded(S) * padded(D) * sizeof(float);                        \
    float *scratch = memset(aligned_alloc(64, bytes), 0, bytes);                   \
    _Pragma("omp for") FOR(b, B) FOR(h, H) {                                       \
      float *own = weights + (b * H + h) * padded(S) * padded(T);                  \
      if (D == 32) function((Place){b, h, T, S, 32, scale}, scratch, __VA_ARGS__); \
      else function((Place){b, h, T, S, D, scale}, scratch, __VA_ARGS__);          \
    }                                                                              \
    free(scratch);                                                                 \
  }

void attend(long threads, long B, long H, long T, long S, long D, double scale, long causal,
            Heads queries, Heads keys, Heads values, const float *bias, Heads out, float *weights) {
  EACH_HEAD(attend_head, causal, queries, keys, values, bias + b * S, out, own)
}

void attend_backward(long threads, long B, long H, long T, long S, long D, double scale,
                     Heads d_out, Heads queries, Heads keys, Heads values, float *weights,
                     Heads d_queries, Heads d_keys, Heads d_values) {
  EACH_HEAD(attend_head_backward, d_out, queries, keys, values, own, d_queries, d_keys, d_values)
}

// One decoding step. `past` is (slots, 2, H, D) keys and values, and each row names T slots.
INLINE void attend_past_head(long H, long D, long T, const real *query, const real *past,
                             const int64_t *slots, real *out) {
  vector weights[T / NATIVE + 1], most = spread(-INFINITY), sums = {0};
  EACH_VECTOR(first, T, {
    vector terms[NATIVE], scores = {0};  // turned, their sums are one vector
    long steps = count;
    UNROLLED(t, NATIVE) {
      const real *key = past + slots[first + least(t, steps - 1)] * 2 * H * D;
      terms[t] = (vector){0};
      EACH_VECTOR(d, D, terms[t] += read_reals(query + d, count) * read_reals(key + d, count));
    }
    transpose(terms);
    UNROLLED(n, NATIVE) scores += terms[n];
    weights[first / NATIVE] = first_of(scores * (1 / sqrtf(D)), count, -INFINITY);
    most = larger(most, weights[first / NATIVE]);
  });
  float largest = most_of(most);
  FOR(i, (T + NATIVE - 1) / NATIVE) sums += weights[i] = exp_below_zero(weights[i] - largest);
  float scale = 1 / sum_of(sums);
  EACH_VECTOR(d, D, {
    vector mixed = {0};
    FOR(t, T) {
      const real *value = past + (slots[t] * 2 + 1) * H * D;
      mixed += ((float *)weights)[t] * read_reals(value + d, count);
    }
    write_reals(out + d, mixed * scale, count);
  });
}

void attend_past(long threads, long B, long H, long D, long T, const real *queries,
                 const real *past, const int64_t *slots, real *out) {
#pragma omp parallel for num_threads(threads)
  FOR(b, B) FOR(h, H) {
    long at = (b * H + h) * D;
    const int64_t *own = slots + b * T, *next = slots + least(b + 2, B - 1) * T;
    FOR(t, T) if (next[t] != own[t])  // a beam shares most of its past
      BY(d, 2 * D, CACHED)
        __builtin_prefetch(past + (next[t] * H + h) * 2 * D + d, 0, 2);
    if (D == 32) attend_past_head(H, 32, T, queries + at, past + h * D, own, out + at);
    else attend_past_head(H, D, T, queries + at, past + h * D, own, out + at);
  }
}
