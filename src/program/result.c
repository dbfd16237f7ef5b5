// Holds a result in the engine's memory, or in a copy.
#include "program/result.h"

#include <stdlib.h>
#include <string.h>

#include "base/tensor.h"

struct hlow_result {
  hlow_datum datum;
  int64_t shape[HLOW_MAX_RANK];
  Buffer *buffer;  // One of these two holds the data.
  void *memory;
};

const hlow_datum *hlow_result_datum(const hlow_result *result) { return &result->datum; }

void hlow_result_free(hlow_result *result) {
  if (!result) return;
  if (result->buffer) buffer_free(result->buffer);
  free(result->memory);
  free(result);
}

static void set_tensor(hlow_result *result, const hlow_tensor *type, void *data) {
  for (int d = 0; d < type->rank; d++) result->shape[d] = type->shape[d];
  result->datum.tensor = (hlow_tensor){type->dtype, type->rank, result->shape, NULL, data};
}

Status *result_from_buffer(Buffer *buffer, hlow_kind kind, const hlow_tensor *type,
                           hlow_result **out) {
  HostView view = {0};
  hlow_result *result = calloc(1, sizeof *result);
  Status *status = result ? buffer_read(buffer, &view) : status_out_of_memory();
  if (status) {
    buffer_free(buffer);
    free(result);
    return status;
  }
  void *data = view.data;
  result->memory = view.owned;
  if (view.owned)
    buffer_free(buffer);
  else
    result->buffer = buffer;
  result->datum.kind = kind;
  if (kind == HLOW_KIND_TENSOR)
    set_tensor(result, type, data);
  else if (kind == HLOW_KIND_FLOAT)
    result->datum.real = float_load(type->dtype, data);
  else
    result->datum.integer = int_load(type->dtype, data);
  *out = result;
  return NULL;
}

Status *result_copy(const hlow_datum *datum, hlow_result **out) {
  size_t size = datum->kind == HLOW_KIND_TENSOR   ? host_dense_bytes(&datum->tensor)
                : datum->kind == HLOW_KIND_STRING ? strlen(datum->string) + 1
                                                  : 0;
  hlow_result *result = calloc(1, sizeof *result);
  if (!result || posix_memalign(&result->memory, TENSOR_ALIGNMENT, size + 1)) {
    free(result);
    return status_out_of_memory();
  }
  result->datum = *datum;
  if (datum->kind == HLOW_KIND_STRING)
    result->datum.string = memcpy(result->memory, datum->string, size);
  if (datum->kind == HLOW_KIND_TENSOR) {
    set_tensor(result, &datum->tensor, result->memory);
    host_copy(&result->datum.tensor, &datum->tensor);
  }
  *out = result;
  return NULL;
}
