// AdamW's step, which also clears the gradient and refreshes the working copy, in one sweep.

void adamw(long threads, long size, double step, double divisor, double rate, double beta1,
           double beta2, double decay, double epsilon, float *weights, float *gradient,
           float *mean, float *square, real *working) {
  float pace = rate / (1 - pow(beta1, step)), unbias = 1 / sqrt(1 - pow(beta2, step));
  float shrink = 1 - rate * decay, scale = 1 / divisor, gain1 = 1 - beta1, gain2 = 1 - beta2;
#pragma omp parallel for num_threads(threads)
  BY(start, size, 4096) EACH_VECTOR(j, least(4096, size - start), {
    long i = start + j;
    __builtin_prefetch(weights + i + 256, 1), __builtin_prefetch(gradient + i + 256);
    __builtin_prefetch(mean + i + 256, 1), __builtin_prefetch(square + i + 256, 1);
    __builtin_prefetch(working + i + 256, 1);
    vector g = read_floats(gradient + i, count), m = read_floats(mean + i, count), root;
    // Most rows of an embedding have no gradient, and need no writing.
    if (any_of((bits)(g != 0))) write_floats(gradient + i, spread(0), count);
    g *= scale, m += gain1 * (g - m);
    vector v = (float)beta2 * read_floats(square + i, count) + gain2 * g * g;
    VECTORISED(n, NATIVE) root[n] = sqrtf(v[n]);
    vector w = shrink * read_floats(weights + i, count);
    w -= pace * m / (root * unbias + (float)epsilon);
    write_floats(mean + i, m, count), write_floats(square + i, v, count);
    write_floats(weights + i, w, count), write_reals(working + i, w, count);
  });
}
