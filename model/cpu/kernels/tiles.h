/* Small matrix products for attention, and the forms that their operands take.
 *
 * Products run over words. A word is one f32, or, when `paired`, two bf16 that are neighbours in the sum. */
#pragma once
#include "model/cpu/kernels/vector.h"

enum { BLOCK = 2 * LANES, TILE_ROWS = LANES == 16 ? 8 : 4 };

/* Element (i, k) is data[i * row + k * step]. */
typedef struct {
    const float *data;
    int64_t row, step;
} Strided;

INLINE void tile_product(bool paired, float *out, int64_t width, Strided a, const float *b, int64_t depth,
                         bool accumulate) {
    Vec sums[TILE_ROWS][2];
#pragma GCC unroll 16
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 16
        for (int v = 0; v < 2; v++)
            sums[i][v] = accumulate ? load(out + i * width + v * LANES) : splat(0);
    for (int64_t k = 0; k < depth; k++) {
        const Vec columns[] = {load(b + k * width), load(b + k * width + LANES)};
#pragma GCC unroll 16
        for (int i = 0; i < TILE_ROWS; i++) {
            Vec word = splat_word(a.data + i * a.row + k * a.step);
#pragma GCC unroll 16
            for (int v = 0; v < 2; v++)
                sums[i][v] =
                    paired ? add_pair_products(sums[i][v], word, columns[v]) : sums[i][v] + word * columns[v];
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 16
        for (int v = 0; v < 2; v++)
            store(out + i * width + v * LANES, sums[i][v]);
}

/* out [rows, width] = or += a [rows, terms] b [terms, width], in whole tiles. */
static inline void product(bool paired, float *out, int64_t rows, int64_t width, Strided a, const float *b,
                           int64_t terms, bool accumulate) {
    for (int64_t row = 0; row < rows; row += TILE_ROWS, a.data += TILE_ROWS * a.row)
        for (int64_t col = 0; col < width; col += BLOCK)
            if (HAS_PAIR_PRODUCTS && paired)
                tile_product(true, out + row * width + col, width, a, b + col, terms / 2, accumulate);
            else
                tile_product(false, out + row * width + col, width, a, b + col, terms, accumulate);
}

/* out [cols, rows] = in [rows, cols], in whole vectors. */
static inline void transpose_matrix(float *out, int64_t out_width, const float *in, int64_t in_width,
                                    int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t col = 0; col < cols; col += LANES) {
            Vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = load(in + (row + i) * in_width + col);
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                store(out + (col + i) * out_width + row, square[i]);
        }
}

/* Rows of one head, `width` words apart and filled up with zeros. Without pairs the two forms are one. */
typedef struct {
    float *along;  /* for sums along a row */
    float *across; /* for sums across rows: with pairs, one row of words for every two rows */
    int64_t size, width;
} Operand;

/* Loads entries first..last, an even range, from `rows` of `source` at column `col`. Row -1 is zeros. */
static inline void operand_load(Operand operand, bool paired, Tensor source, int64_t col, const int32_t *rows,
                                int64_t first, int64_t last) {
    for (int64_t entry = first; entry < last; entry += 2)
        for (int64_t at = 0; at < operand.width; at += LANES) {
            Vec two[2] = {0};
#pragma GCC unroll 16
            for (int i = 0; i < 2; i++) {
                if (rows[entry + i] >= 0 && at < operand.size)
                    two[i] = load_as(source.data, source.dtype, rows[entry + i] * source.cols + col + at,
                                     operand.size - at);
                store_as(operand.along + (entry + i) * operand.width, paired ? DTYPE_BF16 : DTYPE_F32, at,
                         LANES, two[i]);
            }
            if (paired)
                store(operand.across + entry / 2 * operand.width + at, make_pairs(two[0], two[1]));
        }
}

static inline Strided operand_rows(Operand operand) {
    return (Strided){operand.along, operand.width, 1};
}

static inline Strided operand_columns(Operand operand) {
    return (Strided){operand.across, 1, operand.width};
}
