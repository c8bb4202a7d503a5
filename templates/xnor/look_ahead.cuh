// Blocks that work side by side read the same lines at the same time, so all of them would wait for
// memory together. Instead, each draws a part of what comes next into the L2 cache.

DEVICE void prefetch_chunks(const void* first, u32 count) { prefetch_bytes((u64)first, 16 * count); }

// One of `parts` of the `count` lines from `first` on, in an operand that has `total`.
DEVICE void prefetch_lines(const Args* args, const char* operand, i64 total, i64 first, u32 count, u32 part, u32 parts) {
    const u32 chunks = args->chunks, each = CEIL_DIV(count, parts);
    first += part * each;
    if (first < total && part * each < count) prefetch_chunks((const uint4*)operand + first * chunks, (u32)MIN(total - first, each) * chunks);
}
