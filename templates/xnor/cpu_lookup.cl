// XNOR products for x86 CPUs, by table lookup. It wins from about eight rows and columns on.
//
// A byte shuffle looks up each byte of a vector in a table of 16. Here the bytes hold a nibble from
// each of WIDTH columns, and the table is chosen by a nibble from each of two rows. The number of
// differences between two nibbles is 2 h + parity(a) - parity(b), with h from 0 to 2. The parities
// add up by row and by column, so a table holds only h, for one row in each half of a byte. Seven
// lookups can be added before those halves overflow: 2.3 instructions do the work of an xor, a
// popcount and an add on a whole vector.
{% include "xnor/cpu_counts.h" %}
{% set width = 4 * lanes %}
#define WIDTH {{ width }}
#define PANEL (REGISTER_VECTORS * WIDTH)
#define STEP (TILE_K / 128)  // chunks
#define NIBBLES (TILE_K / 4)
#define GROUP 7
#define PASS (16 * GROUP)  // nibbles whose sums fit in a byte
#define EACH_SUM UNROLLED for (int i = 0; i < REGISTER_PAIRS; ++i) UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j)

typedef ushort Shorts __attribute__((ext_vector_type(WIDTH / 2)));

#if defined(SIMULATED) || (defined(__x86_64__) && !defined({{ "__AVX2__" if width == 32 else "__AVX512BW__" }}))
DEVICE Bytes look_up(Bytes table, Bytes index) {
    Bytes found;
    for (int i = 0; i < WIDTH; ++i) found[i] = table[index[i] & 15];
    return found;
}
#else
Bytes look_up(Bytes, Bytes) __asm("llvm.x86.{{ "avx2.pshuf.b" if width == 32 else "avx512.pshuf.b.512" }}");
#endif

