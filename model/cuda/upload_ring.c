#include "model/cuda/upload_ring.h"

enum { SEGMENTS = 8, SEGMENT_BYTES = 4 << 20 };

struct UploadRing {
    cudaStream_t stream;
    void *pinned;
    cudaEvent_t drained[SEGMENTS]; /* follows the last copy out of the segment */
    int segment;
    int64_t used;
};

UploadRing *upload_ring_open(cudaStream_t stream) {
    UploadRing *ring = NEW(UploadRing, 1);
    ring->stream = stream;
    CUDA_CHECK(cudaMallocHost(&ring->pinned, (size_t)SEGMENTS * SEGMENT_BYTES));
    for (int i = 0; i < SEGMENTS; i++)
        CUDA_CHECK(cudaEventCreateWithFlags(&ring->drained[i], cudaEventDisableTiming));
    return ring;
}

static void next_segment(UploadRing *ring) {
    CUDA_CHECK(cudaEventRecord(ring->drained[ring->segment], ring->stream));
    ring->segment = (ring->segment + 1) % SEGMENTS;
    ring->used = 0;
    CUDA_CHECK(cudaEventSynchronize(ring->drained[ring->segment])); /* at once, if never recorded */
}

void upload_ring_send(UploadRing *ring, void *device, const void *host, int64_t bytes) {
    for (int64_t sent = 0; sent < bytes;) {
        if (ring->used == SEGMENT_BYTES)
            next_segment(ring);
        int64_t piece = min_i64(bytes - sent, SEGMENT_BYTES - ring->used);
        char *staged = (char *)ring->pinned + (int64_t)ring->segment * SEGMENT_BYTES + ring->used;
        memcpy(staged, (const char *)host + sent, piece);
        CUDA_CHECK(
            cudaMemcpyAsync((char *)device + sent, staged, piece, cudaMemcpyHostToDevice, ring->stream));
        ring->used += round_up(piece, 256);
        sent += piece;
    }
}

void upload_ring_close(UploadRing *ring) {
    for (int i = 0; i < SEGMENTS; i++)
        CUDA_CHECK(cudaEventDestroy(ring->drained[i]));
    CUDA_CHECK(cudaFreeHost(ring->pinned));
    free(ring);
}
