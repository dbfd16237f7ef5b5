// hlow_graph_infer: the types of a node's results, as JSON. Formulas need no escaping.
#include "base/text.h"
#include "lower/lower.h"

static const char *json_bool(bool value) { return value ? "true" : "false"; }

static void write_size(Text *text, Size size) {
  if (size_is_constant(size)) {
    text_int(text, size.value);
    return;
  }
  Range range = size_range(size);
  text_printf(text, "{\"formula\": \"%s\", \"min\": %jd, \"max\": %jd}",
              size_text(text->arena, size), (intmax_t)range.min, (intmax_t)range.max);
}

static void write_sizes(Text *text, const char *key, const Size *sizes, int count) {
  text_printf(text, ", \"%s\": [", key);
  for (int i = 0; i < count; i++) {
    if (i) text_add(text, ", ");
    write_size(text, sizes[i]);
  }
  text_add(text, "]");
}

static void write_result(Text *text, const InferredResult *result) {
  static const char *const kinds[] = {"none", "tensor", "int", "float", "bool"};
  text_printf(text, "{\"kind\": \"%s\"", kinds[result->kind]);
  if (result->kind == HLOW_KIND_INT) {
    text_add(text, ", \"value\": ");
    write_size(text, result->number);
  }
  if (result->kind == HLOW_KIND_TENSOR) {
    text_printf(text, ", \"dtype\": \"%s\", \"conjugate\": %s, \"negative\": %s",
                hlow_dtype_name(result->dtype), json_bool(result->is_conjugate),
                json_bool(result->is_negative));
    write_sizes(text, "shape", result->shape.dims, result->shape.rank);
    write_sizes(text, "strides", result->strides.dims, result->strides.rank);
    text_add(text, ", \"offset\": ");
    write_size(text, result->offset);
    if (result->nominal_strides) text_add(text, ", \"nominal_strides\": true");
    if (result->alias_of >= 0) text_printf(text, ", \"alias_of\": %d", result->alias_of);
  }
  text_add(text, "}");
}

static Status *write_inferred(Text *text, const void *graph) {
  Inferred inferred;
  TRY(graph_load_data(graph));  // Rules may look at weights.
  TRY(lower_infer(text->arena, graph, &inferred));
  text_printf(text, "{\"needs_values\": %s, \"random\": %s, \"results\": [",
              json_bool(inferred.needs_values), json_bool(inferred.random));
  for (int i = 0; i < inferred.results.count; i++) {
    if (i) text_add(text, ", ");
    write_result(text, &inferred.results.at[i]);
  }
  text_add(text, "], \"writes\": [");
  for (int i = 0; i < inferred.written_inputs.count; i++)
    text_printf(text, "%s%d", i ? ", " : "", inferred.written_inputs.at[i]);
  text_add(text, "]");
  write_sizes(text, "symbols", inferred.symbols.at, inferred.symbols.count);
  text_add(text, "}");
  return NULL;
}

hlow_status *hlow_graph_infer(const hlow_graph *graph, hlow_text **out) {
  return text_produce(write_inferred, graph, out);
}
