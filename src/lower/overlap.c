// Refuses a write whose operands share memory with its destination, unless that cannot matter.
//
// Rules read every operand first. PyTorch's loops read and write as they go, so they can meet an
// element that they have already written, and then the answer depends on vector widths and threads.
#include <string.h>

#include "lower/lowering.h"
#include "size/layout.h"

enum { MOST_ADDRESSES = 1 << 26 };  // That are gone through one by one.

// ---- PyTorch's own test, which lets tensors with gaps through

// Where a tensor's elements begin and end in its storage, in bits.
typedef struct {
  Size begin, end;
} Span;

static Span span_of(const Tensor *t) {
  int bits = dtype_bits(tensor_dtype(t));
  Size last = size_add(t->offset, layout_reach(tensor_shape(t), tensor_strides(t)));
  return (Span){size_mul(t->offset, bits), size_mul(size_add(last, 1), bits)};
}

static bool overlap_in_part(const Tensor *a, const Tensor *b) {
  if (!tensor_is_dense(a) || !tensor_is_dense(b)) return false;
  Span p = span_of(a), q = span_of(b);
  if (size_is(p.begin, q.begin) && size_is(p.end, q.end))
    return tensor_rank(a) == tensor_rank(b) &&
           !layout_matches(tensor_shape(a), tensor_strides(a),
                           layout_order(tensor_shape(b), tensor_strides(b)));
  return size_lt(p.begin, q.end) == YES && size_lt(q.begin, p.end) == YES;
}

// ---- Tensors with gaps

// The addresses that a loop goes through, in bytes. The outermost dimension is first.
typedef struct {
  Shape shape, strides;
  Size start;
  int64_t width;  // Of an element.
} Walk;

// Through `t`, broadcast to the shape of `model`, in the order of the model's memory.
static Walk walk_like(const Tensor *t, const Tensor *model) {
  int64_t width = (int64_t)hlow_dtype_size(tensor_dtype(t));
  Walk w = {.start = size_mul(t->offset, width), .width = width};
  Axes order = layout_order(tensor_shape(model), tensor_strides(model));
  for (int i = 0; i < order.count; i++) {
    int d = order.at[i], own = d - tensor_rank(model) + tensor_rank(t);
    if (size_is(tensor_dim(model, d), 1)) continue;
    bool repeats = size_is(tensor_dim(t, own), 1);
    shape_push(&w.shape, tensor_dim(model, d));
    shape_push(&w.strides, repeats ? size_of(0) : size_mul(tensor_strides(t).dims[own], width));
  }
  return w;
}

static Size walk_end(const Walk *w) {
  return size_add(size_add(w->start, layout_reach(w->shape, w->strides)), w->width);
}

static Walk inner_walk(Walk w) {
  w.strides = shape_range(w.strides, 1, w.shape.rank);
  w.shape = shape_range(w.shape, 1, w.shape.rank);
  return w;
}

// Leaves out outer dimensions, such as a batch, whose slices do not meet.
static void drop_independent_dims(Walk *a, Walk *b) {
  while (a->shape.rank && b->shape.rank && size_is(a->strides.dims[0], b->strides.dims[0])) {
    Walk p = inner_walk(*a), q = inner_walk(*b);
    Size stride = a->strides.dims[0];
    if (size_le(size_sub(walk_end(&p), q.start), stride) != YES ||
        size_le(size_sub(walk_end(&q), p.start), stride) != YES)
      return;
    *a = p;
    *b = q;
  }
}

static bool is_short(const Walk *w) {
  Size count = shape_numel(w->shape), end = walk_end(w);
  return shape_is_constant(shape_join(w->shape, w->strides)) &&
         shape_is_constant(SHAPE(count, w->start, end)) && size_le(count, MOST_ADDRESSES) == YES &&
         size_le(size_sub(end, w->start), MOST_ADDRESSES * w->width) == YES;
}

static int64_t address_at(const Walk *w, int64_t step) {
  int64_t address = w->start.value;
  for (int d = w->shape.rank - 1; d >= 0; step /= w->shape.dims[d--].value)
    address += step % w->shape.dims[d].value * w->strides.dims[d].value;
  return address;
}

typedef enum {
  ELEMENTWISE,  // Each step reads one element and then writes one.
  COPY,         // The same, and an element that is copied to itself does not change.
  ANY_ORDER,
} Access;

