// Walking a field, and its transform along lines.
//
// A field is (line, point, sample, WIDTH) and its lines are (line, coefficient, sample, WIDTH). A thread takes one
// sample of one line at a time, and copies TILE points of it side by side, so that all its work is in cache.

#include <omp.h>

#include "gemm.h"

typedef struct {
    int64_t lines, points, samples, coefficients, threads;
    Row *scratch;  // (thread, scratch_rows)
    int64_t scratch_rows;
    // The rest is a Folding: see folding.py.
    const float *table;
    int64_t folds, orbits;
    const int64_t *members, *order, *bounds;
    const float *shares;
} Job;

typedef struct {
    int64_t field, lines;  // its first row in a field, and in the lines
    int64_t packed;        // the same in a field that is stored tile after tile
    int64_t ahead;         // from its rows in a field to those of the next tile
    int64_t first, points;
    int is_last;  // of its line
    Row *rows;    // its share of `line`: what `analyse` reads and `synthesise` writes
    Row *line;    // with one fold, only this tile of it
    Row *parts, *coefficients, *spare;
} Tile;

INLINE void for_each_tile(const Job *job, void (*work)(const Job *, Tile, const void *), const void *arguments) {
    int64_t tiles = (job->points + TILE - 1) / TILE, size = (job->points + tiles - 1) / tiles;
    int64_t folded = job->folds > 1 ? job->folds * job->orbits : 0;
#pragma omp parallel for schedule(static) num_threads(job->threads)
    for (int64_t unit = 0; unit < job->lines * job->samples; unit++) {
        int64_t line = unit / job->samples, sample = unit % job->samples;
        int64_t to_next_unit = sample + 1 < job->samples ? 1 : job->points * job->samples - sample;
        Tile tile = {.lines = line * job->coefficients * job->samples + sample};
        tile.coefficients = job->scratch + omp_get_thread_num() * job->scratch_rows;
        tile.parts = tile.coefficients + job->coefficients;
        tile.line = tile.parts + folded;
        tile.spare = tile.line + (folded ? job->points : TILE);
        for (; tile.first < job->points; tile.first += size) {
            tile.is_last = tile.first + size >= job->points;
            tile.points = tile.is_last ? job->points - tile.first : size;
            tile.field = (line * job->points + tile.first) * job->samples + sample;
            tile.packed = unit * job->points + tile.first;
            tile.ahead = tile.is_last ? to_next_unit - tile.first * job->samples : size * job->samples;
            tile.rows = tile.line + (folded ? tile.first : 0);
            work(job, tile, arguments);
        }
    }
}

// Copy a tile of a field side by side, and ask for the next one.
INLINE void gather(const Job *job, Tile tile, const Row *field, Row *rows) {
    for (int64_t i = 0; i < tile.points; i++) {
        const Row *row = field + tile.field + i * job->samples;
        copy(1, row, 0, rows + i, 0);
        fetch(row + tile.ahead);
    }
}

INLINE Wanted own_tile(const Job *job, Tile tile, const Row *field) {
    return (Wanted){field + tile.field, job->samples, tile.points};
}

INLINE Wanted next_tile(const Job *job, Tile tile, const Row *field) { return own_tile(job, tile, field + tile.ahead); }

// The sums and differences of an orbit's values. Done twice, it gives them back, times their number.
INLINE void butterfly(int folds, Vector *values) {
    UNROLLED for (int bit = 1; bit < folds; bit *= 2)
        UNROLLED for (int i = 0; i < folds; i++)
            if (!(i & bit)) {
                Vector other = values[i | bit];
                values[i | bit] = values[i] - other;
                values[i] += other;
            }
}

INLINE void fold(const Job *job, int folds, const Row *restrict line, Row *restrict parts) {
    for (int64_t orbit = 0, orbits = job->orbits; orbit < orbits; orbit++) {
        const int64_t *members = job->members + orbit * folds;
        float share = job->shares[orbit];
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector values[4];
            UNROLLED for (int i = 0; i < folds; i++) values[i] = line[members[i]].at[j] * share;
            butterfly(folds, values);
            UNROLLED for (int i = 0; i < folds; i++) parts[i * orbits + orbit].at[j] = values[i];
        }
    }
}

INLINE void unfold(const Job *job, int folds, const Row *restrict parts, Row *restrict line) {
    for (int64_t orbit = 0, orbits = job->orbits; orbit < orbits; orbit++) {
        const int64_t *members = job->members + orbit * folds;
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector values[4];
            UNROLLED for (int i = 0; i < folds; i++) values[i] = parts[i * orbits + orbit].at[j];
            butterfly(folds, values);
            UNROLLED for (int i = 0; i < folds; i++) line[members[i]].at[j] = values[i];
        }
    }
}

INLINE Matrix table_from(const Job *job, int64_t point, int64_t coefficient) {
    return (Matrix){job->table + point * job->coefficients + coefficient, job->coefficients, 1};
}

// From the rows of a line's tiles to `lines`, which are written after the last tile.
static void analyse(const Job *job, Tile tile, Row *lines) {
    Row *sums = tile.coefficients;
    if (job->folds == 1) {
        Matrix table = transposed(table_from(job, tile.first, 0));
        multiply(job->coefficients, tile.points, table, tile.rows, tile.first ? sums : &ZERO, tile.first > 0, sums);
    } else if (tile.is_last) {
        job->folds == 2 ? fold(job, 2, tile.line, tile.parts) : fold(job, 4, tile.line, tile.parts);
        for (int64_t part = 0; part < job->folds; part++) {
            int64_t first = job->bounds[part], count = job->bounds[part + 1] - first;
            Matrix table = transposed(table_from(job, 0, first));
            multiply(count, job->orbits, table, tile.parts + part * job->orbits, &ZERO, 0, sums + first);
        }
    }
    for (int64_t i = 0; tile.is_last && i < job->coefficients; i++) {
        Row *row = lines + tile.lines + job->order[i] * job->samples;
        copy(1, sums + i, 0, row, 0);
        fetch(row + 1);
    }
}

// From `lines` to a tile's rows, with an offset added to each.
static void synthesise(const Job *job, Tile tile, const Row *lines, const Row *offset) {
    for (int64_t i = 0; !tile.first && i < job->coefficients; i++) {
        const Row *row = lines + tile.lines + job->order[i] * job->samples;
        copy(1, row, 0, tile.coefficients + i, 0);
        fetch(row + 1);
    }
    if (job->folds == 1) {
        Matrix table = table_from(job, tile.first, 0);
        multiply(tile.points, job->coefficients, table, tile.coefficients, offset, 0, tile.rows);
    } else if (!tile.first) {
        for (int64_t part = 0; part < job->folds; part++) {
            int64_t first = job->bounds[part], count = job->bounds[part + 1] - first;
            multiply(job->orbits, count, table_from(job, 0, first), tile.coefficients + first, part ? &ZERO : offset, 0,
                     tile.parts + part * job->orbits);
        }
        job->folds == 2 ? unfold(job, 2, tile.parts, tile.line) : unfold(job, 4, tile.parts, tile.line);
    }
}
