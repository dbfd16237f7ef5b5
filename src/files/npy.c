// A .npy file is a magic string, a version, the length of a header, the header, and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include "files/npy.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, LENGTH_AT = MAGIC_SIZE + 2 };

static Status *bad_header(void) {
  return status_new(HLOW_INVALID, "its .npy header is truncated or damaged");
}

char npy_class(DType dtype) {
  if (dtype_in(dtype, EXACT)) return dtype == HLOW_BOOL ? 'b' : dtype_in(dtype, SIGNED) ? 'i' : 'u';
  if (dtype_in(dtype, COMPLEXES)) return 'c';
  return dtype == HLOW_FLOAT16 || dtype == HLOW_FLOAT32 || dtype == HLOW_FLOAT64 ? 'f' : 0;
}

// Splits off the header as a string, and leaves the elements in `bytes`.
static Status *take_header(Arena *arena, ByteRange *bytes, const char **out) {
  char head[LENGTH_AT + 4];
  if (bytes->size < sizeof head) return bad_header();
  TRY(range_copy(range_head(*bytes, sizeof head), head));
  size_t length = 0, length_size = head[MAGIC_SIZE] == 1 ? 2 : 4;
  memcpy(&length, head + LENGTH_AT, length_size);
  size_t start = LENGTH_AT + length_size;
  if (memcmp(head, MAGIC, MAGIC_SIZE) != 0 || length > bytes->size - start ||
      length > MOST_DOCUMENT_BYTES)
    return bad_header();
  char *header = arena_alloc(arena, length + 1, 1);
  TRY(range_copy(range_part(*bytes, start, length), header));
  *bytes = range_part(*bytes, start + length, bytes->size - start - length);
  *out = header;
  return NULL;
}

// The header from a key's value on. Empty if the key is absent.
static const char *value_of(const char *header, const char *key) {
  const char *found = strstr(header, key), *colon = found ? strchr(found, ':') : NULL;
  return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static Status *read_dtype(const char *descr, DType *dtype, bool *big_endian) {
  if (strlen(descr) < 4) return bad_header();
  *big_endian = descr[1] == '>';
  long size = strtol(descr + 3, NULL, 10);
  for (*dtype = HLOW_BOOL; (int)*dtype < DTYPE_COUNT; ++*dtype)
    if (strchr("<>|=", descr[1]) && npy_class(*dtype) == descr[2] &&
        (long)hlow_dtype_size(*dtype) == size)
      return NULL;
  return status_new(HLOW_UNSUPPORTED, "PyTorch has no dtype for NumPy's %.*s; save plain numbers",
                    (int)strcspn(descr, ","), descr);
}

static Status *read_shape(Arena *arena, const char *at, hlow_tensor *out) {
  if (*at++ != '(') return bad_header();
  VEC(int64_t) shape = {0};
  for (char *end; *(at += strspn(at, ", L")) != ')'; at = end) {
    int64_t size = strtoll(at, &end, 10);
    if (end == at) return bad_header();
    VEC_PUSH(arena, shape, size);
  }
  out->rank = shape.count;
  out->shape = COPY_ARRAY(arena, int64_t, shape.at, shape.count);
  return NULL;
}

static const int64_t *column_major_strides(Arena *arena, const hlow_tensor *t) {
  int64_t *strides = NEW_ARRAY(arena, int64_t, t->rank);
  for (int d = 0; d < t->rank; d++) strides[d] = d ? strides[d - 1] * t->shape[d - 1] : 1;
  return strides;
}

static void swap_bytes(const hlow_tensor *t) {
  size_t size = hlow_dtype_size(dtype_real(t->dtype));
  for (char *part = t->data, *end = part + host_dense_bytes(t); part < end; part += size)
    for (size_t i = 0; i < size / 2; i++) {
      char low = part[i];
      part[i] = part[size - 1 - i];
      part[size - 1 - i] = low;
    }
}

Status *npy_read(Arena *arena, Bytes bytes, hlow_tensor *out) {
  return npy_fetch(arena, arena, NULL, range_of(bytes), out);
}

Status *npy_fetch(Arena *arena, Arena *scratch, PrivateCopy *copy, ByteRange bytes,
                  hlow_tensor *out) {
  *out = (hlow_tensor){0};
  const char *header = "";
  TRY(take_header(scratch, &bytes, &header));
  char fortran = *value_of(header, "fortran_order");
  if (fortran != 'T' && fortran != 'F') return bad_header();
  bool big_endian = false;
  TRY(read_dtype(value_of(header, "descr"), &out->dtype, &big_endian));
  TRY(read_shape(scratch, value_of(header, "shape"), out));
  TRY(storage_fetch(arena, big_endian ? NULL : copy, bytes, NULL, 0, out));
  if (big_endian) swap_bytes(out);
  if (fortran == 'T') out->strides = column_major_strides(scratch, out);
  return NULL;
}

void npy_write_header(Text *text, const char *descr, int rank, const int64_t *shape) {
  Text header = {.arena = text->arena};
  text_printf(&header, "{'descr': '%s', 'fortran_order': False, 'shape': (", descr);
  for (int d = 0; d < rank; d++) {
    text_int(&header, shape[d]);
    text_add(&header, ", ");
  }
  text_add(&header, "), }");
  while ((LENGTH_AT + 2 + header.size + 1) % TENSOR_ALIGNMENT) text_add(&header, " ");
  text_add(&header, "\n");
  uint16_t length = (uint16_t)header.size;
  text_append(text, MAGIC "\1\0", LENGTH_AT);
  text_append(text, (const char *)&length, sizeof length);
  text_append(text, header.data, header.size);
}

const char *npy_descr(Arena *arena, DType dtype) {
  return arena_printf(arena, "<%c%zu", npy_class(dtype), hlow_dtype_size(dtype));
}

typedef struct {
  Text header;
  const hlow_tensor *tensor;
} Array;

static Status *write_array(FILE *file, const void *context) {
  const Array *array = context;
  fwrite(array->header.data, 1, array->header.size, file);
  return storage_write(file, array->tensor);
}

Status *npy_save(Arena *arena, const char *path, const hlow_tensor *tensor) {
  Array array = {{arena}, tensor};
  npy_write_header(&array.header, npy_descr(arena, tensor->dtype), tensor->rank, tensor->shape);
  return file_replace(path, write_array, &array);
}
