// Spells out how a frozen value is computed, so that two modules can tell that they mean the same.
#include "passes/identity.h"

#include "ir/ops.h"

enum { MOST_NODES = 256 };

typedef struct {
  Text *text;
  const Map *weights;
  int written[MOST_NODES], count, depth;  // The ids of the nodes so far.
  uint64_t serials[MOST_NODES];
  int serial_count;
} Speller;

static void put_sizes(Text *text, const Size *sizes, int count) {
  TEXT_PUT(text, count);
  for (int i = 0; i < count; i++) TEXT_PUT(text, sizes[i].value);
}

static void put_type(Text *text, const Type *type) {
  TEXT_PUT(text, type->dtype);
  put_sizes(text, type->shape.dims, type->shape.rank);
}

static const char *name_of_detail(const Node *node) {
  if (node->op == IR_CUSTOM_CALL) return node->detail;
  if (node->op == IR_PREPARE) return ((const Preparer *)node->detail)->name;
  const void *monoid = node->detail;
  return monoid == &SUM       ? "sum"
         : monoid == &PRODUCT ? "product"
         : monoid == &MAXIMUM ? "maximum"
         : monoid == &MINIMUM ? "minimum"
                              : NULL;
}

static void put_detail(Speller *s, Value x) {
  const Node *node = ir_node(x);
  const char *name = name_of_detail(node);
  if (node->op == IR_CONSTANT) {
    text_append(s->text, node->detail, ir_numel(x).value * hlow_dtype_size(ir_dtype(x)));
  } else if (node->op == IR_PARAMETER) {
    s->serials[s->serial_count++] = ((const Port *)map_get(s->weights, &x.id, sizeof x.id))->serial;
  } else if (name) {
    text_append(s->text, name, strlen(name) + 1);
  } else {
    TEXT_PUT(s->text, node->detail);  // NULL, or static.
  }
}

// Gives the node's number, or -1. A node comes after its operands.
static int spell(Speller *s, Value x) {
  for (int i = 0; i < s->count; i++)
    if (s->written[i] == x.id) return i;
  const Node *node = ir_node(x);
  bool has_own_body = node->region_count && !node->detail;
  if (has_own_body || s->count + ++s->depth > MOST_NODES) return -1;
  int *operands = NEW_ARRAY(x.b->arena, int, node->operand_count);
  for (int i = 0; i < node->operand_count; i++)
    if ((operands[i] = spell(s, node->operands[i])) < 0) return -1;
  int counts[] = {node->op, node->operand_count, node->attribute_count, node->type_count};
  TEXT_PUT(s->text, counts);
  for (int i = 0; i < node->operand_count; i++) TEXT_PUT(s->text, operands[i]);
  for (int i = 0; i < node->type_count; i++) put_type(s->text, node->types[i]);
  for (int i = 0; i < node->attribute_count; i++)
    put_sizes(s->text, node->attributes[i].at, node->attributes[i].count);
  put_detail(s, x);
  s->depth--;
  s->written[s->count] = x.id;
  return s->count++;
}

Bytes identity_of(Value x, const Map *weights) {
  Text text = {x.b->arena};
  Speller s = {&text, weights};
  if (spell(&s, x) < 0) return (Bytes){0};
  text_append(&text, (const char *)s.serials, s.serial_count * sizeof *s.serials);
  TEXT_PUT(&text, s.serial_count);
  return (Bytes){text.data, text.size};
}

Bytes identity_from(Arena *arena, Bytes identity, uint64_t first_serial) {
  Bytes copy = {arena_copy(arena, identity.data, identity.size, 1), identity.size};
  int count;
  char *at = copy.data + copy.size - sizeof count;
  memcpy(&count, at, sizeof count);
  for (uint64_t serial; count--;) {
    memcpy(&serial, at -= sizeof serial, sizeof serial);
    memcpy(at, &(uint64_t){serial - first_serial}, sizeof serial);
  }
  return copy;
}
