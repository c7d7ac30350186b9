// The Legendre transform of each order, which leaves out the degrees below it: half of the table is zero.

#include <omp.h>

#include "gemm.h"

typedef struct {
    int64_t degrees, latitudes, strips, threads, is_analysis;
    const float *table;  // (order, latitude, degree)
    const Row *in;       // (latitude, order, strips) to (degree, order, strips), or back
    Row *out;
    Row *scratch;  // (thread, latitudes + degrees)
} Job;

// Copy, and ask for the next strip of the side that is strided.
INLINE void copy_and_fetch(int64_t count, const Row *from, int64_t from_step, Row *to, int64_t to_step) {
    for (int64_t i = 0; i < count; i++) {
        copy(1, from + i * from_step, 0, to + i * to_step, 0);
        fetch(to_step == 1 ? from + i * from_step + 1 : to + i * to_step + 1);
    }
}

void transform(const Job *job) {
    int64_t step = job->degrees * job->strips;
#pragma omp parallel for schedule(static, 1) num_threads(job->threads)
    for (int64_t order = 0; order < job->degrees; order++) {
        Row *by_latitude = job->scratch + omp_get_thread_num() * (job->latitudes + job->degrees);
        Row *by_degree = by_latitude + job->latitudes;
        Matrix table = {job->table + order * job->latitudes * job->degrees + order, job->degrees, 1};
        int64_t degrees = job->degrees - order;
        for (int64_t strip = order * job->strips; strip < (order + 1) * job->strips; strip++)
            if (job->is_analysis) {
                copy_and_fetch(job->latitudes, job->in + strip, step, by_latitude, 1);
                multiply(degrees, job->latitudes, transposed(table), by_latitude, &ZERO, 0, by_degree);
                copy_and_fetch(order, &ZERO, 0, job->out + strip, step);
                copy_and_fetch(degrees, by_degree, 1, job->out + order * step + strip, step);
            } else {
                copy_and_fetch(degrees, job->in + order * step + strip, step, by_degree, 1);
                multiply(job->latitudes, degrees, table, by_degree, &ZERO, 0, by_latitude);
                copy_and_fetch(job->latitudes, by_latitude, 1, job->out + strip, step);
            }
    }
}
