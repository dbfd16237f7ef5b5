// A safetensors file is the length of a JSON header, the header, and the tensors' bytes. The header
// maps names to {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}.
#include <string.h>

#include "files/bundle.h"
#include "files/json.h"
#include "files/storage.h"

static DType dtype_of(const char *code) {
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
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (codes[dtype] && !strcmp(codes[dtype], code)) return dtype;
  return HLOW_NO_DTYPE;
}

static Status *damaged(void) {
  return status_new(HLOW_INVALID, "the safetensors file is truncated or damaged");
}

static Status *read_tensor(Arena *arena, json_t *record, Bytes data, hlow_tensor *out) {
  const char *code;
  json_t *sizes;
  json_int_t begin, end;
  if (json_unpack(record, "{s:s, s:o, s:[II]}", "dtype", &code, "shape", &sizes, "data_offsets",
                  &begin, &end) ||
      !json_is_array(sizes) || begin < 0 || begin > end || (size_t)end > data.size)
    return damaged();
  int64_t *shape = NEW_ARRAY(arena, int64_t, json_array_size(sizes));
  *out = (hlow_tensor){dtype_of(code), (int)json_array_size(sizes), shape};
  if (!out->dtype) return status_new(HLOW_UNSUPPORTED, "it has the dtype %s", code);
  for (int d = 0; d < out->rank; d++) {
    if (!json_is_integer(json_array_get(sizes, d))) return damaged();
    shape[d] = json_integer_value(json_array_get(sizes, d));
  }
  TRY(storage_view((Bytes){data.data + begin, end - begin}, 0, out));
  return host_dense_bytes(out) == (size_t)(end - begin) ? NULL : damaged();
}

Status *bundle_read_safetensors(Bundle *bundle, Bytes bytes) {
  uint64_t length;
  memcpy(&length, bytes.data, sizeof length);
  if (length > bytes.size - sizeof length) return damaged();
  Bytes text = {bytes.data + sizeof length, length};
  Bytes data = {text.data + length, bytes.size - sizeof length - length};
  json_t *header, *record;
  TRY(json_parse(bundle->arena, text, "its safetensors header", &header));
  const char *name;
  json_object_foreach(header, name, record) {
    if (!strcmp(name, "__metadata__")) continue;
    hlow_datum datum = {HLOW_KIND_TENSOR};
    TRY(status_prefix(read_tensor(bundle->arena, record, data, &datum.tensor), "%s", name));
    bundle_add(bundle, name, datum);
  }
  return NULL;
}
