// The body of the Hopper GEMMs. The template that includes this defines
//   producer_threads(args)   how many threads of the first warpgroup take part in loading
//   producer_arrivals(args)  how many arrivals, besides TMA's bytes, fill a stage
//   prefetch_maps(args)
//   load_tile(...)           how a tile's stages are filled
//   multiply_tile(...)       how a consumer warpgroup turns a tile's stages into sums
//
// Blocks stay resident and take tiles in turn, so one tile's loads overlap the last one's stores.
// A PAIR of blocks takes two tiles of one column, and each loads half of B for both. Blocks that
// split K within a cluster take one tile, and add their sums in the stages' memory.
{% include "gemm/hopper_store.cuh" %}

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    char* staging = shared + STAGES * STAGE_BYTES;
    Ring<STAGES, PAIR> ring{shared_address(staging) + CONSUMERS * 4 * 4096};
    const int warp = __shfl_sync(~0u, THREAD_ID / 32, 0), lane = THREAD_ID % 32;
    const u32 tiles = args->batches * args->tiles_m * args->tiles_n * args->split;
    constexpr bool TRADES_REGISTERS = CONSUMERS == 2 && RESIDENT == 1;
    constexpr int BAND = 2048 / TILE_M;
    if (THREAD_ID == 32) prefetch_operands(args);
    if (THREAD_ID == 64) prefetch_maps(args);
    if (THREAD_ID == 96 && args->out_mapped) prefetch_map(&args->out_map);
    ring.init(producer_arrivals(args), CONSUMERS * 4);

    if (warp < 4) {
        if (TRADES_REGISTERS) shed_registers<PRODUCER_REGISTERS>();
        if (THREAD_ID < producer_threads(args)) {
            ROLLED for (u32 tile = BLOCK_ID; tile < tiles; tile += BLOCK_COUNT) {
                const Place place = locate(args, tile, BAND);
                if (tile == BLOCK_ID) await_prior_kernels(false);
                load_tile(args, place, ring, shared);
            }
            admit_next_kernel();  // its prefetch then fills the gap between the two
            asm volatile("cp.async.wait_all;" ::: "memory");
        }
    } else {
        if (TRADES_REGISTERS) claim_registers<PRODUCER_REGISTERS>();
        const int group_row = (warp / 4 - 1) * 64 * ROW_BLOCKS, warp_row = group_row + warp % 4 * 16;
        WarpStore output{args, staging + (warp - 4) * 4096, lane};
        ROLLED for (u32 tile = BLOCK_ID; tile < tiles; tile += BLOCK_COUNT) {
            const Place place = locate(args, tile, BAND);
            if (tile == BLOCK_ID) await_prior_kernels(false);
            ACC sums[ROW_BLOCKS][TILE_N / 2];
            multiply_tile(sums, ring, shared, group_row, CEIL_DIV((int)(place.k_end - place.k_begin), TILE_K));
            if (PAIR == 1 && splits_in_cluster(args)) {
                sync_threads(1, CONSUMERS * 128);
                ACC* first = (ACC*)shared + (warp_row + lane / 4) * (TILE_N + 8) + lane % 4 * 2;
                UNROLLED for (int block = 0; block < ROW_BLOCKS; ++block)
                    UNROLLED for (int i = 0; i < TILE_N / 2; i += 2)
                        *(Pack<ACC, 2>*)&first[(block * 64 + row_of(i)) * (TILE_N + 8) + col_of(i)] = {sums[block][i], sums[block][i + 1]};
                finish_tile<TILE_N + 8, CONSUMERS * 128>(args, place, (ACC*)shared, THREAD_ID - 128);
                return;
            }
            UNROLLED for (int block = 0; block < ROW_BLOCKS; ++block) output.store(place, sums[block], place.row + warp_row + 64 * block);
        }
        output.drain();
        ring.close();
    }
}