// Plays the loop through, with a bit for each element that it has written.
static bool simulate(Builder *b, const Walk *reads, const Walk *writes, Access access) {
  int64_t start = writes->start.value, end = walk_end(writes).value, width = writes->width;
  int64_t read_count = shape_numel(reads->shape).value, count = shape_numel(writes->shape).value;
  ir_spend(b, (read_count + count) >> 10);
  uint8_t *written = NEW_ARRAY(b->arena, uint8_t, (end - start) / width / 8 + 1);
  for (int64_t i = 0, done = 0; i < read_count; i++) {
    for (; done < (access == ANY_ORDER ? count : i); done++) {
      int64_t to = address_at(writes, done), element = (to - start) / width;
      if (access != COPY || reads->width != width || to != address_at(reads, done))
        written[element / 8] |= 1 << element % 8;
    }
    int64_t from = address_at(reads, i);
    for (int64_t at = from; at < from + reads->width; at += width)
      if (at >= start && at < end &&
          written[(at - start) / width / 8] >> (at - start) / width % 8 & 1)
        return true;
  }
  return false;
}

// Whether the reads trail the writes by some steps along one dimension.
static bool trails(const Walk *reads, const Walk *writes) {
  Size gap = size_sub(writes->start, reads->start);
  for (int d = 0; d < writes->shape.rank; d++) {
    Size stride = writes->strides.dims[d];
    if (size_lt(0, stride) != YES) continue;
    Size steps = size_div(gap, stride);
    if (size_is_constant(steps) && steps.value > 0 && size_is(gap, size_mul(steps, stride)) &&
        size_lt(steps, writes->shape.dims[d]) != NO)
      return true;
  }
  return false;
}

// Sizes that vary get the benefit of the doubt. A call with fixed sizes is judged again.
static bool reads_what_it_wrote(const Tensor *source, const Tensor *destination, Access access) {
  Walk reads = walk_like(source, access == ANY_ORDER ? source : destination);
  Walk writes = walk_like(destination, destination);
  bool in_step = access != ANY_ORDER && reads.width == writes.width &&
                 shape_eq(reads.strides, writes.strides) == YES;
  if (in_step && size_le(writes.start, reads.start) == YES) return false;
  drop_independent_dims(&reads, &writes);
  if (size_le(walk_end(&reads), writes.start) == YES ||
      size_le(walk_end(&writes), reads.start) == YES)
    return false;
  if (is_short(&reads) && is_short(&writes))
    return simulate(tensor_builder(source), &reads, &writes, access);
  if (size_is_constant(walk_end(&reads)) && size_is_constant(walk_end(&writes))) return true;
  return in_step && trails(&reads, &writes);
}

// ---- Operators

// These go through their other operands in an order of their own, after they have copied `self`.
static const char UPDATES[] =
    "addbmm addmm addmv baddbmm index_add index_copy index_put index_reduce masked_scatter put "
    "scatter scatter_add scatter_reduce";
static const char PRODUCTS[] = "bmm linear matmul mm mv";

static bool is_one_of(Call *c, const char *overload, const char *names) {
  const char *name = overload + strcspn(overload, ".") + 1;
  return has_word(names, arena_printf(c->b->arena, "%.*s", (int)strcspn(name, "."), name));
}

static bool conflicts(const Tensor *source, const Tensor *destination, Access access) {
  Shape shape = tensor_shape(source), both;
  if (source->storage != destination->storage || shape_is_empty(shape) ||
      shape_is_empty(tensor_shape(destination)))
    return false;
  if (access != ANY_ORDER && overlap_in_part(source, destination)) return true;
  bool fits = access == ANY_ORDER ? !size_is(shape_numel(shape), 1)
                                  : shape_broadcast(shape, tensor_shape(destination), &both) &&
                                        shape_eq(both, tensor_shape(destination)) != NO;
  return fits && !source->storage->restrided && reads_what_it_wrote(source, destination, access);
}

void refuse_overlapping_operands(Call *c, const char *twin, const Tensor *destination) {
  const Op *op = op_find(twin);
  bool updates = is_one_of(c, twin, UPDATES), copies = is_one_of(c, twin, "copy");
  bool elementwise = (op && op->promotion >= PROMOTE_DEFAULT && op->promotion <= PROMOTE_NO_OPMATH);
  Access access = updates || is_one_of(c, twin, PRODUCTS) ? ANY_ORDER : copies ? COPY : ELEMENTWISE;
  if (access == ELEMENTWISE && !elementwise) return;
  for (int i = updates; i < c->args.count; i++) {
    const Parameter *parameter = &c->parameters.at[i];
    // A fill reads its value first.
    if (c->args.at[i].kind != ARG_TENSOR || parameter->is_written ||
        !strcmp(parameter->name, "value"))
      continue;
    if (conflicts(c->args.at[i].tensor, destination, access))
      invalid(c, "'%s' shares some of its memory with the tensor that is written; clone it first",
              parameter->name);
  }
}
