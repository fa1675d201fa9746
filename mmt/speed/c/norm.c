// Dropout, the residual sum and layer normalisation.

// `dropout_scale` where a value is kept, and 0 where it is dropped. Without a mask all are kept.
INLINE vector factors(const uint8_t *kept, long at, long count, float dropout_scale) {
  VECTOR_OF(uint8_t) bytes = {0};
  if (!kept) return spread(dropout_scale);
  memcpy(&bytes, kept + at, count);
#if defined(__AVX512F__)
  bits ones = (bits)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(__AVX2__)
  bits ones = (bits)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
#else
  bits ones = __builtin_convertvector(bytes, bits);
#endif
  return choose(-ones, spread(dropout_scale), spread(0));
}

// `normal` gets the rows before weight and bias, and `scales` their inverse deviations.
void add_and_norm(long threads, long rows, long width, double dropout_scale, double epsilon,
                  const real *states, const real *change, const uint8_t *kept, const real *weight,
                  const real *bias, real *out, real *normal, float *scales) {
#pragma omp parallel for num_threads(threads)
  FOR(r, rows) {
    vector row[width / NATIVE + 1], sums = {0}, squares = {0};
    long at = r * width;
    EACH_VECTOR(d, width, {
      vector added =
          read_reals(change + at + d, count) * factors(kept, at + d, count, dropout_scale);
      sums += row[d / NATIVE] = read_reals(states + at + d, count) + added;
    });
    float mean = sum_of(sums) / width;
    EACH_VECTOR(d, width, {
      vector centred = row[d / NATIVE] = first_of(row[d / NATIVE] - mean, count, 0);
      squares += centred * centred;
    });
    float scale = scales[r] = 1 / sqrtf(sum_of(squares) / width + (float)epsilon);
    EACH_VECTOR(d, width, {
      vector value = row[d / NATIVE] * scale;
      write_reals(normal + at + d, value, count);
      value = value * read_reals(weight + d, count) + read_reals(bias + d, count);
      write_reals(out + at + d, value, count);
    });
  }
}

// `d_affine` is (threads, 2, width) zeros: each thread's sums for the weight and the bias.
void add_and_norm_backward(long threads, long rows, long width, double dropout_scale,
                           const real *d_out,
                           const real *normal, const float *scales, const uint8_t *kept,
                           const real *weight, real *d_states, real *d_change, float *d_affine) {
#pragma omp parallel for num_threads(threads)
  FOR(thread, threads) {
    float *d_weight = d_affine + 2 * thread * width, *d_bias = d_weight + width;
    for (long r = rows * thread / threads; r < rows * (thread + 1) / threads; r++) {
      vector d_normal[width / NATIVE + 1], sums = {0}, products = {0};
      long at = r * width;
      EACH_VECTOR(d, width, {
        vector upstream = read_reals(d_out + at + d, count);
        vector value = read_reals(normal + at + d, count);
        add_floats(d_weight + d, upstream * value, count), add_floats(d_bias + d, upstream, count);
        sums += d_normal[d / NATIVE] = upstream * read_reals(weight + d, count);
        products += d_normal[d / NATIVE] * value;
      });
      float mean = sum_of(sums) / width, along = sum_of(products) / width, scale = scales[r];
      EACH_VECTOR(d, width, {
        vector gradient = d_normal[d / NATIVE] - mean - read_reals(normal + at + d, count) * along;
        gradient *= scale;
        write_reals(d_states + at + d, gradient, count);
        write_reals(d_change + at + d,
                    gradient * factors(kept, at + d, count, dropout_scale), count);
      });
    }
  }
}
