/* Uploads pass through pinned memory, so that the host need not wait for the work ahead of them. */
#pragma once
#include "model/cuda/cuda_state.h"

typedef struct UploadRing UploadRing;

UploadRing *upload_ring_open(cudaStream_t stream);
/* Waits only when the device is a whole ring of bytes behind. */
void upload_ring_send(UploadRing *ring, void *device, const void *host, int64_t bytes);
void upload_ring_close(UploadRing *ring); /* the stream must be idle */
