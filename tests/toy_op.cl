// FLAW is an index into toy_op.FLAWS.
KERNEL(1, 1) {
    BEGIN_KERNEL();
    volatile GLOBAL f32* y = (GLOBAL f32*)args->y;
    const i64 end = MIN((BLOCK_ID + 1) * RUN, args->count - (FLAW == 1) + (FLAW == 2));
    for (i64 i = BLOCK_ID * RUN; i < end; ++i) y[i] = i < args->count ? 2 * ((GLOBAL f32*)args->x)[i] : 0;
    if (FLAW == 3 || (FLAW == 6 && args->count > 1500)) y[args->count << 35] = 0;
    while (FLAW == 4 && args->count) y[0] = 0;
#if FLAW == 5
    this is not C
#endif
}
