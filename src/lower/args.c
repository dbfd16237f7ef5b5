// Reads a call's arguments, and makes arguments for other calls.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "lower/lowering.h"

static const Arg none = {ARG_NONE};

static int position(const Call *c, const char *name) {
  if (isdigit((unsigned char)*name)) return *name - '0' < c->args.count ? *name - '0' : -1;
  for (int i = 0; i < c->parameters.count; i++)
    if (!strcmp(c->parameters.at[i].name, name)) return i;
  return -1;
}

const Arg *arg_named(Call *c, const char *name) {
  int i = position(c, name);
  return i < 0 ? &none : &c->args.at[i];
}

bool arg_given(Call *c, const char *name) { return arg_named(c, name)->kind != ARG_NONE; }

Args arg_list(Call *c, const char *name) {
  const Arg *arg = arg_named(c, name);
  return arg->kind == ARG_LIST ? arg->list : (Args){(Arg *)arg, arg->kind != ARG_NONE};
}

static Value wrong_kind(Call *c, const Arg *arg, const char *expected) {
  bool is_own = arg >= c->args.at && arg < c->args.at + c->parameters.count;
  return is_own ? invalid(c, "'%s' must be %s", c->parameters.at[arg - c->args.at].name, expected)
                : invalid(c, "an argument must be %s", expected);
}

// ---- Tensors

Tensor *to_alias(Call *c, const Arg *arg) {
  if (arg->kind == ARG_TENSOR) return arg->tensor;
  if (arg->kind != ARG_NUMBER) return tensor_dense(wrong_kind(c, arg, "a tensor"));
  return tensor_dense(cast(arg->number, result_type(c, arg, 1)));
}

Value to_tensor(Call *c, const Arg *arg) {
  return arg->kind == ARG_NONE ? ir_absent(c->b) : tensor_read(to_alias(c, arg));
}

Tensor *arg_alias(Call *c, const char *name) { return to_alias(c, arg_named(c, name)); }

static Value tensor_at(Call *c, int i, const Arg *arg) {
  return i >= 0 && i < 64 && c->promoted >> i & 1 ? promoted_operand(c, i, arg) : to_tensor(c, arg);
}

Value arg_tensor(Call *c, const char *name) {
  return tensor_at(c, position(c, name), arg_named(c, name));
}

Values arg_tensors(Call *c, const char *name) {
  Args list = arg_list(c, name);
  Values values = {0};
  for (int i = 0; i < list.count; i++)
    VEC_PUSH(c->b->arena, values, tensor_at(c, position(c, name), &list.at[i]));
  return values;
}

// ---- Numbers

Value to_number(Call *c, const Arg *arg) {
  if (arg->kind == ARG_NUMBER) return arg->number;
  if (arg->kind != ARG_TENSOR || !size_is(shape_numel(tensor_shape(arg->tensor)), 1))
    return wrong_kind(c, arg, "a number");
  return as_number(ir_reshape(tensor_read(arg->tensor), (Shape){0})).number;
}

Value arg_number(Call *c, const char *name) {
  return arg_given(c, name) ? to_number(c, arg_named(c, name)) : ir_absent(c->b);
}

Value arg_scalar(Call *c, const char *name, Value like) {
  return cast(arg_number(c, name), ir_dtype(like));
}

typedef struct {
  double low, high;
} Bounds;

// The finite numbers like this one that PyTorch converts to the dtype.
static Bounds convertible(Value number, DType dtype) {
  if (dtype_in(dtype, INEXACT)) return (Bounds){-dtype_max(dtype), dtype_max(dtype)};
  if (dtype == HLOW_UINT64) return (Bounds){-nextafter(0x1p64, 0), nextafter(0x1p64, 0)};
  double low = (double)dtype_int_min(dtype), high = (double)dtype_int_max(dtype);
  // A negative integer may wrap into an unsigned type.
  return (Bounds){low == 0 && ir_dtype_in(number, EXACT) ? -high : low, high};
}

