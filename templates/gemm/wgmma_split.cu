// float32 GEMM on Hopper's tensor cores, as six bfloat16 products (see split_float.cuh).
//
// A stays float32, in any layout, and the consumers split it in registers. With REWORKS, B is
// split by the producer warpgroup, which saves a launch, and otherwise once for all blocks, by
// split_operand.cu. With SWAP the host transposes the problem, to make the larger operand A.
// While one consumer warpgroup splits and adds, the other keeps the tensor cores busy.
{% include "gemm/hopper_parts.cuh" %}
{% include "gemm/split_float.cuh" %}
{% include "gemm/split_layout.cuh" %}
{% include "gemm/swizzled_tile.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, acc, "k16.f32.bf16.bf16", ", 1, 1, 0", a_in_registers=true) }}

constexpr int B_BYTES = TILE_N / 8 * SPLIT_GROUP_BYTES;

DEVICE bool all_mapped(const Args* args) { return args->a_mapped; }
DEVICE void prefetch_maps(const Args* args) { if (args->a_mapped) prefetch_map(&args->a_map); }

// Each producer warp takes every fourth group of B. It copies the values to where their parts will
// be: as columns of 144 bytes if K is contiguous, and otherwise as rows of 32 bytes with a gap
// after every eighth.
#define FOR_OWN_GROUPS(i) UNROLLED for (int i = 0; i < TILE_N / 8; i += 4) if (TILE_N % 32 == 0 || i + THREAD_ID / 32 < TILE_N / 8)
DEVICE int own_groups() { return ATile::BYTES + THREAD_ID / 32 * SPLIT_GROUP_BYTES; }

struct Loader {
    ATile a;
    const char* parts;
    // Where this lane's values of B start. It copies two vectors a group if B is aligned, and
    // otherwise eight values; neighbouring lanes take neighbouring addresses.
    const f32* b;
    int row, cols, offset;

    DEVICE Loader(const Args* args, const Place& place) : a(a_tile_at(args, place)) {
        parts = split_group(args, place, (u32)place.k_begin / TILE_K, place.col / 8) + BLOCK_ID % PAIR * (B_BYTES / PAIR);
        const int lane = threadIdx.x % 32;
        int col = args->b_aligned ? (B_K_MAJOR ? lane / 4 : lane % 2 * 4) : (B_K_MAJOR ? 0 : lane % 8);
        row = args->b_aligned ? (B_K_MAJOR ? lane % 4 * 8 : lane / 2) : (B_K_MAJOR ? lane : lane / 8 * 8);
        offset = own_groups() + (B_K_MAJOR ? col * 144 + row * 4 : row * 32 + row / 8 * 32 + col * 4);
        col += threadIdx.x / 32 * 8;
        cols = MIN(args->n - place.col, TILE_N) - col;
        b = &ELEMENT(f32, b, place, place.k_begin + row, place.col + col);
    }

    DEVICE void start_tma(const Args* args, const Place& place, int k, u32 stage, u32 barrier) const {
        barrier_expect(barrier, !REWORKS * B_BYTES + args->a_mapped * ATile::BYTES);
        const char* step = parts + (u32)(k - (int)place.k_begin) / TILE_K * args->part_groups * SPLIT_GROUP_BYTES;
        if (!REWORKS) load_bulk<PAIR>(stage + ATile::BYTES + BLOCK_ID % PAIR * (B_BYTES / PAIR), step, B_BYTES / PAIR, barrier);
        if (args->a_mapped) ATile::load(stage, &args->a_map, barrier, place.row, k, BATCH_COORDINATES(a, place));
    }

    DEVICE u32 start_copies(const Args* args, int depth, u32 stage) {
        if (!args->a_mapped) a.copy(stage, args->a_row, args->a_col, depth);
        if (REWORKS) copy_b(args, depth, stage + offset);
        return 0;
    }

    DEVICE void copy_b(const Args* args, int depth, u32 to) {
        constexpr int APART = B_K_MAJOR ? 4 : 16, APART_BYTES = B_K_MAJOR ? 16 : 576;
        const int rows = depth - row;
        const f32* from = b;
        if (!args->b_aligned) {
            const i64 step = B_K_MAJOR ? args->b_col : args->b_row;
            FOR_OWN_GROUPS(i) {
                const int values = B_K_MAJOR ? (rows > 0 ? cols - 8 * i : 0) : (cols > 8 * i ? rows : 0);
                const f32* next = from + 8 * i * args->b_col;
                UNROLLED for (int j = 0; j < 8; ++j, next += step) copy_async<4>(to + i * SPLIT_GROUP_BYTES + j * (B_K_MAJOR ? 144 : 32), next, j < values ? 4 : 0);
            }
        } else if (B_K_MAJOR ? depth % 4 == 0 || depth >= TILE_K : args->n % 4 == 0) {  // no vector crosses an edge
            FOR_OWN_GROUPS(i) UNROLLED for (int j = 0; j < 2; ++j)
                copy_async<16>(to + i * SPLIT_GROUP_BYTES + j * APART_BYTES, from + (B_K_MAJOR ? j * APART + 8 * i * args->b_col : j * APART * args->b_row + 8 * i),
                               rows > j * APART && cols > 8 * i ? 16 : 0);
        } else {
            FOR_OWN_GROUPS(i) ROLLED for (int j = 0; j < 2; ++j) {
                const int rows_left = rows - j * APART, cols_left = cols - 8 * i;
                const int values = min(rows_left, cols_left) > 0 ? min(B_K_MAJOR ? rows_left : cols_left, 4) : 0;
                copy_async<16>(to + i * SPLIT_GROUP_BYTES + j * APART_BYTES, from + j * APART * args->b_row + 8 * i * args->b_col, 4 * values);
            }
        }
        b += TILE_K * args->b_row;
    }
};

DEVICE void rework_step(const Args* args, char* stage, u32) {
    const int lane = THREAD_ID % 32;
    stage += own_groups();
    f32 values[CEIL_DIV(TILE_N, 32)][8];
    if (B_K_MAJOR) {
        FOR_OWN_GROUPS(i) *(Pack<f32, 8>*)values[i / 4] = *(const Pack<f32, 8>*)(stage + i * SPLIT_GROUP_BYTES + lane % 8 * 144 + lane / 8 * 32);
    } else {
        FOR_OWN_GROUPS(i) UNROLLED for (int j = 0; j < 8; ++j)
            values[i / 4][j] = *(const f32*)(stage + i * SPLIT_GROUP_BYTES + lane / 8 * 288 + j * 32 + lane % 8 * 4);
    }
    __syncwarp();
    FOR_OWN_GROUPS(i) store_parts(stage + i * SPLIT_GROUP_BYTES, values[i / 4]);
}

DEVICE void multiply_tile(f32 (&sums)[TILE_N / 2], StageRing& ring, char* shared, int group_row, int steps) {
    const u32 lane = threadIdx.x % 32, first = opaque(ATile::offset(group_row + threadIdx.x / 32 % 4 * 16 + lane / 4, lane % 4 * 2));
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] = 0;
    f32 step_sums[TILE_N / 2];
    u32 a[2][2][3][4];  // by step (in turn), half of the step, and part
    auto split_a = [&](u32 (&parts)[2][3][4]) {
        ring.await_full();
        UNROLLED for (int i = 0; i < 8; ++i) {
            const auto pair = ATile::pair(shared + ring.stage * STAGE_BYTES, first ^ ATile::offset(i % 2 * 8, i / 2 * 8));
            split_pair(pair.at[0], pair.at[1], parts[i / 4][0][i % 4], parts[i / 4][1][i % 4], parts[i / 4][2][i % 4]);
        }
    };
    // Multiplies one step, and meanwhile splits the next.
    auto multiply = [&](u32 (&parts)[2][3][4], u32 (&next_parts)[2][3][4]) {
        const u32 stage = ring.stage;
        const u64 b = matrix_descriptor(shared_address(shared) + stage * STAGE_BYTES + ATile::BYTES, 128, SPLIT_GROUP_BYTES, false);
        UNROLLED for (int i = 0; i < 6; ++i) pin(parts[i / 3][i % 3]);
        pin(step_sums);
        wgmma_begin();
        UNROLLED for (int product = 0; product < 6; ++product)
            UNROLLED for (int half = 0; half < 2; ++half)
                wgmma(step_sums, parts[half][split_left(product)], b + split_right(product) * 32 + half * 16, product | half);
        wgmma_commit();
        ring.advance();
        if (--steps && SPLITS_AHEAD) split_a(next_parts);
        wgmma_await<0>();
        pin(step_sums);
        UNROLLED for (int i = 0; i < 6; ++i) pin(parts[i / 3][i % 3]);
        __syncwarp();  // orders every lane's loads of A before the release
        ring.release(stage);
        // Tensor cores truncate, so the running sum is kept outside them.
        UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] += step_sums[i];
    };
#if SPLITS_AHEAD
    split_a(a[0]);
    do {
        multiply(a[0], a[1]);
        if (steps) multiply(a[1], a[0]);
    } while (steps);
#else
    do {
        split_a(a[0]);
        multiply(a[0], a[0]);
    } while (steps);
#endif
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] *= SPLIT_UNSCALE;
}

{% include "gemm/hopper_main.cuh" %}
