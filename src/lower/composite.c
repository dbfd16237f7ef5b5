// Keeps operators whole, as composites named after them. Their tensors are the operands, and their
// other arguments the attributes.
#include "lower/composite.h"

#include <string.h>

// What "all" stands for: the operators that compilers tend to have kernels of their own for.
static const char usual[] =
    "aten.scaled_dot_product_attention aten._scaled_dot_product_attention_math "
    "aten._scaled_dot_product_flash_attention_for_cpu aten._scaled_dot_product_flash_attention "
    "aten._scaled_dot_product_efficient_attention aten._scaled_dot_product_cudnn_attention "
    "aten.layer_norm aten.native_layer_norm aten.rms_norm aten._fused_rms_norm aten.group_norm "
    "aten.native_group_norm aten.instance_norm aten.batch_norm "
    "aten._native_batch_norm_legit_no_training aten.gelu aten.silu aten.mish aten.hardswish "
    "aten.erf aten.softmax aten._softmax aten._safe_softmax aten.log_softmax aten._log_softmax "
    "aten.topk";

// "aten.gelu" for "aten.gelu.default"
static const char *without_overload(Arena *arena, const char *name) {
  const char *dot = strrchr(name, '.');
  return arena_strndup(arena, name, dot ? dot - name : 0);
}

static bool is_operator(Arena *arena, const char *word) {
  size_t cursor = 0;
  for (const char *name; (name = hlow_op_next(&cursor));)
    if (!strncmp(name, word, strlen(word)) && op_find(name) && schema_find(name) &&
        (!strcmp(name, word) || !strcmp(without_overload(arena, name), word)))
      return true;
  return false;
}

void composites_check(Lowering *l) {
  Arena *arena = l->b->arena;
  if (!l->request->composites || !strcmp(l->request->composites, "none")) return;
  char *words = arena_strdup(arena, l->request->composites);
  for (char *comma; (comma = strchr(words, ','));) *comma = ' ';
  l->composites = arena_strdup(arena, words);
  for (const char *word; (word = strtok_r(NULL, " ", &words));)
    if (!has_word("marked all", word) && !is_operator(arena, word))
      ir_fail(l->b, HLOW_INVALID,
              "composites must be none, or else marked, all or operators such as aten.gelu, "
              "not '%s'",
              word);
}

static bool is_chosen(const Call *c) {
  const char *chosen = c->lowering->composites;
  if (!chosen || !c->parameters.count || c->b->scope->isolated) return false;
  const char *family = without_overload(c->b->arena, c->name);
  return has_word(chosen, c->name) || has_word(chosen, family) ||
         (has_word(chosen, "all") && has_word(usual, family));
}

static Args items_of(Arg *arg) { return arg->kind == ARG_LIST ? arg->list : (Args){arg, 1}; }

// An attribute that varies could not be written, and a consumer would take its default.
static bool has_fixed_attributes(const Call *c) {
  for (int i = 0; i < c->args.count; i++) {
    Args items = items_of(&c->args.at[i]);
    for (const Arg *item = items.at; item < items.at + items.count; item++)
      if (item->kind != ARG_TENSOR &&
          (!arg_is_constant(item) ||
           (item->kind == ARG_NUMBER && ir_dtype_in(item->number, COMPLEXES))))
        return false;
  }
  return true;
}

Tensor *marked_alias(Tensor *t, Value marked) {
  Tensor *alias = view_permute(t, axes_range(0, tensor_rank(t)));
  alias->cached = marked;
  return alias;
}

// Replaces the tensors of an argument by marked ones, and tells how many there are.
static int mark_tensors(Call *c, Arg *arg, const Boundary *boundary, Values *inputs) {
  if (arg->kind == ARG_LIST) *arg = as_list(c, arg->list.at, arg->list.count);
  Args items = items_of(arg);
  int before = inputs->count;
  for (Arg *item = items.at; item < items.at + items.count; item++) {
    if (item->kind != ARG_TENSOR) continue;
    Value marked = ir_mark_input(tensor_read(item->tensor), boundary, inputs->count);
    VEC_PUSH(c->b->arena, *inputs, marked);
    item->tensor = marked_alias(item->tensor, marked);
  }
  return inputs->count - before;
}

// Where an operator has several tensors, operand_names tells which of the optional ones are there.
static Values mark_arguments(Call *c, Boundary *boundary) {
  Text attributes = {.arena = c->b->arena};
  Values inputs = {0};
  Args names = {0};
  const Arg *first = c->args.at;
  bool is_double = first->kind == ARG_TENSOR && tensor_dtype(first->tensor) == HLOW_FLOAT64;
  int tensors = 0;
  for (int i = 0; i < c->args.count; i++) {
    const char *name = c->parameters.at[i].name;
    int count = mark_tensors(c, &c->args.at[i], boundary, &inputs);
    for (int k = 0; k < count; k++) VEC_PUSH(c->b->arena, names, as_string(name));
    if (!count)
      attribute_add(c, &attributes, name, &c->args.at[i], is_double ? HLOW_FLOAT64 : HLOW_FLOAT32);
    tensors += c->parameters.at[i].is_tensor;
  }
  if (tensors > 1)
    attribute_add(c, &attributes, "operand_names", &(Arg){ARG_LIST, .list = names}, HLOW_NO_DTYPE);
  boundary->attributes = text_string(&attributes);
  return inputs;
}

static void mark_results(Call *c, const Boundary *boundary, Values inputs) {
  Values values = {0};
  for (Arg *r = c->results.at; r < c->results.at + c->results.count; r++)
    if (r->kind == ARG_TENSOR) VEC_PUSH(c->b->arena, values, tensor_read(r->tensor));
  if (!values.count || failed(c)) return;
  Value marks = ir_mark_results(boundary, values, inputs);
  int next = 0;
  for (Arg *r = c->results.at; r < c->results.at + c->results.count; r++) {
    if (r->kind != ARG_TENSOR) continue;
    Value marked = ir_result(marks, next++);
    if (r->tensor->parent)
      r->tensor = marked_alias(r->tensor, marked);
    else
      r->tensor->storage->value = marked;
  }
}

void composite_apply(Call *c, void (*run_rule)(Call *c)) {
  if (!is_chosen(c) || !has_fixed_attributes(c)) {
    run_rule(c);
    return;
  }
  Boundary *boundary = NEW(c->b->arena, Boundary);
  *boundary = (Boundary){BOUNDARY_OPERATOR, c->name};
  Values inputs = mark_arguments(c, boundary);
  run_rule(c);
  mark_results(c, boundary, inputs);
}
