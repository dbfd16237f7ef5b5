// XLA takes a tenth of a millisecond to load each custom call, and more to compile it. So calls
// with none of its own work between them become one, a sequence. What only a sequence's calls read
// lies in one more result, its scratch.
#include <string.h>

#include "ir/call.h"
#include "target/cpu/cpu.h"
#include "target/cpu/rewrite/rewrite.h"

enum { FEWEST_CALLS = 4 };
// All that XLA makes for a sequence, or takes from it, is in memory for as long as it runs.
enum { MOST_HELD_BYTES = 32 << 20 };

// One of a sequence's operands or results, and the bytes from its start.
typedef struct {
  int64_t buffer, offset;
} Place;

// What is known of a top-level node.
typedef struct {
  int stage;        // A call's sequence, or else the first one that the node can come before.
  bool is_call;     // It is in that sequence.
  bool escapes;     // Something outside the sequence reads it.
  int uses;         // Reshapes count as what they reshape.
  int last_reader;  // Among its sequence's calls.
  int holder;       // The last sequence that takes it as an operand, plus 1.
  int result;       // Of its sequence, if it escapes.
  Place place;
  Value image;
} Facts;

typedef struct {
  Values before, calls;
  Values within;  // The calls, and what reshapes them.
  int64_t held_bytes;
  Value joined;  // Zeroed unless the calls have become one.
} Stage;

typedef struct {
  Builder *b;
  Facts *facts;  // By id.
  VEC(Stage) stages;
} Joiner;

static Facts *facts_of(const Joiner *j, Value x) { return &j->facts[without_reshapes(x).id]; }

static int64_t bytes_of(Value x) {
  return ir_numel(x).value * (int64_t)hlow_dtype_size(ir_dtype(x));
}

// ---- Finding the sequences

static Values needs_of(Value x) {
  const Node *node = ir_node(x);
  Values needs = {0};
  for (int i = 0; i < node->operand_count; i++) VEC_PUSH(x.b->arena, needs, node->operands[i]);
  for (int r = 0; r < node->region_count; r++)
    for (int i = 0; i < node->regions[r]->captures.count; i++)
      VEC_PUSH(x.b->arena, needs, node->regions[r]->captures.at[i]);
  return needs;
}

// XLA has to see an update, unless nothing else can read the memory that it overwrites.
static bool may_join(const Joiner *j, Value x) {
  if (!call_read(x, &(KernelCall){0}) || ir_node(x)->frozen) return false;
  Value input = ir_operand(x, 0);
  return !ir_node(x)->in_place || (ir_is(input, IR_PARAMETER) && facts_of(j, input)->uses == 1);
}

// The earliest sequence that a node can be in, or come before.
static int first_stage(const Joiner *j, Values needs, bool is_call) {
  int stage = 0;
  for (const Value *need = needs.at; need < needs.at + needs.count; need++) {
    const Facts *source = facts_of(j, *need);
    int ready = source->stage + (source->is_call && !is_call);
    if (ready > stage) stage = ready;
  }
  return stage;
}

static Stage *stage_at(Joiner *j, int number) {
  while (j->stages.count <= number) VEC_PUSH(j->b->arena, j->stages, (Stage){0});
  return &j->stages.at[number];
}

static void add_call(Joiner *j, Value x, Values needs) {
  int number = first_stage(j, needs, true);
  while (stage_at(j, number)->held_bytes > MOST_HELD_BYTES) number++;
  Stage *stage = stage_at(j, number);
  int position = VEC_PUSH(j->b->arena, stage->calls, x);
  VEC_PUSH(j->b->arena, stage->within, x);
  Facts *facts = &j->facts[x.id];
  *facts = (Facts){number, true, facts->escapes, facts->uses, position};
  if (facts->escapes && !ir_node(x)->in_place) stage->held_bytes += bytes_of(x);
  for (int i = 0; i < needs.count; i++) {
    Facts *source = facts_of(j, needs.at[i]);
    if (source->is_call && source->stage == number) {
      source->last_reader = position;
      continue;
    }
    source->escapes = true;
    if (source->holder != number + 1 && ir_node(without_reshapes(needs.at[i]))->operand_count)
      stage->held_bytes += bytes_of(needs.at[i]);
    source->holder = number + 1;
  }
}

