// Operators that see a tensor's storage, and not only its elements.
#include <string.h>

#include "lower/rule.h"
#include "size/layout.h"

static Tensor *strided(Call *c, Tensor *t) {
  depend_on_layout(c, t);
  Size offset = arg_given(c, "storage_offset") ? arg_size(c, "storage_offset") : t->offset;
  return view_as_strided(t, arg_shape(c, "size"), arg_shape(c, "stride"), offset);
}

static Value as_strided(Call *c) { return result_alias(c, strided(c, arg_alias(c, "0"))); }

static Value as_strided_scatter(Call *c) {
  Tensor *copy = tensor_fork(arg_alias(c, "self"));
  if (layout_may_overlap(tensor_shape(copy), tensor_strides(copy)))
    return unsupported(c, "the elements of 'self' may share memory; clone it first");
  write_tensor(c, strided(c, copy), arg_tensor(c, "src"));
  return result_alias(c, copy);
}

// The same memory from the same first element on, in a new shape. What is added holds zeros.
static Value resized(Call *c, Tensor *t) {
  Shape shape = arg_given(c, "size") ? arg_shape(c, "size") : tensor_shape(arg_alias(c, "1"));
  if (!arg_given(c, "memory_format") && shape_eq(shape, tensor_shape(t)) == YES)
    return result_alias(c, t);
  bool channels_last = !strncmp(arg_string(c, "memory_format"), "channels_last", 13);
  if (arg_given(c, "the_template") && !strcmp(arg_string(c, "memory_format"), "preserve_format"))
    channels_last = layout_suggests_channels_last(shape, tensor_strides(arg_alias(c, "1")));
  if (channels_last && shape.rank < 4) return invalid(c, "channels-last needs 4 or 5 dimensions");
  Axes order = channels_last ? layout_channels_last(shape.rank) : axes_range(0, shape.rank);
  depend_on_layout(c, t);
  tensor_reserve(t, size_add(t->offset, shape_numel(shape)));
  return result_alias(c, view_as_strided(t, shape, layout_strides(shape, order), t->offset));
}

static Value resize_in_place(Call *c) { return resized(c, arg_alias(c, "self")); }

static Value resize(Call *c) {
  Args copy = apply(c, "aten.clone.default", c->args.at, 1);
  return failed(c) ? no_result(c) : resized(c, copy.at[0].tensor);
}

static Value set(Call *c) {
  if (!arg_given(c, "source")) return ir_full(c->b, c->dtype, SHAPE(size_of(0)), 0);
  Tensor *source = arg_alias(c, "source");
  if (tensor_dtype(source) != c->dtype) return invalid(c, "the source must have the same dtype");
  return result_alias(c, view_permute(source, axes_range(0, tensor_rank(source))));
}

const Op storage_ops[] = {
    {"aten.as_strided.default prims.as_strided.default", as_strided},
    {"aten.as_strided_scatter.default prims.as_strided_scatter.default", as_strided_scatter},
    {"aten.resize_.default aten.resize_as_.default", resize_in_place},
    {"aten.resize.default aten.resize_as.default", resize},
    {"aten.set.default aten.set.source_Tensor", set},
    {0},
};
