/* The backward pass of attention on tensor cores, in two sweeps so that nothing is added atomically: keys
 * past each block of queries for dQ, then queries past each block of keys for dK and dV. */
#include "model/cuda/flash.cuh"

template <int D, int M, int STEP> struct QueryShared {
    Tile<QueryBlock<M>::ROWS, D> queries, d_out;
    KeyStep<STEP, D> steps[2];
    float lse[FLASH_WARPS][16 * M], delta[FLASH_WARPS][16 * M]; /* there are no registers left for them */
};

/* The four lanes of a quad share the row. */
DEVICE float delta_of(const Attention<bf16> &a, int row, int head) {
    int64_t start = a.heads.out_at(row, head);
    float sum = 0;
    for (int d = lane_index() % 4 * CHUNK; row < a.rows && d < a.heads.value_size; d += 4 * CHUNK) {
        auto out = load<CHUNK>(a.out + start + d), d_out = load<CHUNK>(a.d_out + start + d);
        UNROLLED
        for (int i = 0; i < CHUNK; i++)
            sum += out[i] * d_out[i];
    }
    return warp_reduce<4>(sum, Sum());
}

/* Also leaves delta for the second sweep. */
template <int D, int M, int STEP>
static __global__ void __launch_bounds__(FLASH_THREADS, 2) d_query_kernel(Attention<bf16> a) {
    auto &shared = *static_cast<QueryShared<D, M, STEP> *>(dynamic_shared());
    const Heads &heads = a.heads;
    QueryBlock<M> block(heads);
    shared.queries.fetch(a.qkv + heads.query_at(block.first, block.head), heads.qkv_stride,
                         a.rows - block.first, heads.key_size);
    shared.d_out.fetch(a.d_out + heads.out_at(block.first, block.head), heads.out_stride,
                       a.rows - block.first, heads.value_size);
    float *lse = shared.lse[warp_index()], *delta = shared.delta[warp_index()];
    UNROLLED
    for (int line = 0; line < 2 * M; line++) {
        int row = block.warp_first + row_of(line);
        float own_delta = delta_of(a, row, block.head);
        if (lane_index() % 4 != 0)
            continue;
        lse[row_of(line)] = row < a.rows ? a.lse[a.statistic_at(row, block.head)] : 0;
        delta[row_of(line)] = own_delta;
        if (row < a.rows)
            a.delta[a.statistic_at(row, block.head)] = own_delta;
    }

    Fragments<M, D> d_query;
    block.sweep(
        a, shared.queries, shared.steps, [&](const KeyStep<STEP, D> &step, Fragments<M, STEP> &scores) {
            Fragments<M, STEP> d_shares;
            multiply_transposed(d_shares, shared.d_out.elements + warp_index() * 16 * M * D, step.values);
            scores.for_each([&](float &score, int line, int place) {
                score = fast_exp2(score * heads.exponent_scale - lse[row_of(line)]) *
                        (d_shares.at(line, place) - delta[row_of(line)]);
            });
            multiply(d_query, scores, step.keys);
        });
    d_query.for_each([&](float &value, int, int) { value *= heads.scale; });
    write_rows(a.d_qkv + heads.query_at(block.warp_first, block.head), heads.qkv_stride,
               a.rows - block.warp_first, heads.key_size, d_query, shared.queries);
}

/* One step of the queries that pass a block of keys. */
template <int STEP, int D> struct QueryStep {
    Tile<STEP, D> queries, d_out;
    float lse[STEP], delta[STEP];

    __device__ __forceinline__ void fetch(const Attention<bf16> &a, int first, int head) {
        const Heads &heads = a.heads;
        int rows = a.rows - first, own = threadIdx.x;
        queries.fetch(a.qkv + heads.query_at(first, head), heads.qkv_stride, rows, heads.key_size);
        d_out.fetch(a.d_out + heads.out_at(first, head), heads.out_stride, rows, heads.value_size);
        if (own < STEP) {
            int64_t at = a.statistic_at(first + (own < rows ? own : 0), head);
            copy_async_4(&lse[own], a.lse + at, own < rows);
            copy_async_4(&delta[own], a.delta + at, own < rows);
        }
    }
};

