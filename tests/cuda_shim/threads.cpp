/* A fiber for each thread of a block. Each warp runs alone up to the block's barrier, and each lane alone up
 * to the next warp-wide instruction: the most uneven schedule that the hardware allows, so that races show.
 */
#include "tests/cuda_shim/shim.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

/* Saves the callee-saved registers and the stack pointer, and resumes another stack. swapcontext would make a
 * system call each time. */
extern "C" void shim_switch_stack(void **save, void *resume);
asm(R"(
    .pushsection .text
    .globl shim_switch_stack
    .hidden shim_switch_stack
    .type shim_switch_stack, @function
shim_switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace shim {
namespace {

enum class State { READY, AT_INSTRUCTION, AT_BARRIER, DONE };

struct Fiber {
    void *stack_pointer;
    State state;
    WarpInstruction instruction;
};

/* Not a power of two, or the tops of all stacks would share a few cache sets. */
constexpr size_t STACK_WORDS = (128 << 10) / sizeof(void *) + 40;
alignas(16) void *stacks[MOST_THREADS][STACK_WORDS];
Fiber fibers[MOST_THREADS];
void *operands_of[MOST_THREADS];

const std::function<void()> *kernel;
char *shared_memory;
size_t shared_bytes;
void *scheduler;
int direction, last_lane;

/* Goes straight to the warp's next ready lane, and after the last back to the scheduler. */
UNCHECKED void hand_over(void **save, int lane) {
    for (; lane != last_lane + direction; lane += direction)
        if (fibers[lane].state == State::READY) {
            threadIdx.x = lane;
            return shim_switch_stack(save, fibers[lane].stack_pointer);
        }
    if (save != &scheduler)
        shim_switch_stack(save, scheduler);
}

UNCHECKED void suspend(State state) {
    int own = (int)threadIdx.x;
    fibers[own].state = state;
    hand_over(&fibers[own].stack_pointer, own + direction);
}

/* A fiber lives on from block to block. */
[[noreturn]] void fiber_main() {
    for (;;) {
        (*kernel)();
        check_no_copies_pending();
        suspend(State::DONE);
    }
}

UNCHECKED void make_ready(int thread) {
    Fiber &fiber = fibers[thread];
    fiber.state = State::READY;
    if (fiber.stack_pointer)
        return;
    void **entry = &stacks[thread][STACK_WORDS - 2]; /* aligned as after a call */
    *entry = reinterpret_cast<void *>(fiber_main);
    fiber.stack_pointer = entry - 6;
}

UNCHECKED void run_to_barrier(int warp) {
    int first = warp * LANES;
    Fiber *lanes = &fibers[first];
    last_lane = direction > 0 ? first + LANES - 1 : first;
    for (;;) {
        hand_over(&scheduler, last_lane - direction * (LANES - 1));
        int arrived = 0;
        bool same = true;
        for (int lane = 0; lane < LANES; lane++) {
            arrived += lanes[lane].state == State::AT_INSTRUCTION;
            same &= lanes[lane].instruction == lanes[0].instruction;
        }
        if (arrived == 0)
            return;
        if (arrived < LANES || !same)
            fatal("emulated GPU: the lanes of warp %d did not all reach one warp-wide instruction", warp);
        lanes[0].instruction(&operands_of[first]);
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane].state = State::READY;
    }
}

UNCHECKED void run_block() {
    int threads = (int)blockDim.x, warps = threads / LANES;
    for (int thread = 0; thread < threads; thread++)
        make_ready(thread);
    for (int waiting = threads; waiting > 0;) {
        for (int i = 0; i < warps; i++)
            run_to_barrier(direction > 0 ? i : warps - 1 - i);
        waiting = 0;
        for (int thread = 0; thread < threads; thread++)
            if (fibers[thread].state == State::AT_BARRIER) {
                fibers[thread].state = State::READY;
                waiting++;
            }
        if (waiting != 0 && waiting != threads)
            fatal("emulated GPU: only %d of %d threads reached a barrier", waiting, threads);
    }
}

} // namespace

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread, bool reversed) {
    kernel = &thread;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    direction = reversed ? -1 : 1;
    shared_bytes = config.dynamicSmemBytes;
    void *block = nullptr;
    INVARIANT(posix_memalign(&block, 128, shared_bytes) == 0);
    shared_memory = static_cast<char *>(block);
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y;
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t index = reversed ? blocks - 1 - i : i;
        blockIdx = dim3(index % gridDim.x, index / gridDim.x);
        memset(shared_memory, NAN_BYTE, shared_bytes);
        run_block();
    }
    free(block);
}

UNCHECKED bool is_dynamic_shared(const void *start, size_t bytes) {
    const char *first = static_cast<const char *>(start);
    return first >= shared_memory && first + bytes <= shared_memory + shared_bytes;
}

UNCHECKED void with_whole_warp(WarpInstruction instruction, void *operands) {
    fibers[threadIdx.x].instruction = instruction;
    operands_of[threadIdx.x] = operands;
    suspend(State::AT_INSTRUCTION);
}

} // namespace shim

void __syncthreads() {
    shim::suspend(shim::State::AT_BARRIER);
}

void *dynamic_shared() {
    return shim::shared_memory;
}
