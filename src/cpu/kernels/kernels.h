// The kernels, on float32. Each is described by a spec, which holds only int64_t so that it can
// travel as a custom call's parameters. Each returns false if it has no memory for scratch.
#pragma once

#include "cpu/isa.h"
#include "cpu/kernels/parallel.h"

typedef struct {
  const Isa *isa;
  Pool pool;
} Machine;

enum { BATCH_FACTORS = 4 };

// A batch of matrices, in elements. The batch index is split into factors with a stride each, the
// fastest first, which covers heads that are interleaved, shared or broadcast. Size 0 ends the
// list.
typedef struct {
  int64_t offset;
  struct {
    int64_t size, stride;
  } batch[BATCH_FACTORS];
  int64_t row_stride, column_stride;
} Matrices;

static inline int64_t matrix_offset(const Matrices *matrices, int64_t index) {
  int64_t offset = matrices->offset;
  for (int i = 0; i < BATCH_FACTORS && matrices->batch[i].size; i++) {
    offset += index % matrices->batch[i].size * matrices->batch[i].stride;
    index /= matrices->batch[i].size;
  }
  return offset;
}

static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

// ---- Products (product.c)

// [batch, m, k] times [batch, k, n], to a dense result.
typedef struct {
  int64_t batch, m, k, n;
  Matrices left, right;
  int64_t packed;  // The right side is from pack_weights, and `right` is not used.
} ProductSpec;

bool kernel_product(const Machine *machine, const ProductSpec *spec, const float *left,
                    const float *right, const Epilogue *epilogue, float *out);

// ---- Convolution and pooling (window.c, winograd.c)

typedef struct {
  int64_t input, output, taps, stride, dilation;
  int64_t padding;  // Before the input. What comes after it follows from `output`.
} WindowAxis;

// From [batch, height, width, channels] to [batch, height, width, features].
typedef struct {
  int64_t combination;  // Unless it is COMBINE_PRODUCT, features = channels and groups = 1.
  int64_t batch, channels, features, groups;
  WindowAxis y, x;
  // The weights are from pack_weights. Otherwise they are [features, y, x, channels of a group].
  int64_t packed;
} WindowSpec;

bool kernel_window(const Machine *machine, const WindowSpec *spec, const float *input,
                   const float *weights, const Epilogue *epilogue, float *out);

// A 3x3 convolution with unit strides and dilations, one group and packed weights. `transformed` is
// from pack_winograd.
bool kernel_winograd(const Machine *machine, const WindowSpec *spec, const float *input,
                     const float *weights, const float *transformed, const Epilogue *epilogue,
                     float *out);

// ---- Weights (weights.c)

// [features, y, x, channels], with strides in elements. A matrix has one tap.
typedef struct {
  const float *data;  // May be unaligned.
  int64_t sizes[4], strides[4];
} Weights;

// Writes [groups, panels of a group's features, y * x * channels, PANEL].
void pack_weights(const Isa *isa, const Weights *weights, int64_t groups, float *out);
// Writes [panels, WINOGRAD_POINTS, channels, PANEL].
void pack_winograd(const Isa *isa, const Weights *weights, float *out);

// ---- Attention (attention.c)

// softmax(scale * q k^T + bias) v. The columns of q, bias and out are adjacent.
typedef struct {
  int64_t batch, queries, keys, depth, value_depth;
  Matrices q, k, v, bias, out;
  int64_t causal;
  int64_t safe;  // A query that sees no key gives zeros and not NaN.
} AttentionSpec;

typedef struct {
  const float *q, *k, *v;
  const float *bias;  // May be NULL.
  float scale;
} AttentionInputs;

bool kernel_attention(const Machine *machine, const AttentionSpec *spec, const AttentionInputs *in,
                      float *out);

// ---- Along dense rows (rows.c)

bool kernel_norm(const Machine *machine, const RowNorm *norm, int64_t rows, const float *x,
                 float *out);
bool kernel_softmax(const Machine *machine, int64_t rows, int64_t columns, bool safe,
                    const float *x, float *out);

// ---- Rotary position embedding (rotary.c)

// x * cos + concat(-x[half:], x[:half]) * sin along each row, to a dense result. Columns are
// adjacent, and there is an even number of them.
typedef struct {
  int64_t batch, rows, columns;
  Matrices x, cos, sin;
} RotarySpec;

bool kernel_rotary(const Machine *machine, const RotarySpec *spec, const float *x, const float *cos,
                   const float *sin, float *out);