/* A block takes one tile of the mask, so its queries run from its first key to that tile's end. */
static_assert(FLASH_WARPS * 16 == FOREST_TILE);

template <int D, int STEP> struct KeyShared {
    Tile<FOREST_TILE, D> keys, values;
    QueryStep<STEP, D> steps[2];
};

/* The 16 keys of a warp, and their gradients. Scores here are transposed: keys down, queries across. */
template <int D> struct KeyRows {
    int first, end[2], least_end, greatest_end;
    Fragments<1, D> d_key, d_value;

    __device__ __forceinline__ KeyRows(const Attention<bf16> &a, int first_key) : first(first_key) {
        UNROLLED
        for (int line = 0; line < 2; line++)
            end[line] = first + row_of(line) < a.rows ? a.end[first + row_of(line)] : 0;
        least_end = warp_reduce(min(end[0], end[1]), Min());
        greatest_end = warp_reduce(max(end[0], end[1]), Max());
    }

    template <int STEP>
    __device__ __forceinline__ void absorb(const KeyShared<D, STEP> &shared, const QueryStep<STEP, D> &step,
                                           int first_query, float exponent_scale) {
        if (first_query + STEP <= first || first_query >= greatest_end)
            return;
        Fragments<1, STEP> shares, d_scores;
        multiply_transposed(shares, shared.keys.elements + warp_index() * 16 * D, step.queries);
        if (first_query < first + 15 || first_query + STEP > least_end)
            shares.for_each([&](float &score, int line, int place) {
                int query = first_query + col_of(place);
                if (query < first + row_of(line) || query >= end[line])
                    score = -INFINITY;
            });
        shares.for_each([&](float &score, int, int place) {
            score = fast_exp2(score * exponent_scale - step.lse[col_of(place)]);
        });
        multiply(d_value, shares, step.d_out);
        multiply_transposed(d_scores, shared.values.elements + warp_index() * 16 * D, step.d_out);
        d_scores.for_each([&](float &d, int line, int place) {
            d = shares.at(line, place) * (d - step.delta[col_of(place)]);
        });
        multiply(d_key, d_scores, step.queries);
    }
};

/* The columns of keys and values, which end a row of qkv. */
static __host__ __device__ int kv_width(const Heads &heads) {
    return heads.kv_heads * (heads.key_size + heads.value_size);
}

template <int D> DEVICE void write_part(float *to, int stride, int rows, int size, Fragments<1, D> &values) {
    values.for_each([&](float value, int line, int place) {
        if (place % 2 == 0 && row_of(line) < rows && col_of(place) < size)
            store(to + row_of(line) * stride + col_of(place),
                  Pack<float, 2>{{value, values.at(line, place + 1)}});
    });
}

/* Block row y takes every gridDim.y-th head of the group. Unless it is the only one, it leaves its sums as
 * part y of `parts` [gridDim.y, N, kv_width]. */
