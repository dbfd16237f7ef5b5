// Writes and reads the form that plan_json.h describes.
#include "compile/plan_json.h"

// ---- Writing

typedef struct {
  Arena *arena;
  SizePool *pool;
  bool is_faithful;  // So far, everything reads back as it was.
} Writer;

static json_t *size_json(Writer *w, Size size) {
  if (size_is_constant(size)) return json_integer(size.value);
  const char *text = size_text(w->arena, size);
  w->is_faithful &= size_is(size_in_pool(w->pool, size), size_parse(w->pool, text));
  return json_text_or_null(text);
}

static json_t *sizes_json(Writer *w, const Size *sizes, int count) {
  json_t *list = json_keep(w->arena, json_array());
  for (int i = 0; i < count; i++)
    if (json_array_append_new(list, size_json(w, sizes[i]))) return NULL;
  return json_incref(list);
}

static json_t *shape_json(Writer *w, const Shape *shape) {
  return shape ? sizes_json(w, shape->dims, shape->rank) : json_null();
}

static json_t *new_list(const Writer *w, json_t *root, const char *key) {
  json_t *list = json_array();
  if (json_object_set_new(root, key, list)) arena_give_up(w->arena);
  return list;
}

static void add(const Writer *w, json_t *list, json_t *item) {
  if (json_array_append_new(list, item)) arena_give_up(w->arena);
}

static void add_ports(Writer *w, json_t *list, Ports ports) {
  for (const Port *p = ports.at; p < ports.at + ports.count; p++) {
    json_t *shape = json_keep(w->arena, shape_json(w, &ir_type(p->value)->shape));
    add(w, list,
        json_pack("[i i i O i i i b o]", p->kind, p->index, ir_dtype(p->value), shape, p->dim,
                  p->checks_before, p->part, p->donated, shape_json(w, p->dense_shape)));
  }
}

static json_t *text_json_if_any(Writer *w, const char *text) {
  json_t *json = json_text_or_null(text);
  w->is_faithful &= !text || !json_is_null(json);
  return json;
}

static void add_checks(Writer *w, json_t *list, const Lowered *lowered) {
  for (const Check *c = lowered->checks.at; c < lowered->checks.at + lowered->checks.count; c++) {
    const Origin *at = c->origin ? c->origin : &(Origin){0};
    add(w, list,
        json_pack("[o o o o o i o]", text_json_if_any(w, c->message), text_json_if_any(w, at->op),
                  text_json_if_any(w, at->node), text_json_if_any(w, at->file),
                  text_json_if_any(w, at->source), at->line, text_json_if_any(w, at->module)));
  }
}

static void add_lowered(Writer *w, json_t *root, const Graph *graph, const Lowered *lowered) {
  const Module *module = &lowered->module;
  add_ports(w, new_list(w, root, "arguments"), module->arguments);
  add_ports(w, new_list(w, root, "results"), module->results);
  add_checks(w, new_list(w, root, "checks"), lowered);
  json_t *list = new_list(w, root, "sizes");
  for (const SizeEntry *e = module->sizes.at; e < module->sizes.at + module->sizes.count; e++)
    add(w, list, json_pack("[o i]", size_json(w, e->size), e->input));
  list = new_list(w, root, "conditions");
  for (int i = 0; i < module->conditions.count; i++)
    add(w, list, size_json(w, module->conditions.at[i]));
  list = new_list(w, root, "outputs");
  for (const hlow_datum *d = lowered->outputs; d < lowered->outputs + graph->outputs.count; d++)
    add(w, list, json_pack("[i o]", d->kind, json_from_datum(d)));
  if (!lowered->depends_on_strides) return;
  list = new_list(w, root, "strides");
  for (int i = 0; i < graph->inputs.count; i++)
    add(w, list, sizes_json(w, lowered->input_strides[i], graph->inputs.at[i].port.rank));
}

json_t *plan_to_json(Arena *arena, const Graph *graph, const Plan *plan) {
  if (plan->lowered.wants_size || plan->lowered.module.meshes.count || plan->trials.count ||
      plan->steps.count || plan->grid.replicas > 1)
    return NULL;
  Writer w = {arena, size_pool_new(arena), true};
  json_t *root = json_keep(arena, json_object());
  add_lowered(&w, root, graph, &plan->lowered);
  json_t *list = new_list(&w, root, "by_address");
  for (int i = 0; i < plan->by_address.count; i++) {
    add(&w, list, json_integer(plan->by_address.at[i].kind));
    add(&w, list, json_integer(plan->by_address.at[i].index));
  }
  list = new_list(&w, root, "prepared");
  for (int i = 0; i < plan->preparations.items.count; i++) {
    const Type *type = plan->preparations.items.at[i].type;
    add(&w, list, json_pack("[i o]", type->dtype, shape_json(&w, &type->shape)));
  }
  return w.is_faithful ? root : NULL;
}

