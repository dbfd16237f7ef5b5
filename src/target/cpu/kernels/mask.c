// Scans an attention's mask from both ends, so that what it hides there need not be computed.
#include "target/cpu/kernels/mask.h"

// Minus infinity, and the lowest finite float32 and bfloat16, are below this.
static const float HIDDEN = -3e38F;

static bool hides_panel(const float *bias) {
  int hidden = 0;
  for (int i = 0; i < PANEL; i++) hidden += bias[i] <= HIDDEN;
  return hidden == PANEL;
}

// Widens `span` to what one query sees. If all its keys are hidden, they may all weigh the same.
static Span widened(Span span, const float *bias, int64_t keys) {
  int64_t begin = 0, end = keys;
  while (begin + PANEL <= keys && hides_panel(bias + begin)) begin += PANEL;
  while (begin < keys && bias[begin] <= HIDDEN) begin++;
  if (begin == keys) return (Span){0, larger(span.end, keys)};
  while (end - PANEL >= larger(span.end, begin) && hides_panel(bias + end - PANEL)) end -= PANEL;
  return (Span){smaller(span.begin, begin), larger(span.end, end)};
}

// The last query goes first, as it mostly sees the furthest.
static Span with_queries(Span span, const AttentionSpec *s, const float *bias, int64_t first,
                         int64_t count) {
  for (int64_t query = first + count - 1; query >= first; query--) {
    span = widened(span, bias + query * s->bias.row_stride,
                   s->causal ? smaller(query + 1, s->keys) : s->keys);
    if (!s->bias.row_stride && !s->causal) break;
  }
  return span;
}

Span shown_keys(const AttentionSpec *s, const float *bias, int64_t head, int64_t first,
                int64_t count) {
  if (!bias) return (Span){0, s->causal ? smaller(first + count, s->keys) : s->keys};
  Span span =
      with_queries((Span){s->keys, 0}, s, bias + matrix_offset(&s->bias, head), first, count);
  return (Span){span.begin / PANEL * PANEL, span.end};
}

int64_t shown_end(const AttentionSpec *s, const float *bias) {
  if (!bias) return s->keys;
  Span span = {0};
  for (int64_t head = 0; head < s->batch && span.end < s->keys; head++) {
    int64_t offset = matrix_offset(&s->bias, head);
    if (!head || offset != matrix_offset(&s->bias, head - 1))
      span = with_queries(span, s, bias + offset, 0, s->queries);
  }
  return span.end;
}
