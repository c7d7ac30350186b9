// A matrix for each mode, and its gradients. modes/plain.py defines it.

#include <omp.h>

#include "gemm.h"

// (mode, part, sample), with the modes and the parts in either order in memory.
typedef struct { Row *first; int64_t mode_step, part_step; } Coefficients;

typedef struct {
    int64_t modes, parts, samples, threads;
    int64_t blocks;     // of WIDTH rows in a weight: 2 if it is complex, with the imaginary part below the real one
    const Row *weight;  // (mode, block, WIDTH)
    Row *scratch;       // (thread, scratch_rows)
    int64_t scratch_rows;
} Job;

INLINE Row *part_of(Coefficients values, int64_t mode, int64_t part) {
    return values.first + mode * values.mode_step + part * values.part_step;
}

// How many parts count. Those at the end that are all zero do not: on the sphere, the orders above the degree.
static int64_t parts_in_use(const Job *job, Coefficients values, int64_t mode) {
    int64_t parts = job->parts;
    for (; job->blocks == 1 && parts; parts--)
        for (int64_t i = 0; i < job->samples; i++)
            if (memcmp(part_of(values, mode, parts - 1) + i, &ZERO, sizeof(Row))) return parts;
    return parts;
}

// A mode's values as a matrix (part × sample, block). Beside complex ones stands their product with `sign` × i.
static void gather(const Job *job, Coefficients values, int64_t mode, int64_t parts, float sign, Row *matrix) {
    for (int64_t part = 0; part < parts; part++) {
        Row *rows = matrix + part * job->samples * job->blocks;
        copy(job->samples, packed(part_of(values, mode, part)), rows_of(rows, job->blocks));
        for (int64_t i = 0; job->blocks == 2 && i < job->samples; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++)
                rows[2 * i + 1].at[j] = (part ? sign : -sign) * part_of(values, mode, 1 - part)[i].at[j];
    }
}

// Write a gathered matrix times `weight` to a mode of `out`, by way of the rows `product`.
static void apply(const Job *job, const Row *matrix, int64_t parts, const Row *weight, Row *product, Coefficients out,
                  int64_t mode) {
    int64_t depth = job->blocks * WIDTH;
    Wanted next_weight = {packed(job->weight + (mode + job->threads) * depth), depth};
    multiply(parts * job->samples, depth, (const float *)matrix, depth, packed(weight), ZEROS, packed(product),
             next_weight);
    for (int64_t part = 0; part < job->parts; part++)
        copy(job->samples, part < parts ? packed(product + part * job->samples) : ZEROS,
             packed(part_of(out, mode, part)));
}

static void transpose(const Row *from, Row *to) {
    typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
    for (int i = 0; i < WIDTH; i += 4)
        for (int j = 0; j < WIDTH; j += 4) {
            Quad in[4], pairs[4];
            UNROLLED for (int n = 0; n < 4; n++) in[n] = ((const Quad *)(from + i + n))[j / 4];
            // Interleaving twice transposes.
            UNROLLED for (int round = 0; round < 2; round++) {
                UNROLLED for (int n = 0; n < 2; n++) {
                    pairs[2 * n] = (Quad){in[n][0], in[n + 2][0], in[n][1], in[n + 2][1]};
                    pairs[2 * n + 1] = (Quad){in[n][2], in[n + 2][2], in[n][3], in[n + 2][3]};
                }
                UNROLLED for (int n = 0; n < 4; n++) in[n] = pairs[n];
            }
            UNROLLED for (int n = 0; n < 4; n++) ((Quad *)(to + j + n))[i / 4] = in[n];
        }
}

void forward(const Job *job, const Coefficients *in, const Coefficients *out) {
#pragma omp parallel for schedule(static, 1) num_threads(job->threads)
    for (int64_t mode = 0; mode < job->modes; mode++) {
        Row *product = job->scratch + omp_get_thread_num() * job->scratch_rows;
        Row *matrix = product + job->parts * job->samples;
        int64_t parts = parts_in_use(job, *in, mode);
        gather(job, *in, mode, parts, 1, matrix);
        apply(job, matrix, parts, job->weight + mode * job->blocks * WIDTH, product, *out, mode);
    }
}

// `to_weight` is null if the weight does not learn.
void backward(const Job *job, const Coefficients *in, const Coefficients *to_out, const Coefficients *to_in,
              Row *to_weight) {
    int64_t depth = job->blocks * WIDTH;
#pragma omp parallel for schedule(static, 1) num_threads(job->threads)
    for (int64_t mode = 0; mode < job->modes; mode++) {
        Row *product = job->scratch + omp_get_thread_num() * job->scratch_rows;
        Row *matrix = product + job->parts * job->samples, *adjoint = matrix + job->parts * job->samples * job->blocks;
        int64_t parts = parts_in_use(job, *to_out, mode), rows = parts * job->samples;
        for (int64_t top = 0; top < depth; top += WIDTH) transpose(job->weight + mode * depth + top, adjoint + top);
        gather(job, *to_out, mode, parts, -1, matrix);
        apply(job, matrix, parts, adjoint, product, *to_in, mode);
        if (to_weight) {
            copy(rows, rows_of(matrix, job->blocks), packed(product));
            gather(job, *in, mode, parts, 1, matrix);
            Rows own = packed(to_weight + mode * depth);
            Wanted next = {from_row(own, job->threads * depth), depth};
            multiply_transposed(depth, rows, (const float *)matrix, depth, packed(product), ZEROS, own, next);
        }
    }
}
