#include "model/cuda/graphs.h"

enum { MOST_KEYS = 256 };

typedef struct {
    uint64_t key;
    cudaGraphExec_t recorded; /* NULL after the key's first use */
} Recording;

struct Graphs {
    cudaStream_t stream;
    Recording recordings[MOST_KEYS];
    int count;
};

Graphs *graphs_open(cudaStream_t stream) {
    Graphs *graphs = NEW(Graphs, 1);
    graphs->stream = stream;
    return graphs;
}

static cudaGraphExec_t record(cudaStream_t stream, void (*run)(void *context), void *context) {
    cudaGraph_t graph;
    cudaGraphExec_t recorded;
    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    run(context);
    CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
    CUDA_CHECK(cudaGraphInstantiateWithFlags(&recorded, graph, 0));
    CUDA_CHECK(cudaGraphDestroy(graph));
    return recorded;
}

/* A key's first use runs plainly: cuBLASLt and the driver then load kernels and allocate, which a capture
 * forbids, and a key that never returns costs nothing. */
void graphs_replay(Graphs *graphs, uint64_t key, void (*run)(void *context), void *context) {
    for (int i = 0; i < graphs->count; i++) {
        Recording *known = &graphs->recordings[i];
        if (known->key != key)
            continue;
        if (!known->recorded)
            known->recorded = record(graphs->stream, run, context);
        CUDA_CHECK(cudaGraphLaunch(known->recorded, graphs->stream));
        return;
    }
    if (graphs->count == MOST_KEYS)
        graphs_forget(graphs);
    graphs->recordings[graphs->count++] = (Recording){.key = key};
    run(context);
}

void graphs_forget(Graphs *graphs) {
    for (int i = 0; i < graphs->count; i++)
        if (graphs->recordings[i].recorded)
            CUDA_CHECK(cudaGraphExecDestroy(graphs->recordings[i].recorded));
    graphs->count = 0;
}

void graphs_close(Graphs *graphs) {
    graphs_forget(graphs);
    free(graphs);
}
