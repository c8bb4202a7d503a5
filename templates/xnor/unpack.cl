// Writes signs out as MINUS and 1. The dense result is `outer` x `length` x `inner`, and a line's
// signs lie along its middle axis, in the first `used` of its words.
#define SIGN(word, bit) ((word) >> (bit) & 1 ? minus : plus)

KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    const VALUE plus = NARROW(VALUE, 1), minus = NARROW(VALUE, MINUS);
    const u64 thread = (u64)BLOCK_ID * THREADS + THREAD_ID, used = CEIL_DIV(args->length, 32);
    GLOBAL const u32* source = (GLOBAL const u32*)args->packed;
    GLOBAL VALUE* values = (GLOBAL VALUE*)args->values;
#if ACROSS
    // A thread takes one word from EACH neighbouring lines.
    const u64 inner = args->inner, runs = CEIL_DIV(inner, EACH), rest = thread / runs, plane = rest / used;
    const u64 first = (thread - rest * runs) * EACH, word = rest - plane * used;
    if (plane >= args->outer) return;
    const int count = EACH > 1 ? MIN(inner - first, EACH) : 1, bits = MIN(args->length - 32 * word, 32);
    u32 words[EACH];
    for (int i = 0; i < count; ++i) words[i] = source[(plane * inner + first + i) * args->words + word];
    values += (plane * args->length + 32 * word) * inner + first;
    for (int bit = 0; bit < bits; ++bit, values += inner)
        for (int i = 0; i < count; ++i) values[i] = SIGN(words[i], bit);
#else
    // A TEAM of threads takes EACH words in a row, and shares out their bits.
    const u64 first = thread / TEAM * EACH, line = first / used;
    if (line >= args->outer) return;
    const int count = MIN(args->outer * used - first, EACH), lane = THREAD_ID % TEAM;
    const u64 skipped = first - line * used;
    i64 left = args->length - 32 * skipped;
    source += line * args->words + skipped, values += line * args->length + 32 * skipped;
    for (int turn = 0; turn < count; ++turn) {
        const u32 word = *source;
        if (left >= 32) for (int bit = lane; bit < 32; bit += TEAM) values[bit] = SIGN(word, bit);
        else for (int bit = lane; bit < left; bit += TEAM) values[bit] = SIGN(word, bit);
        if (left > 32) values += 32, left -= 32, ++source;
        else values += left, left = args->length, source += 1 + args->words - used;
    }
#endif
}
