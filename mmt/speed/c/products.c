// Matrix products. oneDNN generates code for each new shape, and every batch has its own.

// total += the sum of a matrix's rows, each times its weight if there are weights.
void add_rows(long threads, long rows, long columns, const real *matrix, const float *weights,
              float *total) {
#pragma omp parallel for num_threads(threads)
  BY(first, columns, 4096)
    BY(top, rows, 8) EACH_VECTOR(j, least(4096, columns - first), {
      vector sum = {0};
      for (long r = top; r < least(rows, top + 8); r++) {
        const real *at = matrix + r * columns + first + j;
        __builtin_prefetch(at + 256);
        sum += read_reals(at, count) * (weights ? weights[r] : 1);
      }
      add_floats(total + first + j, sum, count);
    });
}

// A `unit` is what one lane multiplies at once: a float, or two neighbours along the inner axis.
#if defined(BF16) && defined(__AVX512BF16__) && !defined(__AMX_BF16__)  // oneDNN can use AMX
#define IN_UNIT 2
typedef uint32_t __attribute__((aligned(2), may_alias)) unit;
INLINE unit joined(const real *at, long inner) { return at[0] | (unit)at[inner] << 16; }
INLINE vector multiplied(vector sum, unit left, vector right) {
  return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(left), (__m512bh)right);
}
#elif !defined(BF16) && defined(__AVX2__) && defined(__FMA__)
#define IN_UNIT 1
typedef float unit;
INLINE unit joined(const real *at, long inner) { return *at; }
INLINE vector multiplied(vector sum, unit left, vector right) { return sum + left * right; }
#endif

#ifdef IN_UNIT
typedef struct { const real *data; long line, inner; } Lines;  // with its strides; one of them is 1
typedef struct { const real *bias; real *out; float *total; long columns; } Result;
typedef struct { long start, end; } Span;
enum { TALL = 6, ACROSS = NATIVE / 4, WIDE = ACROSS * NATIVE };  // a tile fills the registers
#ifdef __AVX512F__  // a block fits the second cache
enum { BAND = 384, PANEL = 256, DEEP = 256 * IN_UNIT, FETCHES = 0 };
#define EACH_TILE(i, rows, j, columns) BY(j, columns, WIDE) BY(i, rows, TALL)
#define EACH_UNIT(k, units) FOR(k, units)
#else  // caches are smaller, so blocks are too, and each tile fetches a part of the next
enum { BAND = 24, PANEL = 256, DEEP = 128, FETCHES = 1 };
#define EACH_TILE(i, rows, j, columns) BY(i, rows, TALL) BY(j, columns, WIDE)
#define EACH_UNIT(k, units) _Pragma("GCC unroll 4") FOR(k, units)  // or its pointers spill
#endif

// `lines` of them, as (depth / IN_UNIT, room) units.
static void pack(unit *restrict to, long room, Lines from, long first, long lines, long start,
                 long depth) {
  const real *at = from.data + first * from.line + start * from.inner;
  long units = depth / IN_UNIT, whole = units / NATIVE * NATIVE;
  if (from.line == 1) FOR(k, units) {
    const real *row = at + IN_UNIT * k * from.inner;
    for (long j = 8 * from.inner; j < 8 * from.inner + lines; j += CACHED)
      UNROLLED(n, IN_UNIT) __builtin_prefetch(row + n * from.inner + j, 0, 2);
    VECTORISED(j, lines) to[k * room + j] = joined(row + j, from.inner);
  }
  else BY(j, lines, NATIVE) {
    BY(k, whole, NATIVE) {
      vector square[NATIVE];
      UNROLLED(n, NATIVE) {
        const real *part = at + least(j + n, lines - 1) * from.line + IN_UNIT * k;
        square[n] = *(vector *)part, __builtin_prefetch(part + NATIVE * from.line, 0, 2);
      }
      transpose(square);
      UNROLLED(n, NATIVE) *(vector *)(to + (k + n) * room + j) = square[n];
    }
    for (long k = whole; k < units; k++)
      FOR(n, least(NATIVE, lines - j))
        to[k * room + j + n] = joined(at + (j + n) * from.line + IN_UNIT * k, 1);
  }
  const real *last = at + (depth - 1) * from.inner;
  if (depth % IN_UNIT) FOR(j, lines) to[units * room + j] = last[j * from.line];
}

// Asks the second cache for one of `parts` of what `pack` would read.
INLINE void fetch(Lines from, Span lines, Span inner, long part, long parts) {
  const real *at = from.data + lines.start * from.line + inner.start * from.inner;
  long count = lines.end - lines.start, depth = inner.end - inner.start;
  long runs = from.line == 1 ? depth : count, length = from.line == 1 ? count : depth;
  for (long run = part; run < runs; run += parts)
    BY(j, length + CACHED - 1, CACHED)
      __builtin_prefetch(at + run * from.line * from.inner + j, 0, 2);
}