static void add_node(Joiner *j, Value x) {
  Values needs = needs_of(x);
  if (may_join(j, x)) {
    add_call(j, x, needs);
    return;
  }
  Facts *facts = facts_of(j, x);
  if (!ir_is(x, IR_RESHAPE)) facts->stage = first_stage(j, needs, false);
  Stage *stage = stage_at(j, facts->stage);
  Values *list = facts->is_call ? &stage->within : &stage->before;
  VEC_PUSH(j->b->arena, *list, x);
}

static void find_stages(Joiner *j, const Module *module) {
  Values nodes = ir_live_nodes(module);
  for (int i = 0; i < module->results.count; i++) {
    Facts *result = facts_of(j, module->results.at[i].value);
    result->uses++;
    result->escapes = true;
  }
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    Values needs = ir_is(*x, IR_RESHAPE) ? (Values){0} : needs_of(*x);
    for (int i = 0; i < needs.count; i++) facts_of(j, needs.at[i])->uses++;
  }
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    Values needs = ir_is(*x, IR_RESHAPE) || may_join(j, *x) ? (Values){0} : needs_of(*x);
    for (int i = 0; i < needs.count; i++) facts_of(j, needs.at[i])->escapes = true;
  }
  for (int i = 0; i < nodes.count; i++) add_node(j, nodes.at[i]);
}

// ---- Laying out the scratch

typedef struct {
  int64_t start, end;
  int last_reader;
} Span;

typedef struct {
  VEC(Span) taken;  // In ascending order.
  int64_t size;
} Scratch;

// The first gap that is large enough while the call at `position` runs.
static int64_t take_room(Arena *arena, Scratch *s, int position, int64_t bytes, int last_reader) {
  int count = 0, at = 0;
  for (int i = 0; i < s->taken.count; i++)
    if (s->taken.at[i].last_reader >= position) s->taken.at[count++] = s->taken.at[i];
  s->taken.count = count;
  bytes += -bytes & (TENSOR_ALIGNMENT - 1);
  int64_t start = 0;
  for (; at < count && s->taken.at[at].start - start < bytes; at++) start = s->taken.at[at].end;
  VEC_PUSH(arena, s->taken, (Span){0});
  memmove(s->taken.at + at + 1, s->taken.at + at, (count - at) * sizeof(Span));
  s->taken.at[at] = (Span){start, start + bytes, last_reader};
  if (start + bytes > s->size) s->size = start + bytes;
  return start;
}

// ---- Making the call

typedef struct {
  Joiner *j;
  int stage;
  Values operands;          // The first is the list of steps.
  Map numbers;              // From a value id to its number among those.
  VEC(const Type *) types;  // The first is the scratch's.
  VEC(int64_t) steps;
  Text aliases;
  Scratch scratch;
} Sequence;

static bool is_member(const Sequence *s, const Facts *facts) {
  return facts->is_call && facts->stage == s->stage;
}

static Place place_of_operand(Sequence *s, Value x) {
  Arena *arena = x.b->arena;
  const Facts *facts = facts_of(s->j, x);
  if (is_member(s, facts)) return facts->place;
  Value image = s->j->facts[x.id].image;
  int **number = (int **)map_slot(&s->numbers, &image.id, sizeof image.id);
  if (!*number) {
    *number = COPY_ARRAY(arena, int, &s->operands.count, 1);
    VEC_PUSH(arena, s->operands, image);
  }
  return (Place){**number};
}

static void add_place(Sequence *s, Place place) {
  VEC_PUSH(s->j->b->arena, s->steps, place.buffer);
  VEC_PUSH(s->j->b->arena, s->steps, place.offset);
}

