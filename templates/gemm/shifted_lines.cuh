// How a warpgroup fills a swizzled tile of 16-bit values from memory that TMA cannot read, because
// its lines start off a vector boundary. Eight lanes fetch a 128-byte line from the boundary before
// it, with a ninth vector in `spill`, and shift it into place once it has landed. A thread's lines
// are 16 apart, so they all have the same shift.
template <bool K_MAJOR, int LINES>
struct ShiftedLines {
    static constexpr int BOX_LINES = K_MAJOR ? LINES : 64;
    const char* next;
    i64 pitch;
    int extent, shift;

    DEVICE static int line() { return threadIdx.x / 8; }
    DEVICE static int offset() { return threadIdx.x % 8 * 16; }

    DEVICE ShiftedLines(const INPUT* corner, i64 line_stride, i64 extent_left) : pitch(line_stride * INPUT_BYTES), extent(MIN(extent_left, LINES)) {
        next = (const char*)corner + line() * pitch;
        shift = (u64)next % 16;
        next += offset() - shift;
    }

    // Fetches one step, with zeros beyond the operand's edges.
    DEVICE void fetch(u32 tile, u32 spill, int depth) {
        tile += swizzled<128>(line() * 128 + offset());
        spill += line() * 16;
        const int lines = (K_MAJOR ? extent : depth) - line();
        UNROLLED for (int box = 0; box < LINES; box += BOX_LINES) {
            const int values = min(K_MAJOR ? depth : extent - box, 64), end = values > 0 ? values * INPUT_BYTES + shift : 0;
            const char* from = next + box * INPUT_BYTES;
            const int own = max(min(end - offset(), 16), 0), spilled = offset() ? -1 : max(end - 128, 0);
            // A whole vector costs far fewer instructions than part of one, and cannot cross into
            // another page. Only along K must the values beyond the edge be zero.
            if (!K_MAJOR || depth >= TILE_K) UNROLLED for (int i = 0; i < BOX_LINES; i += 16, from += 16 * pitch) {
                copy_async<16>(tile + (box + i) * 128, from, i < lines && own ? 16 : 0);
                if (spilled >= 0) copy_async<16>(spill + (box + i) * 16, from + 128, i < lines && spilled ? 16 : 0);
            } else UNROLLED for (int i = 0; i < BOX_LINES; i += 16, from += 16 * pitch) {
                copy_async<16>(tile + i * 128, from, i < lines ? own : 0);
                if (spilled >= 0) copy_async<16>(spill + i * 16, from + 128, i < lines ? spilled : 0);
            }
        }
        next += K_MAJOR ? 128 : TILE_K * pitch;
    }

    DEVICE static void align(char* tile, const char* spill, int shift) {
        constexpr int AT_ONCE = LINES % 64 ? (LINES % 32 ? 1 : 2) : 4;
        const int next_pitch = offset() < 112 ? 128 : 16;
        char* own = tile + swizzled<128>(line() * 128 + offset());
        const char* next = offset() < 112 ? tile + swizzled<128>(line() * 128 + offset() + 16) : spill + line() * 16;
        UNROLLED for (int first = 0; first < LINES; first += 16 * AT_ONCE) {
            uint4 moved[AT_ONCE];
            UNROLLED for (int i = 0; i < AT_ONCE; ++i)
                moved[i] = shifted<INPUT_BYTES>(*(const uint4*)(own + (first + 16 * i) * 128), *(const uint4*)(next + (first + 16 * i) * next_pitch), shift);
            __syncwarp();
            UNROLLED for (int i = 0; i < AT_ONCE; ++i) *(uint4*)(own + (first + 16 * i) * 128) = moved[i];
        }
    }
};
