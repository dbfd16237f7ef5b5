// Lowering a graph to text, and saving it.
#include "export/export.h"

typedef struct {
  const Graph *graph;
  const hlow_lower_options *options;
} ExportCall;

static Status *write_module(Text *text, const void *context) {
  const ExportCall *job = context;
  Export export;
  TRY(export_new(text->arena, job->graph, job->options, NULL, &export));
  return export_text(&export, text);
}

static Status *write_signature(Text *text, const void *context) {
  const ExportCall *job = context;
  Export export;
  json_t *json;
  TRY(export_new(text->arena, job->graph, job->options, NULL, &export));
  TRY(signature_new(text->arena, export.graph, &export, NULL, &json));
  return text_json(text, json_incref(json));
}

hlow_status *hlow_lower(const hlow_graph *graph, const hlow_lower_options *options,
                        hlow_text **out) {
  return text_produce(write_module, &(ExportCall){graph, options}, out);
}

hlow_status *hlow_signature(const hlow_graph *graph, const hlow_lower_options *options,
                            hlow_text **out) {
  return text_produce(write_signature, &(ExportCall){graph, options}, out);
}

const char *hlow_version(void) { return HLOW_VERSION; }

hlow_status *hlow_graph_save(const hlow_graph *graph, const char *directory,
                             const hlow_save_options *options) {
  hlow_save_options known;
  TRY(options_read(options, &known, HLOW_SAVE_OPTIONS_SIZE));
  TRY(graph_require_finished(graph));
  if ((unsigned)known.format > HLOW_FORMAT_TORCH_XLA)
    return status_new(HLOW_INVALID, "unknown choice of format");
  if (known.bundle) return status_new(HLOW_INVALID, "only hlow_program_save makes a bundle");
  Arena *arena = arena_new();
  Status *status =
      arena ? export_save(arena, graph, directory, &known, NULL, NULL) : status_out_of_memory();
  arena_free(arena);
  return status;
}
