// Operators that see a tensor's storage, and not only its elements.
#include "lower/rule.h"

static Value as_strided(Call *c) {
  Tensor *t = arg_alias(c, "0");
  depend_on_layout(c, t);
  Size offset = arg_given(c, "storage_offset") ? arg_size(c, "storage_offset") : t->offset;
  return result_alias(c, view_as_strided(t, arg_shape(c, "size"), arg_shape(c, "stride"), offset));
}

const Op storage_ops[] = {
    {"aten.as_strided.default prims.as_strided.default", as_strided},
    {0},
};
