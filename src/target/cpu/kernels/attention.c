// Attention, for a block of one head's queries at a time, so that scores stay in the cache. A
// thread packs a head's keys and values once, and keeps them while its tasks stay with that head.
#include <string.h>

#include "target/cpu/kernels/blocks.h"
#include "target/cpu/kernels/mask.h"

enum { BLOCK_SCORES = 48 * 1024, MIN_BLOCK_QUERIES = 24, MAX_BLOCK_QUERIES = 72 };
enum { MAX_QUERIES_IN_PLACE = 2 };

typedef struct {
  const Isa *isa;
  const AttentionSpec *spec;
  const AttentionInputs *in;
  float *out;
  int64_t block_queries, blocks, score_stride;
  size_t keys, values, scores, widened;  // Offsets in scratch memory.
} Tiling;

// One task's queries.
typedef struct {
  int64_t head, first, count;
  int64_t first_key, keys;  // Those that any of them sees. The first starts a panel.
  float *scores;
} ScoreBlock;

// One head's keys or values as floats, which may be in the scratch memory. `at` becomes their
// layout.
static const float *as_floats(const Tiling *plan, const void *data, int64_t offset, int64_t columns,
                              Matrices *at, char *scratch) {
  ElementFormat format = plan->in->format;
  if (format == FORMAT_FLOAT32) return (const float *)data + offset;
  float *wide = (float *)(scratch + plan->widened);
  for (int64_t key = 0; key < plan->spec->keys; key++)
    plan->isa->widen((Elements){element_at(data, format, offset + key * at->row_stride), format},
                     columns, wide + key * columns);
  at->row_stride = columns;
  return wide;
}

static void pack_head(const Tiling *plan, int64_t head, Worker *worker) {
  const AttentionSpec *s = plan->spec;
  int64_t k = matrix_offset(&s->k, head), v = matrix_offset(&s->v, head);
  if (worker->held[0] != k) {
    Matrices at = s->k;
    const float *keys = as_floats(plan, plan->in->k, k, s->depth, &at, worker->scratch);
    plan->isa->pack(keys, at.column_stride, at.row_stride, s->depth, s->keys,
                    (float *)(worker->scratch + plan->keys));
  }
  if (worker->held[1] != v) {
    Matrices at = s->v;
    const float *values = as_floats(plan, plan->in->v, v, s->value_depth, &at, worker->scratch);
    plan->isa->pack(values, at.row_stride, at.column_stride, s->keys, s->value_depth,
                    (float *)(worker->scratch + plan->values));
  }
  worker->held[0] = k;
  worker->held[1] = v;
}

// Multiplies the strip's rows by `columns` columns of packed panels that are `panel_depth` long.
static void multiply(const Isa *isa, Strip strip, const float *panels, int64_t panel_depth,
                     int64_t columns) {
  int64_t k_block = even_piece(strip.depth, DEPTH_BLOCK, PANEL), offset = strip.out.offset;
  int64_t width = even_piece(columns, isa->band * PANEL, PANEL);
  strip.panel_stride = panel_depth * PANEL;
  for (int64_t k = 0; k == 0 || k < strip.depth; k += k_block) {
    strip.first = k;
    strip.count = smaller(k_block, strip.depth - k);
    for (int64_t c = 0; c < columns; c += width) {
      strip.panel = panels + c * panel_depth + k * PANEL;
      strip.upcoming = c + width < columns ? strip.panel + panel_depth * width
                                           : panels + (k + strip.count) * PANEL;
      strip.out.offset = offset + c;
      strip.out.columns = smaller(width, columns - c);
      isa->combine(&strip);
    }
  }
}

static void compute_scores(const Tiling *plan, const ScoreBlock *block, const float *keys) {
  const AttentionSpec *s = plan->spec;
  const float *rows[MAX_BLOCK_QUERIES], *q = plan->in->q + matrix_offset(&s->q, block->head);
  for (int64_t r = 0; r < block->count; r++) rows[r] = q + (block->first + r) * s->q.row_stride;
  Strip strip = {.rows = rows,
                 .row_count = block->count,
                 .depth = s->depth,
                 .out = {block->scores, .row_stride = plan->score_stride}};
  multiply(plan->isa, strip, keys + block->first_key * s->depth, s->depth,
           round_up(block->keys, PANEL));
}

// Turns a query's scores into weights, and returns the factor that would make their sum 1.
static float weigh(const Tiling *plan, const ScoreBlock *block, int64_t r) {
  const AttentionSpec *s = plan->spec;
  int64_t query = block->first + r;
  int64_t seen = s->causal ? smaller(query + 1 - block->first_key, block->keys) : block->keys;
  float *scores = block->scores + r * plan->score_stride;
  const float *bias = plan->in->bias;
  if (bias)
    bias += matrix_offset(&s->bias, block->head) + query * s->bias.row_stride + block->first_key;
  float fill = (float)s->fill;
  for (int64_t c = 0; bias && fill != 0 && c < seen; c++)
    scores[c] = bias[c] == fill ? 0 : scores[c];
  float sum = plan->isa->exponentiate(scores, plan->in->scale, bias, seen, 0, scores);
  if (s->rounds)
    plan->isa->finish_rounding(&(Destination){scores, .columns = seen, .epilogue = &(Epilogue){0}},
                               AFTER_SUM);
  memset(scores + seen, 0, (size_t)(block->keys - seen) * sizeof(float));
  return sum == 0 && (s->safe || !seen) ? 0 : 1 / sum;
}

