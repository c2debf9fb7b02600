#include "model/arena.h"

#include "base/memory.h"

enum { TENSOR_ALIGNMENT = 256 };

Tensor arena_tensor(Arena *arena, DType dtype, int64_t rows, int64_t cols) {
    Tensor tensor = {
        .data = arena->base ? arena->base + arena->used : NULL, .dtype = dtype, .rows = rows, .cols = cols};
    arena->used += round_up(tensor_bytes(tensor), TENSOR_ALIGNMENT);
    return tensor;
}

bool arena_allocate(Arena *arena, Backend *backend, const char *purpose, Error *err) {
    /* Asked first, because a host grants memory that it does not have, and kills the process later. */
    int64_t available = backend->ops->available_bytes(backend);
    arena->base = arena->used <= available ? OP(backend, allocate, arena->used) : NULL;
    if (!arena->base)
        return error_set(err, "not enough memory for %s: it needs %.2f GiB, and %.2f GiB is available on %s",
                         purpose, gibibytes(arena->used), gibibytes(available), backend->device);
    arena->used = 0;
    return true;
}

void arena_zero(const Arena *arena, Backend *backend) {
    OP(backend, zero, (Tensor){.data = arena->base, .dtype = DTYPE_I8, .rows = arena->used, .cols = 1});
}

void arena_release(Arena *arena, Backend *backend) {
    if (arena->base)
        OP(backend, release, arena->base);
    *arena = (Arena){0};
}
