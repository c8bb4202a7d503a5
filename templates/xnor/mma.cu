// XNOR products and convolutions on 1-bit tensor cores with mma.sync.
//
// The order of K does not matter, so each lane loads whole chunks from global memory straight into
// its fragments, with no staging and no barrier. Warps divide the tile along M, N and K. Signs
// differ where a & ~b or ~a & b: from sm_90 on, two ANDs are much faster than one XOR, and a tap in
// the padding drops out of both. It wins small, skinny and ragged products, and convolutions
// where there is no wgmma. With PACKS, A arrives as values, and each block packs its own rows first.
{% include "xnor/problem.h" %}
{% include "xnor/fragments.cuh" %}
{% include "xnor/pixels.cuh" %}
{% if packs %}
{% include "xnor/pack_rows.cuh" %}
{% endif %}

constexpr int LINES = WARP_ROWS / 8, GROUPS = WARP_COLS / 8;  // of A and of B, that one lane loads
constexpr int WORDS = NARROW_TAPS ? 2 : 4;  // the rest of a chunk with up to 64 channels is padding
constexpr int STORED_COLS = MAX(WARP_COLS, 32), TEAM = WARPS_M * WARPS_N, SUMS = LINES * GROUPS * 2;
struct __align__(4 * WORDS) Chunk { u32 at[WORDS]; };

