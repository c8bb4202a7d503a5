// XNOR products and convolutions for x86 CPUs, by table lookup. It wins from about eight rows and
// columns on.
//
// A byte shuffle looks up each byte of a vector in a table of 16. Here the bytes hold a nibble from
// each of WIDTH columns, and the table is chosen by a nibble from each of two rows. The number of
// differences between two nibbles is 2 h + parity(a) - parity(b), with h from 0 to 2. The parities
// add up by row and by column, so a table holds only h, for one row in each half of a byte. Seven
// lookups can be added before those halves overflow: 2.3 instructions do the work of an xor, a
// popcount and an add on a whole vector. Rows are stored as their last pass ends, which hides the
// wait for memory behind the next ones.
{% include "xnor/cpu_counts.h" %}
{% set width = 4 * lanes %}
#define WIDTH {{ width }}
#define PANEL (REGISTER_VECTORS * WIDTH)
#define STEP (TILE_K / 128)  // chunks
#define NIBBLES (TILE_K / 4)
#define PITCH (NIBBLES + 16)  // from one pair's tables to the next
#define GROUP 7
#define PASS (16 * GROUP)  // nibbles whose sums fit in a byte
#define EACH_SUM UNROLLED for (int i = 0; i < REGISTER_PAIRS; ++i) UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) if (j < vectors)

typedef u64 __attribute__((aligned(2), may_alias)) Places;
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

// Nothing saturates. But plain additions would be regrouped, into more registers than there are.
#ifdef SIMULATED
#define add_in_order(a, b) ((a) + (b))
#else
Bytes add_in_order(Bytes, Bytes) __asm("llvm.uadd.sat.v{{ width }}i8");
#endif

