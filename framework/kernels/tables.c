// A table applied along an axis that lies outside the lines: (batch, j, strips) gives (batch, i, strips).

#include <omp.h>

#include "gemm.h"

typedef struct {
    int64_t batches, rows_out, rows_in, strips, threads, is_transposed;
    const float *table;  // (i, j), or (j, i) if it is transposed
    const Row *in;
    Row *out;
    Row *scratch;  // (thread, j)
} Job;

void transform(const Job *job) {
#pragma omp parallel for schedule(static) num_threads(job->threads)
    for (int64_t unit = 0; unit < job->batches * job->strips; unit++) {
        int64_t batch = unit / job->strips, strip = unit % job->strips;
        Rows in = rows_of(job->in + batch * job->rows_in * job->strips + strip, job->strips);
        Rows out = rows_of(job->out + batch * job->rows_out * job->strips + strip, job->strips);
        Rows column = packed(job->scratch + omp_get_thread_num() * job->rows_in);
        copy(job->rows_in, in, column);
        Wanted next_in = next_strip(in, job->rows_in), next_out = next_strip(out, job->rows_out);
        int64_t height = job->rows_out, depth = job->rows_in;
        if (job->is_transposed)
            multiply_transposed(height, depth, job->table, height, column, ZEROS, out, next_in, next_out);
        else
            multiply(height, depth, job->table, depth, column, ZEROS, out, next_in, next_out);
    }
}
