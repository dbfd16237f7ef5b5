// Bounds every integer by interval arithmetic. Sums, products and moves give the right low 32 bits
// whatever their values are. Any other operation needs its int64 operands and result to fit.
#include "passes/width.h"

#include <math.h>

// Doubles are exact for the ranges that matter, and a wider one counts as anything.
typedef struct {
  double low, high;
} Interval;
static const Interval ANYTHING = {-0x1p63, 0x1p63};

typedef struct {
  Builder *b;
  Interval **intervals;  // By id and result.
  bool *wide;
  int depth;
} Analysis;

static Interval join(Interval a, Interval b) {
  return (Interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static bool within(Interval inner, Interval outer) {
  return inner.low >= outer.low && inner.high <= outer.high;
}

static Interval limits_of(DType dtype) {
  if (!dtype_in(dtype, EXACT) || dtype_bits(dtype) == 64) return ANYTHING;
  return (Interval){(double)dtype_int_min(dtype), (double)dtype_int_max(dtype)};
}

static Interval get(const Analysis *a, Value x) {
  return a->intervals[x.id] ? a->intervals[x.id][0] : limits_of(ir_dtype(x));
}

static void set(Analysis *a, Value x, int result, Interval interval) {
  const Node *node = ir_node(x);
  DType dtype = node->types[result]->dtype;
  bool exact = dtype_in(dtype, EXACT) && dtype != HLOW_UINT64 &&
               within(interval, (Interval){-0x1p52, 0x1p52}) && within(interval, limits_of(dtype));
  if (!a->intervals[x.id]) a->intervals[x.id] = NEW_ARRAY(a->b->arena, Interval, node->type_count);
  a->intervals[x.id][result] = exact ? interval : limits_of(dtype);
}

static bool fits(const Analysis *a, Value x) {
  return ir_dtype(x) != HLOW_INT64 || within(get(a, x), limits_of(HLOW_INT32));
}

// ---- Operations without regions

static Interval product(Interval a, Interval b) {
  Interval low =
      join((Interval){a.low * b.low, a.low * b.low}, (Interval){a.low * b.high, a.low * b.high});
  return join(low, (Interval){fmin(a.high * b.low, a.high * b.high),
                              fmax(a.high * b.low, a.high * b.high)});
}

static Interval elements_of(Value constant) {
  Interval all = {INFINITY, -INFINITY};
  const char *data = ir_node(constant)->detail;
  for (int64_t i = 0, count = ir_numel(constant).value; i < count; i++) {
    double element =
        (double)int_load(ir_dtype(constant), data + i * hlow_dtype_size(ir_dtype(constant)));
    all = join(all, (Interval){element, element});
  }
  return all;
}

// select(i < 0, i + n, i) is how a negative index counts from the end.
static Interval selected(const Analysis *a, Value x) {
  Value test = ir_operand(x, 0), moved = ir_operand(x, 1), index = ir_operand(x, 2);
  bool wraps = ir_is(test, IR_LT) && ir_same(ir_operand(test, 0), index) &&
               ir_is_splat_of(ir_operand(test, 1), 0) && ir_is(moved, IR_ADD) &&
               ir_same(ir_operand(moved, 0), index) && fits(a, ir_operand(moved, 1));
  Interval first = get(a, moved);
  if (wraps && fits(a, index)) first.high = get(a, ir_operand(moved, 1)).high - 1;
  return join(first, get(a, index));
}

static Interval all_operands(const Analysis *a, Value x, int count) {
  Interval all = get(a, ir_operand(x, 0));
  for (int i = 1; i < count; i++) all = join(all, get(a, ir_operand(x, i)));
  return all;
}

// False unless `x` is one of the operations whose low bits follow from its operands' low bits.
static bool modular(const Analysis *a, Value x, Interval *out) {
  Interval p = get(a, ir_operand(x, 0)), q = get(a, ir_operand(x, 1));
  // clang-format off
  switch (ir_node(x)->op) {
    case IR_CONSTANT: *out = ir_dtype_in(x, EXACT) ? elements_of(x) : ANYTHING; break;
    case IR_ADD:      *out = (Interval){p.low + q.low, p.high + q.high}; break;
    case IR_SUB:      *out = (Interval){p.low - q.high, p.high - q.low}; break;
    case IR_NEG:      *out = (Interval){-p.high, -p.low}; break;
    case IR_MUL:      *out = product(p, q); break;
    case IR_SELECT:   *out = selected(a, x); break;
    case IR_RESULT:   *out = a->intervals[ir_operand(x, 0).id][ir_attribute_int(x, 0)]; break;
    case IR_BARRIER: case IR_RESHAPE: case IR_TRANSPOSE: case IR_BROADCAST: case IR_SLICE:
    case IR_REVERSE: case IR_CONCAT: case IR_PAD:
      *out = all_operands(a, x, ir_node(x)->operand_count);
      break;
    default: return false;
  }
  // clang-format on
  return true;
}

static Interval up_to(Size size, double less) {
  return (Interval){0, fmin((double)size_range(size).max, INT32_MAX) - less};
}

// Division by 0 gives -1, and the remainder is then the dividend.
static Interval divided(Opcode op, Interval p, Interval q) {
  double largest = fmax(fabs(p.low), fabs(p.high));
  if (q.low < 1) return (Interval){-fmax(largest, 1), largest};
  if (op == IR_REM) return (Interval){p.low < 0 ? 1 - q.high : 0, q.high - 1};
  return (Interval){trunc(fmin(p.low / q.low, 0)), trunc(fmax(p.high / q.low, 0))};
}

// False unless `x` is one of the operations that are the same in int32 if everything fits.
static bool bounded(const Analysis *a, Value x, Interval *out) {
  Interval p = get(a, ir_operand(x, 0)), q = get(a, ir_operand(x, 1));
  Opcode op = ir_node(x)->op;
  // clang-format off
  switch (op) {
    case IR_IOTA: case IR_SIZED_IOTA: *out = up_to(ir_dim(x, (int)ir_attribute_int(x, 0)), 1); break;
    case IR_EXTENT: *out = up_to(ir_dim(ir_operand(x, 0), (int)ir_attribute_int(x, 0)), 0); break;
    case IR_MAX:    *out = (Interval){fmax(p.low, q.low), fmax(p.high, q.high)}; break;
    case IR_MIN:    *out = (Interval){fmin(p.low, q.low), fmin(p.high, q.high)}; break;
    case IR_ABS:    *out = (Interval){0, fmax(-p.low, p.high)}; break;
    case IR_SIGN:   *out = (Interval){-1, 1}; break;
    case IR_DIV: case IR_REM: *out = divided(op, p, q); break;
    case IR_AND: case IR_OR: case IR_XOR:
      *out = fmin(p.low, q.low) < 0 ? limits_of(HLOW_INT32) : (Interval){0, p.high + q.high};
      if (!fits(a, ir_operand(x, 0)) || !fits(a, ir_operand(x, 1))) *out = ANYTHING;
      break;
    case IR_EQ: case IR_NE: case IR_LT: case IR_LE: case IR_GT: case IR_GE:
      *out = ANYTHING;
      break;
    case IR_DYNAMIC_UPDATE: case IR_SIZED_PAD: *out = join(p, q); break;
    case IR_CONVERT: case IR_GATHER: case IR_DYNAMIC_SLICE: case IR_SIZED_BROADCAST:
    case IR_SIZED_RESHAPE: case IR_SIZED_SLICE: case IR_SIZED_GATHER:
      *out = p;
      break;
    default: return false;
  }
  // clang-format on
  return true;
}

// ---- Operations with regions

static void visit_region(Analysis *a, const Region *region, Values results);

// Makes room in `state` for what a body gave. False if there was room already.
static bool grow(const Analysis *a, Interval *state, Values results, int round) {
  bool grew = false;
  for (int i = 0; i < results.count; i++) {
    Interval next = join(state[i], get(a, results.at[i]));
    if (within(next, state[i])) continue;
    grew = true;
    // What keeps growing may be a counter, which its loop's test then holds back.
    if (round == 1) next.high = fmax(next.high, 0x1p30);
    state[i] = round > 1 ? ANYTHING : next;
  }
  return grew;
}

// Inside the body, a parameter that the test wants below some limit is below it.
static void apply_test(Analysis *a, const Node *loop, Value condition) {
  for (int i = 0; ir_is(condition, IR_LT) && i < loop->operand_count; i++) {
    Value parameter = loop->regions[1]->parameters.at[i];
    Interval interval = get(a, parameter);
    interval.high = fmin(interval.high, get(a, ir_operand(condition, 1)).high - 1);
    if (ir_same(ir_operand(condition, 0), loop->regions[0]->parameters.at[i]))
      set(a, parameter, 0, (Interval){interval.low, fmax(interval.low, interval.high)});
  }
  for (int side = 0; ir_is(condition, IR_AND) && side < 2; side++)
    if (ir_is(ir_operand(condition, side), IR_LT)) apply_test(a, loop, ir_operand(condition, side));
}

// Runs the regions of a loop, a reduction or a scatter until `state` holds all that they can give.
static void settle(Analysis *a, const Node *node, Interval *state) {
  enum { DEEPEST = 3 };  // Each level multiplies the work.
  const Region *body = node->regions[node->region_count - 1];
  for (int i = 0; a->depth > DEEPEST && i < node->type_count; i++) state[i] = ANYTHING;
  int round = 0;
  do {
    for (int r = 0; r < node->region_count; r++) {
      const Region *region = node->regions[r];
      for (int i = 0; i < region->parameters.count; i++)
        set(a, region->parameters.at[i], 0, state[i % node->type_count]);
      if (r) apply_test(a, node, node->regions[0]->results.at[0]);
      visit_region(a, region, region->results);
    }
  } while (grow(a, state, body->results, round++));
}

bool is_plain_extreme(Value x) {
  const Node *node = ir_node(x);
  if ((node->op != IR_REDUCE && node->op != IR_REDUCE_WINDOW) ||
      (node->detail != &MAXIMUM && node->detail != &MINIMUM))
    return false;
  Window w = ir_window_of(x);
  for (int d = 0; node->op == IR_REDUCE_WINDOW && d < w.sizes.rank; d++)
    if (!size_is(w.dilations.dims[d], 1) ||
        size_lt(size_max(w.low.dims[d], w.high.dims[d]), w.sizes.dims[d]) != YES)
      return false;
  return shape_is_constant(ir_shape(node->operands[0]));
}

// What `count` numbers from an interval, or fewer, can add up to.
static Interval total(Interval each, Size count) {
  return product(each, (Interval){0, (double)size_range(count).max});
}

static void visit_scatter(Analysis *a, Value x, Interval *state) {
  const Node *node = ir_node(x);
  const Value *parameters = node->regions[0]->parameters.at;
  Value body = node->regions[0]->results.at[0], updates = node->operands[2];
  a->wide[x.id] |= !fits(a, node->operands[1]);
  if (ir_is(body, IR_ADD) && ir_same(ir_operand(body, 0), parameters[0]) &&
      ir_same(ir_operand(body, 1), parameters[1])) {
    Interval added = total(get(a, updates), ir_numel(updates));
    *state = (Interval){state->low + added.low, state->high + added.high};
    return;
  }
  *state = join(*state, get(a, updates));
  settle(a, node, state);
}

static void visit_reduction(Analysis *a, Value x, Interval *state) {
  const Node *node = ir_node(x);
  if (is_plain_extreme(x)) {
    a->wide[x.id] |= !fits(a, node->operands[0]);
    return;
  }
  for (int i = 0; i < node->type_count; i++)
    state[i] = join(state[i], get(a, node->operands[node->type_count + i]));
  if (node->detail != &SUM) {
    settle(a, node, state);
    return;
  }
  Shape terms = node->op == IR_REDUCE
                    ? shape_pick(ir_shape(node->operands[0]), ir_attribute_axes(x, 0))
                    : ir_window_of(x).sizes;
  state[0] = total(state[0], shape_numel(terms));
}

static void visit_with_regions(Analysis *a, Value x) {
  const Node *node = ir_node(x);
  const Region *first = node->regions[0];
  Interval *state = NEW_ARRAY(a->b->arena, Interval, node->type_count);
  for (int i = 0; i < node->type_count; i++) state[i] = get(a, ir_operand(x, i));
  if (node->op == IR_WHILE) {
    settle(a, node, state);
  } else if (node->op == IR_REDUCE || node->op == IR_REDUCE_WINDOW) {
    visit_reduction(a, x, state);
  } else if (node->op == IR_SCATTER) {
    visit_scatter(a, x, state);
  } else if (node->op == IR_SORT) {
    for (int i = 0; i < first->parameters.count; i++)
      set(a, first->parameters.at[i], 0, state[i / 2]);
    visit_region(a, first, first->results);
  } else {
    for (int r = 0; r < node->region_count; r++)
      visit_region(a, node->regions[r], node->regions[r]->results);
    a->wide[x.id] = node->op != IR_IF;
    for (int i = 0; i < node->type_count; i++)
      state[i] = node->op != IR_IF
                     ? ANYTHING
                     : join(get(a, first->results.at[i]), get(a, node->regions[1]->results.at[i]));
  }
  for (int i = 0; i < node->type_count; i++) set(a, x, i, state[i]);
}

// ---- The module

static void visit(Analysis *a, Value x) {
  const Node *node = ir_node(x);
  Interval interval;
  if (node->region_count) {
    visit_with_regions(a, x);
  } else if (modular(a, x, &interval)) {
    set(a, x, 0, interval);
  } else if (bounded(a, x, &interval)) {
    set(a, x, 0, interval);
    a->wide[x.id] |= !fits(a, x);
    for (int i = 0; i < node->operand_count; i++) a->wide[x.id] |= !fits(a, node->operands[i]);
  } else if (node->op != IR_PARAMETER) {
    for (int i = 0; i < node->type_count; i++) set(a, x, i, ANYTHING);
    a->wide[x.id] = true;
  }
}

static void visit_region(Analysis *a, const Region *region, Values results) {
  Values order = ir_schedule(region, results.at, results.count);
  a->depth++;
  for (int i = 0; i < order.count; i++) visit(a, order.at[i]);
  a->depth--;
}

const bool *needs_64_bits(const Module *module) {
  Builder *b = module->b;
  Analysis a = {b, NEW_ARRAY(b->arena, Interval *, b->nodes.count),
                NEW_ARRAY(b->arena, bool, b->nodes.count)};
  const Port *ports = module->arguments.at;
  for (int i = 0; i < module->arguments.count; i++)
    for (int k = 0; ports[i].kind == PORT_EXTENT && k < module->arguments.count; k++)
      if (ports[k].kind == PORT_INPUT && ports[k].index == ports[i].index)
        set(&a, ports[i].value, 0, up_to(ir_dim(ports[k].value, ports[i].dim), 0));
  visit_region(&a, b->top, ir_results(module));
  return a.wide;
}
