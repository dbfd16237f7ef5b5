// Loops and branches.
#include "ir/ops.h"

static const Type *const *types_of(Builder *b, const Value *values, int count) {
  const Type **types = NEW_ARRAY(b->arena, const Type *, count);
  for (int i = 0; i < count; i++) types[i] = ir_type(values[i]);
  return types;
}

static void require_same_types(const Value *a, const Value *b, int count, const char *what) {
  for (int i = 0; i < count; i++)
    if (ir_dtype(a[i]) != ir_dtype(b[i]) || shape_eq(ir_shape(a[i]), ir_shape(b[i])) == NO)
      ir_fail(a[i].b, HLOW_UNSUPPORTED, "%s must keep one type, but has %s and %s", what,
              ir_type_text(a[i]), ir_type_text(b[i]));
}

static Region *open_with_state(Loop *loop) {
  Builder *b = loop->initial[0].b;
  Region *region = ir_open(b, false);
  region->initial = loop->initial;
  loop->state = NEW_ARRAY(b->arena, Value, loop->count);
  for (int i = 0; i < loop->count; i++)
    loop->state[i] = ir_parameter(b, ir_dtype(loop->initial[i]), ir_shape(loop->initial[i]));
  return region;
}

Loop ir_while(const Value *initial, int count) {
  Loop loop = {count, .initial = COPY_ARRAY(initial[0].b->arena, Value, initial, count)};
  loop.test = open_with_state(&loop);
  return loop;
}

void ir_do(Loop *loop, Value condition) {
  ir_close(condition.b, VALUES(ir_reshape(ir_convert(condition, HLOW_BOOL), (Shape){0})));
  open_with_state(loop);
}

void ir_end_while(Loop *loop, const Value *next) {
  Builder *b = loop->initial[0].b;
  Region *body = b->scope;
  require_same_types(loop->initial, next, loop->count, "a loop's state");
  // Sizes that are equal may have different formulas.
  Value *typed = NEW_ARRAY(b->arena, Value, loop->count);
  for (int i = 0; i < loop->count; i++) typed[i] = ir_reshape(next[i], ir_shape(loop->initial[i]));
  ir_close(b, typed, loop->count);
  Value whole =
      ir_emit(b, (Node){IR_WHILE, .operands = loop->initial, .operand_count = loop->count,
                        .types = types_of(b, loop->initial, loop->count), .type_count = loop->count,
                        .regions = {loop->test, body}, .region_count = 2});
  loop->state = NEW_ARRAY(b->arena, Value, loop->count);
  for (int i = 0; i < loop->count; i++) loop->state[i] = ir_result(whole, i);
}

static Value *with_last(const Value *values, int count, Value last) {
  Value *all = NEW_ARRAY(last.b->arena, Value, count + 1);
  for (int i = 0; i < count; i++) all[i] = values[i];
  all[count] = last;
  return all;
}

// The counter is one more item of state, past those that `count` admits to.
Loop ir_for(Size trips, const Value *initial, int count) {
  Builder *b = initial[0].b;
  Loop loop = ir_while(with_last(initial, count, ir_int(b, HLOW_INT64, 0)), count + 1);
  ir_do(&loop, ir_lt(loop.state[count], ir_size(b, HLOW_INT64, trips)));
  loop.index = loop.state[--loop.count];
  return loop;
}

void ir_end_for(Loop *loop, const Value *next) {
  const Value *all = with_last(next, loop->count++, ir_offset(loop->index, 1));
  ir_end_while(loop, all);
  loop->count--;
}

Value ir_if(Value condition, Region *then, Region *otherwise) {
  Builder *b = condition.b;
  int count = then->results.count;
  if (!count || count != otherwise->results.count)
    return ir_fail(b, HLOW_INVALID, "the branches give different numbers of results");
  require_same_types(then->results.at, otherwise->results.at, count, "a branch's result");
  condition = ir_reshape(ir_convert(condition, HLOW_BOOL), (Shape){0});
  return ir_emit(b,
                 (Node){IR_IF, OPERANDS(condition), .types = types_of(b, then->results.at, count),
                        .type_count = count, .regions = {then, otherwise}, .region_count = 2});
}