DEVICE void count_common(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

KERNEL(THREADS, RESIDENT) {
    SHARED i32 pieces[TEAM][PACKED ? STORED_COLS : PIECE_WORDS];
    SHARED int4 shares[MAX((WARPS_K - 1) * TEAM * SUMS / 4 * 32, 1)];
    UNPACK_ARGS();
    prefetch_operands(args);
    const Place place = locate(args, BLOCK_ID);
    // The shuffle tells the compiler that all lanes of a warp branch alike.
    const u32 lane = THREAD_ID % 32u, quad = lane % 4, number = __shfl_sync(~0u, THREAD_ID / 32u, 0);
    const int warp = number % TEAM, warp_k = WARPS_K > 1 ? number / TEAM : 0;
    const i64 row = place.row + warp / WARPS_N * WARP_ROWS, col = place.col + warp % WARPS_N * WARP_COLS;

    // Chunks are counted in 32 bits: from the block's first row and column, or from the first image.
    extern __shared__ uint4 own_rows[];
    const uint4* a = PACKS ? own_rows : (const uint4*)args->a + (CONV ? 0 : place.row * args->chunks);
    const uint4* b = column_of(args, place.col);
    const int chunks = args->chunks, last_row = MIN(args->m - place.row, TILE_M) - 1, last_col = MIN(args->n - place.col, TILE_N) - 1;
    Pixel a_lines[LINES];
    u32 b_lines[GROUPS];
    UNROLLED for (int j = 0; j < GROUPS; ++j) b_lines[j] = min(warp % WARPS_N * WARP_COLS + 8 * j + (int)lane / 4, last_col) * chunks;
    UNROLLED for (int i = 0; i < LINES; ++i) {
        const int line = min(warp / WARPS_N * WARP_ROWS + 8 * i + (int)lane / 4, last_row);
        a_lines[i] = CONV ? pixel_of(args, place.row + line) : Pixel{(u32)line * chunks};
    }
    const int begin = place.begin + warp_k * 4 * DEPTH, end = row < args->m && col < args->n ? place.end : 0;
    // One block prefetches each line. Unlike prefetch_line, these also keep the compiler from moving
    // the wait above the arithmetic.
    UNROLLED for (int i = 0; !CONV && !PACKS && begin < end && i < LINES + GROUPS; ++i)
        if (i < LINES ? col == 0 : row == 0)
            asm volatile("prefetch.global.L2 [%0];" ::"l"((i < LINES ? a + a_lines[i].origin : b + b_lines[i - LINES]) + begin) : "memory");
#if PACKS
    prefetch_rows(args, place.row);
#endif
    await_prior_kernels();
#if PACKS
    pack_rows(args, place.row, own_rows);
#endif
    i32 thresholds[STORED_COLS / 32];
    UNROLLED for (int j = 0; PACKED && j < STORED_COLS / 32; ++j) thresholds[j] = near_threshold(args, col + 32 * j + lane);

    i32 sums[LINES / 2][GROUPS][4] = {};
    int live_taps[LINES] = {};
    ROLLED for (int first = begin; first < end; first += WARPS_K * 4 * DEPTH) {
        // Chunks that do not count are loaded from somewhere safe and masked, so no load waits on a branch.
        Chunk left[DEPTH][LINES], right[DEPTH][GROUPS];
        u32 masks[DEPTH][LINES];
        UNROLLED for (int d = 0; d < DEPTH; ++d) {
            const int wanted = first + 4 * d + quad, chunk = min(wanted, end - 1);
            int offset = chunk, y = 0, x = 0, opens_tap = 0;
            if (CONV) {
                const int tap = NARROW_TAPS ? chunk : small_quotient(chunk, args->per_tap_chunks), line = small_quotient(tap, args->per_taps_x);
                const int within = NARROW_TAPS ? 0 : chunk - tap * (int)args->tap_chunks;
                y = line * (int)args->dilation_y;
                x = (tap - line * (int)args->taps_x) * (int)args->dilation_x;
                offset = (y * (u32)args->width + x) * (u32)args->tap_chunks + within;
                opens_tap = !within;
            }
            UNROLLED for (int i = 0; i < LINES; ++i) {
                const bool live = (wanted < end) & (!CONV || a_lines[i].sees(args, y, x));
                left[d][i] = *(const Chunk*)(a + (!CONV || live ? a_lines[i].origin + offset : 0));
                masks[d][i] = live ? ~0u : 0;
                live_taps[i] += opens_tap & masks[d][i];
            }
            UNROLLED for (int j = 0; j < GROUPS; ++j) right[d][j] = *(const Chunk*)(b + (b_lines[j] + chunk));
        }
        __syncwarp();  // keeps every load ahead of the first use
        UNROLLED for (int d = 0; d < DEPTH; ++d) {
            UNROLLED for (int w = 0; w < WORDS; w += 2)
                UNROLLED for (int i = 0; i < LINES; i += 2)
                    UNROLLED for (int turn = 0; turn < 2; ++turn) {
                        const u32 flip = turn ? ~0u : 0;
                        u32 words[4];
                        UNROLLED for (int e = 0; e < 4; ++e) words[e] = (left[d][i + e % 2].at[w + e / 2] ^ ~flip) & masks[d][i + e % 2];
                        UNROLLED for (int j = 0; j < GROUPS; ++j) count_common(sums[i / 2][j], words, right[d][j].at[w] ^ flip, right[d][j].at[w + 1] ^ flip);
                    }
        }
    }

    UNROLLED for (int i = 0; i < LINES; ++i) {
        const int signs = (CONV ? quad_sum(live_taps[i]) : !place.share && !warp_k) * (int)args->length;
        UNROLLED for (int j = 0; j < 2 * GROUPS; ++j) {
            i32& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = signs - 2 * sum;
        }
    }
    if (WARPS_K > 1) {
        auto share = [&](int k, int index) -> int4& { return shares[(((k - 1) * TEAM + warp) * (SUMS / 4) + index) * 32 + lane]; };
        UNROLLED for (int index = 0; warp_k && index < SUMS / 4; ++index) {
            const i32* own = sums[index / GROUPS][index % GROUPS];
            share(warp_k, index) = make_int4(own[0], own[1], own[2], own[3]);
        }
        __syncthreads();
        if (warp_k) return;
        UNROLLED for (int index = 0; index < SUMS / 4; ++index)
            UNROLLED for (int k = 1; k < WARPS_K; ++k) {
                i32* own = sums[index / GROUPS][index % GROUPS];
                const int4 other = share(k, index);
                own[0] += other.x, own[1] += other.y, own[2] += other.z, own[3] += other.w;
            }
    }
    UNROLLED for (int j = 0; PACKED && j < STORED_COLS / 32; ++j) pieces[warp][32 * j + lane] = thresholds[j];
    __syncwarp();
    UNROLLED for (int i = 0; i < LINES / 2; ++i)
        store_fragments<STORED_COLS>(args, row + 16 * i, col, place.share, pieces[warp], [&](int j, int half) {
            if (j >= GROUPS) return make_int2(0, 0);
            const int2 less = PACKED ? *(const int2*)&pieces[warp][8 * j + 2 * quad] : make_int2(0, 0);
            return make_int2(sums[i][j][2 * half] - less.x, sums[i][j][2 * half + 1] - less.y);
        });
}
