/* Tensors that live and die together. Run a `_place` function on an empty arena to count its bytes, allocate,
 * and run it again for the real addresses: what cannot fit fails at start-up, and a step allocates nothing.
 */
#pragma once
#include "model/backend.h"

typedef struct {
    char *base;
    int64_t used;
} Arena;

Tensor arena_tensor(Arena *arena, DType dtype, int64_t rows, int64_t cols);
/* Allocates what has been counted, and rewinds. `purpose` completes "not enough memory for ...". */
bool arena_allocate(Arena *arena, Backend *backend, const char *purpose, Error *err);
void arena_zero(const Arena *arena, Backend *backend); /* all that has been placed */
void arena_release(Arena *arena, Backend *backend);
