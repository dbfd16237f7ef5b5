// A safetensors file is the length of a JSON header, the header, and the tensors' bytes. The header
// maps names to {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}.
//
// The format has no checksums, so hlow keeps each tensor's CRC-32 among the metadata. A file that
// another tool writes in its place has none, and is taken as it is.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "files/bundle.h"
#include "files/json.h"
#include "files/storage.h"

#define METADATA "__metadata__"
#define CRC_KEY "hlow.crc32.%s"

static const char *const codes[DTYPE_COUNT] = {
    [HLOW_BOOL] = "BOOL",
    [HLOW_UINT8] = "U8",
    [HLOW_UINT16] = "U16",
    [HLOW_UINT32] = "U32",
    [HLOW_UINT64] = "U64",
    [HLOW_INT8] = "I8",
    [HLOW_INT16] = "I16",
    [HLOW_INT32] = "I32",
    [HLOW_INT64] = "I64",
    [HLOW_FLOAT16] = "F16",
    [HLOW_BFLOAT16] = "BF16",
    [HLOW_FLOAT32] = "F32",
    [HLOW_FLOAT64] = "F64",
    [HLOW_COMPLEX64] = "C64",
    [HLOW_FLOAT8_E4M3FN] = "F8_E4M3",
    [HLOW_FLOAT8_E5M2] = "F8_E5M2",
    [HLOW_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [HLOW_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
};

static DType dtype_of(const char *code) {
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (codes[dtype] && !strcmp(codes[dtype], code)) return dtype;
  return HLOW_NO_DTYPE;
}

// ---- Reading

static Status *damaged(void) { return file_damaged("safetensors file"); }

typedef struct {
  Arena *arena;
  PrivateCopy *copy;
  const json_t *metadata;
  ByteRange data;
} Reader;

// NULL if the file records none.
static Checksum *checksum_of(const Reader *r, const char *name, ByteRange storage) {
  const char *key = arena_printf(r->arena, CRC_KEY, name);
  const char *digits = json_string_value(json_object_get(r->metadata, key));
  if (!digits) return NULL;
  const char *damage = arena_printf(
      r->arena,
      "%s is damaged, as its checksum shows; copy or download the file again, or if you changed "
      "it on purpose, save it without its old metadata",
      name);
  return COPY_ARRAY(r->arena, Checksum, (&(Checksum){storage, strtoul(digits, NULL, 16), damage}),
                    1);
}

static Status *read_record(const Reader *r, json_t *record, hlow_tensor *out, ByteRange *storage) {
  const char *code;
  json_t *sizes;
  json_int_t begin, end;
  if (!json_extract(r->arena, record, "{s:s, s:o, s:[II]}", "dtype", &code, "shape", &sizes,
                    "data_offsets", &begin, &end) ||
      !json_is_array(sizes) || begin < 0 || begin > end || (size_t)end > r->data.size)
    return damaged();
  if (!dtype_of(code)) return status_new(HLOW_UNSUPPORTED, "it has the dtype %s", code);
  TRY(json_to_tensor(r->arena, hlow_dtype_name(dtype_of(code)), sizes, out));
  *storage = range_part(r->data, begin, end - begin);
  return host_dense_bytes(out) < storage->size ? damaged() : NULL;
}

Status *bundle_read_safetensors(Bundle *bundle, ByteRange bytes, PrivateCopy *copy) {
  uint64_t length;
  if (bytes.size < sizeof length) return damaged();
  TRY(range_copy(range_head(bytes, sizeof length), &length));
  if (length > bytes.size - sizeof length || length > MOST_DOCUMENT_BYTES) return damaged();
  Bytes text;
  json_t *header, *record;
  TRY(range_read(bundle->arena, range_part(bytes, sizeof length, length), &text));
  TRY(json_parse(bundle->arena, text, "its safetensors header", &header));
  Reader r = {bundle->arena, copy, json_object_get(header, METADATA),
              range_part(bytes, sizeof length + length, bytes.size - sizeof length - length)};
  const char *name;
  size_t claimed = 0;
  json_object_foreach(header, name, record) {
    if (!strcmp(name, METADATA)) continue;
    hlow_datum datum = {HLOW_KIND_TENSOR};
    ByteRange storage = {0};
    Status *status = read_record(&r, record, &datum.tensor, &storage);
    if (status) {
      TRY(copy ? status_prefix(status, "%s", name) : bundle_skip(bundle, name, status));
      continue;
    }
    // Tensors that overlap could each need a copy of the whole file.
    if ((claimed += storage.size) > r.data.size) return damaged();
    TRY(storage_fetch(r.arena, copy, storage, checksum_of(&r, name, storage), 0, &datum.tensor));
    if (copy)
      VEC_PUSH(r.arena, bundle->entries, (BundleEntry){name, datum});
    else
      bundle_add(bundle, name, datum);
  }
  return NULL;
}

// ---- Writing

typedef struct {
  Text header;
  const BundleEntry **entries;
  int count;
} Layout;

static size_t alignment_after(const BundleEntry *entry) {
  size_t bytes = host_dense_bytes(&entry->datum.tensor) | TENSOR_ALIGNMENT;
  return bytes & -bytes;
}

// The format allows no gaps, so the tensors that leave the next one aligned go first. A plugin can
// then read them in place.
static int aligned_first(const void *a, const void *b) {
  const BundleEntry *x = *(const BundleEntry *const *)a, *y = *(const BundleEntry *const *)b;
  if (alignment_after(x) != alignment_after(y))
    return alignment_after(x) > alignment_after(y) ? -1 : 1;
  return (x > y) - (x < y);
}

// The format has no complex128, which goes as pairs of float64.
static json_t *record_of(const hlow_tensor *t, json_int_t begin, json_int_t end) {
  bool pairs = t->dtype == HLOW_COMPLEX128;
  json_t *shape = pairs ? json_push(json_from_shape(t), json_integer(2)) : json_from_shape(t);
  return json_pack("{s:s, s:o, s:[II]}", "dtype", codes[pairs ? HLOW_FLOAT64 : t->dtype], "shape",
                   shape, "data_offsets", begin, end);
}

static Status *write_layout(FILE *file, const void *context) {
  const Layout *layout = context;
  uint64_t length = layout->header.size;
  fwrite(&length, sizeof length, 1, file);
  fwrite(layout->header.data, 1, length, file);
  for (int i = 0; i < layout->count; i++)
    TRY(storage_write(file, &layout->entries[i]->datum.tensor));
  return NULL;
}

Status *bundle_save_safetensors(const Bundle *bundle, const char *path) {
  int count = bundle->entries.count;
  Layout layout = {{bundle->arena}, NEW_ARRAY(bundle->arena, const BundleEntry *, count), count};
  for (int i = 0; i < count; i++) layout.entries[i] = &bundle->entries.at[i];
  qsort(layout.entries, count, sizeof(BundleEntry *), aligned_first);
  json_t *metadata = json_keep(bundle->arena, json_pack("{s:s}", "format", "pt"));
  for (int i = 0; i < count; i++) {
    uint32_t crc;
    TRY(storage_crc32(&layout.entries[i]->datum.tensor, &crc));
    const char *key = arena_printf(bundle->arena, CRC_KEY, layout.entries[i]->name);
    if (json_object_set_new(metadata, key, json_sprintf("%08" PRIx32, crc)))
      return status_out_of_memory();
  }
  json_t *header = json_pack("{s:O}", METADATA, metadata);
  json_int_t end = 0;
  for (int i = 0; i < count; i++) {
    const hlow_tensor *t = &layout.entries[i]->datum.tensor;
    json_int_t begin = end;
    end += (json_int_t)host_dense_bytes(t);
    header = json_put(header, layout.entries[i]->name, record_of(t, begin, end));
  }
  TRY(text_json_compact(&layout.header, header));
  while ((sizeof(uint64_t) + layout.header.size) % TENSOR_ALIGNMENT) text_add(&layout.header, " ");
  return file_replace(path, write_layout, &layout);
}
