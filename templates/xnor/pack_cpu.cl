// Packs signs on a CPU. A work-item takes a block of lines and words. A vector holds LANES values
// of one line, or with ACROSS one value of LANES lines; the edges go one value at a time.
{% include "xnor/lines.h" %}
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
    u32 bits = 0;
    ROLLED for (int i = 0; i < count; ++i) bits |= (u32)NEGATIVE(from[i * args->step]) << i;
    return bits;
}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const i64 blocks_across = CEIL_DIV(args->words, args->block_words);
    const i64 first_line = BLOCK_ID / blocks_across * args->block_lines, first_word = BLOCK_ID % blocks_across * args->block_words;
    const i64 end_line = MIN(first_line + args->block_lines, args->lines), end_word = MIN(first_word + args->block_words, args->words);
    for (i64 line = first_line; line < end_line;) {
        GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, line);
        GLOBAL u32* to = (GLOBAL u32*)args->packed + line * args->words;
#if ACROSS
        const i64 run = MIN(end_line - line, args->size{{ rank - 1 }} - line % args->size{{ rank - 1 }}) / LANES * LANES;
        for (i64 word = first_word; run && word < end_word; ++word)
            for (i64 at = 0; at < run; at += LANES) {
                union { Words whole; u32 at[LANES]; } bits = {(Words)0};
                for (int i = 0; i < MIN(args->length - 32 * word, 32); ++i)
                    bits.whole |= negative_lanes(from + at + (32 * word + i) * args->step) & 1u << i;
                UNROLLED for (int i = 0; i < LANES; ++i) to[(at + i) * args->words + word] = bits.at[i];
            }
        line += run;
        if (run) continue;
#endif
        for (i64 word = first_word; word < end_word; ++word) to[word] = word_of(args, from, word);
        ++line;
    }
}
