"""Times the public functions beside their peers. Each op has a module here with a `BENCHMARK`."""