// ---- Reading

typedef struct {
  Builder *b;
  Arena *lasting;
  SizePool *pool;
} Reader;

static int int_at(const json_t *list, size_t index) {
  return (int)json_integer_value(json_array_get(list, index));
}

static const char *text_at(const Reader *r, const json_t *list, size_t index) {
  return arena_strdup(r->lasting, json_string_value(json_array_get(list, index)));
}

static Size read_size(const Reader *r, const json_t *json) {
  return json_is_string(json) ? size_parse(r->pool, json_string_value(json))
                              : size_of(json_integer_value(json));
}

static Shape *read_shape(const Reader *r, const json_t *list) {
  Shape *shape = NEW(r->b->arena, Shape);
  for (; shape->rank < (int)json_array_size(list) && shape->rank < SHAPE_CAPACITY; shape->rank++)
    shape->dims[shape->rank] = read_size(r, json_array_get(list, shape->rank));
  return shape;
}

static Ports read_ports(const Reader *r, const json_t *list) {
  Ports ports = {0};
  const json_t *p;
  size_t i;
  json_array_foreach(list, i, p) {
    const json_t *dense = json_array_get(p, 8);
    Port port = {ir_argument(r->b, int_at(p, 2), *read_shape(r, json_array_get(p, 3)), false),
                 int_at(p, 0),
                 int_at(p, 1),
                 .donated = json_is_true(json_array_get(p, 7)),
                 .dim = int_at(p, 4),
                 .checks_before = int_at(p, 5),
                 .part = int_at(p, 6),
                 .dense_shape = json_is_array(dense) ? read_shape(r, dense) : NULL};
    VEC_PUSH(r->b->arena, ports, port);
  }
  return ports;
}

static Check read_check(const Reader *r, const json_t *c) {
  Origin origin = {text_at(r, c, 1), text_at(r, c, 2), text_at(r, c, 3),
                   text_at(r, c, 4), int_at(c, 5),     text_at(r, c, 6)};
  return (Check){text_at(r, c, 0), COPY_ARRAY(r->lasting, Origin, &origin, 1)};
}

static hlow_datum read_output(const Reader *r, const json_t *json) {
  hlow_datum datum = {int_at(json, 0)};
  if (datum.kind == HLOW_KIND_STRING)
    datum.string = text_at(r, json, 1);
  else
    json_to_datum(json_array_get(json, 1), &datum);
  return datum;
}

static void read_lowered(const Reader *r, const json_t *root, const Graph *graph, Lowered *out) {
  Arena *arena = r->b->arena;
  Module *module = &out->module;
  *module = (Module){r->b, read_ports(r, json_object_get(root, "arguments")),
                     read_ports(r, json_object_get(root, "results"))};
  const json_t *item, *strides = json_object_get(root, "strides");
  size_t i;
  json_array_foreach(json_object_get(root, "checks"), i, item)
      VEC_PUSH(arena, out->checks, read_check(r, item));
  json_array_foreach(json_object_get(root, "sizes"), i, item) VEC_PUSH(
      arena, module->sizes, (SizeEntry){read_size(r, json_array_get(item, 0)), int_at(item, 1)});
  json_array_foreach(json_object_get(root, "conditions"), i, item)
      VEC_PUSH(arena, module->conditions, read_size(r, item));
  out->outputs = NEW_ARRAY(arena, hlow_datum, graph->outputs.count);
  for (int k = 0; k < graph->outputs.count; k++)
    out->outputs[k] = read_output(r, json_array_get(json_object_get(root, "outputs"), k));
  out->depends_on_strides = strides;
  out->input_strides = NEW_ARRAY(arena, const Size *, graph->inputs.count);
  for (int k = 0; strides && k < graph->inputs.count; k++)
    out->input_strides[k] = read_shape(r, json_array_get(strides, k))->dims;
}

Status *plan_from_json(Arena *arena, Arena *lasting, const Graph *graph, const json_t *json,
                       Plan *out) {
  Reader r = {ir_builder_new(arena), lasting, size_pool_new(arena)};
  *out = (Plan){.grid = {1, 1}, .preparations = {{r.b}, .cannot_be_made = true}};
  read_lowered(&r, json, graph, &out->lowered);
  const json_t *item, *addresses = json_object_get(json, "by_address");
  size_t i;
  for (i = 0; i < json_array_size(addresses); i += 2)
    VEC_PUSH(arena, out->by_address,
             (Port){.kind = int_at(addresses, i), int_at(addresses, i + 1)});
  json_array_foreach(json_object_get(json, "prepared"), i, item) {
    Shape *shape = read_shape(&r, json_array_get(item, 1));
    VEC_PUSH(arena, out->preparations.items,
             (Preparation){ir_intern_type(r.b, int_at(item, 0), *shape)});
  }
  return ir_take_status(r.b);
}
