// Converts arguments and results between Python objects and hlow_datum.
#include "core.h"

#include <string.h>

// ---- Python to C

struct Scratch {
  Scratch *next;
  max_align_t items[];
};

void *scratch_alloc(Scratch **scratch, Py_ssize_t count, size_t size) {
  Scratch *block = PyMem_Calloc(1, sizeof(Scratch) + count * size);
  if (!block) return PyErr_NoMemory();
  block->next = *scratch;
  *scratch = block;
  return block->items;
}

void scratch_free(Scratch *scratch) {
  for (Scratch *next; scratch; scratch = next) {
    next = scratch->next;
    PyMem_Free(scratch);
  }
}

void *read_array(Scratch **scratch, PyObject *sequence, Reader *read, size_t size, size_t *count) {
  bool is_list = PyList_Check(sequence);
  Py_ssize_t length = is_list ? PyList_Size(sequence) : PyTuple_Size(sequence);
  char *items = length < 0 ? NULL : scratch_alloc(scratch, length, size);
  for (Py_ssize_t i = 0; items && i < length; i++) {
    PyObject *item = is_list ? PyList_GetItem(sequence, i) : PyTuple_GetItem(sequence, i);
    if (!item || !read(scratch, item, items + i * size)) return NULL;
  }
  *count = length;
  return items;
}

bool read_uint64(PyObject *object, uint64_t *out) {
  int overflow;
  PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow <= 0) return false;
  *out = PyLong_AsUnsignedLongLong(object);
  bool fits = !PyErr_Occurred();
  PyErr_Clear();
  return fits;
}

bool read_int64(Scratch **Py_UNUSED(scratch), PyObject *object, void *out) {
  int overflow;
  int64_t number = *(int64_t *)out = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) return refuse("an integer does not fit in 64 bits");
  return number != -1 || !PyErr_Occurred();
}

bool read_string(Scratch **Py_UNUSED(scratch), PyObject *object, void *out) {
  return PyArg_Parse(object, "z", out);
}

bool read_tensor(Scratch **scratch, PyObject *object, void *out) {
  hlow_tensor *tensor = out;
  unsigned long long address;
  PyObject *shape, *strides;
  size_t rank, stride_count;
  if (!PyArg_ParseTuple(object, "iKOO", &tensor->dtype, &address, &shape, &strides) ||
      !(tensor->shape = read_array(scratch, shape, read_int64, sizeof(int64_t), &rank)) ||
      !(tensor->strides = read_array(scratch, strides, read_int64, sizeof(int64_t), &stride_count)))
    return false;
  tensor->data = (void *)(uintptr_t)address;
  tensor->rank = (int)rank;
  return rank == stride_count || refuse("a tensor needs one stride for each dimension");
}

bool read_datum(Scratch **scratch, PyObject *object, void *out) {
  hlow_datum *datum = out;
  if (Py_TYPE(object) == buffer_type) {
    *datum = (hlow_datum){HLOW_KIND_BUFFER, .buffer = handle_pointer(object)};
    return true;
  }
  if (PyTuple_Check(object)) {
    datum->kind = HLOW_KIND_TENSOR;
    return read_tensor(scratch, object, &datum->tensor);
  }
  if (PyLong_Check(object)) {
    datum->kind = HLOW_KIND_UINT;
    if (read_uint64(object, &datum->unsigned_integer)) return true;
    datum->kind = PyBool_Check(object) ? HLOW_KIND_BOOL : HLOW_KIND_INT;
    return read_int64(scratch, object, &datum->integer);
  }
  if (PyFloat_Check(object)) {
    *datum = (hlow_datum){HLOW_KIND_FLOAT, .real = PyFloat_AsDouble(object)};
    return true;
  }
  datum->kind = object == Py_None ? HLOW_KIND_NONE : HLOW_KIND_STRING;
  return read_string(scratch, object, &datum->string);
}

bool read_numerics(Scratch **Py_UNUSED(scratch), PyObject *object, void *out) {
  hlow_numerics *numerics = out;
  int deterministic = false;
  bool ok =
      PyArg_ParseTuple(object, "iip", &numerics->matmul, &numerics->convolution, &deterministic);
  numerics->deterministic = deterministic;
  return ok;
}

// ---- C to Python

PyObject *wrap_string(const char *text) {
  if (!text) Py_RETURN_NONE;
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *wrap_text(hlow_text *text) {
  PyObject *string = wrap_string(hlow_text_data(text));
  hlow_text_free(text);
  return string;
}

static void release_result(void *result) { hlow_result_free(result); }

// A Memory owns a result, and lends its bytes to the array that is made on top of it.
static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags) {
  const hlow_tensor *tensor = &hlow_result_datum(handle_pointer(self))->tensor;
  Py_ssize_t size = (Py_ssize_t)hlow_dtype_size(tensor->dtype);
  for (int d = 0; d < tensor->rank; d++) size *= tensor->shape[d];
  return PyBuffer_FillInfo(view, self, tensor->data, size, false, flags);
}

PyType_Slot memory_slots[] = {
    {Py_tp_dealloc, handle_dealloc},
    {Py_bf_getbuffer, memory_get_buffer},
    {0},
};

PyObject *wrap_shape(const hlow_tensor *tensor) {
  PyObject *shape = PyTuple_New(tensor->rank);
  for (int d = 0; shape && d < tensor->rank; d++) {
    PyObject *size = PyLong_FromLongLong(tensor->shape[d]);
    if (!size || PyTuple_SetItem(shape, d, size)) Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *wrap_scalar(const hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_INT) return PyLong_FromLongLong(datum->integer);
  if (datum->kind == HLOW_KIND_UINT) return PyLong_FromUnsignedLongLong(datum->unsigned_integer);
  if (datum->kind == HLOW_KIND_BOOL) return PyBool_FromLong(datum->integer != 0);
  if (datum->kind == HLOW_KIND_FLOAT) return PyFloat_FromDouble(datum->real);
  return wrap_string(datum->kind == HLOW_KIND_STRING ? datum->string : NULL);
}

PyObject *wrap_result(hlow_result *result) {
  const hlow_datum *datum = hlow_result_datum(result);
  if (datum->kind != HLOW_KIND_TENSOR) {
    PyObject *scalar = wrap_scalar(datum);
    hlow_result_free(result);
    return scalar;
  }
  PyObject *memory = handle_new(memory_type, result, release_result);
  if (!memory) return NULL;
  return Py_BuildValue("(NiN)", memory, datum->tensor.dtype, wrap_shape(&datum->tensor));
}
