/* What the files of the CPU backend share. */
#pragma once
#include "model/backend.h"

typedef struct Products Products;

typedef struct {
    Backend base;
    BackendOps ops;
    Products *products;
    void *scratch;
    int64_t scratch_bytes;
} CpuBackend;

/* Working memory for one operation, aligned for vectors. It only grows, so it settles within the first steps.
 */
float *cpu_scratch(Backend *backend, int64_t floats);

/* Each fills in the operations of kernels/, as compiled for that instruction set. */
void cpu_install_kernels_baseline(BackendOps *ops);
void cpu_install_kernels_avx2(BackendOps *ops);
void cpu_install_kernels_avx512(BackendOps *ops);
void cpu_install_kernels_avx512_bf16(BackendOps *ops);
