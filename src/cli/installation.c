// hlow ops, hlow devices and hlow cache, which describe the installation and take no model.
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

static int alphabetical(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void command_ops(const Options *options) {
  size_t count = 0, cursor = 0;
  while (hlow_op_next(&cursor)) count++;
  const char **names = allocate(count, sizeof *names);
  cursor = 0;
  for (size_t i = 0; i < count; i++) names[i] = hlow_op_next(&cursor);
  qsort(names, count, sizeof *names, alphabetical);
  if (options->json) printf("[\n");
  for (size_t i = 0; i < count; i++) {
    if (options->json)
      printf("  \"%s\"%s\n", names[i], i + 1 < count ? "," : "");
    else
      printf("%s\n", names[i]);
  }
  if (options->json) printf("]\n");
  free(names);
}

static void print_field(const char *label, const json_t *json, const char *key) {
  const char *value = json_string_value(json_object_get(json, key));
  if (value) print("%-11s%s\n", label, value);
}

static void print_engine(const json_t *json) {
  print_field("plugin", json, "plugin");
  print_field("platform", json, "platform");
  print_field("version", json, "platform_version");
  print_field("PJRT", json, "pjrt_version");
  print_field("StableHLO", json, "stablehlo_version");
  const char *name;
  json_t *is_active;
  json_object_foreach(json_object_get(json, "patches"), name, is_active) {
    print("%-11s%s: %s\n", "patch", name, json_is_true(is_active) ? "active" : "not active");
  }
  size_t i;
  const json_t *device;
  json_array_foreach(json_object_get(json, "devices"), i, device) {
    print("device %-4lld%s\n", json_integer_value(json_object_get(device, "id")),
          json_string_value(json_object_get(device, "kind")));
  }
}

static void print_cache(const json_t *json) {
  if (!json_is_string(json_object_get(json, "directory"))) {
    printf("The cache is off. Set HLOW_CACHE_DIR to a directory to turn it on.\n");
    return;
  }
  print_field("directory", json, "directory");
  printf("entries    %lld\nsize       ", json_integer_value(json_object_get(json, "entries")));
  print_bytes(json_number_value(json_object_get(json, "bytes")));
  printf(" of at most ");
  print_bytes(json_number_value(json_object_get(json, "limit")));
  printf("\n");
}

// Prints the JSON as it is, or else through `lay_out`, and frees it.
static void show(const Options *options, hlow_text *text, void (*lay_out)(const json_t *)) {
  json_t *json = parse_json(text);
  if (options->json)
    print_text(text);
  else
    lay_out(json);
  json_decref(json);
  hlow_text_free(text);
}

void command_devices(const Options *options) {
  hlow_engine *engine = open_engine(options);
  hlow_text *text;
  must(hlow_engine_describe(engine, &text));
  show(options, text, print_engine);
  hlow_engine_free(engine);
}

void command_cache(const Options *options) {
  if (options->operand_count && strcmp(options->operands[0], "clear") != 0)
    fail_usage("cache", "unexpected argument %s", options->operands[0]);
  if (options->operand_count) must(hlow_cache_clear(NULL));
  hlow_text *text;
  must(hlow_cache_describe(NULL, &text));
  show(options, text, print_cache);
}
