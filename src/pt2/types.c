// The schema's enumerations, and the types that it records for tensors and numbers.
#include <inttypes.h>
#include <string.h>

#include "pt2/reader.h"

// The schema numbers these in its own way, not as c10 does.
static const char *const dtypes[] = {
    [1] = "uint8",
    [2] = "int8",
    [3] = "int16",
    [4] = "int32",
    [5] = "int64",
    [6] = "float16",
    [7] = "float32",
    [8] = "float64",
    [9] = "complex32",
    [10] = "complex64",
    [11] = "complex128",
    [12] = "bool",
    [13] = "bfloat16",
    [28] = "uint16",
    [29] = "float8_e4m3fn",
    [30] = "float8_e5m2",
    [31] = "float8_e4m3fnuz",
    [32] = "float8_e5m2fnuz",
    [33] = "float8_e8m0fnu",
    [34] = "uint32",
    [35] = "uint64",
};
static const char *const layouts[] = {NULL,         "sparse_coo", "sparse_csr", "sparse_csc",
                                      "sparse_bsr", "sparse_bsc", "_mkldnn",    "strided"};
static const char *const memory_formats[] = {NULL, "contiguous_format", "channels_last",
                                             "channels_last_3d", "preserve_format"};

static const char *read_enum(Reader *r, const json_t *json, const char *const *names, int count,
                             const char *what) {
  int64_t code = read_int(r, json);
  if (code >= 0 && code < count && names[code]) return names[code];
  graph_fail(r->graph, HLOW_UNSUPPORTED, "it uses an unknown %s, number %" PRId64, what, code);
  return "";
}

DType read_dtype(Reader *r, const json_t *json) {
  const char *name = read_enum(r, json, dtypes, COUNT_OF(dtypes), "dtype");
  DType dtype = dtype_named(name);
  if (!dtype) graph_fail(r->graph, HLOW_UNSUPPORTED, "it uses the dtype %s", name);
  return dtype;
}

const char *read_layout(Reader *r, const json_t *json) {
  return read_enum(r, json, layouts, COUNT_OF(layouts), "layout");
}

const char *read_memory_format(Reader *r, const json_t *json) {
  return read_enum(r, json, memory_formats, COUNT_OF(memory_formats), "memory format");
}

// A SymInt, SymBool or SymFloat.
static hlow_size read_size(Reader *r, json_t *json) {
  TaggedValue size = read_variant(r, json);
  if (variant_is(size, "as_expr"))
    return (hlow_size){.formula = read_string(r, json_object_get(size.value, "expr_str"))};
  return (hlow_size){variant_is(size, "as_float") ? 0 : read_int(r, size.value)};
}

static const hlow_size *read_sizes(Reader *r, json_t *array, int count) {
  hlow_size *sizes = NEW_ARRAY(r->scratch, hlow_size, count);
  for (int d = 0; d < count; d++) sizes[d] = read_size(r, json_array_get(array, d));
  return sizes;
}

hlow_type read_tensor_type(Reader *r, json_t *meta) {
  if (!json_is_object(meta)) reader_damaged(r, "the type of a tensor");
  json_t *shape = read_array(r, meta, "sizes"), *strides = read_array(r, meta, "strides");
  size_t rank = json_array_size(shape);
  if (rank > HLOW_MAX_RANK) {
    graph_fail(r->graph, HLOW_UNSUPPORTED, "a tensor has %zu dimensions, and the limit is %d", rank,
               HLOW_MAX_RANK);
    rank = 0;
  }
  hlow_type type = {HLOW_KIND_TENSOR, read_dtype(r, json_object_get(meta, "dtype")), (int)rank};
  type.shape = read_sizes(r, shape, type.rank);
  if (json_array_size(strides) == rank) type.strides = read_sizes(r, strides, type.rank);
  type.offset = read_size(r, json_object_get(meta, "storage_offset"));
  return type;
}

hlow_type read_number_type(Reader *r, hlow_kind kind, json_t *symbolic) {
  return (hlow_type){kind, .number = read_size(r, symbolic)};
}

void require_strided(Reader *r, json_t *meta, const char *name) {
  const char *layout = read_layout(r, json_object_get(meta, "layout"));
  if (strcmp(layout, "strided") != 0)
    graph_fail(r->graph, HLOW_UNSUPPORTED, "%s has the layout %s; call to_dense() on it", name,
               layout);
}

bool tensor_fits(const hlow_tensor *tensor, const GraphValue *value) {
  if (tensor->dtype != value->dtype || tensor->rank != value->rank) return false;
  for (int d = 0; d < value->rank; d++)
    if (size_is_constant(value->shape[d]) && value->shape[d].value != tensor->shape[d])
      return false;
  return true;
}
