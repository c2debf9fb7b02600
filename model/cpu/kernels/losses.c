/* From logits to log-probabilities, and from those to the weights of the backward pass. */
#include "model/cpu/kernels/kernels.h"

/* In blocks, since one running f32 sum over 150,000 terms would lose the small ones. */
static double sum_of_exponentials(const float *logits, int64_t count, float shift) {
    enum { BLOCK = 1024 };
    double total = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        Vec sum = {0};
        for (int64_t at = first; at < min_i64(count, first + BLOCK); at += LANES)
            sum += shifted_exponential(logits, at, count, shift, 1);
        total += sum_lanes(sum);
    }
    return total;
}

static void target_logprobs(Backend *backend, Tensor logprob, Tensor d_logits, Tensor logits, Tensor target,
                            Tensor weight) {
    (void)backend;
#pragma omp parallel for if (tensor_count(logits) > PARALLEL_ELEMENTS)
    for (int64_t row = 0; row < logits.rows; row++) {
        const float *values = tensor_rows(logits, row, 1).data;
        int32_t id = ((const int32_t *)target.data)[row];
        float largest = largest_of(values, logits.cols);
        double total = sum_of_exponentials(values, logits.cols, largest);
        double result = (double)values[id] - largest - log(total);
        ((float *)logprob.data)[row] = (float)result;
        if (!d_logits.data)
            continue;
        float row_weight = ((const float *)weight.data)[row], scale = (float)(-row_weight / total);
        for (int64_t col = 0; col < logits.cols; col += LANES)
            write_row(d_logits, row, col, shifted_exponential(values, col, logits.cols, largest, 1) * scale);
        store_as(d_logits.data, d_logits.dtype, row * logits.cols + id, 1,
                 splat(row_weight * (float)-expm1(result)));
    }
}

static void sum_groups(Backend *backend, Tensor sums, Tensor values, Tensor group_start) {
    (void)backend;
    const int32_t *start = group_start.data;
    for (int64_t group = 0; group < tensor_count(sums); group++) {
        double sum = 0;
        for (int32_t i = start[group]; i < start[group + 1]; i++)
            sum += ((const float *)values.data)[i];
        ((float *)sums.data)[group] = (float)sum;
    }
}

static void pair_weights(Backend *backend, Tensor weight, Tensor sums, Tensor reference, Tensor group_start,
                         PairLoss loss, float scale) {
    (void)backend;
    for (int64_t group = 0; group < tensor_count(sums); group += 2) {
        const int32_t *start = (const int32_t *)group_start.data + group;
        const int32_t targets[] = {start[1] - start[0], start[2] - start[1]};
        PairOutcome outcome = pair_outcome(loss, (const float *)sums.data + group,
                                           (const float *)reference.data + group, targets);
        for (int32_t i = start[0]; i < start[2]; i++)
            ((float *)weight.data)[i] = scale * outcome.slope[i >= start[1]];
    }
}

void FOR_ISA(install_losses)(BackendOps *ops) {
    ops->target_logprobs = target_logprobs;
    ops->sum_groups = sum_groups;
    ops->pair_weights = pair_weights;
}
