// Looks up generated schemas and reads their argument lists.
#include "graph/schema.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"

static const Schema generated[] = {
#include "graph/schemas.inc"
};

static int compare_name(const void *name, const void *schema) {
  return strcmp(name, ((const Schema *)schema)->name);
}

const Schema *schema_find(const char *name) {
  return bsearch(name, generated, COUNT_OF(generated), sizeof *generated, compare_name);
}

const Schema *schema_at(size_t index) {
  return index < COUNT_OF(generated) ? &generated[index] : NULL;
}

static double read_float(Arena *arena, const char *text) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", 0);
  if (!plain) longjmp(arena->escape, 1);
  double value = strtod_l(text, NULL, plain);
  freelocale(plain);
  return value;
}

hlow_arg schema_default(Arena *arena, char *text) {
  if (!strcmp(text, "None")) return (hlow_arg){HLOW_ARG_NONE};
  if (!strcmp(text, "True") || !strcmp(text, "False"))
    return (hlow_arg){HLOW_ARG_BOOL, .integer = *text == 'T'};
  if (dtype_named(text)) return (hlow_arg){HLOW_ARG_DTYPE, .dtype = dtype_named(text)};
  if (*text == '\'' || *text == '"')
    return (hlow_arg){HLOW_ARG_STRING, .string = arena_strndup(arena, text + 1, strlen(text) - 2)};
  if (*text == '[') {
    VEC(hlow_arg) items = {0};
    for (char *rest = text, *item; (item = strtok_r(NULL, "[, ]", &rest));)
      VEC_PUSH(arena, items, schema_default(arena, item));
    return (hlow_arg){HLOW_ARG_LIST, .list = {items.at, items.count}};
  }
  if (strpbrk(text, ".en")) return (hlow_arg){HLOW_ARG_FLOAT, .real = read_float(arena, text)};
  return (hlow_arg){HLOW_ARG_INT, .integer = strtoll(text, NULL, 10)};
}

Parameters schema_parameters(Arena *arena, const Schema *schema) {
  Parameters parameters = {0};
  char *rest = arena_strdup(arena, schema->arguments);
  for (char *type; (type = strtok_r(NULL, " ", &rest));) {
    char *name = strtok_r(NULL, " ", &rest), *last = name + strlen(name) - 1;
    if (*last == ',') *last = 0;
    char *equals = strchr(name, '=');
    if (equals) *equals = 0;
    Parameter parameter = {
        .name = name,
        .is_tensor = !strncmp(type, "Tensor", 6),
        .is_scalar = !strncmp(type, "Scalar", 6) && type[6] != 'T',
        .is_written = strchr(type, '!'),
        .has_default = equals,
    };
    if (equals) parameter.default_value = schema_default(arena, equals + 1);
    VEC_PUSH(arena, parameters, parameter);
  }
  return parameters;
}
