"""The environment in which benchmarks run."""

# With these, glibc keeps freed memory, so the peers pay no page faults on their outputs.
ALLOCATOR_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
