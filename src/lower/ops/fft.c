// torch.fft: discrete Fourier transforms, their frequencies and their shifts.
#include "lower/ops/fft.h"

// ---- Transforms of values

// StableHLO transforms the last dimensions, and at most three.
static Value along(Value x, Axes dims, FftKind kind, Shape lengths) {
  Axes order = axes_join(axes_others(dims, ir_rank(x)), dims);
  return ir_transpose(ir_fft(ir_transpose(x, order), kind, lengths), axes_inverse(order));
}

// Over the first `count` of `dims`.
static Value along_each(Value x, Axes dims, int count, FftKind kind) {
  for (int i = 0; i < count; i += 3) {
    Axes some = {0};
    for (int k = i; k < count && k < i + 3; k++) axes_push(&some, dims.at[k]);
    x = along(x, some, kind, shape_pick(ir_shape(x), some));
  }
  return x;
}

// StableHLO's backward transforms have already divided by n.
static Value scaled(Value y, Shape signal, Axes dims, bool forward, FftScale scale) {
  int roots = (int)scale - (forward ? BY_ONE : BY_N);
  if (!roots) return y;
  Value n = ir_size(y.b, dtype_real(ir_dtype(y)), shape_numel(shape_pick(signal, dims)));
  Value factor = roots % 2 ? ir_sqrt(n) : n;
  return ir_mul(y, ir_convert(roots > 0 ? ir_reciprocal(factor) : factor, ir_dtype(y)));
}

static Value as_complex(Value x) { return ir_convert(x, dtype_complex(ir_dtype(x))); }

Value fft_complex(Value x, Axes dims, bool forward, FftScale scale) {
  Value y = along_each(as_complex(x), dims, dims.count, forward ? FFT_FORWARD : FFT_INVERSE);
  return scaled(y, ir_shape(x), dims, forward, scale);
}

Value fft_from_real(Value x, Axes dims, FftScale scale) {
  int last = dims.at[dims.count - 1];
  Value half = along(x, AXES(last), FFT_REAL, SHAPE(ir_dim(x, last)));
  return scaled(along_each(half, dims, dims.count - 1, FFT_FORWARD), ir_shape(x), dims, true,
                scale);
}

// Crops the end of a dimension, or pads it with zeros.
static Value resized(Value x, int dim, Size length) {
  return ir_pad_dim(x, ir_like(x, 0), dim, size_of(0), size_sub(length, ir_dim(x, dim)));
}

Value fft_to_real(Value x, Axes dims, Size length, FftScale scale) {
  int last = dims.at[dims.count - 1];
  Value half = resized(as_complex(x), last, size_add(size_div(length, 2), 1));
  Value y = along(along_each(half, dims, dims.count - 1, FFT_INVERSE), AXES(last), FFT_REAL_INVERSE,
                  SHAPE(length));
  return scaled(y, ir_shape(y), dims, false, scale);
}

// ---- The operators

// Rows combine these. With neither FROM_REAL nor TO_REAL, both sides are complex.
enum { FORWARD = 0, BACKWARD = 1, FROM_REAL = 2, TO_REAL = 4 };

static Value signal(Call *c, Axes dims) {
  Value x = arg_tensor(c, "self");
  int kind = c->op->variant;
  if (ir_dtype_in(x, EXACT)) x = cast(x, default_dtype(c));
  if (dtype_widened(ir_dtype(x)) != ir_dtype(x))
    return invalid(c, "PyTorch does not transform %s; convert it to float32", ir_type_text(x));
  if (kind & FROM_REAL && !ir_dtype_in(x, FLOATS))
    return invalid(c, "this transform needs a real input, not %s", ir_type_text(x));
  if (kind & (FROM_REAL | TO_REAL) && !dims.count)
    return invalid(c, "this transform needs at least one dimension");
  return x;
}

static void require_points(Call *c, Size length) {
  REQUIRE_LE(c, 1, length, "a transform needs at least one point along each dimension");
}

// `count` is how many lengths were given, or -1.
static Axes transformed_dims(Call *c, int rank, int count) {
  Axes dims = arg_dims(c, "dim", rank);
  if (!arg_given(c, "dim")) dims = axes_range(count >= 0 && count <= rank ? rank - count : 0, rank);
  if (!rank && arg_list(c, "dim").count) invalid(c, "a 0-d tensor has no dimension to transform");
  if (count >= 0 && count != dims.count) invalid(c, "each length needs one dimension");
  return dims;
}

static FftScale named_scale(Call *c, bool forward) {
  FftScale scale = arg_given(c, "norm") ? arg_choice(c, "norm", "backward ortho forward") : BY_ONE;
  return forward ? scale : BY_N - scale;
}

