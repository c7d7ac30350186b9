// The two ends of a spectral layer and their gradients. layer_ends/plain.py defines them.

#include <math.h>

#include "gelu.h"
#include "inputs.h"

// The entry: a product of linear maps, analysed along lines.

typedef struct {
    const Input *v;
    int64_t count, norm;  // no maps at order 1, where v is not narrow
    const Linear *maps;
    Row *lines;          // the result, or in the backward pass its gradient
    const Parts *parts;  // the maps again, whose weights serve as their adjoints
    Input *to_v;
    Linear *to_maps;  // (thread, map), or null
} Entry;

// factors: (map, TILE)
INLINE void factorise(const Entry *entry, int64_t points, Inputs v, Row *factors, Wanted wanted) {
    for (int64_t map = 0; map < entry->count; map++) {
        const Linear *linear = entry->maps + map;
        Rows bias = rows_of(&linear->bias, 0);
        apply_weight(points, v, linear, bias, packed(factors + map * TILE), map ? NOTHING : wanted);
    }
}

// Each factor's mean square, and what the norm scales their product by.
INLINE void normalise(int count, int norm, int64_t points, const Row *factors, float (*squares)[TILE], float *scales) {
    for (int64_t i = 0; norm && i < points; i++)
        for (int map = 0; map < count; map++) {
            const Row *factor = factors + map * TILE + i;
            Vector sum = factor->at[0] * factor->at[0];
            UNROLLED for (int j = 1; j < VECTORS; j++) sum += factor->at[j] * factor->at[j];
            squares[map][i] = sum_of_lanes(sum);
        }
    for (int64_t i = 0; i < points; i++) scales[i] = 1;
    for (int map = 0; norm && map < count; map++)
        for (int64_t i = 0; i < points; i++) scales[i] *= squares[map][i] = squares[map][i] / WIDTH + (float)EPSILON;
    for (int64_t i = 0; norm && i < points; i++) scales[i] = 1 / sqrtf(scales[i]);
}

// Multiply `first` by vector j of a point's factors, but for the one that is `left_out`.
INLINE Vector times_factors(Vector first, int count, const Row *factors, int j, int left_out) {
    for (int map = 0; map < count; map++)
        if (map != left_out) first *= factors[map * TILE].at[j];
    return first;
}

INLINE void multiply_factors(int count, int norm, int64_t points, const Row *factors, Row *product) {
    float squares[count][TILE], scales[TILE];
    normalise(count, norm, points, factors, squares, scales);
    for (int64_t i = 0; i < points; i++) {
        float scale = scales[i];
        UNROLLED for (int j = 0; j < VECTORS; j++)
            product[i].at[j] = times_factors(factors[i].at[j] * scale, count, factors + i, j, 0);
    }
}

// Replace the factors by their gradients.
INLINE void multiply_factors_backward(int count, int norm, int64_t points, Row *factors, const Row *to_product) {
    float squares[count][TILE], scales[TILE], along[TILE];
    normalise(count, norm, points, factors, squares, scales);
    for (int64_t i = 0; norm && i < points; i++) {
        Vector sum = {0};
        UNROLLED for (int j = 0; j < VECTORS; j++) sum += times_factors(to_product[i].at[j], count, factors + i, j, -1);
        along[i] = sum_of_lanes(sum);
    }
    float (*shrinking)[TILE] = squares;  // the share of each factor that the norm takes out of its gradient
    for (int map = 0; map < count; map++)
        for (int64_t i = 0; i < points; i++)
            shrinking[map][i] = norm ? along[i] * scales[i] / (squares[map][i] * WIDTH) : 0;
    for (int64_t i = 0; i < points; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector scaled = to_product[i].at[j] * scales[i], gradients[count];
            for (int map = 0; map < count; map++)
                gradients[map] = times_factors(scaled, count, factors + i, j, map) -
                                 shrinking[map][i] * factors[map * TILE + i].at[j];
            for (int map = 0; map < count; map++) factors[map * TILE + i].at[j] = gradients[map];
        }
}

// Call a function of the count of maps and the norm. At order 2 the count is a constant, so its loops are unrolled.
#define FOR_ENTRY(function, entry, ...) \
    (entry->count == 2 ? function(2, entry->norm, __VA_ARGS__) : function(entry->count, entry->norm, __VA_ARGS__))

static void enter_tile(const Job *job, Tile tile, const void *arguments) {
    const Entry *entry = arguments;
    Inputs v = inputs_of(job, tile, entry->v);
    if (entry->count) {
        factorise(entry, tile.points, v, tile.spare, unless_narrow(next_tile(job, tile, entry->v)));
        FOR_ENTRY(multiply_factors, entry, tile.points, tile.spare, tile.rows);
        analyse(job, tile, packed(tile.rows), entry->lines, NOTHING);
    } else {
        analyse(job, tile, as_rows(v), entry->lines, next_transformed(job, tile, entry->v));
    }
}

