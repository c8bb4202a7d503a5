// Converts between packed words and the bytes of numpy.packbits, where a set bit is +1. A thread
// takes EACH bytes of the target, THREADS apart.
{% include "xnor/lines.h" %}

// From either kind of byte to the other. `left` signs remain in the line; the other bits are 0.
DEVICE u8 recoded(const Args* args, u32 byte, i64 left) {
    u32 result = 0;
    UNROLLED for (int i = 0; i < 8; ++i) {
        const int theirs = args->big_endian ? 7 - i : i;
        if (i < left) result |= (~byte >> (FROM_BYTES ? theirs : i) & 1) << (FROM_BYTES ? i : theirs);
    }
    return result;
}

KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    const i64 count = FROM_BYTES ? 4 * args->words : CEIL_DIV(args->length, 8);
    for (int turn = 0; turn < EACH; ++turn) {
        const u64 index = ((u64)BLOCK_ID * EACH + turn) * THREADS + THREAD_ID, line = index / count;
        if (line >= args->lines) return;
        const i64 first = index - line * count;
        GLOBAL u8* value = (GLOBAL u8*)args->values + line_offset(args, line) + first * args->step;
        GLOBAL u8* bytes = (GLOBAL u8*)args->packed + 4 * line * args->words;
        // A lone thread's elements are neighbours, so it goes on along the line.
        const int run = THREADS > 1 ? 1 : MIN(EACH - turn, count - first);
        for (u64 at = first; at < first + run; ++at, value += args->step) {
            const i64 left = args->length - 8 * at;
            if (FROM_BYTES) bytes[at] = left > 0 ? recoded(args, *value, left) : 0;
            else *value = recoded(args, bytes[at], left);
        }
        turn += run - 1;
    }
}
