// A split B is stored by batch, step of 32 along K, and group of 8 columns. A group holds three
// parts, each of four 8 x 8 matrices along K.
#define SPLIT_GROUP_BYTES 1536
DEVICE char* split_group(const Args* args, const Place& place, i64 step, i64 group) {
    const i64 outer = args->b_outer ? place.outer : 0;
    const i64 batch = args->b_inner ? outer * args->inner_batches + place.inner : outer;
    return args->parts + ((batch * CEIL_DIV(args->k, 32) + step) * args->part_groups + group) * SPLIT_GROUP_BYTES;
}

// Lane l holds column l % 8 of the group, from K = l / 8 * 8 on.
DEVICE void store_parts(char* group, const f32 (&values)[8]) {
    u32 parts[3][4];
    UNROLLED for (int i = 0; i < 4; ++i) split_pair(values[2 * i], values[2 * i + 1], parts[0][i], parts[1][i], parts[2][i]);
    UNROLLED for (int part = 0; part < 3; ++part)
        ((uint4*)group)[32 * part + threadIdx.x % 32] = make_uint4(parts[part][0], parts[part][1], parts[part][2], parts[part][3]);
}
