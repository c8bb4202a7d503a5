// The body of the Hopper GEMMs. The template that includes this defines
//   all_mapped(args)    whether TMA alone fills the stages; if not, the whole first warpgroup helps
//   prefetch_maps(args)
//   Loader              made for each tile; start_tma() and start_copies() fill a stage, and the
//                       second returns a byte for:
//   rework_step(...)    with REWORKS, what the producers do to a stage once those have landed
//   multiply_tile(...)  how a consumer warpgroup turns a tile's stages into sums
//
// Blocks stay resident and take tiles in turn, so one tile's loads overlap the last one's stores.
// A PAIR of blocks takes two tiles of one column, and each loads half of B for both.
{% include "gemm/hopper_store.cuh" %}
{% include "gemm/cluster_sum.cuh" %}

constexpr int TMA_WARP = 3;  // the producer with the least else to do
constexpr int MEMORY_BYTES = STAGES * STAGE_BYTES + CONSUMERS * 4 * WARP_STAGING_BYTES;

// Tiles are numbered as `locate` does, but with no divisions, which would delay every launch, and
// so that the blocks of a pair take the same share. They may pass the range of `small_quotient`.
DEVICE u32 divided(u32 n, u64 reciprocal) { return ((u64)__umulhi(n, reciprocal) + (u64)n * (u32)(reciprocal >> 32)) >> 30; }

DEVICE Place locate_tile(const Args* args, u32 tile) {
    const u32 band = args->band, tiles_m = args->tiles_m, tiles_n = args->tiles_n;
    const u32 unsplit = divided(tile / PAIR, args->per_split), in_call = unsplit * PAIR + tile % PAIR;
    const u32 batch = divided(in_call, args->per_batch), in_batch = in_call - batch * (tiles_m * tiles_n);
    const u32 first_row = divided(in_batch, args->per_band) * band, in_band = in_batch - first_row * tiles_n;
    const u32 rows = min(band, tiles_m - first_row), col = divided(in_band, rows == band ? args->per_rows : args->per_last_rows);
    Place place = batch_place(args, batch);
    place.row = (int)((first_row + in_band - col * rows) * TILE_M);
    place.col = (int)(col * TILE_N);
    place.share = tile / PAIR - unsplit * (u32)args->split;
    const u32 k_begin = place.share * (u32)args->k_share;
    place.k_begin = (int)k_begin;
    place.k_end = (int)min(k_begin + (u32)args->k_share, (u32)args->k);
    return place;
}

DEVICE void produce(const Args* args, StageRing ring, char* shared, u32 tiles, int warp) {
#if REWORKS
    constexpr int LAG = MIN(STAGES - 2, 8);  // steps from a stage's copies to its reworking
    StageRing behind = ring;
    u64 notes = 0;
    int idle_turns = LAG;
    auto rework = [&] {
        if (idle_turns) return (void)--idle_turns;
        await_copies<LAG - 1>();
        __syncwarp();
        rework_step(args, shared + behind.stage * STAGE_BYTES, notes >> 8 * (LAG - 1));
        publish_shared();
        __syncwarp();
        if (ARRIVING_LANES > 1 || elected()) barrier_arrive(behind.full());
        behind.advance();
    };
#endif
    ROLLED for (u32 tile = BLOCK_ID; tile < tiles; tile += BLOCK_COUNT) {
        const Place place = locate_tile(args, tile);
        Loader loader(args, place);
        if (tile == BLOCK_ID) await_prior_kernels(false);
        ROLLED for (int k = place.k_begin, end = place.k_end; k < end; k += TILE_K, ring.advance()) {
#if REWORKS
            rework();
#endif
            ring.await_empty();
            const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES;
            if (warp == TMA_WARP && elected()) loader.start_tma(args, place, k, stage, ring.full());
#if REWORKS
            notes = notes << 8 | loader.start_copies(args, end - k, stage);
            commit_copies();
#else
            if (!all_mapped(args)) {
                loader.start_copies(args, end - k, stage);
                barrier_arrive_after_copies(ring.full());
            }
#endif
        }
    }
    admit_next_kernel();  // its prefetch then fills the gap between the two
#if REWORKS
    ROLLED for (int turn = 0; turn < LAG; ++turn, notes <<= 8) {
        rework();
        commit_copies();
    }
#endif
    asm volatile("cp.async.wait_all;" ::: "memory");
}

DEVICE void consume(const Args* args, StageRing ring, char* shared, u32 tiles, int warp) {
    const int lane = threadIdx.x % 32, group_row = warp / 4 * 64, warp_row = warp * 16;
    WarpStore output{args, shared + STAGES * STAGE_BYTES + warp * WARP_STAGING_BYTES, warp, lane};
    const bool in_cluster = PAIR == 1 && cluster_size() > 1;
    ROLLED for (u32 tile = BLOCK_ID; tile < tiles; tile += BLOCK_COUNT) {
        const Place place = locate_tile(args, tile);
        const int steps = CEIL_DIV((u32)(place.k_end - place.k_begin), TILE_K);
        const ClusterSum<1, CONSUMERS * 4> sum(args, place, shared + MEMORY_BYTES, warp_row, lane * 8, 0);
        const bool opens_early = sum.inbox_bytes() + min(steps, STAGES) * STAGE_BYTES <= MEMORY_BYTES;
        if (in_cluster && opens_early) sum.open(THREAD_ID - 128);
        if (tile == BLOCK_ID) await_prior_kernels(false);
        ACC sums[TILE_N / 2];
        multiply_tile(sums, ring, shared, group_row, steps);
        if (in_cluster) {
            if (!opens_early) sum.open(THREAD_ID - 128);
            cluster_wait();
            if (sum.exists(warp_row)) UNROLLED for (int i = 0; i < TILE_N / 8; ++i) sum.send(i, &sums[4 * i]);
            return sum.finish(args, place, warp);
        }
        output.store(place, sums, place.row + warp_row);
    }
    output.drain();
    ring.close();
}

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const u32 tiles = args->batches * args->tiles_m * args->tiles_n * args->split;
    constexpr bool TRADES_REGISTERS = CONSUMERS == 2 && RESIDENT == 1;
    StageRing ring{shared_address(shared) + MEMORY_BYTES + 16};  // the first barrier is ClusterSum's
    // Plain copies arrive in any order, and more of them would only delay the first step.
    if (!REWORKS && !all_mapped(args)) ring.stages_in_use = MIN(STAGES, 6);
    if (warp == 4 && elected()) prefetch_maps(args);
    ring.init(REWORKS ? 1 + 4 * ARRIVING_LANES : all_mapped(args) ? 1 : 129, CONSUMERS * 4);
    if (warp < 4) {
        if (TRADES_REGISTERS) shed_registers<PRODUCER_REGISTERS>();
        if (warp == TMA_WARP || REWORKS || !all_mapped(args)) produce(args, ring, shared, tiles, warp);
    } else {
        if (warp == 5 && elected()) prefetch_operands(args);
        if (warp == 6 && args->out_mapped && elected()) prefetch_map(&args->out_map);
        if (TRADES_REGISTERS) claim_registers<PRODUCER_REGISTERS>();
        consume(args, ring, shared, tiles, warp - 4);
    }
}