template <int D, int STEP>
static __global__ void __launch_bounds__(FLASH_THREADS, 2)
    d_key_value_kernel(Attention<bf16> a, float *parts) {
    auto &shared = *static_cast<KeyShared<D, STEP> *>(dynamic_shared());
    const Heads &heads = a.heads;
    int kv_head = (int)(blockIdx.x % heads.kv_heads), tile = (int)(blockIdx.x / heads.kv_heads);
    int first = tile * FOREST_TILE, stop = a.tile_end[tile];
    shared.keys.fetch(a.qkv + heads.key_at(first, kv_head), heads.qkv_stride, a.rows - first, heads.key_size);
    shared.values.fetch(a.qkv + heads.value_at(first, kv_head), heads.qkv_stride, a.rows - first,
                        heads.value_size);
    int head = kv_head * heads.group + (int)blockIdx.y, last_head = (kv_head + 1) * heads.group - 1;
    shared.steps[0].fetch(a, first, head);
    KeyRows<D> own(a, first + warp_index() * 16);
    for (int query = first, turn = 0; head <= last_head; turn ^= 1) {
        int next = query + STEP < stop ? query + STEP : first;
        if (next == first)
            head += (int)gridDim.y;
        copy_commit();
        copy_wait<0>();
        __syncthreads();
        if (head <= last_head)
            shared.steps[turn ^ 1].fetch(a, next, head);
        own.absorb(shared, shared.steps[turn], query, heads.exponent_scale);
        query = next;
    }

    own.d_key.for_each([&](float &value, int, int) { value *= heads.scale; });
    int rows = a.rows - own.first, width = kv_width(heads);
    if (gridDim.y == 1) {
        write_rows(a.d_qkv + heads.key_at(own.first, kv_head), heads.qkv_stride, rows, heads.key_size,
                   own.d_key, shared.keys);
        write_rows(a.d_qkv + heads.value_at(own.first, kv_head), heads.qkv_stride, rows, heads.value_size,
                   own.d_value, shared.values);
    } else {
        float *part = parts + ((int64_t)blockIdx.y * a.rows + own.first) * width;
        write_part(part + kv_head * heads.key_size, width, rows, heads.key_size, own.d_key);
        write_part(part + heads.kv_heads * heads.key_size + kv_head * heads.value_size, width, rows,
                   heads.value_size, own.d_value);
    }
}

static __global__ void join_parts_kernel(Attention<bf16> a, const float *parts, int count) {
    constexpr int W = per_vector<float>();
    int width = kv_width(a.heads), col = item_in_row() * W;
    if (col >= width)
        return;
    Pack<float, W> sum = {};
    for (int64_t part = 0; part < count; part++)
        add_to(sum, load<W>(parts + (part * a.rows + blockIdx.x) * width + col));
    store(a.d_qkv + a.heads.key_at(blockIdx.x, 0) + col, sum);
}

/* With few KV heads there are too few blocks, of too unequal lengths, to keep the card busy. The group is
 * then shared out, as far as the scratch allows. */
template <int D, int STEP> static void launch_d_key_value(Backend *backend, const Attention<bf16> &a) {
    CudaBackend *cuda = cuda_of(backend);
    int64_t blocks = ceil_div(a.rows, FOREST_TILE) * a.heads.kv_heads;
    int64_t room = SCRATCH_BYTES / (sizeof(float) * a.rows * kv_width(a.heads));
    int64_t parts = max_i64(min_i64(min_i64(ceil_div(8 * cuda->processors, blocks), a.heads.group), room), 1);
    launch(backend, d_key_value_kernel<D, STEP>, {blocks, parts, FLASH_THREADS, sizeof(KeyShared<D, STEP>)},
           a, cuda->scratch);
    if (parts > 1)
        launch(backend, join_parts_kernel, grid_of_rows(a.rows, kv_width(a.heads) / per_vector<float>()), a,
               cuda->scratch, parts);
}

template <int D, int M, int STEP> static void launch_d_query(Backend *backend, const Attention<bf16> &a) {
    launch(backend, d_query_kernel<D, M, STEP>, QueryBlock<M>::grid(a, sizeof(QueryShared<D, M, STEP>)), a);
}

void flash_backward(Backend *backend, const Attention<bf16> &attention) {
    if (attention.rows == 0)
        return;
    if (fits_64(attention.heads)) {
        launch_d_query<64, 2, 64>(backend, attention);
        launch_d_key_value<64, 64>(backend, attention);
    } else {
        launch_d_query<128, 2, 32>(backend, attention);
        launch_d_key_value<128, 32>(backend, attention);
    }
}
