// Thresholds of any type as the int32 that whole numbers reach at the same point. Nothing reaches NaN.
KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    for (i64 index = (i64)BLOCK_ID * THREADS + THREAD_ID; index < args->count; index += BLOCK_COUNT * THREADS) {
        const WIDE value = ROUND_UP(WIDEN(SOURCE, ((GLOBAL const SOURCE*)args->source)[index * args->stride]));
        const bool too_low = value < 0 && value < (WIDE)-0x7fffffff;
        ((GLOBAL i32*)args->target)[index] = too_low ? -0x7fffffff : value < (WIDE)0x7fffffff ? (i32)value : 0x7fffffff;
    }
}
