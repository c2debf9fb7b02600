/* BackendOps.replay as CUDA graphs: a decoding step's hundreds of launches become one. */
#pragma once
#include "model/cuda/cuda_state.h"

typedef struct Graphs Graphs;

Graphs *graphs_open(cudaStream_t stream);
void graphs_replay(Graphs *graphs, uint64_t key, void (*run)(void *context), void *context);
void graphs_forget(Graphs *graphs);
void graphs_close(Graphs *graphs);
