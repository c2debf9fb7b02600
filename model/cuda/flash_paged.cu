/* Decoding attention on tensor cores. A block takes one row and one KV head, with the query heads of its
 * group as the 16 rows of a product, so the cache is read once. Its warps share out the pages, each with its
 * own queue of copies, and join their softmaxes at the end. A row's result does not depend on the batch. */
#include "model/cuda/flash.cuh"

constexpr int HEADS_AT_ONCE = 16;

template <int D> struct Page { Tile<PAGE_TOKENS, D> keys, values; };

template <int D> struct WarpResult {
    float weighted[HEADS_AT_ONCE][D + 8]; /* padded against bank conflicts */
    float top[HEADS_AT_ONCE], sum[HEADS_AT_ONCE];
};

template <int D, int STAGES> struct PagedShared {
    Tile<HEADS_AT_ONCE, D> queries;
    union {
        Page<D> pages[STAGES];
        WarpResult<D> result;
    } of_warp[FLASH_WARPS];
};

template <int D> DEVICE void publish(WarpResult<D> &result, RunningSoftmax<1, D> &softmax) {
    softmax.weighted.for_each(
        [&](float value, int line, int place) { result.weighted[row_of(line)][col_of(place)] = value; });
    UNROLLED
    for (int line = 0; line < 2; line++) {
        float sum = warp_reduce<4>(softmax.sum[line], Sum());
        if (lane_index() % 4 == 0) {
            result.top[row_of(line)] = softmax.top[line];
            result.sum[row_of(line)] = sum;
        }
    }
}

/* Four elements of a head's output, from `d` on. */
template <int D, int STAGES>
DEVICE Pack<float, 4> join_warps(const PagedShared<D, STAGES> &shared, int head, int d) {
    float top = NO_SCORE, sum = 0;
    UNROLLED
    for (const auto &warp : shared.of_warp)
        top = max(top, warp.result.top[head]);
    Pack<float, 4> out = {};
    UNROLLED
    for (const auto &warp : shared.of_warp) {
        float weight = fast_exp2(warp.result.top[head] - top);
        auto part = load<4>(&warp.result.weighted[head][d]);
        sum += weight * warp.result.sum[head];
        UNROLLED
        for (int i = 0; i < 4; i++)
            out[i] += weight * part[i];
    }
    UNROLLED
    for (int i = 0; i < 4; i++)
        out[i] = sum == 0 ? 0 : __fdividef(out[i], sum);
    return out;
}

template <int D, int STAGES>
static __global__ void __launch_bounds__(FLASH_THREADS) paged_kernel(Paged<bf16> p) {
    auto &shared = *static_cast<PagedShared<D, STAGES> *>(dynamic_shared());
    const Heads &heads = p.heads;
    int row = (int)(blockIdx.x / heads.kv_heads), kv_head = (int)(blockIdx.x % heads.kv_heads);
    int skipped = (int)blockIdx.y * HEADS_AT_ONCE, first_head = kv_head * heads.group + skipped;
    int head_count = min(heads.group - skipped, HEADS_AT_ONCE), keys = p.key_count(row);
    const int32_t *table = p.pages_of(row);
    Page<D> *queue = shared.of_warp[warp_index()].pages;

    auto first_key_of = [](int turn) { return (turn * FLASH_WARPS + warp_index()) * PAGE_TOKENS; };
    /* Slots past the row's position may hold anything, so they are not copied. */
    auto fetch = [&](int turn) {
        int first = first_key_of(turn);
        if (first < keys) {
            int page = table[first / PAGE_TOKENS];
            Page<D> &to = queue[turn % STAGES];
            to.keys.template fetch<WARP>(p.cache + heads.cached_key_at(page, kv_head, 0), heads.key_size,
                                         keys - first, heads.key_size);
            to.values.template fetch<WARP>(p.cache + heads.cached_value_at(page, kv_head, 0),
                                           heads.value_size, keys - first, heads.value_size);
        }
        copy_commit();
    };
    shared.queries.fetch(p.qkv + heads.query_at(row, first_head), heads.key_size, head_count, heads.key_size);
    copy_commit();
    UNROLLED
    for (int turn = 0; turn < STAGES; turn++)
        fetch(turn);
    copy_wait<STAGES>();
    __syncthreads();

    RunningSoftmax<1, D> softmax;
    for (int turn = 0; first_key_of(turn) < keys; turn++) {
        copy_wait<STAGES - 1>();
        __syncwarp();
        Fragments<1, PAGE_TOKENS> scores;
        multiply_transposed(scores, shared.queries.elements, queue[turn % STAGES].keys);
        scores.for_each([&](float &score, int, int place) {
            if (first_key_of(turn) + col_of(place) >= keys)
                score = -INFINITY;
        });
        softmax.absorb(scores, queue[turn % STAGES].values, heads.exponent_scale);
        __syncwarp();
        fetch(turn + STAGES);
    }
    publish(shared.of_warp[warp_index()].result, softmax);
    __syncthreads();
    for (int at = threadIdx.x * 4; at < head_count * heads.value_size; at += FLASH_THREADS * 4)
        store(p.out + heads.out_at(row, first_head) + at,
              join_warps(shared, at / heads.value_size, at % heads.value_size));
}

template <int D, int STAGES> static void launch_paged(Backend *backend, const Paged<bf16> &p) {
    Grid grid = {(int64_t)p.rows * p.heads.kv_heads, ceil_div(p.heads.group, HEADS_AT_ONCE), FLASH_THREADS,
                 sizeof(PagedShared<D, STAGES>)};
    launch(backend, paged_kernel<D, STAGES>, grid, p);
}

void flash_paged(Backend *backend, const Paged<bf16> &paged) {
    if (fits_64(paged.heads))
        launch_paged<64, 3>(backend, paged);
    else
        launch_paged<128, 2>(backend, paged);
}
