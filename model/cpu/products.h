/* Matrix products on oneDNN 2 or 3, which is loaded on first use. */
#pragma once
#include "model/cpu/cpu_state.h"

Products *products_open(Error *err);
void products_close(Products *products);

void cpu_matmul(Backend *backend, Tensor out, Tensor a, Tensor b, MatmulForm form, Tensor addend);
void cpu_pack_weight(Backend *backend, Tensor *weight);
