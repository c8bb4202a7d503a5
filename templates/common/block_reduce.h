// Combines one value from each thread of a group, and gives every member the result.
//
//     DEFINE_GROUP_REDUCE(group_sum, f32, ADD)                    at file scope
//     SHARED f32 exchange[GROUP_REDUCE_SLOTS(THREADS)];           in the kernel
//     total = group_sum(value, lanes, exchange);
//
// A group is `lanes` consecutive threads: a power of two that divides the block, from 1 to 1024.
// It may be a run-time value, but is the same throughout the block, and every thread of the block
// must make the call. The value is a scalar or a struct, of whole 32-bit words. `combine(a, b)`
// is a function or a macro, and `a` always comes from the lower threads, so all members get the
// same bits. One `exchange` serves any number of calls.

#define ADD(a, b) ((a) + (b))

#if CUDA
#define GROUP_REDUCE_SLOTS(threads) CEIL_DIV(threads, 32)

template <typename T>
DEVICE T shuffle_xor(T value, int distance) {
    static_assert(sizeof(T) % 4 == 0);
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    UNROLLED for (int i = 0; i < sizeof(T) / 4; ++i) words[i] = __shfl_xor_sync(~0u, words[i], distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Addition gives the same bits in either order, which saves putting its operands in order.
#define IS_ADD_(combine) (sizeof(#combine) == 4 && #combine[0] == 'A' && #combine[1] == 'D' && #combine[2] == 'D')

#define DEFINE_GROUP_REDUCE(name, T, combine)                                      \
    DEVICE T PASTE(name, _in_warp)(T value, int lanes) {                           \
        UNROLLED for (int distance = 1; distance < 32; distance *= 2) {            \
            if (distance >= lanes) break;                                          \
            const T other = shuffle_xor(value, distance);                          \
            const bool upper = !IS_ADD_(combine) && (THREAD_ID & distance);        \
            const T low = upper ? other : value, high = upper ? value : other;     \
            value = combine(low, high);                                            \
        }                                                                          \
        return value;                                                              \
    }                                                                              \
    DEVICE T name(T value, int lanes, T* exchange) {                               \
        value = PASTE(name, _in_warp)(value, lanes);                               \
        if (lanes <= 32) return value;                                             \
        const int warps = lanes >> 5, warp = THREAD_ID >> 5;                       \
        BARRIER(); /* the last call's readers are done */                          \
        if ((THREAD_ID & 31) == 0) exchange[warp] = value;                         \
        BARRIER();                                                                 \
        value = exchange[(warp & -warps) + (THREAD_ID & (warps - 1))];             \
        return PASTE(name, _in_warp)(value, warps);                                \
    }

#else
#define GROUP_REDUCE_SLOTS(threads) (threads)

#define DEFINE_GROUP_REDUCE(name, T, combine)                                      \
    DEVICE T name(T value, int lanes, LOCAL T* exchange) {                         \
        if (lanes == 1) return value;                                              \
        const int lane = THREAD_ID & (lanes - 1);                                  \
        BARRIER(); /* the last call's readers are done */                          \
        exchange[THREAD_ID] = value;                                               \
        BARRIER();                                                                 \
        for (int distance = 1; distance < lanes; distance *= 2) {                  \
            if ((lane & (2 * distance - 1)) == 0) {                                \
                const T low = exchange[THREAD_ID], high = exchange[THREAD_ID + distance]; \
                exchange[THREAD_ID] = combine(low, high);                          \
            }                                                                      \
            BARRIER();                                                             \
        }                                                                          \
        return exchange[THREAD_ID - lane];                                         \
    }
#endif
