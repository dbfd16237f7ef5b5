// Copies, and changes of dtype or layout. There is one device, so moving between devices does
// nothing.
#include <string.h>

#include "lower/rule.h"
#include "size/layout.h"

static DType target_dtype(Call *c) {
  if (c->op->variant) return c->op->variant;
  return arg_given(c, "other") ? tensor_dtype(arg_alias(c, "other"))
                               : arg_dtype(c, "dtype", c->dtype);
}

static Value to_copy(Call *c) {
  return result_like(c, cast(arg_tensor(c, "0"), target_dtype(c)), arg_alias(c, "0"));
}

// The tensor itself if it already is what was asked for, and otherwise a copy.
static Value kept_if(Call *c, bool has_format) {
  Tensor *self = arg_alias(c, "self");
  if (has_format)
    result_alias(c, self);
  else
    to_copy(c);
  if (!failed(c)) aliased_by_layout(self, c->results.at[0].tensor);
  return no_result(c);
}

enum { CONTIGUOUS, CHANNELS_LAST, CHANNELS_LAST_3D, PRESERVE };

static int format_arg(Call *c) {
  if (!arg_given(c, "memory_format")) return PRESERVE;
  return arg_choice(c, "memory_format",
                    "contiguous_format channels_last channels_last_3d preserve_format");
}

static Value contiguous(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int format = format_arg(c), rank = tensor_rank(t);
  bool is_plain = format == CONTIGUOUS || format == PRESERVE;
  Axes order = is_plain ? axes_range(0, rank) : layout_channels_last(rank);
  return kept_if(c, (is_plain || rank == format + 3) &&
                        layout_matches(tensor_shape(t), tensor_strides(t), order));
}

// To this operator, whatever does not look channels-last is contiguous.
static Value to(Call *c) {
  Tensor *t = arg_alias(c, "self");
  if (arg_bool(c, "copy") || target_dtype(c) != tensor_dtype(t)) return to_copy(c);
  if (format_arg(c) == PRESERVE) return result_alias(c, t);
  bool channels_last = layout_suggests_channels_last(tensor_shape(t), tensor_strides(t));
  return kept_if(c, format_arg(c) == (channels_last ? tensor_rank(t) - 3 : CONTIGUOUS));
}

static Value copy(Call *c) {
  const Tensor *self = arg_alias(c, "self");
  Value source = cast(arg_tensor(c, "src"), tensor_dtype(self));
  return result_like(c, ir_broadcast(source, tensor_shape(self)), self);
}

static Value copy_strided(Call *c) {
  return result_strided(c, arg_tensor(c, "a"), arg_shape(c, "stride"));
}

static Value copy_to(Call *c) {
  Tensor *t = arg_alias(c, "a");
  write_tensor(c, t, ir_reshape(arg_tensor(c, "b"), tensor_shape(t)));
  return result_alias(c, t);
}

const Op conversion_ops[] = {
    {"aten._to_copy.default aten.clone.default aten._lazy_clone.default "
     "aten.lift_fresh_copy.default aten._pin_memory.default prims.clone.default "
     "prims.convert_element_type.default prims.device_put.default",
     to_copy},
    {"aten.to.dtype aten.to.dtype_layout aten.to.device aten.to.other aten.type_as.default "
     "aten.pin_memory.default",
     to},
    {"aten._cast_Byte.default", to, .variant = HLOW_UINT8},
    {"aten._cast_Char.default", to, .variant = HLOW_INT8},
    {"aten._cast_Short.default", to, .variant = HLOW_INT16},
    {"aten._cast_Int.default", to, .variant = HLOW_INT32},
    {"aten._cast_Long.default", to, .variant = HLOW_INT64},
    {"aten._cast_Half.default", to, .variant = HLOW_FLOAT16},
    {"aten._cast_Float.default", to, .variant = HLOW_FLOAT32},
    {"aten._cast_Double.default", to, .variant = HLOW_FLOAT64},
    {"aten.contiguous.default", contiguous},
    {"aten.copy.default", copy},
    {"prims.copy_strided.default", copy_strided},
    {"prims.copy_to.default", copy_to},
    {0},
};
