// Keeps the plans of what is compiled ahead, so that a server need not lower the graph. A plan is
// named by all that it follows from, and is of use only if its executable and its prepared weights
// are stored too.
//
// Its blob has the JSON of plan_json.h, with "executable" and the sizes of the "identities". Those
// follow after a NUL.
#include <string.h>

#include "compile/plan_json.h"
#include "passes/identity.h"
#include "program/program.h"

static Digest name_of(Arena *arena, const Program *program, const CallKind *kind) {
  const Graph *graph = program->graph;
  const VariantKey *key = &kind->key;
  Text text = {arena};
  text_printf(&text, "%s %s %d %d %d %d %zu %zu %d ", stored_graph_name(graph).text,
              program->target->edition, key->flushes_denormals, key->numerics.matmul,
              key->numerics.convolution, key->numerics.deterministic, key->places.size,
              key->sizes.size, kind->limits.count);
  text_append(&text, (const char *)program->effects.written_weights, graph->weights.count);
  // Entries that have one graph may have different weights, and a weight may have been replaced.
  for (int i = 0; i < graph->weights.count; i++) {
    uint64_t serial = graph->weights.at[i].serial - graph->serials->first;
    TEXT_PUT(&text, serial);
  }
  for (int i = 0; i < kind->limits.count; i++) TEXT_PUT(&text, kind->limits.at[i].range);
  for (int i = 0; !kind->limits.count && i < graph->inputs.count; i++)
    input_add_to_key(&text, graph, i, &kind->inputs[i]);
  return digest_of((Bytes){text.data, text.size}, 0);
}

static bool can_have_plans(const Program *program) {
  return *stored_graph_name(program->graph).text && program->target->edition &&
         !program->options.profile;
}

Status *stored_plan_add(Arena *arena, const Program *program, const CallKind *kind,
                        const Variant *v, const Plan *plan) {
  json_t *json = can_have_plans(program) ? plan_to_json(arena, program->graph, plan) : NULL;
  if (!json) return NULL;
  Text identities = {arena}, blob = {program->model->arena};
  json_t *sizes = json_keep(arena, json_array());
  for (int i = 0; i < plan->preparations.items.count; i++) {
    Bytes identity = plan->preparations.items.at[i].identity;
    if (!identity.size) return NULL;
    identity = identity_from(arena, identity, program->graph->serials->first);
    text_append(&identities, identity.data, identity.size);
    if (json_array_append_new(sizes, json_integer((json_int_t)identity.size)))
      return status_out_of_memory();
  }
  json = json_put(json_incref(json), "executable", json_string(v->digest.text));
  TRY(text_json_compact(&blob, json_put(json, "identities", json_incref(sizes))));
  text_append(&blob, "", 1);
  text_append(&blob, text_string(&identities), identities.size);
  blobs_add(program->model->executables.recording, name_of(arena, program, kind).text,
            (Bytes){blob.data, blob.size});
  return NULL;
}

static Status *not_stored(void) { return status_new(HLOW_INVALID, "the plan is not stored"); }

static Status *read_identities(Arena *arena, const Graph *graph, const json_t *sizes, Bytes rest,
                               Preparations *work) {
  for (int i = 0; i < work->items.count; i++) {
    size_t size = json_integer_value(json_array_get(sizes, i));
    if (!size || size > rest.size) return not_stored();
    work->items.at[i].identity =
        identity_from(arena, (Bytes){rest.data, size}, -graph->serials->first);
    rest = (Bytes){rest.data + size, rest.size - size};
  }
  return NULL;
}

bool stored_plans_apply(const Program *program) {
  return program->model->weights.has_stored_forms && can_have_plans(program);
}

Status *stored_plan_load(Program *program, const CallKind *kind, Arena *scratch, Variant *v) {
  Plan *plan = NEW(scratch, Plan);
  Executables *all = &program->model->executables;
  Digest name = name_of(scratch, program, kind);
  int64_t size = blobs_size(all->stored, name.text);
  if (size < 0) return not_stored();
  Bytes blob;
  TRY(blobs_read(all->stored, name.text, arena_alloc(scratch, size + 1, 1), &blob));
  size_t length = strlen(blob.data);
  json_t *json;
  TRY(json_parse(scratch, (Bytes){blob.data, length}, "the plan", &json));
  const char *executable = json_string_value(json_object_get(json, "executable"));
  if (!executable || length == blob.size) return not_stored();
  snprintf(v->digest.text, sizeof v->digest.text, "%s", executable);
  TRY(plan_from_json(scratch, v->arena, program->graph, json, plan));
  TRY(read_identities(scratch, program->graph, json_object_get(json, "identities"),
                      (Bytes){blob.data + length + 1, blob.size - length - 1},
                      &plan->preparations));
  TRY(variant_take_plan(v, program->engine, program->graph, plan));
  return variant_load(v, &program->model->weights, program->graph, program->effects.written_weights,
                      plan);
}
