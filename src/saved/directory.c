// The files of a program saved in hlow's format.
//
// Other consumers run the text, and hlow runs the graph, which gives it checks at run time, any
// sizes and its kernels. The signature holds a checksum of each, so the two cannot silently part.
#include <string.h>

#include "base/limits.h"
#include "graph/entries.h"
#include "saved/folder.h"
#include "saved/graph_json.h"

#define TEXT "program.mlir"
#define WEIGHTS "weights.safetensors"
#define GRAPH "graph.json"
#define SAMPLES "samples.safetensors"

static Status *read_document(const Folder *folder, const char *name, ByteRange file, Arena *arena,
                             Bytes *out) {
  if (file.size <= MOST_DOCUMENT_BYTES) return range_read(arena, file, out);
  return status_new(HLOW_UNSUPPORTED, "%s/%s is past the limit of 2 GiB", folder->path, name);
}

// Most of it is for other consumers.
static Status *read_signature(const Folder *folder, json_t **out) {
  Arena *scratch = folder->scratch;
  ByteRange file;
  Bytes text;
  TRY(folder_open_file(folder, SAVED_SIGNATURE, &file));
  TRY(read_document(folder, SAVED_SIGNATURE, file, scratch, &text));
  return json_parse(scratch, json_without(scratch, text, (const char *[]){"main", "weights", NULL}),
                    path_join(scratch, folder->path, SAVED_SIGNATURE), out);
}

static Status *open_directory(Arena *arena, const char *directory, Folder *folder,
                              json_t **signature) {
  TRY(folder_open(arena, directory, SAVED_SIGNATURE, folder));
  return read_signature(folder, signature);
}

static bool is_signature(const json_t *json) {
  const char *format = json_string_value(json_object_get(json, "format"));
  return format && !strcmp(format, "hlow");
}

static bool recognises(Arena *arena, const char *directory) {
  json_t *signature = NULL;
  status_ignore(arena, open_directory(arena, directory, &(Folder){0}, &signature));
  return is_signature(signature);
}

// The user's own server may lie in a bundle's bin or lib, and is not to be replaced.
static bool is_bundled(Arena *arena, const char *directory, const char *name) {
  Bytes manifest = {0};
  Status *status = file_read(arena, path_join(arena, directory, SAVED_MANIFEST), &manifest);
  status_ignore(arena, status);
  if (status) return false;
  const char *lines =
      arena_printf(arena, "\n%s", arena_strndup(arena, manifest.data, manifest.size));
  return strstr(lines, arena_printf(arena, "\n%s\n", name));
}

static bool is_part(const char *name) {
  static const char *const names[] = {"",    SAVED_SIGNATURE, TEXT,          WEIGHTS,
                                      GRAPH, SAMPLES,         SAVED_COMPILED};
  if (text_accept(&name, SAVED_ENTRIES "/") && *name) {
    name += strspn(name, "0123456789");
    if (!text_accept(&name, "/")) return false;
  }
  for (int i = 0; i < COUNT_OF(names); i++)
    if (!strcmp(name, names[i])) return true;
  return false;
}

static bool owns(Arena *arena, const char *directory, const char *name) {
  return is_part(name) || is_bundled(arena, directory, name);
}

const DirectoryFormat HLOW_DIRECTORY = {recognises, owns};

typedef struct {
  bool is_text;
  uint32_t crc;
  bool holds_return;  // The last chunk ended with a carriage return, which is not yet in the sum.
} Sum;

// Git on Windows ends the lines of text with CRLF, which changes nothing.
static Status *add_chunk(void *context, Bytes chunk, uint64_t offset) {
  (void)offset;
  Sum *sum = context;
  char *at = chunk.data, *end = at + chunk.size;
  if (sum->holds_return && *at != '\n') sum->crc = crc32_add(sum->crc, (Bytes){"\r", 1});
  for (char *cr = at; sum->is_text && (cr = memchr(cr, '\r', end - cr)); cr++) {
    if (cr + 1 == end || cr[1] != '\n') continue;
    sum->crc = crc32_add(sum->crc, (Bytes){at, cr - at});
    at = cr + 1;
  }
  sum->holds_return = sum->is_text && end[-1] == '\r';
  sum->crc = crc32_add(sum->crc, (Bytes){at, end - at - sum->holds_return});
  return NULL;
}

static Status *checksum(const char *name, ByteRange file, json_int_t *out) {
  Sum sum = {strcmp(name, WEIGHTS) != 0};
  TRY(range_visit(file, add_chunk, &sum));
  *out = crc32_add(sum.crc, (Bytes){"\r", sum.holds_return});
  return NULL;
}

// ---- Writing

static Status *add_checksum(Arena *arena, const char *directory, const char *name, json_t *sums) {
  json_int_t sum;
  ByteRange file;
  TRY(range_open(arena, path_join(arena, directory, name), &file));
  TRY(checksum(name, file, &sum));
  return json_object_set_new(sums, name, json_integer(sum)) ? status_out_of_memory() : NULL;
}

