// Copies, and changes of dtype or layout. There is one device, so moving between devices does
// nothing.
#include <string.h>

#include "lower/rule.h"
#include "size/layout.h"

static DType target_dtype(Call *c) {
  return arg_given(c, "other") ? tensor_dtype(arg_alias(c, "other"))
                               : arg_dtype(c, "dtype", tensor_dtype(arg_alias(c, "self")));
}

static Value to_copy(Call *c) {
  return result_like(c, cast(arg_tensor(c, "self"), target_dtype(c)), arg_alias(c, "self"));
}

static bool has_format(const Tensor *t, const char *format) {
  if (!*format || !strcmp(format, "preserve_format")) return true;
  int rank = tensor_rank(t);
  bool row_major = !strcmp(format, "contiguous_format");
  if (!row_major && rank != (strcmp(format, "channels_last") ? 5 : 4)) return false;
  return layout_matches(tensor_shape(t), tensor_strides(t),
                        row_major ? axes_range(0, rank) : layout_channels_last(rank));
}

// The tensor itself, if it already is what was asked for.
static Value to(Call *c) {
  Tensor *self = arg_alias(c, "self");
  const char *format = arg_string(c, "memory_format");
  if (arg_bool(c, "copy") || target_dtype(c) != tensor_dtype(self)) return to_copy(c);
  if (has_format(self, format))
    result_alias(c, self);
  else
    to_copy(c);
  if (*format && strcmp(format, "preserve_format") != 0 && !failed(c))
    aliased_by_layout(self, c->results.at[0].tensor);
  return no_result(c);
}

static Value copy(Call *c) {
  const Tensor *self = arg_alias(c, "self");
  Value source = cast(arg_tensor(c, "src"), tensor_dtype(self));
  return result_like(c, ir_broadcast(source, tensor_shape(self)), self);
}

const Op conversion_ops[] = {
    {"aten._to_copy.default aten.clone.default aten.lift_fresh_copy.default", to_copy},
    {"aten.to.dtype aten.to.dtype_layout aten.to.device aten.to.other aten.type_as.default "
     "aten.contiguous.default",
     to},
    {"aten.copy.default", copy},
    {0},
};
