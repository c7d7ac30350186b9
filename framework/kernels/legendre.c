// The Legendre transform of each order, which leaves out the degrees below it: half of the table is zero.
//
// On latitudes that mirror about the equator, the functions are in turn even and odd. The even ones then need only the
// sums of mirrored latitudes, and the odd ones their differences, which halves the work again.

#include <omp.h>

#include "gemm.h"

typedef struct {
    int64_t degrees, latitudes, strips, threads, is_analysis;
    int64_t folds;       // 2 if the latitudes mirror, and else 1
    const float *table;  // (order, fold, latitudes / folds, every fold-th degree from the order on)
    const Row *in;       // (latitude, order, strips) to (degree, order, strips), or back
    Row *out;
    Row *scratch;  // (thread, latitudes + 1 + degrees)
} Job;

// The sums of two sets of rows, and their differences. A row on the equator has no mirror, and counts once.
INLINE void butterfly(int64_t count, Rows ones, Rows others, Rows sums, Rows differences) {
    for (int64_t i = 0; i < count; i++) {
        const Row *other = row_at(others, i) == row_at(ones, i) ? &ZERO : row_at(others, i);
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector one = row_at(ones, i)->at[j];
            row_at(differences, i)->at[j] = one - other->at[j];
            row_at(sums, i)->at[j] = one + other->at[j];
        }
    }
}

// One strip of one order. Its degrees start at that order.
static void transform_strip(const Job *job, const float *table, Rows by_latitude, Rows by_degree, int64_t degrees) {
    int64_t folds = job->folds;
    int64_t kept = (job->latitudes + folds - 1) / folds, stride = (job->degrees + folds - 1) / folds;
    Rows parts = packed(job->scratch + omp_get_thread_num() * (job->latitudes + 1 + job->degrees));
    Rows odd = from_row(parts, kept), column = from_row(parts, folds * kept);
    Rows south = rows_of(row_at(by_latitude, job->latitudes - 1), -by_latitude.step);
    if (job->is_analysis) folds == 2 ? butterfly(kept, by_latitude, south, parts, odd) : copy(kept, by_latitude, parts);
    for (int64_t fold = 0; fold < folds; fold++, table += kept * stride) {
        int64_t count = (degrees - fold + folds - 1) / folds;
        Rows own = rows_of(row_at(by_degree, fold), folds * by_degree.step), part = fold ? odd : parts;
        Wanted next_latitudes = next_strip(fold ? south : by_latitude, kept), next_degrees = next_strip(own, count);
        if (job->is_analysis) {
            multiply_transposed(count, kept, table, stride, part, ZEROS, own, next_latitudes, next_degrees);
        } else {
            copy(count, own, column);
            multiply(kept, count, table, stride, column, ZEROS, part, next_latitudes, next_degrees);
        }
    }
    if (job->is_analysis) return;
    folds == 2 ? butterfly(kept, parts, odd, by_latitude, south) : copy(kept, parts, by_latitude);
}

void transform(const Job *job) {
    int64_t folds = job->folds, step = job->degrees * job->strips;
    int64_t entries = folds * ((job->latitudes + folds - 1) / folds) * ((job->degrees + folds - 1) / folds);
#pragma omp parallel for schedule(static, 1) num_threads(job->threads)
    for (int64_t order = 0; order < job->degrees; order++) {
        int64_t first = order * job->strips;
        const Row *by_latitude = job->is_analysis ? job->in : job->out;
        const Row *by_degree = job->is_analysis ? job->out : job->in;
        for (int64_t degree = 0; job->is_analysis && degree < order; degree++)
            copy(job->strips, ZEROS, packed(job->out + degree * step + first));
        for (int64_t strip = first; strip < first + job->strips; strip++)
            transform_strip(job, job->table + order * entries, rows_of(by_latitude + strip, step),
                            rows_of(by_degree + order * step + strip, step), job->degrees - order);
    }
}
