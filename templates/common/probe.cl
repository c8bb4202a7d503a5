// Shows that a device can build and run a kernel.
KERNEL(1, 1) {
    BEGIN_KERNEL();
    *(GLOBAL i64*)args->out = args->value * args->value;
}
