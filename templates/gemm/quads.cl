// float32 and float64 GEMM for GPUs under OpenCL, moving four values at a time at every level. It
// wins all but small and thin shapes, and needs a contiguous axis in each array.
//
// A block stages TILE_K of A and B in local memory, K outermost, and fetches the next step into
// registers while it multiplies. A thread owns QUADS_M x QUADS_N squares of 4 x 4 sums, and 32
// neighbouring threads cover 4 x 8 such squares, so that each reads local memory in one access.
// Sums go from registers straight to the result.
{% include "gemm/epilogue.h" %}
typedef {{ "double4" if acc == "f64" else "float4" }} Quad;

#define A_PITCH (TILE_M + 4)
#define B_PITCH (TILE_N + 4)
#define STAGE (TILE_K * (A_PITCH + B_PITCH))
#define EACH_LINE UNROLLED for (int i = 0; i < 4 * QUADS_M; ++i) UNROLLED for (int j = 0; j < QUADS_N; ++j)
#define ROW_OF(i) ((i) / 4 * 4 * THREADS_M + (i) % 4)
#define COL_OF(j) ((j) * 4 * THREADS_N)

// Arrays count as aligned at 16 bytes, which is half of a double4.
typedef Quad __attribute__((aligned(16))) StoredQuad;

// Neighbouring threads fetch neighbouring quads. A thread's quads are RUNS_APART runs apart, where
// a run is the contiguous part of the tile: along K if the operand is K-major, else across it.
#define RUN_QUADS(k_major, extent) ((k_major ? TILE_K : extent) / 4)
#define RUNS_APART(k_major, extent) (THREADS / RUN_QUADS(k_major, extent))
#define FETCHES(extent) (extent * TILE_K / 4 / THREADS)
#define OWN_RUN(k_major, extent) (THREAD_ID / RUN_QUADS(k_major, extent))
#define OWN_OFFSET(k_major, extent) (THREAD_ID % RUN_QUADS(k_major, extent) * 4)

{% for name, k_major, extent, pitch in (("a", "A_K_MAJOR", "TILE_M", "A_PITCH"), ("b", "B_K_MAJOR", "TILE_N", "B_PITCH")) %}
{% set layout = k_major ~ ", " ~ extent %}
DEVICE void fetch_{{ name }}(Quad* quads, GLOBAL const ACC* from, i64 pitch, bool aligned, int lines, int depth) {
    const bool whole = lines == {{ extent }} && depth >= TILE_K;
    if (whole && aligned) {
        UNROLLED for (int i = 0; i < FETCHES({{ extent }}); ++i) quads[i] = *(GLOBAL const StoredQuad*)(from + i * RUNS_APART({{ layout }}) * pitch);
        return;
    }
    const int runs = ({{ k_major }} ? lines : depth) - OWN_RUN({{ layout }}), length = ({{ k_major }} ? depth : lines) - OWN_OFFSET({{ layout }});
    UNROLLED for (int i = 0; i < FETCHES({{ extent }}); ++i) {
        GLOBAL const ACC* run = from + i * RUNS_APART({{ layout }}) * pitch;
        const int count = i * RUNS_APART({{ layout }}) < runs ? length : 0;
        quads[i] = (Quad)(count > 0 ? run[0] : 0, count > 1 ? run[1] : 0, count > 2 ? run[2] : 0, count > 3 ? run[3] : 0);
    }
}

DEVICE void stash_{{ name }}(const Quad* quads, LOCAL ACC* tile) {
    UNROLLED for (int i = 0; i < FETCHES({{ extent }}); ++i) {
        const int run = OWN_RUN({{ layout }}) + i * RUNS_APART({{ layout }}), offset = OWN_OFFSET({{ layout }});
        LOCAL ACC* to = tile + offset * {{ pitch }} + run;
        if ({{ k_major }}) to[0] = quads[i].x, to[{{ pitch }}] = quads[i].y, to[2 * {{ pitch }}] = quads[i].z, to[3 * {{ pitch }}] = quads[i].w;
        else *(LOCAL Quad*)(tile + run * {{ pitch }} + offset) = quads[i];
    }
}

