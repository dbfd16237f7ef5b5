// Writes an operator's arguments as MLIR attributes.
#include "lower/composite.h"

bool arg_is_constant(const Arg *arg) {
  if (arg->kind == ARG_NUMBER) return ir_is(arg->number, IR_CONSTANT);
  for (int i = 0; arg->kind == ARG_LIST && i < arg->list.count; i++)
    if (!arg_is_constant(&arg->list.at[i])) return false;
  return arg->kind != ARG_TENSOR && arg->kind != ARG_BLOCK;
}

// The dtype that holds all of them, or HLOW_NO_DTYPE unless they are real numbers.
static DType common_dtype(Args items, DType real) {
  DType dtype = items.count ? HLOW_BOOL : HLOW_INT64;
  for (const Arg *item = items.at; item < items.at + items.count; item++) {
    if (item->kind != ARG_NUMBER || ir_dtype_in(item->number, COMPLEXES)) return HLOW_NO_DTYPE;
    if (ir_dtype_in(item->number, FLOATS)) dtype = real;
    if (ir_dtype_in(item->number, INTEGERS) && dtype == HLOW_BOOL) dtype = HLOW_INT64;
  }
  return dtype;
}

static void write_numbers(Call *c, Text *text, Args items, DType dtype, bool is_list) {
  size_t size = hlow_dtype_size(dtype);
  char *data = arena_alloc(c->b->arena, items.count, size);
  for (int i = 0; i < items.count; i++) {
    if (dtype_in(dtype, FLOATS))
      float_store(dtype, to_float(c, &items.at[i]), data + i * size);
    else
      int_store(dtype, to_int(c, &items.at[i]), data + i * size);
  }
  const char *type = arena_printf(c->b->arena, "%c%d", dtype_in(dtype, FLOATS) ? 'f' : 'i',
                                  dtype == HLOW_BOOL ? 1 : dtype_bits(dtype));
  if (is_list) text_add(text, "dense<");
  ir_form_numbers(text, dtype, data, is_list ? items.count : -1);
  if (is_list) text_printf(text, "> : tensor<%dx%s>", items.count, type);
  if (!is_list && dtype != HLOW_BOOL) text_printf(text, " : %s", type);
}

static bool write_value(Call *c, Text *text, const Arg *value, DType real) {
  bool is_list = value->kind == ARG_LIST, written = true;
  Args items = is_list ? value->list : (Args){(Arg *)value, 1};
  DType dtype = common_dtype(items, real);
  if (dtype) {
    write_numbers(c, text, items, dtype, is_list);
  } else if (is_list) {
    for (int i = 0; i < items.count; i++) {
      text_add(text, i ? ", " : "[");
      written &= write_value(c, text, &items.at[i], real);
    }
    text_add(text, "]");
  } else {
    const char *word = value->kind == ARG_DTYPE ? hlow_dtype_name(value->dtype) : NULL;
    if (value->kind == ARG_STRING) word = value->string;
    if ((written = word)) ir_form_string(text, word);
  }
  return written;
}

void attribute_add(Call *c, Text *dictionary, const char *name, const Arg *value, DType real) {
  if (value->kind == ARG_NONE) return;
  if (dictionary->size) text_add(dictionary, ", ");
  ir_form_name(dictionary, name);
  text_add(dictionary, " = ");
  if (!*name || !arg_is_constant(value) || !write_value(c, dictionary, value, real))
    unsupported(c, "the attribute '%s' is not a fixed real number, a string or a list of them",
                name);
}