Status *saved_write(Arena *arena, const Graph *graph, const SavedParts *parts,
                    const char *directory) {
  Stores stores = {{arena}, {arena}};
  Text nodes = {arena}, signature = {arena};
  json_t *sums = json_keep(arena, json_object());
  TRY(graph_to_json(arena, graph, parts, &stores, &nodes));
  TRY(hlow_text_save(&nodes, path_join(arena, directory, GRAPH)));
  TRY(add_checksum(arena, directory, GRAPH, sums));
  TRY(bundle_save_safetensors(&stores.weights, path_join(arena, directory, WEIGHTS)));
  TRY(bundle_save_safetensors(&stores.samples, path_join(arena, directory, SAMPLES)));
  if (parts->text) {
    TRY(hlow_text_save(parts->text, path_join(arena, directory, TEXT)));
    TRY(add_checksum(arena, directory, TEXT, sums));
  }
  // Otherwise the weights have only their own checksums, so others may be put in their place.
  if (parts->text && parts->text_has_weights) TRY(add_checksum(arena, directory, WEIGHTS, sums));
  TRY(text_json(&signature, json_put(json_incref(parts->signature), "crc32", json_incref(sums))));
  return hlow_text_save(&signature, path_join(arena, directory, SAVED_SIGNATURE));
}

// ---- Reading

static Status *check_version(const json_t *signature) {
  json_int_t version = json_integer_value(json_object_get(signature, "version"));
  if (!is_signature(signature) || version < 1)
    return status_new(HLOW_INVALID,
                      SAVED_SIGNATURE " is not the signature of a program that hlow saved");
  if (version <= SAVED_VERSION) return NULL;
  return status_new(HLOW_UNSUPPORTED,
                    "it was saved in version %lld of the format, and hlow " HLOW_VERSION
                    " reads up to version %d; upgrade hlow",
                    version, SAVED_VERSION);
}

static Status *check_unchanged(const Folder *folder, const json_t *sums, const char *name,
                               ByteRange file) {
  const json_t *recorded = json_object_get(sums, name);
  json_int_t sum;
  TRY(checksum(name, file, &sum));
  if (json_is_integer(recorded) && json_integer_value(recorded) == sum) return NULL;
  return status_new(HLOW_INVALID,
                    "%s has changed since the program was saved, so its files no longer agree; "
                    "restore it, or save the program again",
                    path_join(folder->scratch, folder->path, name));
}

static Status *check_text(const Folder *folder, const json_t *sums) {
  if (!json_object_get(sums, TEXT) && !directory_has(folder->scratch, folder->path, TEXT))
    return NULL;
  ByteRange text;
  TRY(folder_open_file(folder, TEXT, &text));
  return check_unchanged(folder, sums, TEXT, text);
}

static Status *read_store(const Folder *folder, const json_t *sums, const char *name,
                          PrivateCopy *copy, Bundle *store) {
  ByteRange file;
  TRY(folder_open_file(folder, name, &file));
  if (json_object_get(sums, name)) TRY(check_unchanged(folder, sums, name, file));
  return status_prefix(bundle_read_safetensors(store, file, copy), "%s/%s", folder->path, name);
}

static Status *read_graph(Graph *graph, const Folder *folder, const json_t *signature,
                          bool is_compiled) {
  Arena *scratch = folder->scratch;
  const char *directory = folder->path, *path = path_join(scratch, directory, GRAPH);
  TRY(status_prefix(check_version(signature), "%s", directory));
  const json_t *sums = json_object_get(signature, "crc32");
  ByteRange file;
  Bytes text;
  TRY(folder_open_file(folder, GRAPH, &file));
  TRY(read_document(folder, GRAPH, file, is_compiled ? graph->arena : scratch, &text));
  TRY(check_unchanged(folder, sums, GRAPH, range_of(text)));
  TRY(check_text(folder, sums));
  graph->checksum = json_integer_value(json_object_get(sums, GRAPH)) + 1;
  Stores stores = {{graph->arena}, {graph->arena}};
  TRY(read_store(folder, sums, WEIGHTS, graph->stored, &stores.weights));
  TRY(read_store(folder, sums, SAMPLES, NULL, &stores.samples));
  return (is_compiled ? graph_from_text_lazily : graph_from_text)(graph, scratch, text, path,
                                                                  &stores);
}

static Status *read_entry(Graph *graph, Folder folder, size_t number, bool is_compiled) {
  folder.path = arena_printf(folder.scratch, "%s/" SAVED_ENTRIES "/%zu", folder.path, number);
  json_t *signature;
  TRY(read_signature(&folder, &signature));
  return read_graph(graph, &folder, signature, is_compiled);
}

// What an entry writes to changes how the others are compiled, so none may be missing.
static Status *read_entries(Graph *first, const Folder *folder, const json_t *names,
                            bool is_compiled) {
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!name) return status_new(HLOW_INVALID, "%s has a program with no name", folder->path);
    if (!i) entries_begin(first, name, (int)json_array_size(names));
    if (i) TRY(read_entry(entry_begin(first, name), *folder, i, is_compiled));
  }
  entries_share_weights(first, folder->scratch, false);
  return NULL;
}

// It stays open, and unread unless a program trusts it.
static Status *open_compiled(Graph *first, Folder folder) {
  folder.scratch = first->arena;
  TRY(folder_open_file(&folder, SAVED_COMPILED, &first->compiled));
  for (int e = 1; e < entry_count(first); e++) entry_graph(first, e)->compiled = first->compiled;
  return NULL;
}

Status *saved_read(Graph *graph, Arena *scratch, const char *directory) {
  json_t *signature;
  Folder folder;
  TRY(open_directory(scratch, directory, &folder, &signature));
  bool is_compiled = directory_has(scratch, folder.path, SAVED_COMPILED);
  TRY(read_graph(graph, &folder, signature, is_compiled));
  TRY(read_entries(graph, &folder, json_object_get(signature, "programs"), is_compiled));
  return is_compiled ? open_compiled(graph, folder) : NULL;
}