static bool overflows(Value number, DType dtype) {
  double real;
  if (dtype == HLOW_BOOL || !ir_is(number, IR_CONSTANT)) return false;
  if (ir_dtype(number) == HLOW_UINT64 && dtype_in(dtype, INTEGERS)) return dtype != HLOW_UINT64;
  if (!ir_as_splat(number, &real)) return !dtype_in(dtype, COMPLEXES);
  Bounds bounds = convertible(number, dtype);
  return isfinite(real) ? real < bounds.low || real > bounds.high : !dtype_in(dtype, INEXACT);
}

// The opposite, for a real number that comes at run time.
static Value fits(Value number, DType dtype) {
  Bounds bounds = convertible(number, dtype);
  Value real = ir_convert(number, HLOW_FLOAT64);
  Value within =
      ir_and(ir_ge(real, ir_like(real, bounds.low)), ir_le(real, ir_like(real, bounds.high)));
  return dtype_in(dtype, INEXACT) ? ir_or(within, ir_not(ir_is_finite(real))) : within;
}

#define OVERFLOW "'%s' cannot be converted to %s without overflow"

Value arg_element(Call *c, const char *name, DType dtype) {
  Value number = arg_number(c, name);
  if (arg_named(c, name)->kind != ARG_NUMBER) return cast(number, dtype);
  if (overflows(number, dtype)) return invalid(c, OVERFLOW, name, hlow_dtype_name(dtype));
  bool may_overflow = dtype != HLOW_BOOL && dtype != ir_dtype(number) &&
                      !ir_is(number, IR_CONSTANT) && !ir_dtype_in(number, COMPLEXES);
  if (may_overflow) check(c, fits(number, dtype), OVERFLOW, name, hlow_dtype_name(dtype));
  return cast(number, dtype);
}

Size to_size(Call *c, const Arg *arg) {
  Value number = to_number(c, arg);
  if (ir_dtype(number) == HLOW_UINT64) number = wrong_kind(c, arg, "less than 2^63");
  return size_from(c, ir_dtype_in(number, EXACT) ? number : wrong_kind(c, arg, "an integer"));
}

int64_t to_int(Call *c, const Arg *arg) { return constant_from(c, to_size(c, arg)); }

double to_float(Call *c, const Arg *arg) {
  Value number = to_number(c, arg);
  double value = 0;
  if (ir_as_splat(number, &value)) return value;
  if (ir_dtype_in(number, EXACT)) return (double)to_int(c, arg);
  if (ir_dtype_in(number, COMPLEXES)) number = wrong_kind(c, arg, "a real number");
  int64_t bits = constant_from(c, size_from(c, ir_bitcast(number, HLOW_INT64)));
  memcpy(&value, &bits, sizeof value);
  return value;
}

bool arg_bool(Call *c, const char *name) { return arg_given(c, name) && arg_float(c, name) != 0; }
int64_t arg_int(Call *c, const char *name) { return to_int(c, arg_named(c, name)); }
double arg_float(Call *c, const char *name) { return to_float(c, arg_named(c, name)); }
Size arg_size(Call *c, const char *name) { return to_size(c, arg_named(c, name)); }

Shape arg_shape(Call *c, const char *name) {
  Args list = arg_list(c, name);
  if (list.count >= SHAPE_CAPACITY) unsupported(c, "'%s' has too many items", name);
  Shape shape = {0};
  for (int i = 0; i < list.count && !failed(c); i++) shape_push(&shape, to_size(c, &list.at[i]));
  return shape;
}

Shape arg_spatial(Call *c, const char *name, int count) {
  Shape sizes = arg_shape(c, name);
  if (sizes.rank > 1 && sizes.rank != count)
    invalid(c, "'%s' needs 1 or %d items, but has %d", name, count, sizes.rank);
  if (sizes.rank == 0) return sizes;
  while (sizes.rank < count) shape_push(&sizes, sizes.dims[0]);
  return shape_range(sizes, 0, count);
}

// ---- Dimensions

int wrap_dim(Call *c, int64_t dim, int rank) {
  int count = rank > 0 ? rank : 1;
  if (dim >= -count && dim < count) return (int)(dim < 0 ? dim + count : dim);
  invalid(c, "dimension %jd is out of range: it must lie in [%d, %d]", (intmax_t)dim, -count,
          count - 1);
  return 0;
}

