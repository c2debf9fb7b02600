/* Matrix products on cuBLASLt, which is loaded when the backend opens. */
#pragma once
#include "model/cuda/cuda_state.h"

typedef struct Products Products;

Products *products_open(Error *err);
void products_close(Products *products);
void cuda_matmul(Backend *backend, Tensor out, Tensor a, Tensor b, MatmulForm form, Tensor addend);
