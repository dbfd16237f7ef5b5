// Finds the parts of an archive, and says what a file is if it is not one.
#include "pt2/archive.h"

#include <string.h>

#include "base/text.h"

#define EXPORT "torch.export.save(torch.export.export(model, args), \"model.pt2\")"
#define GRAPH_OF_2_7 "serialized_exported_program.json"

static const char *remedy_for(Format format) {
  if (format_remedy(format)) return format_remedy(format);
  switch (format) {
    case FORMAT_TORCH_SAVE:
    case FORMAT_PLAIN_PICKLE:
    case FORMAT_SAFETENSORS:
      return "load it into its model in Python, then call " EXPORT;
    case FORMAT_TORCHSCRIPT:
    case FORMAT_ONNX:
    case FORMAT_AOT_INDUCTOR:
      return "export the PyTorch model that it came from with " EXPORT;
    case FORMAT_NPY:
    case FORMAT_NPZ:
      return "name the model's .pt2 file first, and its inputs after it";
    default:
      return "make one with " EXPORT;
  }
}

// The NAME of an entry models/NAME.json, or NULL.
static const char *model_name(const Archive *a, const char *models, const char *path) {
  if (strncmp(path, models, strlen(models)) != 0) return NULL;
  const char *name = path + strlen(models), *suffix = strrchr(name, '.');
  if (!suffix || strcmp(suffix, ".json") != 0 || strchr(name, '/')) return NULL;
  return arena_strndup(a->scratch, name, suffix - name);
}

// torch.export.save calls its program "model". package_pt2 takes any names.
static Status *choose_model(const Archive *a, const char **out) {
  *out = "model";
  if (archive_has(a, "models/model.json")) return NULL;
  const char *models = arena_printf(a->scratch, "%smodels/", a->root);
  Text names = {.arena = a->scratch};
  int count = 0;
  for (int i = 0; i < a->source.zip->entries.count; i++) {
    const char *name = model_name(a, models, a->source.zip->entries.at[i].name);
    if (!name) continue;
    text_printf(&names, "%s%s", count++ ? ", " : "", name);
    *out = name;
  }
  if (count == 1) return NULL;
  if (!count)
    return status_new(HLOW_INVALID, "the archive holds no program; make one with " EXPORT);
  return status_new(HLOW_UNSUPPORTED,
                    "the archive holds several programs (%s); name the one to run \"model\", or "
                    "save it alone with torch.export.save",
                    text_string(&names));
}

static Status *find_parts(Archive *a) {
  a->root = zip_folder_of(a->source.zip, "archive_format");
  if (!a->root) {
    a->root = zip_folder_of(a->source.zip, GRAPH_OF_2_7);
    a->graph = GRAPH_OF_2_7;
    a->samples = "serialized_example_inputs.pt";
    a->stores[STORE_WEIGHTS].pickle = "serialized_state_dict.pt";
    a->stores[STORE_CONSTANTS].pickle = "serialized_constants.pt";
    return NULL;
  }
  const char *model;
  TRY(choose_model(a, &model));
  a->graph = arena_printf(a->scratch, "models/%s.json", model);
  a->samples = arena_printf(a->scratch, "data/sample_inputs/%s.pt", model);
  for (int store = 0; store < STORE_COUNT; store++) {
    const char *kind = store == STORE_WEIGHTS ? "weights" : "constants";
    const char *folder = a->stores[store].folder = arena_printf(a->scratch, "data/%s/", kind);
    const char *pickle = arena_printf(a->scratch, "%s%s.pt", folder, model);
    a->stores[store].pickle = archive_has(a, pickle) ? pickle : NULL;
    a->stores[store].listing = arena_printf(a->scratch, "%s%s_%s_config.json", folder, model, kind);
  }
  return saved_check_byte_order(a->scratch, a->source.zip, a->root);
}

Status *archive_open(Arena *arena, Arena *scratch, const char *path, Archive *out) {
  *out = (Archive){arena, scratch};
  TRY(source_open(arena, scratch, path, false, &out->source));
  Format format = out->source.format;
  if (format != FORMAT_EXPORTED_PROGRAM)
    return status_new(HLOW_INVALID, "%s is %s, not an exported program; %s", path,
                      format_name(format), remedy_for(format));
  return status_prefix(find_parts(out), "%s", path);
}

static ZipEntry *find(const Archive *a, const char *name) {
  return zip_find(a->source.zip, arena_printf(a->scratch, "%s%s", a->root, name));
}

static Status *missing(const char *name) {
  return status_new(HLOW_INVALID, "the archive is damaged: it lacks %s", name);
}

bool archive_has(const Archive *a, const char *name) { return find(a, name); }

Status *archive_read(const Archive *a, const char *name, Bytes *out) {
  ZipEntry *entry = find(a, name);
  if (!entry) return missing(name);
  // A zip remembers what it inflated. Reading a copy of the entry keeps it from handing this
  // scratch memory to a weight that names the same one.
  ZipEntry copy = *entry;
  return zip_read(a->scratch, a->source.zip, &copy, out);
}

Status *archive_map(const Archive *a, const char *name, Bytes *out) {
  ZipEntry *entry = find(a, name);
  return entry ? zip_map(a->arena, a->source.zip, entry, out) : missing(name);
}

Status *archive_saved(const Archive *a, const char *name, Saved *out) {
  Bytes bytes = {0};
  Zip *zip;
  TRY(archive_map(a, name, &bytes));
  Status *status = zip_open(a->scratch, bytes, &zip);
  return status_prefix(status ? status : saved_open(a->arena, a->scratch, zip, out), "%s", name);
}

bool archive_maps(const Archive *a, const void *data) {
  return (uintptr_t)data - (uintptr_t)a->source.bytes.data < a->source.bytes.size;
}
