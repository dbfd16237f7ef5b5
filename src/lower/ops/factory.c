// Tensors made from sizes and numbers. Those that PyTorch leaves uninitialised hold zeros.
#include "lower/rule.h"
#include "size/layout.h"

// The dtype given, or that of `self`, or that of the number that fills the tensor.
static DType made_dtype(Call *c, const char *number) {
  if (arg_given(c, "dtype")) return arg_dtype(c, "dtype", HLOW_FLOAT32);
  if (arg_given(c, "self")) return tensor_dtype(arg_alias(c, "self"));
  return arg_given(c, number) ? result_type(c, arg_named(c, number), 1) : default_dtype(c);
}

// The fill is the row's variant, unless the operator takes one.
static Value filled(Call *c) {
  const char *name = arg_given(c, "value") ? "value" : "fill_value";
  DType dtype = made_dtype(c, name);
  Value fill =
      arg_given(c, name) ? arg_element(c, name, dtype) : ir_int(c->b, dtype, c->op->variant);
  const char *size = arg_given(c, "shape") ? "shape" : "size";
  const Tensor *model = arg_given(c, size) ? NULL : arg_alias(c, "0");
  return result_like(c, ir_broadcast(fill, model ? tensor_shape(model) : arg_shape(c, size)),
                     model);
}

static Value blank(Call *c, Shape shape, Shape strides) {
  if (strides.rank != shape.rank) return invalid(c, "each dimension needs one stride");
  return result_strided(c, ir_full(c->b, made_dtype(c, "dtype"), shape, 0), strides);
}

static Value empty_strided(Call *c) { return blank(c, arg_shape(c, "0"), arg_shape(c, "1")); }

static Value new_empty_strided(Call *c) {
  return blank(c, arg_shape(c, "size"), arg_shape(c, "stride"));
}

static Value empty_permuted(Call *c) {
  Shape shape = arg_shape(c, "0");
  Axes order = arg_dims(c, "physical_layout", shape.rank);
  if (order.count != shape.rank) return invalid(c, "the layout must name each dimension");
  return blank(c, shape, layout_strides(shape, order));
}

static Value scalar_tensor(Call *c) { return arg_element(c, "s", made_dtype(c, "dtype")); }

static Value shape_as_tensor(Call *c) {
  Shape shape = tensor_shape(arg_alias(c, "self"));
  Value sizes[SHAPE_CAPACITY];
  for (int d = 0; d < shape.rank; d++) sizes[d] = ir_size(c->b, HLOW_INT64, shape.dims[d]);
  return shape.rank ? ir_stack(sizes, shape.rank, 0) : ir_range(c->b, HLOW_INT64, size_of(0));
}

const Op factory_ops[] = {
    {"aten.full.default aten.full_like.default aten.new_full.default aten.fill.Scalar "
     "aten.fill.Tensor prims.full.default prims.full_like.default prims.fill.default",
     filled},
    {"aten.zeros.default aten.zeros_like.default aten.new_zeros.default aten.zero.default "
     "aten._efficientzerotensor.default aten.empty.memory_format aten.empty_like.default "
     "aten.new_empty.default prims.empty.default",
     filled, .variant = 0},
    {"aten.ones.default aten.ones_like.default aten.new_ones.default", filled, .variant = 1},
    {"aten.empty_strided.default prims.empty_strided.default", empty_strided},
    {"aten.new_empty_strided.default", new_empty_strided},
    {"aten.empty_permuted.default prims.empty_permuted.default", empty_permuted},
    {"aten.scalar_tensor.default prims.scalar_tensor.default", scalar_tensor},
    {"aten._shape_as_tensor.default", shape_as_tensor},
    {0},
};
