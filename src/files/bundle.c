// hlow_bundle: picks the reader for a file's format, and holds what it read.
#include "files/bundle.h"

#include <string.h>

#include "files/npy.h"
#include "files/source.h"

void bundle_add(Bundle *bundle, const char *name, hlow_datum datum) {
  // Zips put their entries at any address, and C cannot read a misaligned element.
  hlow_tensor *t = &datum.tensor;
  if (datum.kind == HLOW_KIND_TENSOR &&
      (uintptr_t)t->data % hlow_dtype_size(dtype_real(t->dtype))) {
    Bytes span = host_span(t);
    t->data = memcpy(arena_alloc_aligned(bundle->arena, span.size), span.data, span.size);
  }
  VEC_PUSH(bundle->arena, bundle->entries, (BundleEntry){name, datum});
}

Status *bundle_skip(Bundle *bundle, const char *name, Status *status) {
  if (!name) return status;
  // numpy.savez gives such names to arrays that have none.
  bool is_positional = !strncmp(name, "arr_", strlen("arr_"));
  if (hlow_status_code(status) != HLOW_UNSUPPORTED || is_positional)
    return status_prefix(status, "%s", name);
  status_keep(bundle->arena, status);
  VEC_PUSH(bundle->arena, bundle->skipped, (SkippedEntry){name, hlow_status_message(status)});
  return NULL;
}

static Status *read_npy(Bundle *bundle, const char *name, Bytes bytes) {
  hlow_datum datum = {HLOW_KIND_TENSOR};
  TRY(npy_read(bundle->arena, bytes, &datum.tensor));
  // Fortran order is how a file happens to be written, and must not reach a program's strides.
  if (datum.tensor.strides) datum.tensor = host_clone(bundle->arena, &datum.tensor);
  bundle_add(bundle, name, datum);
  return NULL;
}

// The length of the folder that holds every entry, as in a .npz that was unzipped and zipped again.
static size_t top_folder(const Zip *zip) {
  const char *first = zip->entries.at[0]->name;
  size_t length = strlen(first);
  for (int i = 0; i < zip->entries.count; i++)
    while (length &&
           (first[length - 1] != '/' || strncmp(zip->entries.at[i]->name, first, length) != 0))
      length--;
  return length;
}

static Status *read_npz(Bundle *bundle, Zip *zip) {
  size_t top = top_folder(zip);
  for (int i = 0; i < zip->entries.count; i++) {
    ZipEntry *entry = zip->entries.at[i];
    const char *path = entry->name + top, *suffix = strrchr(path, '.');
    if (!suffix || strcmp(suffix, ".npy") != 0) continue;
    const char *name = arena_strndup(bundle->arena, path, suffix - path);
    Bytes bytes;
    TRY(zip_read(bundle->arena, zip, entry, &bytes));
    TRY(bundle_skip(bundle, name, read_npy(bundle, name, bytes)));
  }
  return NULL;
}

static Status *read_source(Bundle *bundle, const Source *source) {
  Saved saved;
  Bytes bytes;
  switch (source->format) {
    case FORMAT_NPY:
      TRY(range_read(bundle->arena, source->bytes, &bytes));
      return read_npy(bundle, NULL, bytes);
    case FORMAT_NPZ:
      return read_npz(bundle, source->zip);
    case FORMAT_SAFETENSORS:
      return bundle_read_safetensors(bundle, source->bytes, NULL);
    case FORMAT_TORCH_SAVE:
      TRY(saved_open(bundle->arena, bundle->arena, source->zip, &saved));
      return bundle_read_saved(bundle, &saved);
    case FORMAT_LEGACY_SAVE:
      TRY(range_read(bundle->arena, source->bytes, &bytes));
      TRY(saved_open_legacy(bundle->arena, bytes, &saved));
      return bundle_read_saved(bundle, &saved);
    default:
      return status_new(HLOW_INVALID, "this is %s; %s", format_name(source->format),
                        format_step_for_input(source->format));
  }
}

static Status *read_file(Arena *arena, Arena *scratch, const char *path, Bundle **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  Bundle *bundle = NEW(arena, Bundle);
  bundle->arena = arena;
  Source source;
  TRY(source_open(arena, scratch, path, &source));
  TRY(status_prefix(read_source(bundle, &source), "%s", path));
  if (bundle->skipped.count && !bundle->entries.count)
    return status_new(HLOW_UNSUPPORTED, "%s: %s: %s", path, bundle->skipped.at[0].name,
                      bundle->skipped.at[0].reason);
  *out = bundle;
  return NULL;
}

hlow_status *hlow_bundle_read(const char *path, hlow_bundle **out) {
  *out = NULL;
  Arena *arena = arena_new(), *scratch = arena_new();
  Status *status = arena && scratch ? read_file(arena, scratch, path, out) : status_out_of_memory();
  arena_free(scratch);
  if (status) arena_free(arena);
  return status;
}

size_t hlow_bundle_count(const hlow_bundle *bundle) { return bundle->entries.count; }

const char *hlow_bundle_name(const hlow_bundle *bundle, size_t index) {
  return index < hlow_bundle_count(bundle) ? bundle->entries.at[index].name : NULL;
}

const hlow_datum *hlow_bundle_datum(const hlow_bundle *bundle, size_t index) {
  return index < hlow_bundle_count(bundle) ? &bundle->entries.at[index].datum : NULL;
}

const char *hlow_bundle_skipped(const hlow_bundle *bundle, size_t index, const char **reason) {
  SkippedEntry entry =
      index < (size_t)bundle->skipped.count ? bundle->skipped.at[index] : (SkippedEntry){0};
  if (reason) *reason = entry.reason;
  return entry.name;
}

void hlow_bundle_free(hlow_bundle *bundle) {
  if (bundle) arena_free(bundle->arena);
}