{% endfor %}
KERNEL(THREADS, 1) {
    SHARED ACC shared[2 * STAGE];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID, 8);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    const int warp = THREAD_ID / 32, lane = THREAD_ID % 32;
    const int row = 4 * (warp / (THREADS_N / 8) * 4 + lane / 8), col = 4 * (warp % (THREADS_N / 8) * 8 + lane % 8);
    const i64 a_pitch = A_K_MAJOR ? args->a_row : args->a_col, b_pitch = B_K_MAJOR ? args->b_col : args->b_row;
    GLOBAL const ACC* a = &ELEMENT(ACC, a, place, place.row, place.k_begin) + OWN_RUN(A_K_MAJOR, TILE_M) * a_pitch + OWN_OFFSET(A_K_MAJOR, TILE_M);
    GLOBAL const ACC* b = &ELEMENT(ACC, b, place, place.k_begin, place.col) + OWN_RUN(B_K_MAJOR, TILE_N) * b_pitch + OWN_OFFSET(B_K_MAJOR, TILE_N);

    Quad sums[4 * QUADS_M][QUADS_N] = {{0}}, a_next[FETCHES(TILE_M)], b_next[FETCHES(TILE_N)];
    int left = place.k_end - place.k_begin, stage = 0;
    fetch_a(a_next, a, a_pitch, args->a_aligned, rows, left);
    fetch_b(b_next, b, b_pitch, args->b_aligned, cols, left);
    ROLLED for (; left > 0; stage ^= STAGE) {
        LOCAL ACC *a_tile = shared + stage, *b_tile = a_tile + TILE_K * A_PITCH;
        stash_a(a_next, a_tile);
        stash_b(b_next, b_tile);
        BARRIER();
        a += TILE_K * (A_K_MAJOR ? 1 : a_pitch), b += TILE_K * (B_K_MAJOR ? 1 : b_pitch), left -= TILE_K;
        fetch_a(a_next, a, a_pitch, args->a_aligned, rows, left);
        fetch_b(b_next, b, b_pitch, args->b_aligned, cols, left);
        UNROLLED for (int depth = 0; depth < TILE_K; ++depth) {
            Quad down[QUADS_M], across[QUADS_N];
            UNROLLED for (int i = 0; i < QUADS_M; ++i) down[i] = *(LOCAL const Quad*)(a_tile + depth * A_PITCH + row + ROW_OF(4 * i));
            UNROLLED for (int j = 0; j < QUADS_N; ++j) across[j] = *(LOCAL const Quad*)(b_tile + depth * B_PITCH + col + COL_OF(j));
            EACH_LINE sums[i][j] += (i % 4 == 0 ? down[i / 4].x : i % 4 == 1 ? down[i / 4].y : i % 4 == 2 ? down[i / 4].z : down[i / 4].w) * across[j];
        }
    }

    // A fused epilogue works on the stored sums, so that it is compiled once.
    const bool shares = args->partial_pitch, finishes = !shares && is_fused(args);
    const i64 pitch = shares ? args->partial_pitch : args->out_row;
    const ACC scale = shares || finishes ? 1 : args->alpha;
    GLOBAL ACC* corner = shares ? partial(args, place.share, place.batch, place.row + row, place.col + col)
                                : &ELEMENT(ACC, out, place, place.row + row, place.col + col);
    if (shares || (args->out_aligned && cols % 4 == 0)) {
        EACH_LINE if (row + ROW_OF(i) < rows && col + COL_OF(j) < cols) *(GLOBAL StoredQuad*)(corner + ROW_OF(i) * pitch + COL_OF(j)) = scale * sums[i][j];
    } else {
        EACH_LINE {
            GLOBAL ACC* to = corner + ROW_OF(i) * pitch + COL_OF(j);
            const int count = row + ROW_OF(i) < rows ? cols - col - COL_OF(j) : 0;
{% for lane in "xyzw" %}
            if (count > {{ loop.index0 }}) to[{{ loop.index0 }}] = scale * sums[i][j].{{ lane }};
{% endfor %}
        }
    }
    ROLLED for (int index = 0; finishes && index < 16 * QUADS_M * QUADS_N; ++index) {
        const int down = ROW_OF(index / (4 * QUADS_N)), across = COL_OF(index / 4 % QUADS_N) + index % 4;
        if (row + down < rows && col + across < cols)
            store_result(args, place, place.row + row + down, place.col + col + across, corner[down * pitch + across]);
    }
}
