// Packs signs on a GPU, where neighbours in memory belong to different lines.
//
// A thread makes one word for each of BUNDLE lines, which one load covers. LANES neighbouring
// threads take neighbouring bundles, and the next LANES take the next word of the same lines.
{% include "xnor/lines.h" %}
{% include "xnor/negative.h" %}

typedef union {
#if BUNDLE > 1
    uint4 whole;
#else
    RAW whole;
#endif
    RAW at[BUNDLE];
} Bundle;

KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    const u64 team = ((u64)BLOCK_ID * THREADS + THREAD_ID) / LANES, group = team / args->words;
    const i64 word = team - group * args->words, line = (group * LANES + THREAD_ID % LANES) * BUNDLE;
    if (line >= args->lines) return;
    GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, line) + 32 * word * args->step;
    const int count = MIN(args->length - 32 * word, 32);
    u32 bits[BUNDLE] = {0};
    // The last word of a line repeats its last value, so that no load waits on a branch.
    ROLLED for (int first = 0; first < count; first += 8) {
        Bundle values[8];
        UNROLLED for (int i = 0; i < 8; ++i) values[i].whole = ((GLOBAL const Bundle*)(from + MIN(first + i, count - 1) * args->step))->whole;
        UNROLLED for (int j = 0; j < BUNDLE; ++j) {
            u32 byte = 0;
            UNROLLED for (int i = 0; i < 8; ++i)
                if (NEGATIVE(values[i].at[j])) byte |= 1u << i;
            bits[j] |= byte << first;
        }
    }
    const u32 mask = count > 0 ? ~0u >> (32 - count) : 0;
    UNROLLED for (int j = 0; j < BUNDLE; ++j) ((GLOBAL u32*)args->packed)[(line + j) * args->words + word] = bits[j] & mask;
}
