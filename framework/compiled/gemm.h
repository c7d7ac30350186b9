// Small matrix products in registers, for rows of WIDTH floats, which is set when compiling.

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__) && WIDTH % 32 == 0
#define LANES 16
#elif defined(__AVX__) && WIDTH % 8 == 0
#define LANES 8
#else
#define LANES 4
#endif
#define VECTORS (WIDTH / LANES)

// A block of ROWS × COLUMNS vectors, with its operands, fits in the registers: 32 with AVX-512, and else 16.
#if LANES == 16
#define COLUMNS (VECTORS % 4 == 0 ? 4 : 2)
#define ROWS (COLUMNS == 4 ? 6 : 8)
#else
#define COLUMNS (VECTORS % 2 == 0 ? 2 : VECTORS % 3 == 0 ? 3 : 1)
#define ROWS (COLUMNS == 2 ? 6 : COLUMNS == 3 ? 4 : 8)
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef struct { Vector at[VECTORS]; } Row;

// Any matrix: entry (i, j) is values[i * down + j * across].
typedef struct { const float *values; int64_t down, across; } Matrix;

static const Row ZERO;

INLINE void fetch(const Row *row) {
    UNROLLED for (size_t byte = 0; byte < sizeof(Row); byte += 64) __builtin_prefetch((const char *)row + byte, 0, 2);
}

INLINE void copy(int64_t count, const Row *from, int64_t from_step, Row *to, int64_t to_step) {
    for (int64_t i = 0; i < count; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) to[i * to_step].at[j] = from[i * from_step].at[j];
}

INLINE Matrix as_matrix(const Row *rows) { return (Matrix){(const float *)rows, WIDTH, 1}; }
INLINE Matrix transposed(Matrix matrix) { return (Matrix){matrix.values, matrix.across, matrix.down}; }

INLINE void block(int rows, int column, int64_t depth, Matrix left, const Row *right, const Row *start, int64_t step,
                  Row *out) {
    Vector sums[ROWS][COLUMNS] = {0};
    for (int64_t k = 0; k < depth; k++)
        UNROLLED for (int i = 0; i < rows; i++) {
            float entry = left.values[i * left.down + k * left.across];
            UNROLLED for (int j = 0; j < COLUMNS; j++) sums[i][j] += entry * right[k].at[column + j];
        }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < COLUMNS; j++) out[i].at[column + j] = start[i * step].at[column + j] + sums[i][j];
}

// Rows to ask for during a product. Asked for all at once, they would fill the queue for memory and stall the core.
typedef struct { const Row *first; int64_t step, count; } Wanted;

// out[i] = start[i * step] + Σ left(i, k) right[k]. A step of 0 adds one row to all, and `start` may be `out`.
static void multiply_and_fetch(int64_t height, int64_t depth, Matrix left, const Row *right, const Row *start,
                               int64_t step, Row *out, Wanted wanted) {
    if (!height) return;
    // Blocks of even height: a short last one would wait for its own sums.
    int64_t blocks = (height + ROWS - 1) / ROWS, shorter = height / blocks, taller = height % blocks;
    int64_t all_blocks = blocks * VECTORS / COLUMNS, for_each = (wanted.count + all_blocks - 1) / all_blocks;
    for (int column = 0; column < VECTORS; column += COLUMNS)
        for (int64_t number = 0, top = 0; number < blocks; number++) {
            int rows = shorter + (number < taller);
            Matrix part = {left.values + top * left.down, left.down, left.across};
            for (int64_t i = 0; i < for_each && wanted.count; i++, wanted.count--, wanted.first += wanted.step)
                fetch(wanted.first);
#define CASE(n) case n: if (n <= ROWS) block(n, column, depth, part, right, start + top * step, step, out + top); break;
            switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
            top += rows;
        }
}

INLINE void multiply(int64_t height, int64_t depth, Matrix left, const Row *right, const Row *start, int64_t step,
                     Row *out) {
    multiply_and_fetch(height, depth, left, right, start, step, out, (Wanted){0});
}
