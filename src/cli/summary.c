// One result, summarised for a person:
//
//   out_0: float32[1, 1000]  min -3.21, mean 0.00412, max 5.9
//     [0.125, -1.5, 2.25, 0.5, 1, 0.75, -0.25, 3, ...]
#include <inttypes.h>
#include <math.h>

#include "cli/cli.h"

enum { SHOWN = 10, CHUNK = 2048 };

// Converts `count` elements of a dense tensor, from `first` on.
static void load(const hlow_tensor *t, int64_t first, int64_t count, hlow_dtype dtype, void *out) {
  hlow_tensor from = {t->dtype, 1, &count, NULL,
                      (char *)t->data + first * hlow_dtype_size(t->dtype)};
  must(hlow_tensor_convert(&(hlow_tensor){dtype, 1, &count, NULL, out}, &from, NULL));
}

static void print_element(const hlow_tensor *t, int64_t index) {
  int64_t integer;
  double parts[2];
  load(t, index, 1, HLOW_INT64, &integer);
  load(t, index, 1, HLOW_COMPLEX128, parts);
  if (t->dtype == HLOW_BOOL)
    printf("%s", integer ? "True" : "False");
  else if (t->dtype == HLOW_UINT64)
    printf("%" PRIu64, (uint64_t)integer);
  else if (is_integral(t->dtype))
    printf("%" PRId64, integer);
  else if (is_complex(t->dtype))
    printf("%g%+gj", parts[0], parts[1]);
  else
    printf("%g", parts[0]);
}

// NaNs are counted apart, so that one does not hide the rest.
static void print_statistics(const hlow_tensor *t, int64_t count) {
  double chunk[CHUNK], min = INFINITY, max = -INFINITY, sum = 0;
  int64_t nans = 0, min_at = 0, max_at = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    int64_t size = count - first < CHUNK ? count - first : CHUNK;
    load(t, first, size, HLOW_FLOAT64, chunk);
    for (int64_t i = 0; i < size; i++) {
      nans += isnan(chunk[i]) != 0;
      sum += isnan(chunk[i]) ? 0 : chunk[i];
      if (chunk[i] <= min) min = chunk[i], min_at = first + i;
      if (chunk[i] >= max) max = chunk[i], max_at = first + i;
    }
  }
  if (nans == count) {
    printf("  all NaN");
    return;
  }
  printf("  min ");
  print_element(t, min_at);
  printf(", mean %g, max ", sum / (double)(count - nans));
  print_element(t, max_at);
  if (nans) printf(", %" PRId64 " NaN", nans);
}

static void print_tensor(const hlow_tensor *t) {
  printf("%s[", hlow_dtype_name(t->dtype));
  for (int d = 0; d < t->rank; d++) printf("%s%" PRId64, d ? ", " : "", t->shape[d]);
  printf("]");
  int64_t count = element_count(t);
  if (count == 1) {
    printf("  ");
    print_element(t, 0);
  }
  if (count < 2) return;
  if (!is_complex(t->dtype)) print_statistics(t, count);
  for (int64_t i = 0; i < count && i < SHOWN; i++) {
    printf(i ? ", " : "\n  [");
    print_element(t, i);
  }
  printf(count > SHOWN ? ", ...]" : "]");
}

void print_summary(const char *name, const hlow_datum *datum) {
  print("%s: ", name);
  if (datum->kind == HLOW_KIND_TENSOR) print_tensor(&datum->tensor);
  if (datum->kind == HLOW_KIND_NONE) printf("None");
  if (datum->kind == HLOW_KIND_INT) printf("%" PRId64, datum->integer);
  if (datum->kind == HLOW_KIND_UINT) printf("%" PRIu64, datum->unsigned_integer);
  if (datum->kind == HLOW_KIND_FLOAT) printf("%g", datum->real);
  if (datum->kind == HLOW_KIND_BOOL) printf("%s", datum->integer ? "True" : "False");
  if (datum->kind == HLOW_KIND_STRING) print("\"%s\"", datum->string);
  printf("\n");
}
