// Cutting a tensor into several views.
#include "lower/ops/part.h"
#include "lower/rule.h"

// Each part costs memory here, however little the archive spent on asking for it.
static int64_t part_count(Call *c, Size count) {
  enum { MOST_PARTS = 1 << 20 };
  if (size_le(count, MOST_PARTS) == NO) unsupported(c, "more than %d parts", MOST_PARTS);
  return constant_from(c, count);
}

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
  return even_parts(c, t, dim, size, part_count(c, size_max(size_ceil_div(n, size), 1)));
}

static Value chunk(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  int64_t chunks = arg_int(c, "chunks");
  if (chunks < 1) return invalid(c, "the number of chunks must be positive");
  Size n = tensor_dim(t, dim), size = size_ceil_div(n, chunks);
  Size count = size_is(n, 0) ? size_of(chunks) : size_ceil_div(n, size);
  if (!size_is_constant(count))
    REQUIRE_EQ(c, count, chunks, "a size that varies must fill all %jd chunks", (intmax_t)chunks);
  return even_parts(c, t, dim, size,
                    part_count(c, size_is_constant(count) ? count : size_of(chunks)));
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
  for (int64_t i = 0, n = part_count(c, tensor_dim(t, dim)); i < n && !failed(c); i++)
    result_alias(c, view_select(t, dim, size_of(i)));
  return no_result(c);
}

// The first n % count parts are one longer than the others.
static Value sections(Call *c, Tensor *t, int dim, Size asked) {
  REQUIRE_LE(c, 1, asked, "the number of sections must be positive");
  Size n = tensor_dim(t, dim), start = size_of(0);
  for (int64_t i = 0, count = part_count(c, asked); i < count && !failed(c); i++) {
    Size size = size_ceil_div(size_sub(n, i), count);
    result_alias(c, view_narrow(t, dim, start, size));
    start = size_add(start, size);
  }
  return no_result(c);
}

// t[:cuts[0]], t[cuts[0]:cuts[1]], ..., t[cuts[-1]:]
static Value between(Call *c, Tensor *t, int dim, Args cuts) {
  Size n = tensor_dim(t, dim), start = size_of(0);
  for (int i = 0; i <= cuts.count && !failed(c); i++) {
    Size end = i < cuts.count ? position_clamped(to_size(c, &cuts.at[i]), n) : n;
    result_alias(c, view_slice(t, dim, start, size_max(start, end), size_of(1)));
    start = end;
  }
  return no_result(c);
}

static Value tensor_split(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = cut_dim(c, t);
  const Arg *how = arg_named(c, "1");
  if (how->kind == ARG_LIST) return between(c, t, dim, how->list);
  if (!tensor_rank(to_alias(c, how))) return sections(c, t, dim, to_size(c, how));
  return between(c, t, dim, apply(c, "aten.unbind.int", how, 1));
}

// The variant is the dimension. A vector counts as one row.
static Value split_along(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = c->op->variant == 1 && tensor_rank(t) == 1 ? 0 : c->op->variant;
  if (tensor_rank(t) <= (c->op->variant ? dim : 1))
    return invalid(c, "a tensor with %d dimensions cannot be split this way", tensor_rank(t));
  if (!arg_given(c, "sections")) return between(c, t, dim, arg_list(c, "indices"));
  Size count = arg_size(c, "sections");
  REQUIRE_EQ(c, size_mod(tensor_dim(t, dim), count), 0, "the sections must have one size");
  return sections(c, t, dim, count);
}

const Op split_ops[] = {
    {"aten.split.Tensor aten.unsafe_split.Tensor", split},
    {"aten.chunk.default aten.unsafe_chunk.default", chunk},
    {"aten.split_with_sizes.default aten.unsafe_split_with_sizes.default aten.split.sizes",
     split_with_sizes},
    {"aten.unbind.int", unbind},
    {"aten.tensor_split.sections aten.tensor_split.indices "
     "aten.tensor_split.tensor_indices_or_sections",
     tensor_split},
    {"aten.vsplit.int aten.vsplit.array", split_along, .variant = 0},
    {"aten.hsplit.int aten.hsplit.array", split_along, .variant = 1},
    {"aten.dsplit.int aten.dsplit.array", split_along, .variant = 2},
    {0},
};
