// Packs signs on a CPU. A work-item takes a block of lines and words. A vector holds LANES values
// of one line, or with ACROSS one value of LANES lines; the edges go one value at a time.
{% include "xnor/lines.h" %}
{% include "xnor/negative.h" %}
{% include "xnor/cpu_vectors.h" %}

{% set scalar = {"u8": "uchar", "u16": "ushort", "u32": "uint", "u64": "ulong"}[raw] %}
// All ones in the lanes whose sign is -1.
DEVICE Words negative_lanes(GLOBAL const RAW* from) {
    const {{ scalar }}{{ lanes }} shifted = VLOAD(0, from) - (RAW)FIRST_NEGATIVE;
    return as_uint{{ lanes }}(convert_int{{ lanes }}(shifted < (RAW)NEGATIVES));
}

DEVICE u32 word_of(const Args* args, GLOBAL const RAW* line, i64 word) {
    const int count = MIN(args->length - 32 * word, 32);
    GLOBAL const RAW* from = line + 32 * word * args->step;
    if (!ACROSS && count == 32 && args->step == 1) {
        Words bits = 0;
        UNROLLED for (int i = 0; i < 32; i += LANES) bits |= negative_lanes(from + i) & LANE_BITS << i;
        return fold_or(bits);
    }
    if (!ACROSS && count >= LANES && args->step == 1) {
        Words bits = negative_lanes(from + count - LANES) & LANE_BITS << (count - LANES);
        ROLLED for (int i = 0; i + LANES < count; i += LANES) bits |= negative_lanes(from + i) & LANE_BITS << i;
        return fold_or(bits);
    }
    u32 bits = 0;
    ROLLED for (int i = 0; i < count; ++i) bits |= (u32)NEGATIVE(from[i * args->step]) << i;
    return bits;
}

KERNEL(1, 1) {
    SHARED Words bits[4][ACROSS_LINES / LANES];  // with ACROSS, a block is four words wide
    BEGIN_KERNEL();
    const i64 blocks_across = CEIL_DIV(args->words, args->block_words);
    const i64 first_line = BLOCK_ID / blocks_across * args->block_lines, first_word = BLOCK_ID % blocks_across * args->block_words;
    const i64 end_line = MIN(first_line + args->block_lines, args->lines), end_word = MIN(first_word + args->block_words, args->words);
    for (i64 line = first_line; line < end_line;) {
        GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, line);
        GLOBAL u32* to = (GLOBAL u32*)args->packed + line * args->words;
#if ACROSS
        const i64 run = MIN(end_line - line, args->size{{ rank - 1 }} - line % args->size{{ rank - 1 }}) / LANES * LANES;
        // Each pass reads along memory: going down it would meet one set of the cache again and again.
        for (int i = 0; run && i < 128; ++i) {
            const i64 k = 32 * first_word + i;
            LOCAL Words* word = bits[i / 32];
            for (int at = 0; i % 32 == 0 && at < run / LANES; ++at) word[at] = 0;
            for (int at = 0; k < args->length && at < run / LANES; ++at) word[at] |= negative_lanes(from + at * LANES + k * args->step) & 1u << i % 32;
        }
        for (int at = 0; at < run; ++at)
            UNROLLED for (int i = 0; i < 4; ++i) to[at * args->words + first_word + i] = ((LOCAL const u32*)bits[i])[at];
        line += run;
        if (run) continue;
#endif
        for (i64 word = first_word; word < end_word; ++word) to[word] = word_of(args, from, word);
        ++line;
    }
}
