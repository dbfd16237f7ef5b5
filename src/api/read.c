// hlow_graph_read: picks the reader for a path.
#include "pt2/pt2.h"
#include "saved/saved.h"

static Status *read_into(Graph *graph, Arena *scratch, const char *path) {
  if (ARENA_EXHAUSTED(graph->arena)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  if (!directory_exists(path)) return pt2_read(graph, scratch, path);
  if (directory_has(scratch, path, SAVED_SIGNATURE)) return saved_read(graph, scratch, path);
  if (directory_has(scratch, path, "functions")) return torch_xla_read(graph, scratch, path);
  return status_new(
      HLOW_INVALID,
      "%s is a directory, but not a saved program: it has neither hlow's " SAVED_SIGNATURE
      " nor torch_xla's functions/",
      path);
}

hlow_status *hlow_graph_read(const char *path, hlow_graph **out) {
  TRY(hlow_graph_new(out));
  Arena *scratch = arena_new();
  Status *status = scratch ? read_into(*out, scratch, path) : status_out_of_memory();
  arena_free(scratch);
  if (status) {
    hlow_graph_free(*out);
    *out = NULL;
  }
  return status;
}