{% set ones = [0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4] %}
{% set h = [] %}
{% for a in range(16) %}{% for b in range(16) %}
{% set differing = (a + b) % 2 + (a // 2 + b // 2) % 2 + (a // 4 + b // 4) % 2 + (a // 8 + b // 8) % 2 %}
{% set _ = h.append((differing - ones[a] % 2 + ones[b] % 2) // 2) %}
{% endfor %}{% endfor %}
#define NO_TABLE (256 * 16)  // all zeros
__constant uchar TABLES[257 * 16] __attribute__((aligned(64))) = {
{% for pair in range(256) %}
    {% for b in range(16) %}{{ h[pair % 16 * 16 + b] + 16 * h[pair // 16 * 16 + b] }},{% endfor +%}
{% endfor %}
};

DEVICE u32 odd_nibbles(GLOBAL const uint4* line, int depth) {
    uint4 counts = 0;
    ROLLED for (int d = 0; d < depth; ++d) {
        const uint4 pairs = line[d] ^ line[d] >> 2;
        counts += (pairs ^ pairs >> 1) & 0x11111111u;
    }
    PREFETCH_FAR(line + STEP + 3);
    PREFETCH_FAR(line + 2 * STEP - 1);
    counts = (counts + (counts >> 4)) & 0x0f0f0f0fu;
    return (counts.x + counts.y + counts.z + counts.w) * 0x01010101u >> 24;
}

// For each nibble of two rows, where its table starts.
DEVICE void choose_tables(LOCAL u16* to, GLOBAL const uint4* first, GLOBAL const uint4* second, int depth) {
    ROLLED for (int d = 0; d < depth; ++d) {
        const uint4 x = first[d], y = second[d];
        const uchar16 low = as_uchar16((x & 0x0f0f0f0fu) | (y << 4 & 0xf0f0f0f0u)), high = as_uchar16((x >> 4 & 0x0f0f0f0fu) | (y & 0xf0f0f0f0u));
        ((LOCAL uint16*)to)[d] = convert_uint16(low) << 4 | convert_uint16(high) << 20;
    }
    if (depth < STEP) *(LOCAL ushort8*)(to + 32 * depth) = NO_TABLE;
}

// Turns WIDTH columns into one vector for each nibble. Even bytes take the first half of the
// columns and odd bytes the second, so that each half widens to 16 bits in order.
{% macro interleave(half) %}__builtin_shufflevector(x, y{% for i in range(width) %}, {{ i // 16 * 16 + 8 * half + i % 16 // 2 + i % 2 * width }}{% endfor %}){% endmacro %}
DEVICE void spread_columns(const Args* args, LOCAL Bytes* to, i64 col, int chunk, int depth) {
    GLOBAL const uint4* lines[WIDTH];
    ROLLED for (int i = 0; i < WIDTH; ++i) lines[i] = column_of(args, col + i % 2 * (WIDTH / 2) + i / 2) + chunk;
    ROLLED for (int d = 0; d < depth; ++d) {
        Bytes v[16], next[16];
        UNROLLED for (int i = 0; i < 16; ++i) v[i] = AS(Bytes, (Words)({% for part in range(0, width, 16) %}lines[i + {{ part }}][d]{{ ", " if not loop.last }}{% endfor %}));
        UNROLLED for (int round = 0; round < 4; ++round) {
            UNROLLED for (int i = 0; i < 8; ++i) {
                const Bytes x = v[i], y = v[i + 8];
                next[2 * i] = {{ interleave(0) }};
                next[2 * i + 1] = {{ interleave(1) }};
            }
            UNROLLED for (int i = 0; i < 16; ++i) v[i] = next[i];
        }
        UNROLLED for (int i = 0; i < 32; ++i)
            to[(32 * d + i) * REGISTER_VECTORS] = AS(Bytes, AS(Words, v[i / 2]) >> i % 2 * 4 & 0x0f0f0f0fu);
    }
}

DEVICE void multiply(LOCAL const u16* tables, LOCAL const Bytes* panel, int nibbles, LOCAL Shorts* totals, bool first) {
    // Sums of whole bytes, and of the same 16 bits shifted down a nibble. Neither is masked: they
    // mix the four counts of each 16 bits, which can be told apart afterwards.
    Bytes whole[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}}, shifted[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}};
    ROLLED for (; nibbles > 0; nibbles -= GROUP, tables += GROUP, panel += GROUP * REGISTER_VECTORS) {
        Bytes sums[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}};
        UNROLLED for (int n = 0; n < GROUP; ++n) EACH_SUM {
            const uint4 table = *(__constant uint4*)(TABLES + tables[i * NIBBLES + n]);
            sums[i][j] += look_up(AS(Bytes, (Words)({{ (["table"] * (lanes // 4)) | join(", ") }})), panel[n * REGISTER_VECTORS + j]);
        }
        EACH_SUM whole[i][j] += sums[i][j], shifted[i][j] += AS(Bytes, AS(Shorts, sums[i][j]) >> 4);
    }
    EACH_SUM {
        const Shorts x = AS(Shorts, whole[i][j]), y = AS(Shorts, shifted[i][j]);
        const Shorts odd_second = y >> 8, odd_first = ((x >> 8) - (odd_second << 4)) & (ushort)255;
        const Shorts even_second = (y - (odd_first << 4)) & (ushort)255, even_first = (x - (even_second << 4)) & (ushort)255;
        const Shorts found[4] = {even_first, odd_first, even_second, odd_second};
        UNROLLED for (int part = 0; part < 4; ++part) {
            LOCAL Shorts* total = totals + (2 * i + part / 2) * (2 * TILE_N / WIDTH) + 2 * j + part % 2;
            *total = first ? found[part] : *total + found[part];
        }
    }
}

KERNEL(1, 1) {
    SHARED u16 tables[TILE_M / 2 * NIBBLES], totals[TILE_M * TILE_N];
    SHARED Bytes panel[NIBBLES * REGISTER_VECTORS];
    SHARED u32 row_parities[TILE_M], column_parities[TILE_N], counts[TILE_N];
    SHARED i32 thresholds[TILE_N];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    const int pairs = CEIL_DIV(rows, 2 * REGISTER_PAIRS) * REGISTER_PAIRS;
    for (int row = 0; row < 2 * pairs; ++row) row_parities[row] = 0;
    for (int col = 0; col < TILE_N; ++col) column_parities[col] = 0;
    int chunk = place.begin;
    do {
        const int depth = MIN(place.end - chunk, STEP), nibbles = MIN(CEIL_DIV(args->length, 4) - 32l * chunk, 32 * depth);
        for (int pair = 0; pair < pairs; ++pair) {
            GLOBAL const uint4* lines[2];
            UNROLLED for (int i = 0; i < 2; ++i) {
                lines[i] = (GLOBAL const uint4*)args->a + row_of(args, place.row + 2 * pair + i).origin + chunk;
                row_parities[2 * pair + i] += odd_nibbles(lines[i], depth);
            }
            choose_tables(tables + pair * NIBBLES, lines[0], lines[1], depth);
        }
        for (int col = 0; col < cols; col += PANEL) {
            for (int i = col; i < MIN(col + PANEL, cols); ++i) column_parities[i] += odd_nibbles(column_of(args, place.col + i) + chunk, depth);
            ROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) spread_columns(args, panel + j, place.col + col + j * WIDTH, chunk, depth);
            for (int done = 0; !done || done < nibbles; done += PASS)
                for (int pair = 0; pair < pairs; pair += REGISTER_PAIRS)
                    multiply(tables + pair * NIBBLES + done, panel + done * REGISTER_VECTORS, MIN(nibbles - done, PASS),
                             (LOCAL Shorts*)(totals + 2 * pair * TILE_N + col), chunk == place.begin && !done);
        }
    } while ((chunk += STEP) < place.end);

    for (int col = 0; PACKED && col < TILE_N; ++col) thresholds[col] = threshold_of(args, place.col + col);
    for (int row = 0; row < rows; ++row) {
        for (int col = 0; col < cols; col += LANES) {
            if (!PACKED) PREFETCH(result_at(args, place.row + row + 2, place.col + col, place.share));
            VSTORE(2 * convert_uint{{ lanes }}(VLOAD(0, totals + row * TILE_N + col)) + row_parities[row] - VLOAD(0, column_parities + col), 0, counts + col);
        }
        store_row(args, place, place.row + row, cols, counts, thresholds);
    }
}
