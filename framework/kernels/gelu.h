// GELU and its slope, on rows.

#include "gemm.h"

// Each step is taken for several vectors in turn. One vector alone would wait for its own results.
#define TOGETHER (VECTORS % 4 == 0 ? 4 : VECTORS % 3 == 0 ? 3 : VECTORS % 2 == 0 ? 2 : 1)
#define EACH UNROLLED for (int n = 0; n < TOGETHER; n++)

// The smaller of each lane and the ceiling, for values that are not negative: those compare as their bits do.
INLINE Vector at_most(float ceiling, Vector x) {
    Integers bits = (Integers)x, most = (Integers)((Vector){0} + ceiling);
    _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)
        bits[lane] = bits[lane] < most[lane] ? bits[lane] : most[lane];
    return (Vector)bits;
}

INLINE Vector absolute(Vector x) { return (Vector)((Integers)x & INT32_MAX); }

// The normal density, to 1e-7. It is 2^power: a series about the nearest integer, which goes into the exponent's bits.
INLINE void normal_density(const Vector *x, Vector *density) {
    const float rounder = 0x1.8p23f, scale = -0.72134752f;
    const float terms[] = {0.000529654f, 0.0038599825f, 0.022144142f, 0.095834392f, 0.27652563f, 0.39894231f};
    Vector rounded[TOGETHER], rest[TOGETHER];
    EACH rest[n] = x[n] * x[n];
    EACH rounded[n] = rest[n] * scale + rounder;
    EACH rest[n] = rest[n] * scale - (rounded[n] - rounder);
    EACH density[n] = terms[0] * rest[n] + terms[1];
    UNROLLED for (int term = 2; term < 6; term++) EACH density[n] = density[n] * rest[n] + terms[term];
    EACH density[n] = (Vector)((Integers)density[n] + ((Integers)rounded[n] << 23));
}

// The normal distribution's tail over its density: formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
INLINE void mills_ratio(const Vector *x, Vector *ratio) {
    const float terms[] = {1.330274429f, -1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f};
    Vector t[TOGETHER];
    EACH t[n] = 1 / (1 + 0.2316419f * x[n]);
    EACH ratio[n] = terms[0] * t[n] + terms[1];
    UNROLLED for (int term = 2; term < 5; term++) EACH ratio[n] = ratio[n] * t[n] + terms[term];
    EACH ratio[n] *= t[n];
}

// out = added + gelu(x). `slopes` may be `x`.
INLINE void gelu(const Row *x, const Row *added, Row *out, Row *slopes) {
    for (int j = 0; j < VECTORS; j += TOGETHER) {
        Vector size[TOGETHER], density[TOGETHER], tail[TOGETHER];
        // Beyond 8 nothing changes, and the density would turn denormal.
        EACH size[n] = at_most(8, absolute(x->at[j + n]));
        mills_ratio(size, tail);
        normal_density(size, density);
        EACH tail[n] *= density[n];
        EACH {
            Vector own = x->at[j + n], to_half = 0.5f - (tail[n] - density[n] * size[n]);
            out->at[j + n] = added->at[j + n] + 0.5f * (own + absolute(own)) - size[n] * tail[n];
            slopes->at[j + n] = 0.5f + (Vector)((Integers)to_half ^ ((Integers)own & INT32_MIN));
        }
    }
}
