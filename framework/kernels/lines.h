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
    // The rest is a Folding: see layer_ends/compiled.py.
    const float *table;
    int64_t folds, orbits;
    const int64_t *members, *order, *bounds;
    const float *shares;
} Job;

typedef struct {
    int64_t field, lines;  // its first row in a field, and in the lines
    int64_t packed;        // the same in a field that is stored tile after tile
    int64_t ahead;         // from its rows in a field to those of the next tile
    int64_t to_next_line, to_next_lines;  // from its line to the next that its thread takes, in a field and the lines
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
        Tile tile = {.lines = line * job->coefficients * job->samples + sample};
        tile.to_next_line = sample + 1 < job->samples ? 1 : job->points * job->samples - sample;
        tile.to_next_lines = sample + 1 < job->samples ? 1 : job->coefficients * job->samples - sample;
        tile.coefficients = job->scratch + omp_get_thread_num() * job->scratch_rows;
        tile.parts = tile.coefficients + job->coefficients;
        tile.line = tile.parts + folded;
        tile.spare = tile.line + (folded ? job->points : TILE);
        for (; tile.first < job->points; tile.first += size) {
            tile.is_last = tile.first + size >= job->points;
            tile.points = tile.is_last ? job->points - tile.first : size;
            tile.field = (line * job->points + tile.first) * job->samples + sample;
            tile.packed = unit * job->points + tile.first;
            tile.ahead = tile.is_last ? tile.to_next_line - tile.first * job->samples : size * job->samples;
            tile.rows = tile.line + (folded ? tile.first : 0);
            work(job, tile, arguments);
        }
    }
}

INLINE Rows tile_of(const Job *job, Tile tile, const Row *field) { return rows_of(field + tile.field, job->samples); }

INLINE Wanted own_tile(const Job *job, Tile tile, const void *field) {
    return (Wanted){tile_of(job, tile, field), tile.points};
}

INLINE Wanted next_tile(const Job *job, Tile tile, const void *field) {
    return own_tile(job, tile, (const Row *)field + tile.ahead);
}

// The rows that the next transform takes: a tile's, or a whole line's if it is folded.
INLINE Wanted next_transformed(const Job *job, Tile tile, const void *field) {
    if (job->folds == 1) return next_tile(job, tile, field);
    return (Wanted){from_row(tile_of(job, tile, (const Row *)field + tile.to_next_line), -tile.first), job->points};
}

INLINE Wanted next_coefficients(const Job *job, Tile tile, const Row *lines) {
    return (Wanted){rows_of(lines + tile.lines + tile.to_next_lines, job->samples), job->coefficients};
}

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

INLINE void fold(const Job *job, int folds, Rows line, Row *parts) {
    for (int64_t orbit = 0, orbits = job->orbits; orbit < orbits; orbit++) {
        const Row *members[4];
        UNROLLED for (int i = 0; i < folds; i++) members[i] = row_at(line, job->members[orbit * folds + i]);
        float share = job->shares[orbit];
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector values[4];
            UNROLLED for (int i = 0; i < folds; i++) values[i] = members[i]->at[j] * share;
            butterfly(folds, values);
            UNROLLED for (int i = 0; i < folds; i++) parts[i * orbits + orbit].at[j] = values[i];
        }
    }
}

// line = start + the unfolded parts. An orbit may list a member twice, so all are read before any is written.
INLINE void unfold(const Job *job, int folds, const Row *parts, Rows start, Rows line) {
    for (int64_t orbit = 0, orbits = job->orbits; orbit < orbits; orbit++) {
        Row *starts[4], *members[4];
        UNROLLED for (int i = 0; i < folds; i++) {
            starts[i] = row_at(start, job->members[orbit * folds + i]);
            members[i] = row_at(line, job->members[orbit * folds + i]);
        }
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector values[4];
            UNROLLED for (int i = 0; i < folds; i++) values[i] = parts[i * orbits + orbit].at[j];
            butterfly(folds, values);
            UNROLLED for (int i = 0; i < folds; i++) values[i] += starts[i]->at[j];
            UNROLLED for (int i = 0; i < folds; i++) members[i]->at[j] = values[i];
        }
    }
}

// A share of what is wanted, for each fold's product.
INLINE Wanted share_of(const Job *job, Wanted wanted, int64_t part) {
    int64_t first = wanted.count * part / job->folds;
    return (Wanted){from_row(wanted.rows, first), wanted.count * (part + 1) / job->folds - first};
}

// From a tile's `rows` to `lines`, which are written after a line's last tile. A folded line is read only then.
static void analyse(const Job *job, Tile tile, Rows rows, Row *lines, Wanted wanted) {
    int64_t count = job->coefficients;
    Rows sums = packed(tile.coefficients), out = rows_of(lines + tile.lines, job->samples);
    Wanted next = tile.is_last ? next_coefficients(job, tile, lines) : NOTHING;
    if (job->folds == 1) {
        multiply_transposed(count, tile.points, job->table + tile.first * count, count, rows, tile.first ? sums : ZEROS,
                            tile.is_last ? out : sums, wanted, next);
    } else if (tile.is_last) {
        Rows line = from_row(rows, -tile.first);
        job->folds == 2 ? fold(job, 2, line, tile.parts) : fold(job, 4, line, tile.parts);
        for (int64_t part = 0; part < job->folds; part++) {
            int64_t first = job->bounds[part];
            multiply_transposed(job->bounds[part + 1] - first, job->orbits, job->table + first, count,
                                packed(tile.parts + part * job->orbits), ZEROS, from_row(sums, first),
                                share_of(job, wanted, part), share_of(job, next, part));
        }
        for (int64_t i = 0; i < count; i++) copy(1, from_row(sums, i), from_row(out, job->order[i]));
    }
}

// From `lines` to a tile's `rows`, added to `start`. A folded line is written whole, with its first tile.
static void synthesise(const Job *job, Tile tile, const Row *lines, Rows start, Rows rows, Wanted wanted) {
    int64_t count = job->coefficients;
    Rows in = rows_of(lines + tile.lines, job->samples), coefficients = packed(tile.coefficients);
    Wanted next = tile.first ? NOTHING : next_coefficients(job, tile, lines);
    for (int64_t i = 0; !tile.first && i < count; i++) copy(1, from_row(in, job->order[i]), from_row(coefficients, i));
    if (job->folds == 1) {
        multiply(tile.points, count, job->table + tile.first * count, count, coefficients, start, rows, wanted, next);
    } else if (!tile.first) {
        for (int64_t part = 0; part < job->folds; part++) {
            int64_t first = job->bounds[part];
            multiply(job->orbits, job->bounds[part + 1] - first, job->table + first, count,
                     from_row(coefficients, first), ZEROS, packed(tile.parts + part * job->orbits),
                     share_of(job, wanted, part), share_of(job, next, part));
        }
        job->folds == 2 ? unfold(job, 2, tile.parts, start, rows) : unfold(job, 4, tile.parts, start, rows);
    }
}
