// Aligned packs over lines of neighbours that start and end anywhere. Every input is laid out like
// the first, which starts `args->phase` elements into a pack.

DEVICE int phase_at(const Args* args, i64 offset) { return ((int)args->phase + (int)offset) & (PACK - 1); }

DEVICE Offsets everywhere(i64 offset) {
    const Offsets at = { {% for _ in inputs.split() %}offset, {% endfor %}0};
    return at;
}

// Only elements `low` to `high` of this pack are wanted, and there is at least one. An aligned pack
// cannot cross a page, so CUDA reads it whole. OpenCL makes no such promise past a buffer's end.
DEVICE Packs packs_over(const Args* args, i64 offset, int low, int high) {
    Packs packs;
{% for i in range(inputs.split() | length) %}
    if (CUDA || (low <= 0 && high >= PACK)) packs.x{{ i }} = *(GLOBAL const Pack{{ i }}*)(X{{ i }} + offset);
    else UNROLLED for (int k = 0; k < PACK; ++k) packs.x{{ i }}.at[k] = X{{ i }}[offset + MIN(MAX(k, low), high - 1)];
{% endfor %}
    return packs;
}
