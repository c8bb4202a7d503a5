// Adds up the gradients of weight and bias that each group of rows left, in a fixed order.
//
// The partials are `groups` rows of [dweight, dbias]. A block takes a strip of columns, and
// `lanes` of its threads share each column. On a CPU one thread takes EACH columns.
#define BATCH 8

KERNEL(THREADS, 1) {
    SHARED ACC sums[THREADS * EACH];
    UNPACK_ARGS();
    const int lanes = args->lanes, across = THREADS / lanes, lane = THREAD_ID / across;
    const i64 first = ((i64)BLOCK_ID * across + THREAD_ID % across) * EACH;
    const int count = MAX(MIN(args->columns - first, EACH), 0);
    ACC totals[EACH];
    for (int i = 0; i < EACH; ++i) totals[i] = 0;
    GLOBAL const ACC* partials = (GLOBAL ACC*)args->partials + first;
    await_prior_kernels();
#if THREADS == 1
    for (int group = 0; group < args->groups; ++group)
        for (int i = 0; i < count; ++i) totals[i] += partials[2 * args->width * group + i];
#else
    for (int top = lane; count && top < args->groups; top += BATCH * lanes) {
        ACC batch[BATCH];
        UNROLLED for (int i = 0; i < BATCH; ++i) {
            const int group = top + i * lanes;
            batch[i] = group < (int)args->groups ? partials[2 * args->width * group] : 0;
        }
        UNROLLED for (int i = 0; i < BATCH; ++i) totals[0] += batch[i];
    }
    for (int distance = THREADS / 2; distance >= across; distance /= 2) {
        if (THREAD_ID >= distance && THREAD_ID < 2 * distance) sums[THREAD_ID] = totals[0];
        BARRIER();
        if (THREAD_ID < distance) totals[0] += sums[THREAD_ID + distance];
    }
#endif
    for (int i = 0; i < count && !lane; ++i) {
        const i64 column = first + i;
        if (column < args->width) ((GLOBAL STORED*)args->dweight)[column] = NARROW(STORED, totals[i]);
        else ((GLOBAL STORED*)args->dbias)[column - args->width] = NARROW(STORED, totals[i]);
    }
}
