// A layer's input, and the linear maps of it. It has INPUTS floats at each point: WIDTH, or a few in a first layer.

#include "lines.h"

#define IS_NARROW (INPUTS != WIDTH)

typedef struct { float at[INPUTS]; } Input;
typedef struct { Input *first; int64_t step; } Inputs;
typedef struct { Row weight[INPUTS], bias; } Linear;  // the weight is (in, out)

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