static Place place_of_result(Sequence *s, Value x, int position) {
  Arena *arena = x.b->arena;
  Facts *facts = &s->j->facts[x.id];
  if (!facts->escapes && !ir_node(x)->in_place)
    return (Place){SEQUENCE_RESULT(0),
                   take_room(arena, &s->scratch, position, bytes_of(x), facts->last_reader)};
  facts->result = VEC_PUSH(arena, s->types, ir_type(x));
  if (ir_node(x)->in_place)
    text_printf(&s->aliases,
                "%s#stablehlo.output_operand_alias<output_tuple_indices = [%d], "
                "operand_index = %jd, operand_tuple_indices = []>",
                s->aliases.size ? ", " : "", facts->result,
                (intmax_t)place_of_operand(s, ir_operand(x, 0)).buffer);
  return (Place){SEQUENCE_RESULT(facts->result)};
}

static void add_step(Sequence *s, Value x, int position) {
  const Node *node = ir_node(x);
  Attribute words = node->attributes[0];
  VEC_PUSH(x.b->arena, s->steps, words.count);
  for (int i = 0; i < words.count; i++) VEC_PUSH(x.b->arena, s->steps, words.at[i].value);
  for (int i = 0; i < node->operand_count; i++)
    add_place(s, place_of_operand(s, node->operands[i]));
  add_place(s, s->j->facts[x.id].place = place_of_result(s, x, position));
}

static Value join(Joiner *j, int stage) {
  Builder *b = j->b;
  Sequence s = {j, stage, .numbers = {b->arena}, .aliases = {b->arena}};
  VEC_PUSH(b->arena, s.operands, ir_absent(b));
  VEC_PUSH(b->arena, s.types, NULL);
  Values calls = j->stages.at[stage].calls;
  for (int i = 0; i < calls.count; i++) add_step(&s, calls.at[i], i);
  s.operands.at[0] = ir_constant(b, HLOW_INT64, SHAPE(size_of(s.steps.count)), s.steps.at);
  s.types.at[0] = ir_intern_type(b, HLOW_UINT8, SHAPE(size_of(s.scratch.size)));

  Text form = {.arena = b->arena};
  text_printf(&form,
              "stablehlo.custom_call @%s($*) {api_version = 4 : i32, backend_config = {}, "
              "output_operand_aliases = [%s], ",
              SEQUENCE_TARGET, text_string(&s.aliases));
  ir_form_layouts(&form, s.operands, s.types.at, NULL, s.types.count);
  text_add(&form, "} : $T");
  return ir_call(b, text_string(&form), s.operands, s.types.at, s.types.count);
}

// ---- The pass

// A call that stays within its sequence keeps its old value, which nothing then needs.
static Value image_of(Joiner *j, Value old, Node updated) {
  const Facts *facts = &j->facts[old.id];
  Stage *stage = &j->stages.at[facts->stage];
  if (!facts->is_call || stage->calls.count < FEWEST_CALLS) return ir_emit(j->b, updated);
  if (!stage->joined.b) stage->joined = join(j, facts->stage);
  return facts->result ? ir_result(stage->joined, facts->result) : old;
}

static Value translate(Value old, Node updated, void *joiner) {
  Joiner *j = joiner;
  if (updated.op != IR_PARAMETER) return j->facts[old.id].image = image_of(j, old, updated);
  return j->facts[old.id].image =
             updated.scope == j->b->top ? old : ir_parameter(j->b, ir_dtype(old), ir_shape(old));
}

void cpu_join_calls(Module *module) {
  Builder *b = module->b;
  if (b->status || !ir_may_have(module, IR_CUSTOM_CALL)) return;
  Joiner j = {b, NEW_ARRAY(b->arena, Facts, b->nodes.count)};
  find_stages(&j, module);
  Values order = {0};
  bool has_sequence = false;
  for (const Stage *s = j.stages.at; s < j.stages.at + j.stages.count; s++) {
    for (int i = 0; i < s->before.count; i++) VEC_PUSH(b->arena, order, s->before.at[i]);
    for (int i = 0; i < s->within.count; i++) VEC_PUSH(b->arena, order, s->within.at[i]);
    has_sequence |= s->calls.count >= FEWEST_CALLS;
  }
  if (has_sequence) ir_translate_in_order(module, order, translate, &j);
}
