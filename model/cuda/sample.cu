/* Sampling without sorting, a block to a row of logits. */
#include "model/cuda/device.cuh"

/* Calls visit(id, logit) for this thread's share of the ids under `count`, lowest first. The compiler will
 * not move a load above a visit's branches, so several are started first. */
template <int W, typename Visit> DEVICE void for_each_logit(const float *logits, int count, Visit visit) {
    constexpr int AT_ONCE = 4;
    int stride = blockDim.x * W;
    for (int first = threadIdx.x * W; first < count; first += AT_ONCE * stride) {
        Pack<float, W> values[AT_ONCE];
        UNROLLED
        for (int n = 0; n < AT_ONCE; n++)
            values[n] = load<W>(logits + (first + n * stride < count ? first + n * stride : first));
        UNROLLED
        for (int n = 0; n < AT_ONCE * W; n++)
            if (int id = first + n / W * stride + n % W; id < count)
                visit(id, values[n / W][n % W]);
    }
}

/* The highest score so far, and the lowest id that has it. With no finite score, id 0. */
struct Best {
    float score = -INFINITY;
    int id = 0;

    __device__ void offer(int other_id, float other_score) {
        if (other_score > score) {
            score = other_score;
            id = other_id;
        }
    }

    __device__ int of_block() const {
        return block_reduce(score == block_reduce(score, Max()) ? id : INT32_MAX, Min());
    }
};

/* Unsigned integers in the order of the floats. */
DEVICE uint32_t rank_of(float value) {
    uint32_t bits = float_to_bits(value);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float value_of(uint32_t rank) {
    return bits_to_float(rank >> 31 ? rank & 0x7fffffff : ~rank);
}

/* Settles the k-th largest logit a byte at a time. Integer counts do not depend on the order of additions. */
template <int W> DEVICE float kth_largest(const float *logits, int count, int k) {
    __shared__ int counts[256];
    uint32_t known = 0, known_mask = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        for (int digit = threadIdx.x; digit < 256; digit += blockDim.x)
            counts[digit] = 0;
        __syncthreads();
        for_each_logit<W>(logits, count, [&](int, float logit) {
            if ((rank_of(logit) & known_mask) == known)
                atomicAdd(&counts[rank_of(logit) >> shift & 255], 1);
        });
        __syncthreads();
        uint32_t digit = 255;
        for (; digit > 0 && counts[digit] < k; digit--)
            k -= counts[digit];
        known |= digit << shift;
        known_mask |= 255u << shift;
        __syncthreads();
    }
    return value_of(known);
}

struct Draw {
    int id;
    float mass; /* of the tokens that it was drawn from, if the likeliest has 1 */
};

/* Draws among the logits above `floor`. */
template <int W>
DEVICE Draw draw_above(const float *logits, float floor, float top, uint64_t key, const Sampling &sampling) {
    constexpr float NOISE_RANGE = 20; /* gumbel_noise lies between -2.9 and 16.7 */
    float sharpness = 1 / sampling.temperature, mass = 0;
    Best best;
    for_each_logit<W>(logits, sampling.vocabulary, [&](int id, float logit) {
        if (!(logit > floor))
            return;
        float score = logit == top ? 0 : (logit - top) * sharpness;
        mass += fast_exp(score);
        if (score > -NOISE_RANGE)
            best.offer(id, score + gumbel_noise(key, id));
    });
    return {best.of_block(), block_reduce(mass, Sum())};
}

/* A token's noise is fixed, so the winner among all is also the winner among the kept, if it is kept at all.
 * If it is not, only likelier tokens can be: the pass that weighs them also draws among them. */
template <int W>
DEVICE int draw_token(const float *logits, float top, uint64_t key, const Sampling &sampling) {
    float floor = -INFINITY;
    if (sampling.top_k > 0 && sampling.top_k < sampling.vocabulary)
        floor = nextafterf(kth_largest<W>(logits, sampling.vocabulary, sampling.top_k), -INFINITY);
    Draw draw = draw_above<W>(logits, floor, top, key, sampling);
    for (float limit = sampling.top_p * draw.mass; sampling.top_p < 1 && logits[draw.id] < top;) {
        Draw likelier = draw_above<W>(logits, logits[draw.id], top, key, sampling);
        if (likelier.mass < limit)
            break;
        draw = likelier;
    }
    return draw.id;
}

template <int W>
static __global__ void __launch_bounds__(LARGEST_BLOCK, 1)
    sample_kernel(int32_t *token, const float *logits, const int32_t *draw, int64_t cols, Sampling sampling) {
    logits += blockIdx.x * cols;
    Best best;
    for_each_logit<W>(logits, sampling.vocabulary, [&](int id, float logit) { best.offer(id, logit); });
    int id = best.of_block();
    if (sampling.temperature > 0) {
        const int32_t *counters = draw + 2 * (int64_t)blockIdx.x;
        uint64_t key = random_bits(random_bits(sampling.seed, counters[0]), counters[1]);
        id = draw_token<W>(logits, logits[id], key, sampling);
    }
    if (threadIdx.x == 0)
        token[blockIdx.x] = id;
}

void cuda_sample(Backend *backend, Tensor token, Tensor logits, Tensor draw, Sampling sampling) {
    sampling.vocabulary = (int32_t)min_i64(sampling.vocabulary, logits.cols);
    with_width<per_vector<float>()>(all_aligned(logits), logits.cols, [&](auto width) {
        launch(backend, sample_kernel<width.value>,
               {logits.rows, 1, threads_for(logits.cols / width / 4, LARGEST_BLOCK)}, token.data, logits.data,
               draw.data, logits.cols, sampling);
    });
}
