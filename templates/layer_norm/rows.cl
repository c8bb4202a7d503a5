// Norms with each row read once, from global memory straight into registers.
//
// A team of 1 to THREADS threads holds a row, so a block takes several narrow rows or one wide
// one. Wider rows are cut into shares of a block each, which agree on the statistics through a
// cluster (CLUSTERED) or take them from measure.cl (MEASURED). Backward, a block walks down the
// rows and keeps its columns' parameter gradients in registers.
// It wins wherever rows are whole 16-byte vectors, and on all small inputs.
#define SPACE GLOBAL
{% include "layer_norm/row.h" %}

#define SHARES_ROWS (CLUSTERED || MEASURED)

DEVICE void prefetch_row(const Args* args, i64 index, i64 first, int columns) {
    if (index >= args->rows) return;
    prefetch_columns(ROW_OF(x, index) + first, columns, TEAM, VALUES);
    if (BACKWARD) prefetch_columns(ROW_OF(grad, index) + first, columns, TEAM, VALUES);
    if (ADDS) prefetch_columns(ROW_OF(addend, index) + first, columns, TEAM, VALUES);
}

KERNEL(THREADS, RESIDENT) {
    SHARED Sums exchange[GROUP_REDUCE_SLOTS(THREADS)];
#if BACKWARD
    SHARED ACC buffer[FOLD_SLOTS];
#endif
    UNPACK_ARGS();
#if SHARES_ROWS
    // What was measured last is still in the cache.
    const u32 block = MEASURED ? BLOCK_COUNT - 1 - BLOCK_ID : BLOCK_ID;
    const u32 group = block / (u32)args->shares, share = block - group * (u32)args->shares;
    const i64 first = share * args->share_width;
    const int columns = MIN(args->width - first, args->share_width);
#else
    const u32 group = BLOCK_ID;
    const int first = 0, columns = args->width;
#endif
    const int teams = THREADS >> TEAM_LOG2, team = (u32)THREAD_ID % THREADS >> TEAM_LOG2;
    i64 top = (i64)group * teams;
    if (BLOCK_ID < args->first_wave) {
        prefetch_row(args, top + team, first, columns);
        if (MEASURED || top + team == 0) {
            if (args->has_weight) prefetch_columns((GLOBAL STORED*)args->weight + first, columns, TEAM, VALUES);
            if (args->has_bias) prefetch_columns((GLOBAL STORED*)args->bias + first, columns, TEAM, VALUES);
        }
    }
    Worker self;
    self.exchange = exchange;
    start_worker(args, &self, first, columns);
#if CLUSTERED
    SHARED Mailboxes mail;
    self.mail = &mail, self.round = 0, self.share = share;
    open_mailboxes(&mail);
#endif
#if CUDA
    // The briefest kernels would end before the next could start. That one waits for this one, and
    // so for the one before it too.
    if (args->admits_early) admit_next_kernel();
#endif
    await_prior_kernels();
    hold_parameters(args, &self);
    // Memory stays busy with a later group's rows, however few bytes this one has in flight.
    if (!BACKWARD && !MEASURED && args->ahead) prefetch_row(args, top + team + args->ahead * teams, first, columns);

    const i64 step = args->groups * teams;
    do {
        const i64 index = top + team, at = self.column;
        const Row row = {ROW_OF(x, index) + at, ROW_OF(addend, index) + at, ROW_OF(grad, index) + at,
                         ROW_OF(out, index) + at, ROW_OF(sum, index) + at};
        // Where few bytes are in flight, memory would idle while the block computes.
        if (BACKWARD && args->ahead) prefetch_row(args, index + step, first, columns);
        normalise(args, &self, index, teams == 1 || index < args->rows, row);
    } while (BACKWARD && (top += step) < args->rows);
#if BACKWARD
    deliver_gradients(args, &self, group, buffer);
#endif
}
