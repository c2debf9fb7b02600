/* Log-probabilities of targets, and the weights that a pair loss gives them. */
#include "model/cuda/device.cuh"

/* A block to a row: one reading for the softmax's maximum and sum together, and one for the gradient. */
template <typename T, int W>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    logprobs_kernel(float *logprob, T *d_logits, const float *logits, const int32_t *target,
                    const float *weight, int cols) {
    int64_t start = (int64_t)blockIdx.x * cols;
    int id = target[blockIdx.x], first = threadIdx.x * W, stride = blockDim.x * W;
    float chosen = logits[start + id], own_top = -FLT_MAX, sum = 0;
    UNROLLED_BY_4
    for (int col = first; col < cols; col += stride) {
        auto values = load<W>(logits + start + col);
        float before = own_top;
        UNROLLED
        for (int i = 0; i < W; i++)
            own_top = max(own_top, values[i]);
        sum *= fast_exp(before - own_top);
        UNROLLED
        for (int i = 0; i < W; i++)
            sum += fast_exp(values[i] - own_top);
    }
    float top = block_reduce(own_top, Max());
    sum = block_reduce(sum * fast_exp(own_top - top), Sum());
    if (threadIdx.x == 0)
        logprob[blockIdx.x] = chosen - top - logf(sum);
    if (!d_logits)
        return;
    float pull = weight[blockIdx.x], push = pull / sum;
    /* Backwards, because the end of the row is the part still in the cache. */
    UNROLLED_BY_4
    for (int col = cols - W - first; col >= 0; col -= stride) {
        auto values = load<W>(logits + start + col);
        UNROLLED
        for (int i = 0; i < W; i++)
            values[i] = (col + i == id ? pull : 0) - push * fast_exp(values[i] - top);
        store(d_logits + start + col, values);
    }
}

void cuda_target_logprobs(Backend *backend, Tensor logprob, Tensor d_logits, Tensor logits, Tensor target,
                          Tensor weight) {
    with_type(d_logits.data ? d_logits.dtype : backend->act, [&](auto type) {
        using T = decltype(type);
        with_width<per_vector<float>()>(all_aligned(d_logits, logits), logits.cols, [&](auto width) {
            launch(backend, logprobs_kernel<T, width.value>,
                   {logits.rows, 1, threads_for(logits.cols / width / 4, LARGEST_BLOCK)}, logprob.data,
                   d_logits.data, logits.data, target.data, weight.data, logits.cols);
        });
    });
}

static __global__ void sum_groups_kernel(float *sums, const float *values, const int32_t *group_start) {
    double sum = 0;
    for (int t = group_start[blockIdx.x] + lane_index(); t < group_start[blockIdx.x + 1]; t += WARP)
        sum += values[t];
    sum = warp_reduce(sum, Sum());
    if (threadIdx.x == 0)
        sums[blockIdx.x] = (float)sum;
}

void cuda_sum_groups(Backend *backend, Tensor sums, Tensor values, Tensor group_start) {
    launch(backend, sum_groups_kernel, {tensor_count(sums), 1, WARP}, sums.data, values.data,
           group_start.data);
}

static __global__ void pair_weights_kernel(float *weight, const float *sums, const float *reference,
                                           const int32_t *group_start, PairLoss loss, float scale) {
    int group = 2 * (int)blockIdx.x;
    const int32_t *start = group_start + group;
    int32_t targets[2] = {start[1] - start[0], start[2] - start[1]};
    PairOutcome outcome = pair_outcome(loss, sums + group, reference + group, targets);
    for (int t = start[0] + (int)threadIdx.x; t < start[2]; t += blockDim.x)
        weight[t] = scale * (t < start[1] ? outcome.slope[0] : outcome.slope[1]);
}

void cuda_pair_weights(Backend *backend, Tensor weight, Tensor sums, Tensor reference, Tensor group_start,
                       PairLoss loss, float scale) {
    launch(backend, pair_weights_kernel, {tensor_count(sums) / 2, 1, BLOCK}, weight.data, sums.data,
           reference.data, group_start.data, loss, scale);
}
