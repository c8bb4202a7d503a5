// problem.h's rows for the tensor-core convolutions, where index arithmetic would otherwise
// outweigh the products: all in 32 bits, and with no division.
{% include "common/divide.h" %}

// The input pixel under an output pixel's first tap. `origin` counts chunks, and may wrap around.
struct Pixel {
    u32 origin;
    int y, x;

    DEVICE bool sees(const Args* args, int down, int across) const {
        return ((u32)(y + down) < (u32)args->height) & ((u32)(x + across) < (u32)args->width);
    }
};

DEVICE Pixel pixel_of(const Args* args, int row) {
    const int image = small_quotient(row, args->per_pixels), pixel = row - image * (int)args->pixels, line = small_quotient(pixel, args->per_out_width);
    const int y = line * (int)args->stride_y - (int)args->padding_y;
    const int x = (pixel - line * (int)args->out_width) * (int)args->stride_x - (int)args->padding_x;
    return {((image * (u32)args->height + y) * (u32)args->width + x) * (u32)args->tap_chunks, y, x};
}
