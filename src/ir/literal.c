// Writes constants and strings as MLIR reads them.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/tensor.h"
#include "ir/internal.h"

enum { LONGEST_LIST = 16 };

static void print_hex(Text *text, const unsigned char *bytes, size_t count, bool backwards) {
  char *out = text_extend(text, 2 * count);
  for (size_t i = 0; i < count; i++) {
    unsigned byte = bytes[backwards ? count - 1 - i : i];
    *out++ = "0123456789ABCDEF"[byte >> 4];
    *out++ = "0123456789ABCDEF"[byte & 15];
  }
}

// The shortest decimal that reads back exactly. MLIR has no words for infinity and NaN.
static void print_float(Text *text, DType dtype, const unsigned char *element) {
  double value = float_load(dtype, element);
  if (!isfinite(value)) {
    text_add(text, "0x");
    print_hex(text, element, hlow_dtype_size(dtype), true);
    return;
  }
  char digits[48], again[8];
  for (int precision = 1; precision <= 16; precision++) {
    snprintf(digits, sizeof digits, "%.*e", precision, value);
    float_store(dtype, strtod(digits, NULL), again);
    if (!memcmp(again, element, hlow_dtype_size(dtype))) break;
  }
  // The host program's locale chooses the decimal point.
  size_t whole = 1 + (digits[0] == '-');
  text_append(text, digits, whole);
  text_add(text, ".");
  text_add(text, digits + whole + strcspn(digits + whole, "0123456789"));
}

static void print_element(Text *text, DType dtype, const unsigned char *element) {
  if (dtype == HLOW_BOOL) {
    text_add(text, *element ? "true" : "false");
  } else if (dtype == HLOW_UINT64) {
    text_printf(text, "%ju", (uintmax_t)(uint64_t)int_load(dtype, element));
  } else if (dtype_in(dtype, INTEGERS)) {
    text_int(text, int_load(dtype, element));
  } else if (dtype_in(dtype, FLOATS)) {
    print_float(text, dtype, element);
  } else {
    text_add(text, "(");
    print_float(text, dtype_real(dtype), element);
    text_add(text, ", ");
    print_float(text, dtype_real(dtype), element + hlow_dtype_size(dtype) / 2);
    text_add(text, ")");
  }
}

// Returns where the next list's elements begin.
static const unsigned char *print_list(Text *text, const hlow_tensor *t, int dim,
                                       const unsigned char *at) {
  if (dim == t->rank) {
    print_element(text, t->dtype, at);
    return at + hlow_dtype_size(t->dtype);
  }
  text_add(text, "[");
  for (int64_t i = 0; i < t->shape[dim]; i++) {
    if (i) text_add(text, ", ");
    at = print_list(text, t, dim + 1, at);
  }
  text_add(text, "]");
  return at;
}

void ir_print_elements(Text *text, const hlow_tensor *t) {
  if (!host_numel(t)) return;
  // Releases of MLIR disagree on how bools are packed in hex.
  if (host_numel(t) <= LONGEST_LIST || t->dtype == HLOW_BOOL) {
    print_list(text, t, 0, t->data);
    return;
  }
  text_add(text, "\"0x");
  print_hex(text, t->data, host_dense_bytes(t), false);
  text_add(text, "\"");
}

void ir_print_string(Text *text, const char *string) {
  text_add(text, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
    if (*c >= ' ' && *c <= '~' && *c != '"' && *c != '\\') {
      *text_extend(text, 1) = (char)*c;
    } else {
      text_add(text, "\\");
      print_hex(text, c, 1, false);
    }
  }
  text_add(text, "\"");
}