// A transform in the other direction is the conjugate of the transform of the conjugate.
static Value fft(Call *c) {
  int kind = c->op->variant;
  bool forward = !(kind & BACKWARD), several = arg_given(c, "s");
  Shape lengths = arg_shape(c, several ? "s" : "n");
  Axes dims = transformed_dims(c, tensor_rank(arg_alias(c, "self")),
                               several || lengths.rank ? lengths.rank : -1);
  Value x = signal(c, dims);
  Size length = size_of(0);
  for (int i = 0; i < dims.count; i++) {
    bool is_half = kind & TO_REAL && i == dims.count - 1;
    Size present = ir_dim(x, dims.at[i]);
    length = is_half ? size_mul(size_sub(present, 1), 2) : present;
    if (i < lengths.rank && !(several && size_is(lengths.dims[i], -1))) length = lengths.dims[i];
    require_points(c, length);
    if (!is_half) x = resized(x, dims.at[i], length);
  }
  FftScale scale = named_scale(c, forward);
  if (failed(c)) return x;
  if (kind & TO_REAL) return fft_to_real(forward ? ir_conj(x) : x, dims, length, scale);
  if (!(kind & FROM_REAL)) return fft_complex(x, dims, forward, scale);
  Value y = fft_from_real(x, dims, scale);
  return forward ? y : ir_conj(y);
}

// What run_decompositions() leaves. The prims do not scale.
static Value primitive_fft(Call *c) {
  Axes dims = transformed_dims(c, tensor_rank(arg_alias(c, "self")), -1);
  Value x = signal(c, dims);
  int64_t scale = arg_given(c, "normalization") ? arg_int(c, "normalization") : BY_ONE;
  if (scale < BY_ONE || scale > BY_N) invalid(c, "'normalization' must be 0, 1 or 2");
  for (int i = 0; i < dims.count; i++) require_points(c, ir_dim(x, dims.at[i]));
  if (c->op->variant & TO_REAL) require_points(c, arg_size(c, "last_dim_size"));
  if (failed(c)) return x;
  if (c->op->variant & TO_REAL) return fft_to_real(x, dims, arg_size(c, "last_dim_size"), scale);
  if (arg_bool(c, "onesided")) return fft_from_real(x, dims, scale);
  return fft_complex(x, dims, c->op->variant & FROM_REAL || arg_bool(c, "forward"), scale);
}

// Rotates each dimension so that frequency zero moves to its middle, or back.
static Value fftshift(Call *c) {
  Value x = arg_tensor(c, "self");
  Args dims = arg_given(c, "dim") ? arg_list(c, "dim") : as_axes(c, axes_range(0, ir_rank(x))).list;
  if (!dims.count || !ir_rank(x)) return invalid(c, "there is no dimension to shift");
  for (int i = 0; i < dims.count; i++) {
    int dim = wrap_dim(c, to_int(c, &dims.at[i]), ir_rank(x));
    Size n = ir_dim(x, dim), cut = size_div(size_add(n, c->op->variant == FORWARD), 2);
    x = ir_concat(
        VALUES(ir_narrow(x, dim, cut, size_sub(n, cut)), ir_narrow(x, dim, size_of(0), cut)), dim);
  }
  return x;
}

// [0, 1, ..., -2, -1] / (n d), or for a real signal only 0 to n / 2.
static Value fftfreq(Call *c) {
  Size n = arg_size(c, "n");
  DType dtype = arg_dtype(c, "dtype", default_dtype(c));
  if (!dtype_in(dtype, FLOATS)) return invalid(c, "frequencies must be of a real float dtype");
  if (!REQUIRE_LE(c, 0, n, "'n' must not be negative")) return no_result(c);
  bool half = c->op->variant == FROM_REAL;
  Value k = ir_range(c->b, HLOW_INT64, half ? size_add(size_div(n, 2), 1) : n);
  Value count = ir_size(c->b, HLOW_INT64, n);
  if (!half) k = ir_select(ir_lt(ir_add(k, k), count), k, ir_sub(k, count));
  Value span = ir_mul(cast(count, HLOW_FLOAT64), cast(arg_number(c, "d"), HLOW_FLOAT64));
  Value cycles = widen(cast(k, dtype));
  return cast(ir_mul(cycles, cast(ir_reciprocal(span), ir_dtype(cycles))), dtype);
}

// The forms for one, two and any number of dimensions.
#define FORMS(name) \
  "aten.fft_" name ".default aten.fft_" name "2.default aten.fft_" name "n.default"

const Op fft_ops[] = {
    {FORMS("fft"), fft, .variant = FORWARD},
    {FORMS("ifft"), fft, .variant = BACKWARD},
    {FORMS("rfft"), fft, .variant = FORWARD | FROM_REAL},
    {FORMS("irfft"), fft, .variant = BACKWARD | TO_REAL},
    {FORMS("hfft"), fft, .variant = FORWARD | TO_REAL},
    {FORMS("ihfft"), fft, .variant = BACKWARD | FROM_REAL},
    {"aten._fft_c2c.default prims.fft_c2c.default", primitive_fft, .accepts = COMPLEXES},
    {"aten._fft_r2c.default prims.fft_r2c.default", primitive_fft, .accepts = FLOATS,
     .variant = FROM_REAL},
    {"aten._fft_c2r.default prims.fft_c2r.default", primitive_fft, .accepts = COMPLEXES,
     .variant = TO_REAL},
    {"aten.fft_fftshift.default", fftshift, .variant = FORWARD},
    {"aten.fft_ifftshift.default", fftshift, .variant = BACKWARD},
    {"aten.fft_fftfreq.default", fftfreq},
    {"aten.fft_rfftfreq.default", fftfreq, .variant = FROM_REAL},
    {0},
};
