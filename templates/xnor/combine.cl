// Adds up the shares of blocks that split K, which lie in `a`, and writes the result. A thread
// takes one element.
{% include "xnor/problem.h" %}
{% include "xnor/tile_store.h" %}

KERNEL(THREADS, 1) {
    SHARED i32 dots[TILE_M * DOT_PITCH];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    const int row = THREAD_ID / TILE_N, col = THREAD_ID % TILE_N;
    u32 sum = 0;
    if (place.row + row < args->m && place.col + col < args->n) {
        GLOBAL const u32* first = (GLOBAL const u32*)args->a + (place.row + row) * args->n + place.col + col;
        _Pragma("unroll 8") for (int share = 0; share < args->shares; ++share) sum += first[share * args->m * args->n];
    }
    dots[row * DOT_PITCH + col] = sum;
    BARRIER();
    store_tile(args, place, dots);
}
