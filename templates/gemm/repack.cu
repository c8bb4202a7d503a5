// Copies one or both operands into lines that start on vector boundaries, as TMA needs. A thread
// writes one vector. Lanes run along whichever axis of the source is nearer to contiguous.
{% include "common/ptx.cuh" %}

constexpr int WIDTH = 16 / sizeof(INPUT);

KERNEL(THREADS, 1) {
    UNPACK_ARGS();
    const bool second = BLOCK_ID >= args->first_blocks;
#define JOB(field) (second ? args->second_##field : args->first_##field)
    const u32 length = JOB(length), lines = JOB(lines), inners = JOB(inners), vectors = CEIL_DIV(length, WIDTH);
    const i64 line_stride = JOB(line), step = JOB(step);
    const u32 index = (BLOCK_ID - (second ? args->first_blocks : 0)) * THREADS + THREAD_ID;
    const u32 batch = index / (lines * vectors), in_matrix = index - batch * lines * vectors;
    u32 line = in_matrix / vectors, vector = in_matrix % vectors;
    if (line_stride == 1 && step != 1) {
        // Transposing: each pair of lanes fills one 32-byte sector.
        const u32 pair = in_matrix / (2 * lines), rest = in_matrix - pair * 2 * lines;
        const bool alone = 2 * pair + 1 == vectors;
        line = alone ? rest : rest / 2;
        vector = 2 * pair + (alone ? 0 : rest % 2);
    }
    const u32 first = vector * WIDTH;
    const INPUT* from = (const INPUT*)JOB(source) + batch / inners * JOB(outer) + batch % inners * JOB(inner) + line * line_stride + first * step;
    const bool inside = batch < JOB(batches);
    if (inside) prefetch_line(from);
    await_prior_kernels();
    if (!inside) return;

    union { Pack<INPUT, WIDTH> values; uint4 words; };
    if (step == 1 && vector && first + 2 * WIDTH <= length) {
        const int shift = (u64)from % 16;
        const uint4* aligned = (const uint4*)((const char*)from - shift);
        words = shifted<sizeof(INPUT)>(aligned[0], aligned[1], shift);
    } else {
        UNROLLED for (int i = 0; i < WIDTH; ++i) values.at[i] = first + i < length ? from[i * step] : 0;
    }
    *(uint4*)((INPUT*)JOB(target) + ((i64)batch * lines + line) * JOB(pitch) + first) = words;
}
