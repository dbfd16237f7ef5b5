// Weights that are levels: packing them, and multiplying floats by them.
#include <string.h>

#include "target/cpu/kernels/blocks.h"
#include "target/cpu/kernels/levels.h"

// ---- Packing

enum { FEATURE, TAP, CHANNEL };

typedef struct {
  const LevelPackSpec *spec;
  const int8_t *weights;
  uint32_t *out;
  int64_t words;  // Of one tap of one column.
} Packing;

// Four channels, of which only `count` exist.
static uint32_t quad_at(const int8_t *from, int64_t stride, int64_t count) {
  uint32_t quad = 0;
  if (stride == 1 && count >= 4) {
    memcpy(&quad, from, sizeof quad);
    return quad;
  }
  for (int64_t i = 0; i < smaller(count, 4); i++)
    quad |= (uint32_t)(uint8_t)from[i * stride] << 8 * i;
  return quad;
}

static void pack_tap(const LevelPackSpec *s, const int8_t *from, uint32_t *out) {
  int64_t stride = s->strides[CHANNEL];
  for (int64_t k = 0; k < s->sizes[CHANNEL]; k += word_depth(s->bits), out += PANEL) {
    int64_t left = s->sizes[CHANNEL] - k;
    *out = quad_at(from + k * stride, stride, left);
    if (s->bits == 8) continue;
    uint32_t high = left > 4 ? quad_at(from + (k + 4) * stride, stride, left - 4) : 0;
    *out = (*out & 0x0F0F0F0F) | (high & 0x0F0F0F0F) << 4;
  }
}

static void pack_panel(const void *context, int64_t panel) {
  const Packing *p = context;
  const LevelPackSpec *s = p->spec;
  int64_t features = s->sizes[FEATURE] / s->groups, panels = ceil_div(features, PANEL);
  int64_t first = panel % panels * PANEL, size = s->sizes[TAP] * p->words * PANEL;
  uint32_t *out = p->out + panel * size;
  if (features - first < PANEL) memset(out, 0, (size_t)size * sizeof *out);
  for (int64_t c = 0; c < smaller(PANEL, features - first); c++) {
    const int8_t *from =
        p->weights + s->offset + (panel / panels * features + first + c) * s->strides[FEATURE];
    for (int64_t tap = 0; tap < s->sizes[TAP]; tap++)
      pack_tap(s, from + tap * s->strides[TAP], out + tap * p->words * PANEL + c);
  }
}

bool kernel_pack_levels(const Pool *pool, const LevelPackSpec *s, const int8_t *weights,
                        void *out) {
  Packing p = {s, weights, out, ceil_div(s->sizes[CHANNEL], word_depth(s->bits))};
  return parallel_each(pool, s->groups * ceil_div(s->sizes[FEATURE] / s->groups, PANEL),
                       s->sizes[TAP] * p.words * PANEL, pack_panel, &p);
}

// ---- Floats times levels

enum { MAX_THIN_ROWS = 3 };

typedef struct {
  const IntegerIsa *isa;
  const LevelProductSpec *spec;
  LevelWeights weights;
} Dequantizing;

static LevelPanels panels_from(const Dequantizing *d, int64_t column) {
  const LevelProductSpec *s = d->spec;
  return level_panels(d->weights, s->bits, s->group, s->product.k / word_depth(s->bits),
                      column / PANEL, smaller(PANEL_GROUP, ceil_div(s->product.n - column, PANEL)));
}

static void gather_panel(const Blocked *b, const Piece *piece, float *panel) {
  const Dequantizing *d = b->right.data;
  LevelPanels weights = panels_from(d, piece->column);
  d->isa->dequantize_panel(&weights, piece->first, piece->count, panel);
}

static void multiply_band(const void *context, int64_t band) {
  const Blocked *b = context;
  const Dequantizing *d = b->right.data;
  const Matrices *left = &d->spec->product.left;
  int64_t column = band * BAND_COLUMNS;
  LevelPanels weights = panels_from(d, column);
  for (int64_t r = 0; r < b->rows; r++) {
    Destination out = {b->out,
                       r * b->columns + column,
                       b->columns,
                       column,
                       smaller(BAND_COLUMNS, b->columns - column),
                       b->epilogue};
    d->isa->row_times_levels(b->left + left->offset + r * left->row_stride, &weights, &out);
  }
}

bool kernel_level_product(const Machine *machine, const LevelProductSpec *spec, const float *left,
                          LevelWeights weights, const Epilogue *epilogue, float *out) {
  const ProductSpec *s = &spec->product;
  Dequantizing d = {machine->integers, spec, weights};
  Blocked blocked = blocked_product(s, left, (Elements){&d}, epilogue, out);
  blocked.gather = gather_panel;
  if (s->m > MAX_THIN_ROWS || s->left.column_stride != 1) return run_blocked(machine, &blocked);
  return parallel_each(&machine->pool, ceil_div(s->n, BAND_COLUMNS), s->k * BAND_COLUMNS / 2,
                       multiply_band, &blocked);
}
