// A layer's input, and the linear maps of it. It has INPUTS floats at each point: WIDTH, or a few in a first layer.

#include "lines.h"

#define IS_NARROW (INPUTS != WIDTH)

typedef struct { float at[INPUTS]; } Input;
typedef struct { Input *first; int64_t step; } Inputs;
typedef struct { Row weight[INPUTS], bias; } Linear;  // the weight is (in, out)

// torch holds a map as two parts: a weight (out, in), and a bias.
typedef struct { const float (*weight)[INPUTS], *bias; } Parts;

// Copy the maps into the scratch memory, after the threads' rows.
static Linear *pack(const Job *job, int64_t count, const Parts *parts) {
    Linear *maps = (Linear *)(job->scratch + job->threads * job->scratch_rows);
    for (int64_t map = 0; map < count; map++) {
        for (int in = 0; in < INPUTS; in++)
            for (int out = 0; out < WIDTH; out++) ((float *)&maps[map].weight[in])[out] = parts[map].weight[out][in];
        memcpy(&maps[map].bias, parts[map].bias, sizeof(Row));
    }
    return maps;
}

// Zeros (thread, map) after the packed maps, in which to sum their gradients; or null if no shares are wanted.
static Linear *begin_sums(const Job *job, int64_t count, Linear *maps, int64_t shares) {
    return shares ? memset(maps + count, 0, job->threads * count * sizeof(Linear)) : 0;
}

// Write the total of the threads' sums, laid out as torch's parts are, into the first share. Any others are zero.
static void finish_sums(const Job *job, int64_t count, Linear *sums, int64_t shares, float *to_parts) {
    if (!shares) return;
    for (int64_t thread = 1; thread < job->threads; thread++)
        for (int64_t row = 0; row < count * (INPUTS + 1); row++)
            UNROLLED for (int j = 0; j < VECTORS; j++)
                ((Row *)sums)[row].at[j] += ((Row *)(sums + thread * count))[row].at[j];
    for (int64_t map = 0; map < count; map++, to_parts += WIDTH) {
        for (int out = 0; out < WIDTH; out++)
            for (int in = 0; in < INPUTS; in++) *to_parts++ = ((float *)&sums[map].weight[in])[out];
        memcpy(to_parts, &sums[map].bias, sizeof(Row));
    }
    memset(to_parts, 0, (shares - 1) * count * sizeof(Linear));
}

INLINE Inputs inputs_of(const Job *job, Tile tile, const Input *field) {
    return (Inputs){(Input *)field + tile.field, job->samples};
}

// Only an input that is not narrow is made of rows.
INLINE Rows as_rows(Inputs v) { return rows_of((const Row *)v.first, v.step); }
INLINE Wanted unless_narrow(Wanted wanted) { return IS_NARROW ? NOTHING : wanted; }

// A copy in `spare`. The points of a wide tile lie so far apart that they would evict each other from the cache.
INLINE Inputs side_by_side(int64_t points, Inputs v, Row *spare) {
    if (IS_NARROW) return v;
    copy(points, as_rows(v), packed(spare));
    return (Inputs){(Input *)spare, 1};
}

// out = start + v × weight.
INLINE void apply_weight(int64_t points, Inputs v, const Linear *linear, Rows start, Rows out, Wanted wanted) {
    multiply(points, INPUTS, v.first->at, v.step * INPUTS, packed(linear->weight), start, out, wanted);
}

// to_v = start + to_out × the transposed weight, which is given as `adjoint` too.
INLINE void apply_adjoint(int64_t points, const Row *to_out, const Linear *linear, const Row *adjoint, Inputs start,
                          Inputs to_v, Wanted wanted, Wanted also_wanted) {
    if (!IS_NARROW) {
        multiply(points, WIDTH, (const float *)to_out, WIDTH, packed(adjoint), as_rows(start), as_rows(to_v), wanted,
                 also_wanted);
        return;
    }
    for (int64_t i = 0; i < points; i++) {
        fetch_some(&also_wanted, 1);
        for (int k = 0; k < INPUTS; k++) {
            Vector sum = to_out[i].at[0] * linear->weight[k].at[0];
            UNROLLED for (int j = 1; j < VECTORS; j++) sum += to_out[i].at[j] * linear->weight[k].at[j];
            to_v.first[i * to_v.step].at[k] = start.first[i * start.step].at[k] + sum_of_lanes(sum);
        }
    }
}

INLINE void add_to_gradient(int64_t points, const Row *to_out, Inputs v, Linear *gradient, Wanted wanted) {
    Rows weight = packed(gradient->weight);
    multiply_transposed(INPUTS, points, v.first->at, v.step * INPUTS, packed(to_out), weight, weight, wanted);
    Row sum = ZERO;
    for (int64_t i = 0; i < points; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) sum.at[j] += to_out[i].at[j];
    UNROLLED for (int j = 0; j < VECTORS; j++) gradient->bias.at[j] += sum.at[j];
}