{% set ones = [0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4] %}
{% set h = [] %}
{% for a in range(16) %}{% for b in range(16) %}
{% set differing = (a + b) % 2 + (a // 2 + b // 2) % 2 + (a // 4 + b // 4) % 2 + (a // 8 + b // 8) % 2 %}
{% set _ = h.append((differing - ones[a] % 2 + ones[b] % 2) // 2) %}
{% endfor %}{% endfor %}
#define PARITY_TABLE (256 * 16)
#define NO_TABLE (257 * 16)  // all zeros
__constant uchar TABLES[258 * 16] __attribute__((aligned(64))) = {
{% for pair in range(256) %}
    {% for b in range(16) %}{{ h[pair % 16 * 16 + b] + 16 * h[pair // 16 * 16 + b] }},{% endfor +%}
{% endfor %}
    {% for count in ones %}{{ count % 2 }},{% endfor +%}
};

// A chunk of a convolution with few channels has only so many nibbles that are not padding.
#define CHUNK_NIBBLES (CONV && args->length < 128 ? (int)CEIL_DIV(args->length, 4) : 32)

DEVICE void end_tables(LOCAL u16* to) { vstore8((ushort8)NO_TABLE, 0, to); }

// For each nibble of two rows, where its table starts. Returns their odd nibbles, four lanes each.
DEVICE uint8 choose_tables(const Args* args, LOCAL u16* to, const Row* rows, const Tap* taps, int chunk, int depth) {
    uint8 odd = 0;
    ROLLED for (int d = 0; d < depth; ++d, to += CHUNK_NIBBLES) {
        const Tap tap = CONV ? taps[d] : tap_of(args, chunk + d);
        const uint4 x = inside(args, rows[0], tap) ? chunk_of(args, rows[0], tap) : ZERO_CHUNK;
        const uint4 y = inside(args, rows[1], tap) ? chunk_of(args, rows[1], tap) : ZERO_CHUNK;
        const uchar16 low = as_uchar16((x & 0x0f0f0f0fu) | (y << 4 & 0xf0f0f0f0u)), high = as_uchar16((x >> 4 & 0x0f0f0f0fu) | (y & 0xf0f0f0f0u));
        vstore16(as_ushort16(convert_uint8(low.lo) << 4 | convert_uint8(high.lo) << 20), 0, to);
        vstore16(as_ushort16(convert_uint8(low.hi) << 4 | convert_uint8(high.hi) << 20), 1, to);
        const uint8 pairs = (uint8)(x, y) ^ (uint8)(x, y) >> 2;
        odd += (pairs ^ pairs >> 1) & 0x11111111u;
    }
    end_tables(to);
    UNROLLED for (int i = 0; !CONV && i < 4; ++i) PREFETCH_FAR((GLOBAL const uint4*)args->a + rows[i / 2].origin + chunk + STEP + 3 + i % 2 * (STEP - 4));
    return ((odd + (odd >> 4)) & 0x0f0f0f0fu) * 0x01010101u >> 24;
}

// Turns WIDTH columns into one vector for each nibble. Even bytes take the first half of the
// columns and odd bytes the second, so that each half widens to 16 bits in order.
{% macro interleave(half) %}__builtin_shufflevector(x, y{% for i in range(width) %}, {{ i // 16 * 16 + 8 * half + i % 16 // 2 + i % 2 * width }}{% endfor %}){% endmacro %}
DEVICE void spread_columns(const Args* args, LOCAL Bytes* to, i64 col, int chunk, int depth, i64 ahead) {
    GLOBAL const uint4* lines[WIDTH];
    ROLLED for (int i = 0; i < WIDTH; ++i) {
        lines[i] = column_of(args, col + i % 2 * (WIDTH / 2) + i / 2) + chunk;
        PREFETCH_FAR(lines[i] + ahead), PREFETCH_FAR(lines[i] + ahead + 4), PREFETCH_FAR(lines[i] + ahead + STEP - 1);
    }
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
            to[(CHUNK_NIBBLES * d + i) * REGISTER_VECTORS] = AS(Bytes, AS(Words, v[i / 2]) >> i % 2 * 4 & 0x0f0f0f0fu);
    }
}

DEVICE void multiply(const int vectors, LOCAL const u16* tables, LOCAL const Bytes* panel, int nibbles, LOCAL Shorts* totals, bool first) {
    // Sums of whole bytes, and of the same 16 bits shifted down a nibble. Neither is masked: they
    // mix the four counts of each 16 bits, which can be told apart afterwards.
    Bytes whole[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}}, shifted[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}};
    ROLLED for (; nibbles > 0; nibbles -= GROUP, tables += GROUP, panel += GROUP * REGISTER_VECTORS) {
        Bytes sums[REGISTER_PAIRS][REGISTER_VECTORS] = {{0}};
        // Loads bound this loop, so one fetches four places.
        u64 places[REGISTER_PAIRS][2];
        UNROLLED for (int i = 0; i < 2 * REGISTER_PAIRS; ++i) places[i / 2][i % 2] = ((LOCAL const Places*)(tables + i / 2 * PITCH))[i % 2];
        UNROLLED for (int n = 0; n < GROUP; ++n) EACH_SUM {
            const uint4 table = *(__constant uint4*)(TABLES + (u16)(places[i][n / 4] >> n % 4 * 16));
            const Bytes found = look_up(AS(Bytes, (Words)({{ (["table"] * (lanes // 4)) | join(", ") }})), panel[n * REGISTER_VECTORS + j]);
            sums[i][j] = n ? add_in_order(sums[i][j], found) : found;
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

// Padding was multiplied as zeros, which differ from every set bit of B under it.
DEVICE void forget_padding(const Args* args, Row row, LOCAL u32* counts, LOCAL const u32* tap_ones, int cols) {
    Tap tap = {0};
    ROLLED for (int y = 0; y < args->taps_y; ++y)
        ROLLED for (int x = 0; x < args->taps_x; ++x, tap_ones += TILE_N) {
            tap.y = y * args->dilation_y, tap.x = x * args->dilation_x;
            if (!inside(args, row, tap)) ROLLED for (int i = 0; i < cols; i += LANES) *(LOCAL Words*)(counts + i) -= *(LOCAL const Words*)(tap_ones + i);
        }
}

// `row_of`, which spares its divisions within a line of an image.
DEVICE Row row_after(const Args* args, Row row, i64 index) {
    row.x += args->stride_x, row.origin += args->stride_x * args->tap_chunks;
    return CONV && row.x + args->padding_x < args->out_width * args->stride_x ? row : row_of(args, index);
}

KERNEL(1, 1) {
    // The first rows are not the tile's: their tables count the odd nibbles of each column.
#define EXTRA (2 * REGISTER_PAIRS)
#define STORED_ROWS (CONV && !PACKED ? LANES : EXTRA)  // at a time
    SHARED u16 tables[(EXTRA + TILE_M) / 2 * PITCH], totals[(EXTRA + TILE_M) * TILE_N];
    SHARED Bytes panel[(NIBBLES + GROUP) * REGISTER_VECTORS];
    SHARED uint8 odd_in_rows[TILE_M / 2];
    SHARED u32 counts[STORED_ROWS * PANEL], tap_ones[CONV ? MAX_TAPS * TILE_N : 1];
    SHARED i32 thresholds[TILE_N];
    Row lines[TILE_M];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    const int pairs = CEIL_DIV(rows, EXTRA) * REGISTER_PAIRS;
    ONE_BY_ONE for (int row = 0; row < 2 * pairs; ++row) lines[row] = row && row < rows ? row_after(args, lines[row - 1], place.row + row) : row_of(args, place.row + row);
    ROLLED for (int col = 0; PACKED && col < CEIL_DIV(cols, 32) * 32; ++col) thresholds[col] = threshold_of(args, place.col + col);
    const bool padded = CONV && (args->padding_y | args->padding_x);
    ROLLED for (int col = 0; padded && col < cols; ++col) {
        GLOBAL const u64* words = (GLOBAL const u64*)column_of(args, place.col + col);
        ROLLED for (int tap = 0; tap < args->taps_y * args->taps_x; ++tap) {
            u32 set = 0;
            ONE_BY_ONE for (int d = 0; d < args->tap_chunks; ++d, words += 2) set += popcount(words[0]) + popcount(words[1]);
            tap_ones[tap * TILE_N + col] = set;
        }
    }

    int chunk = place.begin;
    do {
        const int depth = MIN(place.end - chunk, STEP);
        const int nibbles = CONV ? CHUNK_NIBBLES * depth : MIN(CEIL_DIV(args->length, 4) - 32l * chunk, 32 * depth);
        const bool first = chunk == place.begin, last = chunk + STEP >= place.end;
        Tap taps[STEP];
        ROLLED for (int d = 0; CONV && d < depth; ++d) taps[d] = tap_of(args, chunk + d);
        UNROLLED for (int i = 0; i < REGISTER_PAIRS; ++i) {
            ROLLED for (int n = 0; n < nibbles; n += 16) vstore16((ushort16)PARITY_TABLE, 0, tables + i * PITCH + n);
            end_tables(tables + i * PITCH + nibbles);
        }
        ROLLED for (int pair = 0; pair < pairs; ++pair) {
            const uint8 odd = choose_tables(args, tables + (REGISTER_PAIRS + pair) * PITCH, lines + 2 * pair, taps, chunk, depth);
            odd_in_rows[pair] = first ? odd : odd + odd_in_rows[pair];
        }
        for (int col = 0; col < cols; col += PANEL) {
            const int width = MIN(cols - col, PANEL);
            const i64 ahead = col + PANEL < cols ? PANEL * args->chunks : (last ? PANEL : -col) * args->chunks + (last ? -chunk : STEP);
            ROLLED for (int j = 0; j * WIDTH < width; ++j) spread_columns(args, panel + j, place.col + col + j * WIDTH, chunk, depth, ahead);
            for (int done = 0; !done || done < nibbles; done += PASS)
                for (int row = -EXTRA; row < rows; row += EXTRA) {
                    const bool stores = last && done + PASS >= nibbles && row >= 0;
                    if (!PACKED && !CONV && stores) UNROLLED for (int i = 0; i < EXTRA; ++i)
                        ROLLED for (int j = 0; j < width; j += LINE_BYTES / sizeof(Number)) PREFETCH(result_at(args, place.row + row + 4 + i, place.col + col, place.share) + j);
#define MULTIPLY(vectors) multiply(vectors, tables + (EXTRA + row) / 2 * PITCH + done, panel + done * REGISTER_VECTORS, MIN(nibbles - done, PASS), (LOCAL Shorts*)(totals + (EXTRA + row) * TILE_N + col), first && !done)
                    {% for vectors in range(register_vectors, 1, -1) %}if (width > {{ vectors - 1 }} * WIDTH) MULTIPLY({{ vectors }}); else {% endfor %}MULTIPLY(1);
                    if (!stores || ((row + EXTRA) % STORED_ROWS && row + EXTRA < rows)) continue;

                    const int top = row / STORED_ROWS * STORED_ROWS, height = MIN(rows - top, STORED_ROWS);
                    u32 signs[STORED_ROWS];
                    ROLLED for (int i = 0; i < height; ++i) {
                        const uint4 odd = ((LOCAL const uint4*)odd_in_rows)[top + i];
                        const u32 live = signs_in(args, lines[top + i], place.share);
                        signs[i] = live - 2 * (odd.x + odd.y + odd.z + odd.w);
                        LOCAL const u16* halves = totals + (EXTRA + top + i) * TILE_N + col;
                        ROLLED for (int j = 0; j < width; j += WIDTH) UNROLLED for (int part = 0, k = j; part < 4; ++part, k += LANES)
                            VSTORE(2 * convert_uint{{ lanes }}(VLOAD(0, halves + k)) - convert_uint{{ lanes }}(VLOAD(0, totals + col + k)), 0, counts + i * PANEL + k);
                        if (padded && live < args->length * args->taps_y * args->taps_x) forget_padding(args, lines[top + i], counts + i * PANEL, tap_ones + col, width);
                    }
                    store_rows(args, place.row + top, place.col + col, place.share, height, width, counts, PANEL, signs, thresholds + col);
                }
        }
    } while ((chunk += STEP) < place.end);
}
