// Fuzzes a saved program's directory, with its entries and its compiled.bin, up to where a call
// would load an executable. An input is a JSON object of files, which are given valid checksums.
//
// A compiled.bin that is a document is the index, and has the blobs as "data". Its facts say that
// this engine compiled it, unless they say otherwise. The input's "plan" is read as a stored plan.
#include <fcntl.h>
#include <unistd.h>

#include "base/draft.h"
#include "compile/plan_json.h"
#include "documents.h"
#include "files/blobs.h"
#include "pjrt/runtime.h"
#include "program/formulas.h"
#include "saved/saved.h"

static Engine *engine;

// ---- From an input to a directory

static uint32_t crc_of(Text text) { return crc32_add(0, (Bytes){text.data, text.size}); }

static Text compiled_contents(Arena *arena, json_t *json) {
  if (!json_is_object(json)) return entry_contents(arena, json);
  json_object_update_missing_new(
      json_object_get(json, "facts"),
      json_pack("{s:s, s:s, s:s}", "hlow", HLOW_VERSION, "plugin", engine_plugin_identity(engine),
                "architecture", engine_architecture(engine)));
  Text file = entry_contents(arena, json_object_get(json, "data"));
  Text index = entry_contents(arena, json);
  text_append(&file, index.data, index.size);
  put(&file, index.size, 8);
  put(&file, crc_of(index), 8);
  text_add(&file, "hlowblob");
  return file;
}

static void write_file(Arena *arena, const char *directory, const char *name, Text contents) {
  int fd = open(path_join(arena, directory, name), O_WRONLY | O_CREAT, 0600);
  EXPECT(fd >= 0 && write(fd, contents.data, contents.size) == (ssize_t)contents.size);
  close(fd);
}

// The names are fixed, so that no input writes anywhere else.
static void write_program(Arena *arena, const char *directory, const char *folder, json_t *files) {
  static const char *const names[] = {"graph.json", SAVED_SIGNATURE, SAVED_COMPILED,
                                      "weights.safetensors", "samples.safetensors"};
  uint32_t graph_crc = 0;
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *name = arena_printf(arena, "%s%s", folder, names[i]);
    json_t *json = json_object_get(files, name);
    if (!json) continue;
    if (i == 1)
      json_object_set_new(json, "crc32", json_pack("{s:I}", names[0], (json_int_t)graph_crc));
    Text contents = i == 2 ? compiled_contents(arena, json) : entry_contents(arena, json);
    if (!i) graph_crc = crc_of(contents);
    write_file(arena, directory, name, contents);
  }
}

static void write_directory(Arena *arena, const char *directory, json_t *files) {
  static const char *const folders[] = {"", SAVED_ENTRIES "/", SAVED_ENTRIES "/1/",
                                        SAVED_ENTRIES "/2/"};
  for (int i = 0; i < COUNT_OF(folders); i++) {
    EXPECT(!i || !directory_make(path_join(arena, directory, folders[i])));
    write_program(arena, directory, folders[i], files);
  }
}

// ---- Using it

// A blob that is accepted lies within the file, and is the same whether it is read or mapped.
static void read_blobs(Arena *arena, ByteRange file) {
  Blobs blobs;
  const Blobs *mapped;
  if (!file.file || refused(blobs_open(arena, file, &blobs))) return;
  EXPECT(!blobs_map(arena, &blobs, &mapped));
  const char *name;
  json_t *place;
  json_object_foreach((json_t *)blobs.index, name, place) {
    int64_t size = blobs_size(&blobs, name);
    EXPECT(size <= (int64_t)file.size);
    void *room = malloc(size > 0 ? size : 1);
    Bytes copy, in_place;
    bool is_damaged = refused(blobs_read(&blobs, name, room, &copy));
    EXPECT(refused(blobs_read(mapped, name, NULL, &in_place)) == is_damaged);
    EXPECT(is_damaged || bytes_equal(copy, in_place));
    free(room);
  }
}

static void read_plan(Arena *arena, const Graph *graph, const json_t *json) {
  Plan plan;
  if (!refused(plan_from_json(arena, arena, graph, json, &plan)))
    formulas_hold(formulas_new(arena, &plan), (SymbolSizes){0});
}

static void call_with_samples(Arena *arena, hlow_program *program, const Graph *graph) {
  hlow_datum *inputs = NEW_ARRAY(arena, hlow_datum, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    if (!graph->inputs.at[i].port.sample || hlow_program_writes(program, i)) return;
    inputs[i] = *graph->inputs.at[i].port.sample;
  }
  hlow_result **results = NEW_ARRAY(arena, hlow_result *, graph->outputs.count);
  if (refused(
          hlow_program_run(program, inputs, graph->inputs.count, results, graph->outputs.count)))
    return;
  for (int i = 0; i < graph->outputs.count; i++) hlow_result_free(results[i]);
}

static void use(Arena *arena, const Graph *graph, bool maps) {
  hlow_program_options options = {HLOW_PROGRAM_OPTIONS_SIZE, .never_compiles = true,
                                  .maps_weights = maps};
  hlow_program *program, *clone, *entry;
  read_blobs(arena, graph->compiled);
  if (refused(hlow_program_new(engine, graph, &options, &program))) return;
  call_with_samples(arena, program, graph);
  if (!refused(hlow_program_clone(program, &clone))) {
    for (int e = 0; e < graph->entries.count; e++)
      if (!refused(hlow_program_entry(clone, graph->entries.at[e].name, &entry)))
        hlow_program_free(entry);
    hlow_program_free(clone);
  }
  hlow_program_free(program);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  hlow_engine_options options = {HLOW_ENGINE_OPTIONS_SIZE, CPU_PLUGIN, .cache_dir = "",
                                 .threads = 1};
  EXPECT(engine || !hlow_engine_open(&options, &engine));
  Arena *arena = arena_new();
  char directory[] = "/tmp/hlow-fuzz-XXXXXX";
  EXPECT(arena && mkdtemp(directory));
  if (ARENA_EXHAUSTED(arena)) abort();
  json_t *files = json_keep(arena, json_loadb((const char *)data, size, 0, NULL));
  write_directory(arena, directory, files);
  Graph *graph = NULL;
  if (!refused(hlow_graph_read(directory, &graph))) {
    read_plan(arena, graph, json_object_get(files, "plan"));
    use(arena, graph, size % 2);
  }
  hlow_graph_free(graph);
  arena_free(arena);
  draft_remove(directory);
  return 0;
}
