// Streams one operand's tiles into shared memory with 16-byte copies, whatever its alignment.
//
// A tile is LINES lines of LENGTH bytes. A line that starts off a vector boundary is fetched from
// the boundary before it, with one more vector, and then shifted into place by the lanes that
// fetched it. A thread's lines are a multiple of 8 apart, so they all have the same shift.
template <bool K_MAJOR, int EXTENT, int PITCH>
struct LineLoader {
    static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K;
    static constexpr int LENGTH = (K_MAJOR ? TILE_K : EXTENT) * INPUT_BYTES;
    static constexpr int BYTES = LINES * PITCH;
    static constexpr int LANES = MIN(LENGTH / 16, MAX(8, MIN(THREADS / LINES, 32))), LINE_STEP = THREADS / LANES;
    static constexpr int LINE_TURNS = CEIL_DIV(LINES, LINE_STEP), TURNS = LENGTH / 16 / LANES;

    const char* next;
    i64 line_bytes;
    int shift, extent;

    DEVICE static int line() { return threadIdx.x / LANES; }
    DEVICE static int offset() { return threadIdx.x % LANES * 16; }
    DEVICE static bool idle() { return LINE_STEP > LINES && line() >= LINES; }

    DEVICE LineLoader(const INPUT* corner, i64 line_stride, i64 extent_left) {
        line_bytes = line_stride * INPUT_BYTES;
        next = (const char*)corner + line() * line_bytes;
        shift = (u64)next % 16;
        next += offset() - shift;
        extent = MIN(extent_left, EXTENT);
    }

    DEVICE void fetch(char* tile, i64 k_left, bool aligned) {
        const int depth = MIN(k_left, TILE_K);
        const int lines = (K_MAJOR ? extent : depth) - line();
        const int bytes = (K_MAJOR ? depth : extent) * INPUT_BYTES + shift - offset();
        const u32 first = shared_address(tile) + line() * PITCH + offset();
        if (idle()) {
        } else if (depth == TILE_K && extent == EXTENT) {
            const char* from = next;
            UNROLLED for (int i = 0; i < LINE_TURNS; ++i, from += LINE_STEP * line_bytes) {
                const u32 to = first + i * LINE_STEP * PITCH;
                UNROLLED for (int j = 0; j < TURNS * LANES * 16; j += LANES * 16) copy_async<16>(to + j, from + j, 16);
                if (!aligned && offset() == 0) copy_async<16>(to + LENGTH, from + LENGTH, shift);
            }
        } else {
            UNROLLED for (int i = 0; i < LINE_TURNS; ++i) {
                const char* from = next + i * LINE_STEP * line_bytes;
                const u32 to = first + i * LINE_STEP * PITCH;
                const int here = i * LINE_STEP < lines ? bytes : 0;
                UNROLLED for (int j = 0; j < TURNS * LANES * 16; j += LANES * 16)
                    copy_async<16>(to + j, from + j, max(min(here - j, 16), 0));
                if (!aligned && offset() == 0) copy_async<16>(to + LENGTH, from + LENGTH, max(here - LENGTH, 0));
            }
        }
        next += K_MAJOR ? LENGTH : TILE_K * line_bytes;
    }

    // Call once this thread's copies of the tile have landed.
    DEVICE void realign(char* tile) const {
        if (idle()) return;  // whole warps, since LINES * LANES is a multiple of 32
        char* first = tile + line() * PITCH + offset();
        __syncwarp();
        UNROLLED for (int j = 0; j < TURNS; ++j) {
            uint4 moved[LINE_TURNS];
            UNROLLED for (int i = 0; i < LINE_TURNS; ++i) {
                const uint4* from = (const uint4*)(first + i * LINE_STEP * PITCH) + j * LANES;
                moved[i] = shifted<INPUT_BYTES>(from[0], from[1], shift);
            }
            __syncwarp();
            UNROLLED for (int i = 0; i < LINE_TURNS; ++i) ((uint4*)(first + i * LINE_STEP * PITCH))[j * LANES] = moved[i];
        }
    }
};
