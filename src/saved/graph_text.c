// Reads a saved graph's text, at once or with a delay for its nodes, which are most of it.
#include <pthread.h>
#include <string.h>

#include "saved/graph_json.h"

typedef struct {
  NodeSource source;
  Bytes text;
  const char *what;
  GraphValues values;  // As they are before the first step.
  pthread_mutex_t lock;
  const Graph *whole;  // In an arena of its own. NULL until it has been read.
} Unread;

// Parsing too many would take gigabytes. Only a key can hold these quotes.
static int64_t count_nodes(Bytes text) {
  int64_t count = 0;
  const char *end = text.data + text.size;
  for (const char *at = text.data; (at = memmem(at, end - at, "\"op\":", 5)); at++) count++;
  return count;
}

static Status *parse(Arena *scratch, Bytes text, const char *what, json_t **out) {
  TRY(status_prefix(graph_check_node_count(count_nodes(text)), "%s", what));
  return json_parse(scratch, text, what, out);
}

Status *graph_from_text(Graph *graph, Arena *scratch, Bytes text, const char *what,
                        const Stores *stores) {
  json_t *json;
  TRY(parse(scratch, text, what, &json));
  return status_prefix(graph_from_json(graph, scratch, json, stores), "%s", what);
}

// ---- When the nodes are needed

static Status *read_whole(Unread *unread, Arena *arena, Arena *scratch) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  json_t *json;
  TRY(parse(scratch, unread->text, unread->what, &json));
  Graph *whole = graph_in(arena, NULL, private_copy_new(arena), NULL);
  whole->values = unread->values;
  whole->values.at = COPY_ARRAY(arena, GraphValue, unread->values.at, unread->values.count);
  TRY(status_prefix(graph_rest_from_json(whole, scratch, json), "%s", unread->what));
  unread->whole = whole;
  return NULL;
}

static Status *read_once(NodeSource *source, const Graph **out) {
  Unread *unread = (Unread *)source;
  Status *status = NULL;
  pthread_mutex_lock(&unread->lock);
  if (!unread->whole) {
    Arena *arena = arena_new(), *scratch = arena_new();
    status = arena && scratch ? read_whole(unread, arena, scratch) : status_out_of_memory();
    arena_free(scratch);
    if (status) arena_free(arena);
  }
  *out = unread->whole;
  pthread_mutex_unlock(&unread->lock);
  return status;
}

// ---- Until then

static void release(void *pointer) {
  const Unread *unread = pointer;
  if (unread->whole) arena_free(unread->whole->arena);
}

Status *graph_from_text_lazily(Graph *graph, Arena *scratch, Bytes text, const char *what,
                               const Stores *stores) {
  json_t *json;
  TRY(json_parse(scratch, json_without(scratch, text, (const char *[]){"steps", NULL}), what,
                 &json));
  if (json_object_get(json, "custom_ops"))
    return graph_from_text(graph, scratch, text, what, stores);
  Unread *unread = NEW(graph->arena, Unread);
  *unread = (Unread){
      {read_once}, text, arena_strdup(graph->arena, what), .lock = PTHREAD_MUTEX_INITIALIZER};
  arena_defer(graph->arena, release, unread);
  graph->unread = &unread->source;
  return status_prefix(graph_outline_from_json(graph, scratch, json, stores, &unread->values), "%s",
                       what);
}
