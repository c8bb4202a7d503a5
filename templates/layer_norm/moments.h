// The arithmetic of the norms, on every device.
//
// A row is summed about a pivot close to its mean, so nothing cancels, and the sum of deviations
// corrects the pivot's rounding. RMS norm is the same with a pivot of 0 and no correction.
// In the backward pass g is the incoming gradient times the weight, and with y the normalised row
//     dx = (g - mean(g) - y * mean(g * y)) / std.
// The including file defines Real: a number, or a vector with a lane for each of several rows.

typedef struct {
    Real deviations, squares;
#if BACKWARD
    Real grads, products;  // of g, and of g times the deviation
#endif
} Sums;

DEVICE Sums add_sums(Sums a, Sums b) {
    a.deviations += b.deviations, a.squares += b.squares;
#if BACKWARD
    a.grads += b.grads, a.products += b.products;
#endif
    return a;
}

// A part of a row, summed about a pivot of its own.
typedef struct { Real count, pivot; Sums sums; } Moments;

DEVICE Sums about(Moments part, Real pivot) {
    const Real shift = part.pivot - pivot;
    Sums sums = part.sums;
    sums.squares += shift * (2 * sums.deviations + part.count * shift);
    sums.deviations += part.count * shift;
#if BACKWARD
    sums.products += shift * sums.grads;
#endif
    return sums;
}

DEVICE Moments merge(Moments a, Moments b) {
    Moments both;
    both.count = a.count + b.count;
    both.pivot = a.pivot + (b.pivot - a.pivot) * (b.count / MAX(both.count, (Real)1));
    both.sums = add_sums(about(a, both.pivot), about(b, both.pivot));
    return both;
}

// With d = x - pivot:  y = d * scale + shift,  dx = g * scale + y * slope + intercept.
typedef struct { Real pivot, scale, shift, slope, intercept; } Statistics;

DEVICE Statistics statistics(const Args* args, Real pivot, Sums sums, ACC per_column) {
    const Real offset = args->centred ? sums.deviations * per_column : (Real)0;
    const Real variance = sums.squares * per_column - offset * offset;
    const Real spread = (variance < 0 ? (Real)0 : variance) + args->eps;
    Statistics row;
    row.pivot = pivot;
#if CUDA
    row.scale = rsqrt(spread);
#else
    row.scale = 1 / sqrt(spread);
#endif
    row.shift = -offset * row.scale;
#if BACKWARD
    row.slope = -row.scale * per_column * (sums.products * row.scale + sums.grads * row.shift);
    row.intercept = args->centred ? -row.scale * per_column * sums.grads : (Real)0;
#endif
    return row;
}

#define ROW_OF(array, row) ((GLOBAL STORED*)args->array + (row) * args->array##_pitch)
