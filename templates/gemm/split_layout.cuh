// A split B is stored by batch, step of 32 along K, and group of 8 columns. A group holds three
// parts, each of four 8 x 8 matrices along K.
#define SPLIT_GROUP_BYTES 1536
DEVICE char* split_group(const Args* args, const Place& place, i64 step, i64 group) {
    const i64 outer = args->b_outer ? place.outer : 0;
    const i64 batch = args->b_inner ? outer * args->inner_batches + place.inner : outer;
    return args->parts + ((batch * CEIL_DIV(args->k, 32) + step) * args->part_groups + group) * SPLIT_GROUP_BYTES;
}
