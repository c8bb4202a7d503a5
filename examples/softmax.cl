// Softmax along rows. A team of LANES threads takes a row, and a block's teams take RUN rows each.
// Narrow teams win on short rows, and wide teams on few long ones.
{% include "common/block_reduce.h" %}

DEFINE_GROUP_REDUCE(team_max, f32, MAX)
DEFINE_GROUP_REDUCE(team_sum, f32, ADD)

KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    SHARED f32 exchange[GROUP_REDUCE_SLOTS(THREADS)];
    const int lane = THREAD_ID % LANES;
    for (int step = 0; step < RUN; ++step) {
        const i64 row = ((i64)BLOCK_ID * RUN + step) * (THREADS / LANES) + THREAD_ID / LANES;
        // A team past the last row gets an empty one, since every thread must reach the barriers.
        const i64 width = row < args->rows ? args->width : 0;
        const GLOBAL f32* x = (GLOBAL f32*)args->x + row * width;
        GLOBAL f32* out = (GLOBAL f32*)args->out + row * width;

        f32 top = BITS_FLOAT(0xff800000u), total = 0;  // minus infinity
        for (i64 i = lane; i < width; i += LANES) top = MAX(top, x[i]);
        top = team_max(top, LANES, exchange);
        for (i64 i = lane; i < width; i += LANES) total += out[i] = exp(x[i] - top);
        total = team_sum(total, LANES, exchange);
        for (i64 i = lane; i < width; i += LANES) out[i] /= total;
    }
}