int arg_dim(Call *c, const char *name, int rank) { return wrap_dim(c, arg_int(c, name), rank); }

Axes arg_dims(Call *c, const char *name, int rank) {
  Args list = arg_list(c, name);
  Axes dims = {0};
  for (int i = 0; i < list.count; i++) {
    int dim = wrap_dim(c, to_int(c, &list.at[i]), rank);
    if (axes_has(dims, dim))
      invalid(c, "dimension %d appears twice in '%s'", dim, name);
    else
      axes_push(&dims, dim);
  }
  return rank ? dims : (Axes){0};
}

Axes arg_dims_or_all(Call *c, const char *name, int rank) {
  Axes dims = arg_dims(c, name, rank);
  return dims.count ? dims : axes_range(0, rank);
}

// ---- Words

DType arg_dtype(Call *c, const char *name, DType otherwise) {
  const Arg *arg = arg_named(c, name);
  if (arg->kind == ARG_DTYPE && hlow_dtype_name(arg->dtype)) return arg->dtype;
  if (arg->kind != ARG_NONE) wrong_kind(c, arg, "a dtype that hlow knows");
  return otherwise;
}

const char *arg_string(Call *c, const char *name) {
  const Arg *arg = arg_named(c, name);
  if (arg->kind != ARG_STRING && arg->kind != ARG_NONE) wrong_kind(c, arg, "a string");
  return arg->kind == ARG_STRING ? arg->string : "";
}

int arg_choice(Call *c, const char *name, const char *choices) {
  const char *given = arg_string(c, name), *at = choices;
  for (int i = 0; *at; i++) {
    size_t length = strcspn(at, " ");
    if (length == strlen(given) && !strncmp(at, given, length)) return i;
    at += length + (at[length] == ' ');
  }
  invalid(c, "'%s' is '%s', but must be one of: %s", name, given, choices);
  return 0;
}

// ---- Making arguments

Arg as_alias(Tensor *t) { return (Arg){ARG_TENSOR, .tensor = t}; }
Arg as_tensor(Value x) { return ir_present(x) ? as_alias(tensor_dense(x)) : none; }
Arg as_bool(Call *c, bool value) { return as_number(ir_int(c->b, HLOW_BOOL, value)); }
Arg as_int(Call *c, int64_t value) { return as_size(c, size_of(value)); }
Arg as_float(Call *c, double value) { return as_number(ir_scalar(c->b, HLOW_FLOAT64, value)); }
Arg as_size(Call *c, Size size) { return as_number(ir_size(c->b, HLOW_INT64, size)); }
Arg as_string(const char *string) { return (Arg){ARG_STRING, .string = string}; }
Arg as_dtype(DType dtype) { return (Arg){ARG_DTYPE, .dtype = dtype}; }

Arg as_number(Value scalar) {
  // As in c10::Scalar, an integer is unsigned only if it has to be.
  int64_t bits;
  if (ir_dtype(scalar) == HLOW_UINT64 && ir_as_int_splat(scalar, &bits) && bits < 0)
    return (Arg){ARG_NUMBER, .number = scalar};
  DType dtype = ir_dtype_in(scalar, COMPLEXES)  ? HLOW_COMPLEX128
                : ir_dtype_in(scalar, FLOATS)   ? HLOW_FLOAT64
                : ir_dtype_in(scalar, INTEGERS) ? HLOW_INT64
                                                : HLOW_BOOL;
  return (Arg){ARG_NUMBER, .number = ir_convert(scalar, dtype)};
}

Arg as_list(Call *c, const Arg *items, int count) {
  return (Arg){ARG_LIST, .list = {COPY_ARRAY(c->b->arena, Arg, items, count), count, count}};
}

Arg as_shape(Call *c, Shape sizes) {
  Arg items[SHAPE_CAPACITY];
  for (int i = 0; i < sizes.rank; i++) items[i] = as_size(c, sizes.dims[i]);
  return as_list(c, items, sizes.rank);
}

Arg as_axes(Call *c, Axes dims) {
  Shape sizes = {0};
  for (int i = 0; i < dims.count; i++) shape_push(&sizes, size_of(dims.at[i]));
  return as_shape(c, sizes);
}
