// Forms of scatter that ask less of a compiler: that it drops updates which are out of range, takes
// 64-bit indices and any dimensions, or writes duplicates in order.
#include "passes/passes.h"

// A scatter with one flat list of updates.
typedef struct {
  Node node;
  Value x;
  Axes dims;
  Value indices[SHAPE_CAPACITY];  // [count]
  Value updates;                  // [count, the other dimensions of x]
  Value in_range;
} Scatter;

static Scatter read_scatter(Value scatter) {
  Scatter s = {*ir_node(scatter), ir_operand(scatter, 0), ir_attribute_axes(scatter, 0)};
  Value vectors = ir_operand(scatter, 1);
  int last = ir_rank(vectors) - 1;
  Shape list = SHAPE(shape_numel(shape_range(ir_shape(vectors), 0, last)));
  s.updates =
      ir_reshape(ir_operand(scatter, 2), shape_join(list, shape_drop(ir_shape(s.x), s.dims)));
  s.in_range = ir_full(scatter.b, HLOW_BOOL, list, true);
  for (int i = 0; i < s.dims.count; i++) {
    Value index = s.indices[i] = ir_reshape(ir_pick(vectors, last, size_of(i)), list);
    Value size = ir_size(index.b, ir_dtype(index), ir_dim(s.x, s.dims.at[i]));
    s.in_range = ir_and(s.in_range, ir_and(ir_ge(index, ir_like(index, 0)), ir_lt(index, size)));
  }
  return s;
}

static Value emit_scatter(const Scatter *s) {
  Node node = s->node;
  node.operands = (Value[]){s->x, ir_stack(s->indices, s->dims.count, 1), s->updates};
  node.attributes = (Attribute[]){ir_axes(s->x.b, s->dims)};
  return ir_emit_typed(s->x.b, node, ir_dtype(s->x), ir_shape(s->x));
}

static Value body_of(const Node *scatter) { return scatter->regions[0]->results.at[0]; }

static bool replaces(const Node *scatter) {
  return ir_same(body_of(scatter), scatter->regions[0]->parameters.at[1]);
}

static bool adds(const Node *scatter) {
  Value body = body_of(scatter);
  return ir_is(body, IR_ADD) && ir_is(ir_operand(body, 0), IR_PARAMETER) &&
         ir_is(ir_operand(body, 1), IR_PARAMETER);
}

static Value numbers_of(const Scatter *s) {
  Size count = ir_dim(s->updates, 0);
  return ir_range(s->x.b, ir_position_dtype(count), count);
}

// ---- Staying in range

static Value where_in_range(const Scatter *s, Value x, Value otherwise) {
  return ir_select(ir_broadcast_in(s->in_range, ir_shape(x), AXES(0)), x, otherwise);
}

// Each dropped update repeats the last one that is kept, or if none is, the first element of x.
static void repeat_last(Scatter *s) {
  Value numbers = numbers_of(s), zero = ir_like(numbers, 0), corner[SHAPE_CAPACITY];
  Value last = ir_reduce(ir_select(s->in_range, numbers, zero), AXES(0), &MAXIMUM);
  Value any = ir_reduce(s->in_range, AXES(0), &MAXIMUM);
  for (int i = 0; i < s->dims.count; i++) {
    corner[i] = zero;
    s->indices[i] = where_in_range(s, s->indices[i], ir_take(s->indices[i], 0, last));
  }
  Value repeated = ir_select(any, ir_take(s->updates, 0, last), ir_gather(s->x, s->dims, corner));
  s->updates = where_in_range(s, s->updates, repeated);
}

static Value plain_scatter(Value scatter) {
  Scatter s = read_scatter(scatter);
  Axes order = axes_join(s.dims, axes_others(s.dims, ir_rank(s.x)));
  s.x = ir_transpose(s.x, order);
  s.dims = axes_range(0, s.dims.count);
  Size rows = ir_dim(s.x, 0);
  for (int i = 0; i < s.dims.count; i++)
    s.indices[i] = where_in_range(&s, s.indices[i], ir_like(s.indices[i], 0));
  if (replaces(&s.node)) {
    repeat_last(&s);
  } else if (adds(&s.node) && ir_dtype_in(s.x, ORDERED)) {
    s.updates = where_in_range(&s, s.updates, ir_like(s.x, -0.0));
  } else {  // They go to one more row.
    s.x = ir_pad_dim(s.x, ir_like(s.x, 0), 0, size_of(0), size_of(1));
    s.indices[0] = where_in_range(&s, s.indices[0], ir_size(s.x.b, ir_dtype(s.indices[0]), rows));
  }
  bool fits = true;
  for (int i = 0; i < s.dims.count; i++) fits &= size_range(ir_dim(s.x, i)).max <= INT32_MAX;
  for (int i = 0; fits && i < s.dims.count; i++)
    s.indices[i] = ir_convert(s.indices[i], HLOW_INT32);
  return ir_transpose(ir_narrow(emit_scatter(&s), 0, size_of(0), rows), axes_inverse(order));
}

static Value make_plain(Value x, void *context) {
  (void)context;
  return ir_is(x, IR_SCATTER) ? plain_scatter(x) : x;
}

void pass_plain_scatters(Module *module) {
  if (ir_may_have(module, IR_SCATTER)) ir_rewrite(module, make_plain, NULL);
}

// ---- Duplicates

// A maximum does not depend on the order. It finds each place's last update, and the rest are
// dropped.
static Value keep_last_writes(Value x, void *context) {
  (void)context;
  if (!ir_is(x, IR_SCATTER) || !replaces(ir_node(x))) return x;
  Scatter s = read_scatter(x);
  Value numbers = numbers_of(&s);
  if (size_is(ir_numel(numbers), 1)) return x;
  Axes places = axes_range(0, s.dims.count);
  Value none = ir_full(x.b, ir_dtype(numbers), shape_pick(ir_shape(s.x), s.dims), -1);
  Value last = ir_gather(ir_scatter(none, places, s.indices, numbers, ir_max), places, s.indices);
  s.indices[0] = ir_select(ir_eq(last, numbers), s.indices[0], ir_like(s.indices[0], -1));
  return emit_scatter(&s);
}

void pass_keep_last_writes(Module *module) {
  if (ir_may_have(module, IR_SCATTER)) ir_rewrite(module, keep_last_writes, NULL);
}
