// Lends tensors on a device to other libraries, and borrows theirs, with no copy.
#include <stdlib.h>

#include "base/tensor.h"
#include "program/resident.h"

// ---- DLPack's types, as dlpack.h lays them out

typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} DLDataType;

typedef struct DLManagedTensor {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  DLDataType dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  void *context;
  void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;

static DLDataType dlpack_dtype(DType dtype) {
  enum { INT, UINT, FLOAT, BFLOAT = 4, COMPLEX, BOOL, E4M3FN = 10, E4M3FNUZ, E5M2, E5M2FNUZ };
  static const uint8_t own_codes[DTYPE_COUNT] = {[HLOW_BOOL] = BOOL,
                                                 [HLOW_BFLOAT16] = BFLOAT,
                                                 [HLOW_COMPLEX64] = COMPLEX,
                                                 [HLOW_COMPLEX128] = COMPLEX,
                                                 [HLOW_FLOAT8_E4M3FN] = E4M3FN,
                                                 [HLOW_FLOAT8_E4M3FNUZ] = E4M3FNUZ,
                                                 [HLOW_FLOAT8_E5M2] = E5M2,
                                                 [HLOW_FLOAT8_E5M2FNUZ] = E5M2FNUZ};
  uint8_t code = dtype_in(dtype, FLOATS) ? FLOAT : dtype_in(dtype, UNSIGNED) ? UINT : INT;
  return (DLDataType){own_codes[dtype] ? own_codes[dtype] : code, 8 * hlow_dtype_size(dtype), 1};
}

static DType dtype_from_dlpack(DLDataType given) {
  for (DType dtype = HLOW_BOOL; (int)dtype < DTYPE_COUNT; dtype++) {
    DLDataType known = dlpack_dtype(dtype);
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return dtype;
  }
  return HLOW_NO_DTYPE;
}

static Status *require_dlpack(const Engine *engine) {
  const Platform *platform = engine_platform(engine);
  return platform->dlpack_type
             ? NULL
             : status_new(HLOW_UNSUPPORTED, "the %s target shares no tensors by DLPack",
                          platform->name);
}

// ---- Borrowing

static void give_back(void *tensor) {
  DLManagedTensor *managed = tensor;
  if (managed->deleter) managed->deleter(managed);
}

static Status *check_borrowed(const Engine *engine, const DLManagedTensor *from,
                              const hlow_tensor *tensor) {
  TRY(require_dlpack(engine));
  if (from->device_type != engine_platform(engine)->dlpack_type ||
      from->device_id != engine_device_number(engine))
    return status_new(HLOW_INVALID, "the tensor is not on the engine's device");
  TRY(host_validate(tensor));
  if (!host_is_dense(tensor) || (uintptr_t)tensor->data % TENSOR_ALIGNMENT)
    return status_new(
        HLOW_UNSUPPORTED,
        "the tensor must be row-major and aligned to %d bytes; make a contiguous copy",
        TENSOR_ALIGNMENT);
  return NULL;
}

hlow_status *hlow_buffer_from_dlpack(hlow_engine *engine, DLManagedTensor *from,
                                     const int64_t *strides, hlow_buffer **out) {
  *out = NULL;
  hlow_tensor tensor = {dtype_from_dlpack(from->dtype), from->rank, from->shape, from->strides,
                        (void *)((uintptr_t)from->data + from->byte_offset)};
  Buffer *held = NULL;
  Status *status = check_borrowed(engine, from, &tensor);
  if (!status) status = buffer_borrow(engine, &tensor, give_back, from, &held);
  if (status) {
    give_back(from);
    return status;
  }
  TRY(resident_new(engine, held, &tensor, out));
  if (strides) tensor.strides = strides;
  host_strides(&tensor, (*out)->lender_strides);
  (*out)->is_borrowed = true;
  return NULL;
}

// ---- Lending

typedef struct {
  DLManagedTensor managed;
  int64_t shape[HLOW_MAX_RANK], strides[HLOW_MAX_RANK];
} Loan;

static void end_loan(DLManagedTensor *managed) {
  buffer_free(managed->context);
  free(managed);
}

hlow_status *hlow_buffer_to_dlpack(const hlow_buffer *buffer, intptr_t stream,
                                   DLManagedTensor **out) {
  *out = NULL;
  TRY(resident_require(buffer, buffer->engine));
  TRY(require_dlpack(buffer->engine));
  // The borrower reads it without asking, and so would never hear of a check that failed.
  TRY(provenance_await_checks(buffer->provenance));
  void *data;
  TRY(buffer_lend(buffer->held, stream, &data));
  Loan *loan = malloc(sizeof *loan);
  if (!loan) return status_out_of_memory();
  for (int d = 0; d < buffer->type.rank; d++) loan->shape[d] = buffer->shape[d];
  host_strides(&buffer->padded, loan->strides);
  loan->managed = (DLManagedTensor){data,
                                    engine_platform(buffer->engine)->dlpack_type,
                                    engine_device_number(buffer->engine),
                                    buffer->type.rank,
                                    dlpack_dtype(buffer->type.dtype),
                                    loan->shape,
                                    loan->strides,
                                    0,
                                    buffer_retain(buffer->held),
                                    end_loan};
  *out = &loan->managed;
  return NULL;
}