static void average_values(const Tiling *plan, const ScoreBlock *block, const float *values) {
  const AttentionSpec *s = plan->spec;
  const float *rows[MAX_BLOCK_QUERIES];
  float factors[MAX_BLOCK_QUERIES];
  for (int64_t r = 0; r < block->count; r++) {
    rows[r] = block->scores + r * plan->score_stride;
    factors[r] = weigh(plan, block, r);
  }
  int64_t offset = matrix_offset(&s->out, block->head) + block->first * s->out.row_stride;
  Strip strip = {.rows = rows,
                 .row_count = block->count,
                 .depth = block->keys,
                 .out = {plan->out, offset, s->out.row_stride}};
  multiply(plan->isa, strip, values + block->first_key * PANEL, s->keys, s->value_depth);
  for (int64_t r = 0; r < block->count; r++)
    plan->isa->scale(plan->out + offset + r * s->out.row_stride, factors[r], s->value_depth);
}

// ---- A few queries, as in decoding. Packing would cost more than it saves.

static bool attention_reads_in_place(const AttentionSpec *s) {
  return s->queries <= MAX_QUERIES_IN_PLACE && s->k.column_stride == 1 && s->v.column_stride == 1 &&
         s->value_depth % PANEL == 0;
}

static Elements elements_from(const AttentionInputs *in, const void *data, int64_t index) {
  return (Elements){element_at(data, in->format, index), in->format};
}

static void attend_in_place(const Tiling *plan, const ScoreBlock *block, int64_t r) {
  const AttentionSpec *s = plan->spec;
  const AttentionInputs *in = plan->in;
  const float *q = in->q + matrix_offset(&s->q, block->head) + r * s->q.row_stride;
  int64_t k = matrix_offset(&s->k, block->head) + block->first_key * s->k.row_stride;
  int64_t v = matrix_offset(&s->v, block->head) + block->first_key * s->v.row_stride;
  float *scores = block->scores + r * plan->score_stride;
  for (int64_t c = 0; c < block->keys; c += MOST_DOTS)
    plan->isa->dots(q, elements_from(in, in->k, k + c * s->k.row_stride), s->k.row_stride, s->depth,
                    &(Destination){scores, c, .columns = smaller(MOST_DOTS, block->keys - c)});
  float factor = weigh(plan, block, r);
  float *out = plan->out + matrix_offset(&s->out, block->head) + r * s->out.row_stride;
  for (int64_t c = 0; c < s->value_depth;) {
    Destination destination = {out, c, .columns = s->value_depth - c};
    Panels panels = {.depth = block->keys, .stride = s->v.row_stride, .spacing = PANEL};
    for (; panels.count < PANEL_GROUP && c < s->value_depth; c += PANEL)
      panels.at[panels.count++] = elements_from(in, in->v, v + c);
    plan->isa->row_times_panels(scores, &panels, &destination);
  }
  plan->isa->scale(out, factor, s->value_depth);
}

// ---- Tasks

static void run_task(const void *context, int64_t task, Worker *worker) {
  const Tiling *plan = context;
  const AttentionSpec *s = plan->spec;
  ScoreBlock block = {task / plan->blocks, task % plan->blocks * plan->block_queries};
  block.count = smaller(plan->block_queries, s->queries - block.first);
  Span shown = shown_keys(s, plan->in->bias, block.head, block.first, block.count);
  block.first_key = shown.begin;
  block.keys = shown.end - shown.begin;
  block.scores = (float *)(worker->scratch + plan->scores);
  if (attention_reads_in_place(s)) {
    for (int64_t r = 0; r < block.count; r++) attend_in_place(plan, &block, r);
    return;
  }
  pack_head(plan, block.head, worker);
  compute_scores(plan, &block, (const float *)(worker->scratch + plan->keys));
  average_values(plan, &block, (const float *)(worker->scratch + plan->values));
}

bool kernel_attention(const Machine *machine, const AttentionSpec *whole, const AttentionInputs *in,
                      float *out) {
  AttentionSpec shown = *whole, *spec = &shown;
  shown.keys = shown_end(whole, in->bias);
  Tiling plan = {machine->isa, spec, in, out};
  plan.score_stride = odd_lines(spec->keys);
  int64_t fitting = larger(BLOCK_SCORES / plan.score_stride, MIN_BLOCK_QUERIES);
  plan.block_queries = even_piece(spec->queries, smaller(fitting, MAX_BLOCK_QUERIES), TILE_ROWS);
  plan.blocks = ceil_div(spec->queries, plan.block_queries);

  Job job = {spec->batch * plan.blocks, 0, run_task, &plan};
  plan.keys = job_reserve(&job, round_up(spec->keys, PANEL) * spec->depth, sizeof(float));
  plan.values = job_reserve(&job, spec->keys * round_up(spec->value_depth, PANEL), sizeof(float));
  plan.scores = job_reserve(&job, plan.block_queries * plan.score_stride, sizeof(float));
  if (in->format != FORMAT_FLOAT32)
    plan.widened =
        job_reserve(&job, spec->keys * larger(spec->depth, spec->value_depth), sizeof(float));
  return parallel_run(&machine->pool, &job);
}
