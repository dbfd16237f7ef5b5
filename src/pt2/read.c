// From the path of an archive to a finished graph.
#include "pt2/pt2.h"
#include "pt2/reader.h"

// The schema of PyTorch 2.16. Newer ones are tried, since most changes only add to it.
enum { SCHEMA_MAJOR = 8, SCHEMA_MINOR = 20 };

static int64_t read_limit(Reader *r, const json_t *range, const char *key, int64_t unbounded) {
  const json_t *limit = json_object_get(range, key);
  return json_is_null(limit) ? unbounded : read_int(r, limit);
}

static void read_constraints(Reader *r, const json_t *program) {
  const char *symbol;
  json_t *item;
  size_t i;
  json_object_foreach(json_object_get(program, "range_constraints"), symbol, item) {
    graph_bound(r->graph, symbol, read_limit(r, item, "min_val", INT64_MIN),
                read_limit(r, item, "max_val", INT64_MAX));
  }
  json_array_foreach(json_object_get(program, "guards_code"), i, item) {
    graph_guard(r->graph, read_string(r, item));
  }
}

// Replaces a failure with one that names the likely cause, if the schema is not one that we know.
static Status *blame_schema(Status *status, json_t *program) {
  int major, minor;
  if (!status || hlow_status_code(status) == HLOW_OUT_OF_MEMORY ||
      json_unpack(program, "{s:{s:i, s:i}}", "schema_version", "major", &major, "minor", &minor) ||
      (major == SCHEMA_MAJOR && minor <= SCHEMA_MINOR))
    return status;
  bool older = major < SCHEMA_MAJOR;
  Status *blamed = status_new(
      HLOW_UNSUPPORTED, "%s; its schema version, %d.%d, is %s than hlow's %d.%d, so %s",
      status_reason(status), major, minor, older ? "older" : "newer", SCHEMA_MAJOR, SCHEMA_MINOR,
      older ? "export it with PyTorch 2.7 or later"
            : "upgrade hlow or export it with PyTorch 2.16");
  hlow_status_free(status);
  return blamed;
}

static Status *read_program(Reader *r) {
  Bytes text;
  TRY(archive_read(&r->archive, r->archive.graph, &text));
  TRY(document_parse(r->scratch, text, r->archive.graph, &r->document));
  json_t *program = r->document.root;
  r->graph->torch_version =
      arena_strdup(r->graph->arena, json_string_value(json_object_get(program, "torch_version")));
  // Bounds come first, because formulas are simplified as they are read.
  read_constraints(r, program);
  read_graph_module(r, json_object_get(program, "graph_module"));
  return blame_schema(graph_finish(r->graph), program);
}

Status *pt2_read(Graph *graph, Arena *scratch, const char *path) {
  Reader reader = {graph, scratch};
  TRY(archive_open(graph->arena, scratch, path, &reader.archive));
  return status_prefix(read_program(&reader), "%s", path);
}
