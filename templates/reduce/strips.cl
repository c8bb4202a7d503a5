// Reduces columns on a GPU with 16-byte loads, whatever their number and alignment. It wins on tall
// matrices whose rows are contiguous.
//
// A line is a strip's part of one row, or `fold` whole rows that lie end to end. A group of threads
// covers a line with aligned packs, and `levels` groups lie one below the other. They step down by
// a whole number of packs, so each place in a thread's pack stays in one column.
{% include "reduce/shares.h" %}
{% include "reduce/lines.h" %}

// The row, within a step, of element k of the thread's pack.
#define ROW_OF(k) (level * fold + small_quotient(MAX(place + (k), 0), args->columns_inverse))
#define ABSORB_COLUMNS(valid)                                                                  \
    UNROLLED for (int k = 0; k < PACK; ++k) {                                                  \
        Value v[BATCH];                                                                        \
        UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_in(args, &packs[j], k);          \
        absorb(&runs[k], v, valid, row + ROW_OF(k), step);                                     \
    }

KERNEL(THREADS, RESIDENT) {
    SHARED State states[THREADS * PACK];
    UNPACK_ARGS();
    const int fold = args->fold, step = args->levels * fold;
    const int level = small_quotient(THREAD_ID, args->group_inverse), member = THREAD_ID - level * (int)args->group;
    const Index plane = quotient(TILE, args->strips, args->strips_inverse);
    const Index left = (TILE - plane * (Index)args->strips) * (Index)args->width, first = plane * ROW_LENGTH + left;
    const int width = MIN((Index)args->width, ROW_LENGTH - left), span = fold * width;
    Index row = SHARE * (Index)args->share;
    const Index end = MIN(row + args->share, args->length);
    const i64 top = locate(args, first).x0, line = top + (row + level * fold) * args->x0_reduced0;
    const int place = member * PACK - phase_at(args, line), slot = level * span + place;
    const bool active = level < args->levels && place < span;
    const i64 stride = step * args->x0_reduced0;
    i64 at = line + place;
    if (args->lead_bytes) prefetch_lead(args);
    else if (STARTS_EARLY && active)
        ROLLED for (int j = 0; j < BATCH && row + j * step + ROW_OF(0) < end; ++j) prefetch_at(args, everywhere(at + j * stride));
    await_prior_kernels();

    if (active) {
        Running runs[PACK];
        UNROLLED for (int k = 0; k < PACK; ++k) {
            const int inside = MIN(MAX(place + k, 0), span - 1);
            runs[k] = start(value_at(args, everywhere(top + inside - small_quotient(inside, args->columns_inverse) * width)));
        }
        Packs packs[BATCH] = {0};
        ROLLED for (; row + BATCH * step <= end; row += BATCH * step, at += BATCH * stride) {
            UNROLLED for (int j = 0; j < BATCH; ++j) packs[j] = packs_over(args, at + j * stride, -place, span - place);
            ABSORB_COLUMNS(BATCH)
        }
        if (row < end) {
            // After the whole steps comes one that reaches only the first `slots` places.
            const int steps = small_quotient(end - row, args->step_inverse), slots = ((int)(end - row) - steps * step) * width;
            UNROLLED for (int j = 0; j < BATCH; ++j)
                if (j < steps + (slot - MIN(place, 0) < slots))
                    packs[j] = packs_over(args, at + j * stride, -place, j < steps ? span - place : MIN(span - place, slots - slot));
            ABSORB_COLUMNS(steps + (slot + k < slots))
        }
        UNROLLED for (int k = 0; k < PACK; ++k)
            if (place + k >= 0 && place + k < span) states[slot + k] = runs[k].state;
    }
    BARRIER();

    // The rows of a step merge four at a time.
    for (int rows = step; rows > 1; rows = (rows + 3) / 4) {
        const int count = rows * width, part = (rows + 3) / 4 * width;
        ROLLED for (int i = THREAD_ID; i < part; i += THREADS) {
            State four[4];
            UNROLLED for (int j = 0; j < 4; ++j) four[j] = i + j * part < count ? states[i + j * part] : nothing();
            states[i] = merge(merge(four[0], four[1]), merge(four[2], four[3]));
        }
        BARRIER();
    }
    if (CLUSTERED) deliver_from_cluster(args, first, width, states);
    else ROLLED for (int i = THREAD_ID; i < width; i += THREADS) deliver(args, first + i, states[i]);
}
