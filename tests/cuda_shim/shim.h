/* What the parts of the shim share. docs/gpu.md says what it models and what it cannot. */
#pragma once
#include <cuda_runtime.h>

extern "C" {
#include "base/memory.h"
#include "model/numerics.h"
#include "tests/support/backends.h"
}

/* For inner loops over the shim's own arrays, where the sanitizers only cost time. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace shim {

constexpr int LANES = 32, MOST_THREADS = 1024;
constexpr int NAN_BYTE = 0xff; /* NaN as f32 and as bf16 */

/* Work runs as late as it may: only when the host waits for it. */
void enqueue(cudaStream_t stream, std::function<void()> work);
bool is_device_memory(const void *start, size_t bytes);

/* Runs every thread of a grid. `reversed` takes blocks, warps and lanes from the last to the first. */
void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread, bool reversed);
bool is_dynamic_shared(const void *start, size_t bytes);
/* Called by all lanes of a warp. `instruction` then runs once, on the operands of each. */
using WarpInstruction = void (*)(void *const *operands);
void with_whole_warp(WarpInstruction instruction, void *operands);
/* Stops the program if the running thread leaves copies that it never waited for. */
void check_no_copies_pending();

} // namespace shim
