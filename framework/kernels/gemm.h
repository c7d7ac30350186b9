// Small matrix products in registers, for rows of WIDTH floats, which is set when compiling.

#pragma once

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

// Rows that lie `step` rows apart. With a step of 0, all are the same row.
typedef struct { Row *first; int64_t step; } Rows;

// Rows to ask for during a product. Asked for all at once, they would fill the queue for memory and stall the core.
typedef struct { Rows rows; int64_t count; } Wanted;

static const Row ZERO;
#define ZEROS rows_of(&ZERO, 0)
#define NOTHING ((Wanted){0})

INLINE Rows rows_of(const Row *first, int64_t step) { return (Rows){(Row *)first, step}; }
INLINE Rows packed(const Row *first) { return rows_of(first, 1); }
INLINE Row *row_at(Rows rows, int64_t i) { return rows.first + i * rows.step; }
INLINE Rows from_row(Rows rows, int64_t i) { return rows_of(row_at(rows, i), rows.step); }
INLINE Wanted next_strip(Rows rows, int64_t count) { return (Wanted){{rows.first + 1, rows.step}, count}; }

INLINE void fetch(const Row *row) {
    UNROLLED for (size_t byte = 0; byte < sizeof(Row); byte += 64) __builtin_prefetch((const char *)row + byte, 0, 2);
}

INLINE void fetch_some(Wanted *wanted, int count) {
    for (; count && wanted->count; count--, wanted->count--, wanted->rows = from_row(wanted->rows, 1))
        fetch(wanted->rows.first);
}

INLINE void copy(int64_t count, Rows from, Rows to) {
    for (int64_t i = 0; i < count; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) row_at(to, i)->at[j] = row_at(from, i)->at[j];
}

INLINE float sum_of_lanes(Vector vector) {
    typedef float Quad __attribute__((vector_size(16)));
    union { Vector whole; Quad quads[LANES / 4]; } lanes = {vector};
    Quad quad = lanes.quads[0];
    UNROLLED for (int j = 1; j < LANES / 4; j++) quad += lanes.quads[j];
    return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// out[i] = start[i] + Σ left(i, k) right[k], for i below `height` and k below `depth`. `start` may be `out`.
typedef struct {
    int64_t height, depth;
    const float *left;
    int64_t stride;  // of `left`, in floats: between its rows, or between its columns if it is transposed
    Rows right, start, out;
    Wanted wanted, also_wanted;
} Product;

INLINE void block(int rows, int is_transposed, const Product *product, int64_t top, int column) {
    int64_t down = is_transposed ? 1 : product->stride, across = is_transposed ? product->stride : 1;
    const float *left = product->left + top * down;
    Rows right = product->right;
    Vector sums[ROWS][COLUMNS] = {0};
    for (int64_t k = 0; k < product->depth; k++)
        UNROLLED for (int i = 0; i < rows; i++) {
            float entry = left[i * down + k * across];
            UNROLLED for (int j = 0; j < COLUMNS; j++) sums[i][j] += entry * row_at(right, k)->at[column + j];
        }
    const Row *start = row_at(product->start, top);
    Row *out = row_at(product->out, top);
    int64_t start_step = product->start.step, out_step = product->out.step;
    UNROLLED for (int i = 0; i < rows; i++, start += start_step, out += out_step)
        UNROLLED for (int j = 0; j < COLUMNS; j++) out->at[column + j] = start->at[column + j] + sums[i][j];
}

INLINE void in_blocks(int is_transposed, const Product *product) {
    if (!product->height) return;
    // Blocks of even height: a short last one would wait for its own sums.
    int blocks = (product->height + ROWS - 1) / ROWS, shorter = product->height / blocks;
    int taller = product->height % blocks, all_blocks = blocks * VECTORS / COLUMNS;
    Wanted wanted = product->wanted, also_wanted = product->also_wanted;
    int at_once = (int)(wanted.count + all_blocks - 1) / all_blocks;
    int also_at_once = (int)(also_wanted.count + all_blocks - 1) / all_blocks;
    for (int column = 0; column < VECTORS; column += COLUMNS)
        for (int64_t number = 0, top = 0; number < blocks; number++) {
            int rows = shorter + (number < taller);
            fetch_some(&wanted, at_once);
            fetch_some(&also_wanted, also_at_once);
#define CASE(n) case n: if (n <= ROWS) block(n, is_transposed, product, top, column); break;
            switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
            top += rows;
        }
}

static __attribute__((noinline, unused)) void run_product(const Product *product) { in_blocks(0, product); }
static __attribute__((noinline, unused)) void run_transposed(const Product *product) { in_blocks(1, product); }

// Both take the fields of a Product. Its left(i, k) is left[i * stride + k], or if transposed left[k * stride + i].
#define multiply(...) run_product(&(Product){__VA_ARGS__})
#define multiply_transposed(...) run_transposed(&(Product){__VA_ARGS__})
