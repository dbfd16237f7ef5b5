// Turns what the user gave into the kind and dtype that an input has. Files cannot always say what
// is meant: .npz has no bfloat16, and holds a Python number as an array.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

enum { ALIGNMENT = 64 };  // Lets the program read a tensor in place.

bool is_integral(hlow_dtype dtype) { return dtype >= HLOW_BOOL && dtype <= HLOW_INT64; }
bool is_complex(hlow_dtype dtype) { return dtype == HLOW_COMPLEX64 || dtype == HLOW_COMPLEX128; }

int64_t element_count(const hlow_tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->rank; d++) count *= tensor->shape[d];
  return count;
}

bool parse_literal(const char *text, hlow_datum *out) {
  char *end;
  if (!strcasecmp(text, "none")) {
    *out = (hlow_datum){HLOW_KIND_NONE};
    return true;
  }
  if (!strcasecmp(text, "true") || !strcasecmp(text, "false")) {
    *out = (hlow_datum){HLOW_KIND_BOOL, .integer = !strcasecmp(text, "true")};
    return true;
  }
  errno = 0;
  *out = (hlow_datum){HLOW_KIND_INT, .integer = strtoll(text, &end, 10)};
  if (errno && *text != '-') {
    errno = 0;
    *out = (hlow_datum){HLOW_KIND_UINT, .unsigned_integer = strtoull(text, &end, 10)};
  }
  if (*end || errno) *out = (hlow_datum){HLOW_KIND_FLOAT, .real = strtod(text, &end)};
  return *text && !*end;
}

// A number as a tensor of rank 0 that points into it. Other kinds give no dtype.
static hlow_tensor view_of(hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_TENSOR) return datum->tensor;
  if (datum->kind == HLOW_KIND_FLOAT) return (hlow_tensor){HLOW_FLOAT64, .data = &datum->real};
  if (datum->kind == HLOW_KIND_INT) return (hlow_tensor){HLOW_INT64, .data = &datum->integer};
  if (datum->kind == HLOW_KIND_UINT) return (hlow_tensor){HLOW_UINT64, .data = &datum->integer};
  if (datum->kind == HLOW_KIND_BOOL) return (hlow_tensor){HLOW_BOOL, .data = &datum->integer};
  return (hlow_tensor){HLOW_NO_DTYPE};
}

static void *allocate_elements(Inputs *inputs, size_t index, int64_t count, hlow_dtype dtype) {
  size_t bytes = count * hlow_dtype_size(dtype);
  return inputs->copies[index] =
             checked(aligned_alloc(ALIGNMENT, bytes - bytes % ALIGNMENT + ALIGNMENT));
}

// It keeps the strides, on which a program's aliasing may depend.
void copy_input(Inputs *inputs, size_t index) {
  hlow_tensor *t = &inputs->data[index].tensor;
  if (inputs->data[index].kind != HLOW_KIND_TENSOR || !element_count(t)) return;
  int64_t span = t->strides ? 1 : element_count(t);
  for (int d = 0; t->strides && d < t->rank; d++) span += (t->shape[d] - 1) * t->strides[d];
  t->data = memcpy(allocate_elements(inputs, index, span, t->dtype), t->data,
                   span * hlow_dtype_size(t->dtype));
}

static bool has_shape(const hlow_tensor *t, const hlow_port *port) {
  for (int d = 0; t->rank == port->rank && d < t->rank; d++)
    if (port->shape[d] >= 0 && port->shape[d] != t->shape[d]) return false;
  return t->rank == port->rank;
}

static long double value_of(const hlow_datum *number) {
  if (number->kind == HLOW_KIND_UINT) return number->unsigned_integer;
  return number->kind == HLOW_KIND_FLOAT ? (long double)number->real : number->integer;
}

// The program would convert a tensor itself, but not one that it writes to.
static void conform_tensor(Inputs *inputs, size_t index, const hlow_port *port) {
  hlow_datum given = inputs->data[index];
  hlow_tensor from = view_of(&given), to = {port->dtype, from.rank, from.shape};
  bool typed = given.kind == HLOW_KIND_TENSOR, exact = true;
  if (!from.dtype || !has_shape(&from, port) || (typed && from.dtype == to.dtype)) return;
  to.data = allocate_elements(inputs, index, element_count(&from), to.dtype);
  hlow_status *status =
      typed ? hlow_tensor_convert_exactly(&to, &from) : hlow_tensor_convert(&to, &from, &exact);
  if (status) fail("input '%s': %s", port->name, hlow_status_message(status));
  // A number has no dtype of its own, so 0.1 may round as in torch.tensor(0.1).
  if (!exact && is_integral(to.dtype))
    fail("input '%s' must be %s, which cannot hold %.*Lg", port->name, hlow_dtype_name(to.dtype),
         given.kind == HLOW_KIND_FLOAT ? 15 : 20, value_of(&given));
  inputs->data[index] = (hlow_datum){HLOW_KIND_TENSOR, .tensor = to};
}

// What does not convert is left for the program to refuse.
static void conform_number(hlow_datum *datum, const hlow_port *port) {
  hlow_datum number = {port->kind, .integer = 0};
  hlow_tensor from = view_of(datum), to = view_of(&number);
  if (!from.dtype || !to.dtype || from.rank || (is_integral(to.dtype) && !is_integral(from.dtype)))
    return;
  // torch.as_tensor stores a Python float as float32, so that is all a file can say of a fixed one.
  if (port->fixed && port->kind == HLOW_KIND_FLOAT && from.dtype == HLOW_FLOAT32 &&
      *(float *)from.data == (float)port->sample->real) {
    *datum = *port->sample;
    return;
  }
  bool exact;
  must(hlow_tensor_convert(&to, &from, &exact));
  if (exact) *datum = number;
}

void conform_input(Inputs *inputs, size_t index, const hlow_port *port) {
  if (port->kind == HLOW_KIND_TENSOR)
    conform_tensor(inputs, index, port);
  else
    conform_number(&inputs->data[index], port);
}
