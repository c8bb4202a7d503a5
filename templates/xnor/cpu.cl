// XNOR products and convolutions for CPUs. One work-item computes a block of the result.
//
// For each step of K it gathers the block's rows, then transposes one panel of columns at a time,
// so that a vector holds the same word of LANES columns and meets one word of a row. Differences
// pass through ADDERS levels of one-bit adders, and only the last carry is counted. One level saves
// an instruction in six on AVX-512; more pay where counting is not an instruction.
{% include "xnor/cpu_counts.h" %}

#define STEP (TILE_K / 128)
#define WORDS (TILE_K / 32)
#define PANEL (REGISTER_VECTORS * LANES)
#define EACH_SUM UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j)

DEVICE void transpose_columns(const Args* args, LOCAL Words* panel, i64 col, int chunk, int depth) {
    int d = 0;
    for (; d + LANES / 4 <= depth; d += LANES / 4) {
        Words lines[LANES], next[LANES];
        UNROLLED for (int i = 0; i < LANES; ++i) lines[i] = VLOAD(0, (GLOBAL const u32*)(column_of(args, col + i) + chunk + d));
        UNROLLED for (int round = 1; round < LANES; round *= 2) {
            UNROLLED for (int i = 0; i < LANES / 2; ++i) {
                next[i] = (Words)(lines[2 * i].even, lines[2 * i + 1].even);
                next[i + LANES / 2] = (Words)(lines[2 * i].odd, lines[2 * i + 1].odd);
            }
            UNROLLED for (int i = 0; i < LANES; ++i) lines[i] = next[i];
        }
        UNROLLED for (int i = 0; i < LANES; ++i) panel[(4 * d + i) * REGISTER_VECTORS] = lines[i];
    }
    for (int i = 0; i < LANES && d < depth; ++i) {
        GLOBAL const u32* words = (GLOBAL const u32*)(column_of(args, col + i) + chunk);
        ROLLED for (int word = 4 * d; word < 4 * depth; ++word) ((LOCAL u32*)panel)[word * PANEL + i] = words[word];
    }
}

// AVX-512 has any function of three bits in one instruction, which compilers fail to use here.
#if TERNARY
Words ternary(Words, Words, Words, int) __asm("llvm.x86.avx512.pternlog.d.512");
#define XOR(x, y, z) ternary(x, y, z, 0x96)
#define CARRY(before, between, after) ternary(before, between, after, 0x74)
#else
#define XOR(x, y, z) ((x) ^ ((y) ^ (z)))
#define CARRY(before, between, after) (((before) & ~(between)) | ((between) & ~(after)))
#endif

// carry_n adds the differences of 2^n words to the lower n binary digits of each bit's count.
DEVICE Words carry_0(Words* digits, LOCAL const u32* a, LOCAL const Words* b) { return *a ^ *b; }
{% for digit in range(adders) %}
{% set plus = "XOR(%s, (Words)a[%d], b[%d * REGISTER_VECTORS])" if digit == 0 else "%s ^ carry_" ~ digit ~ "(digits, a + %d, b + %d * REGISTER_VECTORS)" %}
DEVICE Words carry_{{ digit + 1 }}(Words* digits, LOCAL const u32* a, LOCAL const Words* b) {
    const Words before = digits[{{ digit }}], between = {{ plus % ("before", 0, 0) }};
    digits[{{ digit }}] = {{ plus % ("between", 2 ** digit, 2 ** digit) }};
    return CARRY(before, between, digits[{{ digit }}]);
}
{% endfor %}

DEVICE void multiply(LOCAL const u32* a, LOCAL const Words* panel, int words, LOCAL Words* totals, bool first) {
    Words sums[REGISTER_ROWS][REGISTER_VECTORS] = {{0}};
    Words digits[REGISTER_ROWS][REGISTER_VECTORS][ADDERS + 1] = {{{0}}};
    ROLLED for (int word = 0; word < words; word += 1 << ADDERS)
        EACH_SUM sums[i][j] += ones_in(carry_{{ adders }}(digits[i][j], a + i * WORDS + word, panel + word * REGISTER_VECTORS + j));
    UNROLLED for (int digit = ADDERS - 1; digit >= 0; --digit) EACH_SUM sums[i][j] = 2 * sums[i][j] + ones_in(digits[i][j][digit]);
    EACH_SUM totals[i * (TILE_N / LANES) + j] = first ? sums[i][j] : sums[i][j] + totals[i * (TILE_N / LANES) + j];
}

KERNEL(1, 1) {
    SHARED uint4 a_block[TILE_M * STEP];
    SHARED Words panel[WORDS * REGISTER_VECTORS], totals[TILE_M * TILE_N / LANES];
    SHARED u32 padded[TILE_M];  // a bit for each chunk of the step that lies in the padding
    SHARED i32 thresholds[TILE_N];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    int chunk = 0;
    do {
        const int depth = MIN(place.end - chunk, STEP), words = CEIL_DIV(4 * depth, 1 << ADDERS) << ADDERS;
        for (int word = 4 * depth; word < words; ++word) {
            for (int i = 0; word % 4 == 0 && i < TILE_M; ++i) a_block[i * STEP + word / 4] = ZERO_CHUNK;
            for (int j = 0; j < REGISTER_VECTORS; ++j) panel[word * REGISTER_VECTORS + j] = 0;
        }
        Tap taps[STEP];
        for (int d = 0; CONV && d < depth; ++d) taps[d] = tap_of(args, chunk + d);
        for (int i = 0; i < CEIL_DIV(rows, REGISTER_ROWS) * REGISTER_ROWS; ++i) {
            const Row row = row_of(args, place.row + i);
            u32 outside = 0;
            for (int d = 0; d < depth; ++d) {
                const Tap tap = CONV ? taps[d] : tap_of(args, chunk + d);
                const bool live = inside(args, row, tap);
                a_block[i * STEP + d] = live ? chunk_of(args, row, tap) : ZERO_CHUNK;
                outside |= (u32)!live << d;
            }
            padded[i] = outside;
        }
        for (int col = 0; col < cols; col += PANEL) {
            ROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) transpose_columns(args, panel + j, place.col + col + j * LANES, chunk, depth);
            for (int row = 0; row < rows; row += REGISTER_ROWS)
                multiply((LOCAL const u32*)(a_block + row * STEP), panel, words, totals + (row * TILE_N + col) / LANES, !chunk);
            // Padding was multiplied as zeros, which differ from every set bit of B.
            for (int row = 0; CONV && row < rows; ++row)
                for (u32 left = padded[row]; left; left &= left - 1) {
                    LOCAL const Words* words = panel + POPCOUNT(~left & (left - 1)) * 4 * REGISTER_VECTORS;
                    UNROLLED for (int j = 0; j < 4 * REGISTER_VECTORS; ++j)
                        totals[(row * TILE_N + col) / LANES + j % REGISTER_VECTORS] -= ones_in(words[j]);
                }
        }
    } while ((chunk += STEP) < place.end);

    for (int col = 0; PACKED && col < TILE_N; ++col) thresholds[col] = threshold_of(args, place.col + col);
    for (int top = 0; top < rows; top += LANES) {
        u32 signs[LANES];
        ROLLED for (int i = 0; i < LANES; ++i) signs[i] = signs_in(args, row_of(args, place.row + top + i), 0);
        store_rows(args, place.row + top, place.col, 0, MIN(rows - top, LANES), cols, (LOCAL const u32*)totals + top * TILE_N, TILE_N, signs, thresholds);
    }
}