INLINE void finish(Result to, long row, long column, vector sum, long count) {
  if (to.bias) sum += read_reals(to.bias + column, count);
  if (to.out) write_reals(to.out + row * to.columns + column, sum, count);
  else add_floats(to.total + row * to.columns + column, sum, count);
}

// Up to TALL rows from `top`, by up to WIDE columns from `first`. Sums beyond them are dropped.
INLINE void tile(Result to, long top, long rows, long first, long columns, const unit *left,
                 long down, long along, const unit *right, long units) {
  vector sums[TALL][ACROSS] = {0};
  const unit *row[TALL];
  UNROLLED(n, TALL) {
    long at = (top + n) * to.columns + first;
    row[n] = left + (n < rows ? n : 0) * down;
    if (to.out) UNROLLED(h, WIDE / CACHED) __builtin_prefetch(to.out + at + CACHED * h, 1);
    else UNROLLED(h, WIDE / 16) __builtin_prefetch(to.total + at + 16 * h, 1);
  }
  EACH_UNIT(k, units) UNROLLED(n, TALL) UNROLLED(h, ACROSS)
    sums[n][h] = multiplied(sums[n][h], row[n][k * along], ((vector *)right)[k * ACROSS + h]);
  if (rows >= TALL && columns >= WIDE) {
    UNROLLED(n, TALL) UNROLLED(h, ACROSS)
      finish(to, top + n, first + h * NATIVE, sums[n][h], NATIVE);
    return;
  }
  vector edge[TALL][ACROSS];  // a copy, so that the sums stay in registers
  UNROLLED(n, TALL) UNROLLED(h, ACROSS) edge[n][h] = sums[n][h];
  FOR(n, least(rows, TALL)) EACH_VECTOR(j, least(columns, WIDE), {
    finish(to, top + n, first + j, edge[n][j / NATIVE], count);
  });
}

static void multiply_part(Span rows, Span columns, long inner, Lines left, Lines right, Result to) {
  long deep = to.out && IN_UNIT > 1 ? inner : least(DEEP, inner);  // bf16 is rounded only once
  long room = (deep + IN_UNIT - 1) / IN_UNIT;
  int in_place = left.inner == 1 && (left.line | inner) % IN_UNIT == 0;  // it already lies in units
  long down = in_place ? left.line / IN_UNIT : 1, along = in_place ? 1 : BAND;
  unit *panel = aligned_alloc(64, room * (PANEL + BAND) * sizeof(unit));
  unit *band = panel + room * PANEL;
  BY(start, inner, deep) {
    long depth = least(deep, inner - start);
    for (long first = columns.start; first < columns.end; first += PANEL) {
      long width = least(PANEL, columns.end - first);
      BY(j, width, WIDE)
        pack(panel + j * room, WIDE, right, first + j, least(WIDE, width - j), start, depth);
      for (long top = rows.start; top < rows.end; top += BAND) {
        long height = least(BAND, rows.end - top);
        if (!in_place) pack(band, BAND, left, top, height, start, depth);
        const unit *from = in_place ? (unit *)(left.data + top * left.line + start) : band;
        long part = 0, parts = (height + TALL - 1) / TALL * ((width + WIDE - 1) / WIDE);
        EACH_TILE(i, height, j, width) {
          if (FETCHES && top + BAND < rows.end)
            fetch(left, (Span){top + BAND, least(top + 2 * BAND, rows.end)},
                  (Span){start, start + depth}, part++, parts);
          else if (FETCHES && first + PANEL >= columns.end)
            fetch(right, (Span){columns.start, columns.start + width},
                  (Span){start + deep, least(start + 2 * deep, inner)}, part++, parts);
          tile(to, top + i, height - i, first + j, width - j, from + i * down, down, along,
               panel + j * room, (depth + IN_UNIT - 1) / IN_UNIT);
        }
      }
    }
    if (to.out) to = (Result){.total = (float *)to.out, .columns = to.columns};
  }
  free(panel);
}

// out = left right' + bias or, where `out` and `bias` are null, total += left right'.
void multiply(long threads, long rows, long columns, long inner, Lines left, Lines right,
              const real *bias, real *out, float *total) {
  int by_columns = columns > rows && columns >= threads * WIDE;  // each packs only its own
  long size = by_columns ? columns : rows, step = by_columns ? WIDE : TALL;
  long share = (size + threads * step - 1) / (threads * step) * step;
#pragma omp parallel for num_threads(threads)
  FOR(thread, threads) {
    Span spans[] = {{0, rows}, {0, columns}}, *shared = spans + by_columns;
    *shared = (Span){share * thread, least(size, share * (thread + 1))};
    if (shared->start < size)
      multiply_part(spans[0], spans[1], inner, left, right, (Result){bias, out, total, columns});
  }
}
#endif
