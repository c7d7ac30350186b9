// The two ends of a spectral layer and their gradients. operators/fused/plain.py defines them.

#include <math.h>

#include "lines.h"

typedef struct { Row weight[WIDTH], bias; } Linear;  // the weight is (in, out), or (out, in) as a gradient

INLINE void add_to_gradient(int64_t points, const Row *to_out, const Row *in, Linear *gradient, Wanted wanted) {
    multiply_and_fetch(WIDTH, points, transposed(as_matrix(to_out)), in, gradient->weight, 1, gradient->weight, wanted);
    Row sum = ZERO;
    for (int64_t i = 0; i < points; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) sum.at[j] += to_out[i].at[j];
    UNROLLED for (int j = 0; j < VECTORS; j++) gradient->bias.at[j] += sum.at[j];
}

// The entry: a product of linear maps, analysed along lines.

typedef struct {
    const Row *v;
    int64_t count, norm;  // no maps at order 1
    const Linear *maps;
    Row *lines;  // the result, or in the backward pass its gradient
    const Row (*weights)[WIDTH];  // the maps' again, as (out, in)
    Row *to_v;
    Linear *to_maps;  // (thread, map), or null
} Entry;

INLINE float dot(const Row *a, const Row *b) {
    typedef float Quad __attribute__((vector_size(16)));
    union { Vector whole; Quad quads[LANES / 4]; } sum = {a->at[0] * b->at[0]};
    UNROLLED for (int j = 1; j < VECTORS; j++) sum.whole += a->at[j] * b->at[j];
    Quad quad = sum.quads[0];
    UNROLLED for (int j = 1; j < LANES / 4; j++) quad += sum.quads[j];
    return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// factors: (map, TILE). Also each one's mean square, and what the norm scales the product by.
INLINE void factorise(const Entry *entry, int64_t points, const Row *v, Row *factors, float (*squares)[TILE],
                      float *scales) {
    for (int64_t i = 0; i < points; i++) scales[i] = 1;
    for (int64_t map = 0; map < entry->count; map++) {
        Row *factor = factors + map * TILE;
        multiply(points, WIDTH, as_matrix(v), entry->maps[map].weight, &entry->maps[map].bias, 0, factor);
        if (entry->norm)
            for (int64_t i = 0; i < points; i++)
                scales[i] *= squares[map][i] = dot(factor + i, factor + i) * (1.0f / WIDTH) + (float)EPSILON;
    }
    for (int64_t i = 0; i < points; i++) scales[i] = 1 / sqrtf(scales[i]);
}

static void enter_tile(const Job *job, Tile tile, const void *arguments) {
    const Entry *entry = arguments;
    Row *rows = tile.rows, *factors = tile.spare;
    gather(job, tile, entry->v, rows);
    if (entry->count) {
        float squares[entry->count][TILE], scales[TILE];
        factorise(entry, tile.points, rows, factors, squares, scales);
        for (int64_t i = 0; i < tile.points; i++) {
            UNROLLED for (int j = 0; j < VECTORS; j++) rows[i].at[j] = factors[i].at[j] * scales[i];
            for (int64_t map = 1; map < entry->count; map++)
                UNROLLED for (int j = 0; j < VECTORS; j++) rows[i].at[j] *= factors[map * TILE + i].at[j];
        }
    }
    analyse(job, tile, entry->lines);
}

INLINE void to_factor(const Entry *entry, int64_t map, int64_t points, const Row *factors, const float *squares,
                      const float *scales, const Row *to_product, Row *out) {
    for (int64_t i = 0; i < points; i++) {
        const Row *own = factors + map * TILE + i;
        Row row;
        UNROLLED for (int j = 0; j < VECTORS; j++) row.at[j] = to_product[i].at[j] * scales[i];
        for (int64_t other = 0; other < entry->count; other++)
            if (other != map)
                UNROLLED for (int j = 0; j < VECTORS; j++) row.at[j] *= factors[other * TILE + i].at[j];
        float along = entry->norm ? dot(&row, own) / (squares[i] * WIDTH) : 0;
        UNROLLED for (int j = 0; j < VECTORS; j++) out[i].at[j] = row.at[j] - along * own->at[j];
    }
}

static void enter_tile_backward(const Job *job, Tile tile, const void *arguments) {
    const Entry *entry = arguments;
    Row *to_v = entry->count ? tile.spare : tile.rows;
    synthesise(job, tile, entry->lines, &ZERO);
    if (entry->count) {
        Row *v = to_v + TILE, *to_own = v + TILE, *factors = to_own + TILE;
        int64_t own_maps = omp_get_thread_num() * entry->count;
        float squares[entry->count][TILE], scales[TILE];
        gather(job, tile, entry->v, v);
        factorise(entry, tile.points, v, factors, squares, scales);
        for (int64_t map = 0; map < entry->count; map++) {
            to_factor(entry, map, tile.points, factors, squares[map], scales, tile.rows, to_own);
            multiply(tile.points, WIDTH, as_matrix(to_own), entry->weights[map], map ? to_v : &ZERO, map > 0, to_v);
            if (entry->to_maps)
                add_to_gradient(tile.points, to_own, v, entry->to_maps + own_maps + map, (Wanted){0});
        }
    }
    for (int64_t i = 0; i < tile.points; i++) {
        Row *row = entry->to_v + tile.field + i * job->samples;
        UNROLLED for (int j = 0; j < VECTORS; j++) row->at[j] += to_v[i].at[j];
        fetch(row + tile.ahead);
    }
}

void enter(const Job *job, const Row *v, int64_t count, int64_t norm, const Linear *maps, Row *lines) {
    for_each_tile(job, enter_tile, &(Entry){v, count, norm, maps, lines, 0, 0, 0});
}

void enter_backward(const Job *job, const Row *v, int64_t count, int64_t norm, const Linear *maps, Row *to_lines,
                    const Row (*weights)[WIDTH], Row *to_v, Linear *to_maps) {
    for_each_tile(job, enter_tile_backward, &(Entry){v, count, norm, maps, to_lines, weights, to_v, to_maps});
}

// The exit: the skip and the synthesis along lines, summed, and GELU.

INLINE Vector choose(Integers condition, Vector yes, Vector no) {
    return (Vector)((condition & (Integers)yes) | (~condition & (Integers)no));
}

// For −126 < power < 0, to 1e-7: a Taylor series about the nearest integer, which goes into the exponent's bits.
INLINE Vector two_to_the(Vector power) {
    const float rounder = 0x1.8p23f;
    Vector rounded = power + rounder, x = power - (rounded - rounder);
    Vector series = ((1.5403530e-4f * x + 1.3333558e-3f) * x + 9.6181291e-3f) * x + 5.5504109e-2f;
    return (Vector)((Integers)(((series * x + 0.24022651f) * x + 0.69314718f) * x + 1) + ((Integers)rounded << 23));
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
INLINE Vector gelu(Vector x, Vector *slope) {
    const Vector far = (Vector){0} + 8;  // beyond it nothing changes, and the density would turn denormal
    Vector size = (Vector)((Integers)x & INT32_MAX);
    size = choose(size < far, size, far);
    Vector density = 0.39894228f * two_to_the(size * size * -0.72134752f), t = 1 / (1 + 0.2316419f * size);
    Vector ratio = ((((1.330274429f * t - 1.821255978f) * t + 1.781477937f) * t - 0.356563782f) * t + 0.319381530f) * t;
    Vector tail = density * ratio, lower_slope = tail - density * size;
    *slope = choose(x < 0, lower_slope, 1 - lower_slope);
    return choose(x < 0, -size * tail, x * (1 - tail));
}

typedef struct {
    const Row *v;
    int64_t residual;
    const Linear *skip;  // in the backward pass, only its weight, as (out, in)
    Row *slopes;         // GELU's, tile after tile; null if there is no backward pass
    Row *lines, *out;    // in the backward pass, their gradients
    Row *to_v;
    Linear *to_skip;  // (thread), or null
} Exit;

static void leave_tile(const Job *job, Tile tile, const void *arguments) {
    const Exit *end = arguments;
    Row *v = tile.spare, *sums = tile.rows;
    Row *slopes = end->slopes ? end->slopes + tile.packed : sums;
    copy(tile.points, end->v + tile.field, job->samples, v, 1);
    synthesise(job, tile, end->lines, &end->skip->bias);
    multiply(tile.points, WIDTH, as_matrix(v), end->skip->weight, sums, 1, sums);
    for (int64_t i = 0; i < tile.points; i++) {
        int64_t row = tile.field + i * job->samples;
        const Row *kept = end->residual ? v + i : &ZERO;
        fetch(end->v + row + tile.ahead);
        fetch(end->out + row + tile.ahead);
        UNROLLED for (int j = 0; j < VECTORS; j++)
            end->out[row].at[j] = kept->at[j] + gelu(sums[i].at[j], &slopes[i].at[j]);
    }
}

static void leave_tile_backward(const Job *job, Tile tile, const void *arguments) {
    const Exit *end = arguments;
    Row *rows = tile.spare, *to_sum = tile.rows;
    const Row *to_out = end->out + tile.field, *slopes = end->slopes + tile.packed;
    for (int64_t i = 0; i < tile.points; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) to_sum[i].at[j] = to_out[i * job->samples].at[j] * slopes[i].at[j];
    multiply_and_fetch(tile.points, WIDTH, as_matrix(to_sum), end->skip->weight, end->residual ? to_out : &ZERO,
                       end->residual * job->samples, rows, own_tile(job, tile, end->v));
    copy(tile.points, rows, 1, end->to_v + tile.field, job->samples);
    analyse(job, tile, end->lines);
    if (end->to_skip) {
        copy(tile.points, end->v + tile.field, job->samples, rows, 1);
        add_to_gradient(tile.points, to_sum, rows, end->to_skip + omp_get_thread_num(), next_tile(job, tile, end->out));
    }
}

void leave(const Job *job, const Row *v, int64_t residual, const Linear *skip, Row *slopes, Row *lines, Row *out) {
    for_each_tile(job, leave_tile, &(Exit){v, residual, skip, slopes, lines, out, 0, 0});
}

void leave_backward(const Job *job, const Row *v, int64_t residual, const Linear *skip, Row *slopes, Row *to_lines,
                    Row *to_out, Row *to_v, Linear *to_skip) {
    for_each_tile(job, leave_tile_backward, &(Exit){v, residual, skip, slopes, to_lines, to_out, to_v, to_skip});
}
