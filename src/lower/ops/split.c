// Cutting a tensor into several views.
#include "lower/rule.h"

static int cut_dim(Call *c, const Tensor *t) {
  if (!tensor_rank(t)) invalid(c, "a tensor with no dimensions cannot be split");
  return arg_dim(c, "dim", tensor_rank(t));
}

// `count` parts of one size, of which the last may fall short.
static Value even_parts(Call *c, Tensor *t, int dim, Size size, int64_t count) {
  for (int64_t i = 0; i < count && !failed(c); i++) {
    Size start = size_mul(size, i),
         limit = i + 1 < count ? size_add(start, size) : tensor_dim(t, dim);
    result_alias(c, view_slice(t, dim, start, limit, size_of(1)));
  }
  return no_result(c);
}

static Value split(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  Size size = arg_size(c, "split_size"), n = tensor_dim(t, dim);
  REQUIRE_LE(c, size_min(n, 1), size, "the size of a part must be positive");
  return even_parts(c, t, dim, size, constant_from(c, size_max(size_ceil_div(n, size), 1)));
}

static Value chunk(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  int64_t chunks = arg_int(c, "chunks");
  if (chunks < 1) return invalid(c, "the number of chunks must be positive");
  Size n = tensor_dim(t, dim), size = size_ceil_div(n, chunks);
  return even_parts(c, t, dim, size,
                    size_is(n, 0) ? chunks : constant_from(c, size_ceil_div(n, size)));
}

static Value split_with_sizes(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  Args sizes = arg_list(c, "1");
  Size start = size_of(0);
  for (int i = 0; i < sizes.count; i++) {
    Size size = to_size(c, &sizes.at[i]);
    result_alias(c, view_narrow(t, dim, start, size));
    start = size_add(start, size);
  }
  REQUIRE_EQ(c, start, tensor_dim(t, dim), "the parts' sizes must add up to that of dimension %d",
             dim);
  return no_result(c);
}

static Value unbind(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  for (int64_t i = 0, n = constant_from(c, tensor_dim(t, dim)); i < n && !failed(c); i++)
    result_alias(c, view_select(t, dim, size_of(i)));
  return no_result(c);
}

const Op split_ops[] = {
    {"aten.split.Tensor aten.unsafe_split.Tensor", split},
    {"aten.chunk.default aten.unsafe_chunk.default", chunk},
    {"aten.split_with_sizes.default aten.unsafe_split_with_sizes.default aten.split.sizes",
     split_with_sizes},
    {"aten.unbind.int", unbind},
    {0},
};
