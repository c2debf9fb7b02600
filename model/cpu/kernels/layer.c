/* The passes between a layer's products: RMSNorm, RoPE and SwiGLU. */
#include "model/cpu/kernels/kernels.h"

static void rmsnorm(Backend *backend, Tensor out, Tensor inv_rms, Tensor x, Tensor gain, float eps) {
    (void)backend;
    gain = tensor_view(gain, 0, 1, x.cols);
#pragma omp parallel for if (tensor_count(x) > PARALLEL_ELEMENTS)
    for (int64_t row = 0; row < x.rows; row++) {
        Vec squares = {0};
        for (int64_t col = 0; col < x.cols; col += LANES) {
            Vec value = read_row(x, row, col);
            squares += value * value;
        }
        float scale = 1 / sqrtf(sum_lanes(squares) / (float)x.cols + eps);
        ((float *)inv_rms.data)[row] = scale;
        for (int64_t col = 0; col < x.cols; col += LANES)
            write_row(out, row, col, read_row(x, row, col) * scale * read_row(gain, 0, col));
    }
}

static void rmsnorm_backward(Backend *backend, Tensor d_x, Tensor d_x_act, Tensor d_gain, Tensor d_out,
                             Tensor x, Tensor inv_rms, Tensor gain) {
    enum { BLOCK_ROWS = 32 }; /* each block has its own share of d_gain, so threads do not change the sum */
    int64_t blocks = ceil_div(x.rows, BLOCK_ROWS);
    Tensor shares = {
        .data = cpu_scratch(backend, blocks * x.cols), .dtype = DTYPE_F32, .rows = blocks, .cols = x.cols};
    gain = tensor_view(gain, 0, 1, x.cols);
#pragma omp parallel for if (tensor_count(x) > PARALLEL_ELEMENTS)
    for (int64_t block = 0; block < blocks; block++) {
        memset(tensor_rows(shares, block, 1).data, 0, (size_t)x.cols * sizeof(float));
        for (int64_t row = block * BLOCK_ROWS; row < min_i64(x.rows, (block + 1) * BLOCK_ROWS); row++) {
            float scale = ((const float *)inv_rms.data)[row];
            Vec alignment = {0};
            for (int64_t col = 0; col < x.cols; col += LANES) {
                Vec d_row_gain = read_row(d_out, row, col) * read_row(x, row, col) * scale;
                write_row(shares, block, col, read_row(shares, block, col) + d_row_gain);
                alignment += d_row_gain * read_row(gain, 0, col);
            }
            float along_x = sum_lanes(alignment) / (float)x.cols * scale;
            for (int64_t col = 0; col < x.cols; col += LANES) {
                Vec d_normed = read_row(d_out, row, col) * read_row(gain, 0, col);
                Vec sum = read_row(d_x, row, col) + (d_normed - read_row(x, row, col) * along_x) * scale;
                write_row(d_x, row, col, sum);
                if (d_x_act.data)
                    write_row(d_x_act, row, col, sum);
            }
        }
    }
    backend->ops->add_column_sums(backend, d_gain, shares);
}

INLINE Vec biased(Tensor row, Tensor bias, int64_t at, int64_t left) {
    Vec value = load_as(row.data, row.dtype, at, left);
    return bias.data ? value + load_as(bias.data, DTYPE_F32, at, left) : value;
}

static void rope(Backend *backend, Tensor qkv, Tensor bias, Tensor position, Tensor angles,
                 AttentionShape shape, bool inverse) {
    (void)backend;
    int64_t half = shape.key_size / 2, turned = (int64_t)(shape.heads + shape.kv_heads) * shape.key_size;
#pragma omp parallel for if (tensor_count(qkv) > PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < qkv.rows; i++) {
        Tensor row = tensor_rows(qkv, i, 1);
        const float *angle = tensor_rows(angles, ((const int32_t *)position.data)[i], 1).data;
        for (int64_t at = 0; at < half; at += LANES) {
            int64_t left = half - at;
            Vec cosine = load_as(angle, DTYPE_F32, at, left);
            Vec sine = load_as(angle, DTYPE_F32, half + at, left) * (inverse ? -1.0f : 1.0f);
            for (int64_t col = at; col < turned; col += shape.key_size) {
                Vec first = biased(row, bias, col, left), second = biased(row, bias, col + half, left);
                store_as(row.data, row.dtype, col, left, first * cosine - second * sine);
                store_as(row.data, row.dtype, col + half, left, second * cosine + first * sine);
            }
        }
        for (int64_t col = turned; bias.data && col < row.cols; col += LANES)
            write_row(row, 0, col, biased(row, bias, col, row.cols - col));
    }
}

INLINE Vec sigmoid(Vec x) {
    return 1 / (1 + exponential(-x));
}

/* As [2N, F]: row 2i is the gate of row i, and row 2i + 1 its other half. */
INLINE Tensor halves_as_rows(Tensor gate_up) {
    return tensor_view(gate_up, 0, 2 * gate_up.rows, gate_up.cols / 2);
}

static void swiglu(Backend *backend, Tensor hidden, Tensor gate_up) {
    (void)backend;
    Tensor in = halves_as_rows(gate_up);
#pragma omp parallel for if (tensor_count(hidden) > PARALLEL_ELEMENTS)
    for (int64_t row = 0; row < hidden.rows; row++)
        for (int64_t col = 0; col < hidden.cols; col += LANES) {
            Vec gate = read_row(in, 2 * row, col);
            write_row(hidden, row, col, gate * sigmoid(gate) * read_row(in, 2 * row + 1, col));
        }
}

static void swiglu_backward(Backend *backend, Tensor d_gate_up, Tensor hidden, Tensor gate_up) {
    (void)backend;
    Tensor in = halves_as_rows(gate_up), d_in = halves_as_rows(d_gate_up);
#pragma omp parallel for if (tensor_count(hidden) > PARALLEL_ELEMENTS)
    for (int64_t row = 0; row < hidden.rows; row++)
        for (int64_t col = 0; col < hidden.cols; col += LANES) {
            Vec gate = read_row(in, 2 * row, col), up = read_row(in, 2 * row + 1, col);
            Vec open = sigmoid(gate), silu = gate * open, d_hidden = read_row(hidden, row, col);
            write_row(d_in, 2 * row, col, d_hidden * up * (open + silu * (1 - open)));
            write_row(d_in, 2 * row + 1, col, d_hidden * silu);
            write_row(hidden, row, col, silu * up);
        }
}

void FOR_ISA(install_layer)(BackendOps *ops) {
    ops->rmsnorm = rmsnorm;
    ops->rmsnorm_backward = rmsnorm_backward;
    ops->rope = rope;
    ops->swiglu = swiglu;
    ops->swiglu_backward = swiglu_backward;
}
