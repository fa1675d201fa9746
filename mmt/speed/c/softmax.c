// What training and search take from each row of logits.

// With the bias added, if there is one. Lanes past the row's end have no probability.
INLINE vector logits_at(const real *row, const real *bias, long at, long count) {
  vector x = read_reals(row + at, count);
  if (bias) x += read_reals(bias + at, count);
  return first_of(x, count, -INFINITY);
}

INLINE float largest_logit(const real *row, const real *bias, long words) {
  vector most = spread(-INFINITY);
  EACH_VECTOR(w, words, most = larger(most, logits_at(row, bias, w, count)));
  return most_of(most);
}

// Each row becomes its softmax, and `normalizers` gets the log-sums.
void softmax(long threads, long rows, long words, real *logits, const real *bias,
             float *normalizers) {
#pragma omp parallel for num_threads(threads)
  FOR(r, rows) {
    real *row = logits + r * words;
    float most = largest_logit(row, bias, words);
    vector sums = {0};
    EACH_VECTOR(w, words, {
      __builtin_prefetch(row + words + w, 1, 2);
      vector power = exp_below_zero(logits_at(row, bias, w, count) - most);
      sums += power, write_reals(row + w, power, count);
    });
    float sum = sum_of(sums), scale = 1 / sum;
    EACH_VECTOR(w, words, write_reals(row + w, read_reals(row + w, count) * scale, count));
    normalizers[r] = most + logf(sum);
  }
}

// Into a list that is sorted from the best down.
INLINE void insert(float *best, int64_t *ids, long size, float value, long id) {
  long i = size - 1;
  if (!(value > best[i])) return;
  for (; i && value > best[i - 1]; i--) best[i] = best[i - 1], ids[i] = ids[i - 1];
  best[i] = value, ids[i] = id;
}

// The log-probabilities and ids of each row's best words from `first` on, and that of `first - 1`.
void best_words(long threads, long rows, long words, long first, long size, const real *logits,
                float *values, int64_t *ids, float *ends) {
#pragma omp parallel for num_threads(threads)
  FOR(r, rows) {
    const real *row = logits + r * words;
    float *best = values + r * size, most = largest_logit(row, NULL, words);
    FOR(i, size) best[i] = -INFINITY, ids[r * size + i] = first;
    vector sums = {0};
    EACH_VECTOR(w, words, {
      __builtin_prefetch(row + words + w, 0, 2);
      vector x = logits_at(row, NULL, w, count);
      sums += exp_below_zero(x - most);
      if (any_of((bits)(x > best[size - 1])))
        FOR(i, count) if (w + i >= first) insert(best, ids + r * size, size, x[i], w + i);
    });
    float normalizer = most + logf(sum_of(sums));
    FOR(i, size) best[i] -= normalizer;
    ends[r] = read_reals(row + first - 1, 1)[0] - normalizer;
  }
}
