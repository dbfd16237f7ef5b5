// Mends what XLA's CUDA compiler lacks or gets wrong.
#include "target/cuda/cuda.h"

// ---- Convolutions, which cuDNN has only for real floats

static Value complex_convolution(Value x) {
  Convolution spec = ir_convolution_of(x);
  Value a = ir_real(ir_operand(x, 0)), b = ir_imag(ir_operand(x, 0));
  Value c = ir_real(ir_operand(x, 1)), d = ir_imag(ir_operand(x, 1));
  return ir_complex(ir_sub(ir_convolution(a, c, spec), ir_convolution(b, d, spec)),
                    ir_add(ir_convolution(a, d, spec), ir_convolution(b, c, spec)));
}

// Dimension `dim` of the input becomes two: the output's positions, and last of all the taps.
static Value windows_along(Value input, int dim, Size count, Size taps, Size stride,
                           Size dilation) {
  Builder *b = input.b;
  DType dtype = ir_position_dtype(ir_dim(input, dim));
  Shape shape = SHAPE(count, taps);
  Value index = ir_add(ir_mul(ir_iota(b, dtype, shape, 0), ir_size(b, dtype, stride)),
                       ir_mul(ir_iota(b, dtype, shape, 1), ir_size(b, dtype, dilation)));
  return ir_move_dim(ir_take(input, dim, index), dim + 1, -1);
}

// A matrix product with each window of the input.
static Value integer_convolution(Value x) {
  Convolution spec = ir_convolution_of(x);
  Value input = ir_transpose(ir_operand(x, 0), spec.input_layout);
  Value kernel = ir_transpose(ir_operand(x, 1), spec.kernel_layout);
  Shape out = shape_pick(ir_shape(x), spec.output_layout), none = shape_filled(2, 0), gaps = none;
  int rank = out.rank;
  for (int d = 0; d < rank - 2; d++) shape_push(&gaps, size_sub(spec.input_dilations.dims[d], 1));
  input = ir_pad(input, ir_like(input, 0), shape_join(none, spec.low), shape_join(none, spec.high),
                 gaps);
  for (int d = 2; d < rank; d++)
    input = windows_along(input, d, out.dims[d], ir_dim(kernel, d), spec.strides.dims[d - 2],
                          spec.kernel_dilations.dims[d - 2]);
  Size groups = size_of(spec.groups), channels = ir_dim(kernel, 1);
  Size positions = shape_numel(shape_range(out, 2, rank)),
       taps = shape_numel(shape_range(ir_shape(kernel), 2, rank));
  input = ir_reshape(input, SHAPE(out.dims[0], groups, channels, positions, taps));
  kernel = ir_reshape(kernel, SHAPE(groups, size_div(out.dims[1], groups), channels, taps));
  Value y = ir_dot(kernel, input, (DotDims){AXES(0), AXES(1), AXES(2, 3), AXES(2, 4)});
  return ir_transpose(ir_reshape(ir_move_dim(y, 2, 0), out), axes_inverse(spec.output_layout));
}

// ---- Roots

// XLA's is an approximation, which can miss the root of a perfect square. A step of Newton's method
// finds it.
static Value refined_root(Value root) {
  Value step = ir_div(ir_sub(ir_operand(root, 0), ir_square(root)), ir_add(root, root));
  return ir_select(ir_is_finite(step), ir_add(root, step), root);
}

static Value legalize(Value x, void *context) {
  (void)context;
  if (ir_is(x, IR_SQRT) && ir_dtype(x) == HLOW_FLOAT32) return refined_root(x);
  if (!ir_is(x, IR_CONVOLUTION) || ir_dtype_in(x, FLOATS)) return x;
  return ir_dtype_in(x, COMPLEXES) ? complex_convolution(x) : integer_convolution(x);
}

void cuda_legalize(Module *module, bool flushes_denormals) {
  (void)flushes_denormals;
  ir_rewrite(module, legalize, NULL);
}

// ---- Quotients

// In float64 it is near enough to round correctly. LLVM would narrow a plain quotient again.
static Value exact_quotient(Value x, void *context) {
  (void)context;
  if (!ir_is(x, IR_DIV) || ir_dtype(x) != HLOW_FLOAT32) return x;
  Value inverse = ir_reciprocal(ir_convert(ir_operand(x, 1), HLOW_FLOAT64));
  return ir_convert(ir_mul(ir_convert(ir_operand(x, 0), HLOW_FLOAT64), inverse), HLOW_FLOAT32);
}

void cuda_legalize_with_division(Module *module, bool flushes_denormals) {
  ir_rewrite(module, exact_quotient, NULL);
  cuda_legalize(module, flushes_denormals);
}
