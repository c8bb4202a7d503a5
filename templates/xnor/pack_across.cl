// Packs signs on a GPU, where neighbours in memory belong to different lines.
//
// A thread makes one word for each of WIDTH lines: those that one vector covers if they are DENSE,
// and otherwise one. LANES neighbouring threads take neighbouring lines, and the next LANES take
// the next word of the same lines. Words change hands at the end, so that neighbours store one line's.
{% include "xnor/lines.h" %}
{% include "xnor/vectors.h" %}

#define WIDTH (DENSE ? BUNDLE : 1)
#define TEAMS (THREADS / LANES)

// A word of `width` lines, which differ only in the innermost axis.
typedef struct { i64 line, word; int width; } Piece;

DEVICE Piece piece_of(const Args* args, int team, int lane) {
    const u64 number = (u64)BLOCK_ID * TEAMS + team, group = number / args->words, inner = args->size{{ rank - 1 }};
    const u64 index = group * LANES + lane, outer = {{ "index / CEIL_DIV(inner, WIDTH)" if rank > 1 else 0 }};
    const i64 skipped = (index - outer * CEIL_DIV(inner, WIDTH)) * WIDTH, line = outer * inner + skipped;
    const Piece piece = {line, (i64)(number - group * args->words), line < args->lines ? (int)MIN(inner - skipped, WIDTH) : 0};
    return piece;
}

KERNEL(THREADS, 1) {
    SHARED u32 words[WIDTH][LANES][TEAMS + 1];
    UNPACK_ARGS();
    const Piece own = piece_of(args, THREAD_ID / LANES, THREAD_ID % LANES);
    GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, own.line) + 32 * own.word * args->step;
    const int count = own.width ? MIN(args->length - 32 * own.word, 32) : 0, width = MAX(own.width, 1);
    await_prior_kernels();
    u32 bits[WIDTH] = {0};
    // The last word of a line repeats its last value, so that no load waits on a branch.
    ROLLED for (int first = 0; first < count; first += 8) {
        Loaded loaded[8];
        UNROLLED for (int i = 0; i < 8; ++i) {
            GLOBAL const RAW* row = from + MIN(first + i, count - 1) * args->step;
            if (DENSE) loaded[i] = load_bundle(row, width);
            else loaded[i].low.at[0] = *row;
        }
        Bundle bytes = {0};  // each line's eight bits, in place of its value
        UNROLLED for (int i = 0; i < 8; ++i) {
            const Bundle values = values_of(loaded[i]);
#if DENSE && VALUE_BITS < 32
            UNROLLED for (int j = 0; j < 4; ++j) bytes.words[j] += negative_flags(values.words[j]) << i;
#else
            UNROLLED for (int j = 0; j < WIDTH; ++j)
                if (NEGATIVE(values.at[j])) bytes.at[j] |= 1u << i;
#endif
        }
        UNROLLED for (int j = 0; j < WIDTH; ++j) bits[j] |= (u32)bytes.at[j] << first;
    }
    const u32 mask = count > 0 ? ~0u >> (32 - count) : 0;
    UNROLLED for (int j = 0; j < WIDTH; ++j) words[j][THREAD_ID % LANES][THREAD_ID / LANES] = bits[j] & mask;
    const Piece stored = piece_of(args, THREAD_ID % TEAMS, THREAD_ID / TEAMS);
    GLOBAL u32* to = (GLOBAL u32*)args->packed + stored.line * args->words + stored.word;
    BARRIER();
    UNROLLED for (int j = 0; j < WIDTH; ++j, to += args->words)
        if (j < stored.width) *to = words[j][THREAD_ID / TEAMS][THREAD_ID % TEAMS];
}
