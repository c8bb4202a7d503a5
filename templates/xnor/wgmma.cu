// XNOR products on Hopper's 1-bit wgmma, fed by TMA. It wins wherever there is enough work to pay
// for its longer start.
//
// The tensor cores count a & b, and dot = K - 2 ones(a) - 2 ones(b) + 4 ones(a & b). They count a
// line's ones too, as its product with a line of all ones: POPC could not keep up with small
// tiles. Blocks stay resident, and the host arranges that each keeps to one column of tiles where
// it can, so B is counted once. A PAIR of blocks shares a tile: each takes half of the rows, and
// loads half of B for both.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "xnor/problem.h" %}
{% include "xnor/fragments.cuh" %}
{% include "xnor/look_ahead.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, "i32", "k256.s32.b1.b1.and.popc") }}
{{ define_wgmma(8, "i32", "k256.s32.b1.b1.and.popc") }}

// A stage holds B and then A, so that counting 64 lines of a narrower B stays inside it.
constexpr int WARPS = BLOCK_ROWS / 16, B_BYTES = TILE_N * 128, STAGE_BYTES = B_BYTES + BLOCK_ROWS * 128;
constexpr int COLUMN_TURNS = CEIL_DIV(TILE_N, BLOCK_ROWS), ONES_WORDS = 64;

// A warpgroup's sums. Of each four that count ones, the first and the third are a lane's two lines.
struct Counts { i32 common[TILE_N / 2], rows[4], columns[COLUMN_TURNS][4]; };

DEVICE void pin(Counts& counts) {
    pin(counts.common), pin(counts.rows);
    UNROLLED for (int turn = 0; turn < COLUMN_TURNS; ++turn) pin(counts.columns[turn]);
}

template <bool COLUMNS_TOO>
DEVICE void consume(Counts& counts, Ring<STAGES, PAIR>& ring, u32 stages, u32 ones_address, int group, int chunks) {
    const u64 ones = matrix_descriptor(ones_address, 128, 128, false);
    u32 previous = 0;
    ROLLED for (int chunk = 0; chunk < chunks; chunk += 8) {
        const u64 b = k_major_descriptor(stages + ring.stage * STAGE_BYTES), a = b + (B_BYTES + group * 64 * 128) / 16;
        ring.await_full();
        pin(counts);
        wgmma_begin();
        UNROLLED for (int quarter = 0; quarter < 4; ++quarter) wgmma(counts.common, a + 2 * quarter, b + 2 * quarter, chunk | quarter);
        UNROLLED for (int quarter = 0; quarter < 4; ++quarter) {
            wgmma(counts.rows, a + 2 * quarter, ones, chunk | quarter);
            UNROLLED for (int turn = 0; COLUMNS_TOO && turn < COLUMN_TURNS; ++turn)
                wgmma(counts.columns[turn], b + (turn * BLOCK_ROWS + group * 64) * 128 / 16 + 2 * quarter, ones, chunk | quarter);
        }
        wgmma_commit();
        wgmma_await<1>();
        if (chunk) ring.release(previous);
        previous = ring.stage;
        ring.advance();
    }
    wgmma_await<0>();
    pin(counts);
    ring.release(previous);
}

// Where lines are short, and too many to have been prefetched at the start.
DEVICE void prefetch_tile(const Args* args, Place place, bool columns_too) {
    if (args->a_prefetch || args->split > 1 || args->chunks > 256 || BLOCK_ID % PAIR) return;
    const u32 clusters = BLOCK_COUNT / PAIR, across = MIN((u32)args->tiles_n, clusters);
    const u32 down = MIN((u32)args->tiles_m, CEIL_DIV(clusters, args->across ? across : 1));
    prefetch_lines(args, args->a, args->m, place.row, TILE_M, (u32)(place.col / TILE_N) % across, across);
    if (columns_too) prefetch_lines(args, args->b, args->n, place.col, TILE_N, (u32)(place.row / TILE_M) % down, down);
}

DEVICE void produce(const Args* args, Ring<STAGES, PAIR>& ring, u32 stages, u32 pieces) {
    const int rank = BLOCK_ID % PAIR, skipped = rank * (TILE_N / PAIR);
    Place next = locate(args, BLOCK_ID / PAIR);
    await_prior_kernels();
    ROLLED for (u32 piece = BLOCK_ID / PAIR; piece < pieces;) {
        const Place place = next;
        piece += BLOCK_COUNT / PAIR;
        ROLLED for (int chunk = place.begin; chunk < place.end; chunk += 8) {
            const u32 stage = stages + ring.stage * STAGE_BYTES;
            ring.await_empty();
            barrier_expect(ring.full(), STAGE_BYTES);
            load_box(stage + B_BYTES, &args->a_map, ring.full(), 4 * chunk, place.row + rank * BLOCK_ROWS);
            load_box<PAIR>(stage + skipped * 128, &args->b_map, ring.full(), 4 * chunk, place.col + skipped);
            ring.advance();
            if (chunk == place.begin && piece < pieces) {
                next = locate(args, piece);
                prefetch_tile(args, next, next.col != place.col);
            }
        }
    }
}

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    i32* ones = (i32*)(shared + STAGES * STAGE_BYTES);
    i32* column_terms = ones + ONES_WORDS;
    i32* staging = column_terms + TILE_N;
    Ring<STAGES, PAIR> ring{shared_address(staging + (PACKED ? 0 : WARPS * PIECE_WORDS))};
    const int warp = __shfl_sync(~0u, THREAD_ID / 32, 0) - 4, lane = THREAD_ID % 32;
    const u32 pieces = args->tiles_m * args->tiles_n * args->split;
    constexpr bool TRADES_REGISTERS = WARPS == 8 && RESIDENT == 1;
    prefetch_operands(args);
    if (THREAD_ID == 32) {
        prefetch_map(&args->a_map);
        prefetch_map(&args->b_map);
    }
    if (THREAD_ID >= THREADS - ONES_WORDS) {
        ones[THREAD_ID % ONES_WORDS] = ~0;
        publish_shared();
    }
    if (PAIR > 1) __syncthreads();  // a cluster's barrier orders no memory
    ring.init(1, WARPS);

    if (warp < 0) {
        if (TRADES_REGISTERS) shed_registers();
        if (THREAD_ID == 0) produce(args, ring, shared_address(shared), pieces);
        if (THREAD_ID == 32) prefetch_tile(args, locate(args, BLOCK_ID / PAIR), true);
    } else {
        if (TRADES_REGISTERS) claim_registers();
        int counted_col = -1, counted_share = -1;
        ROLLED for (u32 piece = BLOCK_ID / PAIR; piece < pieces; piece += BLOCK_COUNT / PAIR) {
            const Place place = locate(args, piece);
            if (piece == BLOCK_ID / PAIR) await_prior_kernels();
            const bool counts_columns = place.col != counted_col || place.share != counted_share;
            counted_col = place.col, counted_share = place.share;
            const int own_col = 16 * warp + lane % 2 * 8 + lane / 4, chunks = place.end - place.begin;
            Counts counts;
            if (counts_columns) {
                i32 thresholds[COLUMN_TURNS] = {};
                UNROLLED for (int turn = 0; PACKED && turn < COLUMN_TURNS; ++turn) thresholds[turn] = near_threshold(args, place.col + turn * BLOCK_ROWS + own_col);
                consume<true>(counts, ring, shared_address(shared), shared_address(ones), warp / 4, chunks);
                sync_threads(1, 32 * WARPS);  // the last tile's terms may still be in use
                UNROLLED for (int turn = 0; turn < COLUMN_TURNS; ++turn) {
                    const int term = -2 * (lane % 2 ? counts.columns[turn][2] : counts.columns[turn][0]) - thresholds[turn];
                    if (lane % 4 < 2 && own_col < TILE_N) column_terms[turn * BLOCK_ROWS + own_col] = term;
                }
                sync_threads(1, 32 * WARPS);
            } else {
                consume<false>(counts, ring, shared_address(shared), shared_address(ones), warp / 4, chunks);
            }
            const int signs = place.share ? 0 : args->length, row_terms[2] = {signs - 2 * counts.rows[0], signs - 2 * counts.rows[2]};
            const i64 row = place.row + BLOCK_ID % PAIR * BLOCK_ROWS + 16 * warp;
            store_fragments<TILE_N>(args, row, place.col, place.share, staging + warp * PIECE_WORDS, [&](int j, int half) {
                const uint2 terms = *(const uint2*)&column_terms[8 * j + lane % 4 * 2];
                const i32* pair = &counts.common[4 * j + 2 * half];
                return make_int2(4u * pair[0] + terms.x + row_terms[half], 4u * pair[1] + terms.y + row_terms[half]);
            });
        }
        ring.close();
    }
}