static void enter_tile_backward(const Job *job, Tile tile, const void *arguments) {
    const Entry *entry = arguments;
    Inputs to_v = inputs_of(job, tile, entry->to_v);
    if (!entry->count) {
        synthesise(job, tile, entry->lines, as_rows(to_v), as_rows(to_v), next_transformed(job, tile, entry->to_v));
        return;
    }
    synthesise(job, tile, entry->lines, ZEROS, packed(tile.rows), NOTHING);
    Inputs v = side_by_side(tile.points, inputs_of(job, tile, entry->v), tile.spare);
    Row *factors = tile.spare + TILE;
    factorise(entry, tile.points, v, factors, unless_narrow(own_tile(job, tile, entry->to_v)));
    FOR_ENTRY(multiply_factors_backward, entry, tile.points, factors, tile.rows);
    for (int64_t map = 0; map < entry->count; map++) {
        const Row *to_factor = factors + map * TILE;
        Wanted wanted = map + 1 < entry->count ? NOTHING : next_tile(job, tile, entry->v);
        const Row *adjoint = (const Row *)entry->parts[map].weight;
        apply_adjoint(tile.points, to_factor, entry->maps + map, adjoint, to_v, to_v, wanted, NOTHING);
        if (entry->to_maps) {
            Linear *gradient = entry->to_maps + omp_get_thread_num() * entry->count + map;
            add_to_gradient(tile.points, to_factor, v, gradient, NOTHING);
        }
    }
}

void enter(const Job *job, const Parts *parts, const Input *v, int64_t count, int64_t norm, Row *lines) {
    for_each_tile(job, enter_tile, &(Entry){v, count, norm, pack(job, count, parts), lines, 0, 0, 0});
}

void enter_backward(const Job *job, const Parts *parts, const Input *v, int64_t count, int64_t norm, Row *to_lines,
                    Input *to_v, int64_t shares, float *to_parts) {
    Linear *maps = pack(job, count, parts), *sums = begin_sums(job, count, maps, shares);
    for_each_tile(job, enter_tile_backward, &(Entry){v, count, norm, maps, to_lines, parts, to_v, sums});
    finish_sums(job, count, sums, shares, to_parts);
}

// The exit: the skip and the synthesis along lines, summed, and GELU.

typedef struct {
    const Input *v;
    int64_t residual;  // only if v is not narrow
    const Linear *skip;
    Row *slopes;         // GELU's, tile after tile; null if there is no backward pass
    Row *lines, *out;    // in the backward pass, their gradients
    const Row *adjoint;  // the skip's weight again, as (out, in)
    Input *to_v;
    Linear *to_skip;  // (thread), or null
} Exit;

static void leave_tile(const Job *job, Tile tile, const void *arguments) {
    const Exit *end = arguments;
    Inputs v = inputs_of(job, tile, end->v);
    Rows out = tile_of(job, tile, end->out), added = end->residual ? as_rows(v) : ZEROS;
    Row *sums = tile.rows, *slopes = end->slopes ? end->slopes + tile.packed : sums;
    Wanted own_slopes = {packed(slopes), job->folds > 1 ? job->points : tile.points};
    synthesise(job, tile, end->lines, rows_of(&end->skip->bias, 0), packed(sums), own_slopes);
    apply_weight(tile.points, v, end->skip, packed(sums), packed(sums), (Wanted){out, tile.points});
    for (int64_t i = 0; i < tile.points; i++) {
        if (!IS_NARROW) fetch(row_at(as_rows(v), i) + tile.ahead);
        gelu(sums + i, row_at(added, i), row_at(out, i), slopes + i);
    }
}

static void leave_tile_backward(const Job *job, Tile tile, const void *arguments) {
    const Exit *end = arguments;
    Rows to_out = tile_of(job, tile, end->out);
    Row *to_sum = tile.rows;
    const Row *slopes = end->slopes + tile.packed;
    for (int64_t i = 0; i < tile.points; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) to_sum[i].at[j] = row_at(to_out, i)->at[j] * slopes[i].at[j];
    analyse(job, tile, packed(to_sum), end->lines, unless_narrow(next_transformed(job, tile, end->to_v)));
    Inputs passed_on = end->residual ? inputs_of(job, tile, (const Input *)end->out) : (Inputs){(Input *)&ZERO, 0};
    apply_adjoint(tile.points, to_sum, end->skip, end->adjoint, passed_on, inputs_of(job, tile, end->to_v),
                  own_tile(job, tile, end->v), (Wanted){packed(slopes + tile.points), tile.points});
    if (end->to_skip) {
        Inputs v = side_by_side(tile.points, inputs_of(job, tile, end->v), tile.spare);
        add_to_gradient(tile.points, to_sum, v, end->to_skip + omp_get_thread_num(), next_tile(job, tile, end->out));
    }
}

void leave(const Job *job, const Parts *parts, const Input *v, int64_t count, int64_t residual, Row *slopes, Row *lines,
           Row *out) {
    for_each_tile(job, leave_tile, &(Exit){v, residual, pack(job, count, parts), slopes, lines, out, 0, 0, 0});
}

void leave_backward(const Job *job, const Parts *parts, const Input *v, int64_t count, int64_t residual, Row *slopes,
                    Row *to_lines, Row *to_out, Input *to_v, int64_t shares, float *to_parts) {
    Linear *skip = pack(job, count, parts), *sums = begin_sums(job, count, skip, shares);
    Exit end = {v, residual, skip, slopes, to_lines, to_out, (const Row *)parts->weight, to_v, sums};
    for_each_tile(job, leave_tile_backward, &end);
    finish_sums(job, count, sums, shares, to_parts);
}
