// XNOR products on Hopper's 1-bit wgmma, fed by TMA. It wins wherever there is enough work to pay
// for its longer start.
//
// The tensor cores count a & b, and dot = K - 2 ones(a) - 2 ones(b) + 4 ones(a & b). The consumer
// warps count the ones of each stage while wgmma reads it. Blocks stay resident, and the host
// arranges that each keeps to one column of tiles where it can, so B is counted once. A PAIR of
// blocks shares a tile: each takes half of the rows, and loads half of B for both.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "xnor/problem.h" %}
{% include "xnor/fragments.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, "i32", "k256.s32.b1.b1.and.popc") }}

constexpr int WARPS = BLOCK_ROWS / 16, A_BYTES = BLOCK_ROWS * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
constexpr int COLUMN_TURNS = TILE_N / 8 / WARPS;

// A quad counts one of eight 128-byte rows. Odd rows start at their other half, to spread the banks.
DEVICE int ones_in_row(const char* rows, int lane) {
    const int offset = lane / 4 * 128 + lane % 8 * 16;
    return differences(*(const uint4*)(rows + offset), ZERO_CHUNK) + differences(*(const uint4*)(rows + (offset ^ 64)), ZERO_CHUNK);
}

DEVICE void produce(const Args* args, Ring<STAGES, PAIR>& ring, u32 stages, u32 pieces) {
    const int rank = BLOCK_ID % PAIR, skipped = rank * (TILE_N / PAIR);
    ROLLED for (u32 piece = BLOCK_ID / PAIR; piece < pieces; piece += BLOCK_COUNT / PAIR) {
        const Place place = locate(args, piece);
        if (piece == BLOCK_ID / PAIR) await_prior_kernels();
        ROLLED for (int chunk = place.begin; chunk < place.end; chunk += 8) {
            const u32 stage = stages + ring.stage * STAGE_BYTES;
            ring.await_empty();
            barrier_expect(ring.full(), STAGE_BYTES);
            load_box(stage, &args->a_map, ring.full(), 4 * chunk, place.row + rank * BLOCK_ROWS);
            load_box<PAIR>(stage + A_BYTES + skipped * 128, &args->b_map, ring.full(), 4 * chunk, place.col + skipped);
            ring.advance();
        }
    }
}

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    i32* column_terms = (i32*)(shared + STAGES * STAGE_BYTES);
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
    ring.init(1, WARPS);

    if (warp < 0) {
        if (TRADES_REGISTERS) shed_registers();
        if (THREAD_ID == 0) produce(args, ring, shared_address(shared), pieces);
    } else {
        if (TRADES_REGISTERS) claim_registers();
        int counted_col = -1, counted_share = -1;
        ROLLED for (u32 piece = BLOCK_ID / PAIR; piece < pieces; piece += BLOCK_COUNT / PAIR) {
            const Place place = locate(args, piece);
            if (piece == BLOCK_ID / PAIR) await_prior_kernels();
            const bool counts_columns = place.col != counted_col || place.share != counted_share;
            counted_col = place.col, counted_share = place.share;
            i32 sums[TILE_N / 2], row_ones[2] = {}, column_ones[COLUMN_TURNS] = {}, thresholds[COLUMN_TURNS] = {};
            UNROLLED for (int turn = 0; PACKED && counts_columns && turn < COLUMN_TURNS; ++turn)
                thresholds[turn] = near_threshold(args, place.col + (turn * WARPS + warp) * 8 + lane / 4);

            u32 previous = 0;
            ROLLED for (int chunk = place.begin; chunk < place.end; chunk += 8) {
                const char* stage = shared + ring.stage * STAGE_BYTES;
                const u64 a = k_major_descriptor(shared_address(stage) + warp / 4 * 64 * 128), b = k_major_descriptor(shared_address(stage) + A_BYTES);
                ring.await_full();
                pin(sums);
                wgmma_begin();
                UNROLLED for (int quarter = 0; quarter < 4; ++quarter) wgmma(sums, a + 2 * quarter, b + 2 * quarter, chunk - place.begin | quarter);
                wgmma_commit();
                wgmma_await<1>();
                if (chunk > place.begin) ring.release(previous);
                UNROLLED for (int half = 0; half < 2; ++half) row_ones[half] += ones_in_row(stage + (16 * warp + 8 * half) * 128, lane);
                UNROLLED for (int turn = 0; counts_columns && turn < COLUMN_TURNS; ++turn)
                    column_ones[turn] += ones_in_row(stage + A_BYTES + (turn * WARPS + warp) * 8 * 128, lane);
                previous = ring.stage;
                ring.advance();
            }
            const int signs = place.share ? 0 : args->length;
            const u32 row_terms[2] = {signs - 2 * quad_sum(row_ones[0]), signs - 2 * quad_sum(row_ones[1])};
            wgmma_await<0>();
            pin(sums);
            ring.release(previous);

            if (counts_columns) {
                sync_threads(1, 32 * WARPS);  // the last tile's terms may still be in use
                UNROLLED for (int turn = 0; turn < COLUMN_TURNS; ++turn) {
                    const int term = -2 * (int)quad_sum(column_ones[turn]) - thresholds[turn];
                    if (lane % 4 == 0) column_terms[(turn * WARPS + warp) * 8 + lane / 4] = term;
                }
                sync_threads(1, 32 * WARPS);
            }
            const i64 row = place.row + BLOCK_ID % PAIR * BLOCK_ROWS + 16 * warp;
            store_fragments<TILE_N>(args, row, place.col, place.share, staging + warp * PIECE_WORDS, [&](int j, int half) {
                const uint2 terms = *(const uint2*)&column_terms[8 * j + lane % 4 * 2];
                const i32* pair = &sums[4 * j + 2 * half];
                return make_int2(4u * pair[0] + terms.x + row_terms[half], 4u * pair[1] + terms.y + row_terms[half]);
            });
        }
        ring.close();
    }
}
