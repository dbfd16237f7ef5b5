// Sums of products over labelled dimensions: einsum, and the operators that are cases of it.
//
// Operands are contracted in pairs, in eager's order, so that narrow floats round where it rounds.
#include <string.h>

#include "lower/rule.h"

// A tensor with a label for each dimension. Those of size 1 are left out, and so they broadcast.
typedef struct {
  Value x;
  Axes labels;
} EinsumTerm;

static EinsumTerm term(Value x, Axes labels) {
  EinsumTerm t = {x};
  Shape shape = {0};
  for (int d = 0; d < labels.count; d++) {
    if (size_is(ir_dim(x, d), 1)) continue;
    axes_push(&t.labels, labels.at[d]);
    shape_push(&shape, ir_dim(x, d));
  }
  t.x = ir_reshape(x, shape);
  return t;
}

// The labels that are, or are not, among `others`.
static Axes filtered(Axes labels, Axes others, bool among) {
  Axes kept = {0};
  for (int i = 0; i < labels.count; i++)
    if (axes_has(others, labels.at[i]) == among) axes_push(&kept, labels.at[i]);
  return kept;
}

static Axes positions(Axes labels, Axes within) {
  for (int i = 0; i < labels.count; i++) labels.at[i] = axes_find(within, labels.at[i]);
  return labels;
}

// The term with one dimension for each of `labels`, which include its own.
static Value arranged(EinsumTerm t, Axes labels) {
  Shape shape = {0};
  for (int i = 0; i < labels.count; i++) {
    int d = axes_find(t.labels, labels.at[i]);
    shape_push(&shape, d < 0 ? size_of(1) : ir_dim(t.x, d));
  }
  return ir_reshape(ir_transpose(t.x, positions(filtered(labels, t.labels, true), t.labels)),
                    shape);
}

// Integers widen to int64, as in torch.sum, unless `keep_dtype`.
static EinsumTerm summed(Call *c, EinsumTerm t, Axes labels, bool keep_dtype) {
  if (!labels.count) return t;
  Value total = aten(c, "aten.sum.dim_IntList",
                     ARGS(as_tensor(t.x), as_axes(c, positions(labels, t.labels)),
                          as_bool(c, false), keep_dtype ? as_dtype(ir_dtype(t.x)) : AS_NONE));
  return (EinsumTerm){total, filtered(t.labels, labels, false)};
}

// The product of two terms, summed over the labels that are not `needed`.
static EinsumTerm contract(Call *c, EinsumTerm a, EinsumTerm b, Axes needed, bool keep_dtype) {
  Axes shared = filtered(a.labels, b.labels, true);
  Axes batch = filtered(shared, needed, true), inner = filtered(shared, needed, false);
  a = summed(c, a, filtered(filtered(a.labels, shared, false), needed, false), keep_dtype);
  b = summed(c, b, filtered(filtered(b.labels, shared, false), needed, false), keep_dtype);
  Axes outer = axes_join(filtered(a.labels, shared, false), filtered(b.labels, shared, false));
  Axes labels = axes_join(batch, outer);
  if (!inner.count) {
    Arg left = as_tensor(arranged(a, labels)), right = as_tensor(arranged(b, labels));
    return (EinsumTerm){aten(c, "aten.mul.Tensor", ARGS(left, right)), labels};
  }
  DType dtype = ir_dtype(a.x);
  if (dtype != ir_dtype(b.x) || dtype == HLOW_BOOL)
    invalid(c, "%s and %s cannot be multiplied", ir_type_text(a.x), ir_type_text(b.x));
  DotDims dims = {positions(batch, a.labels), positions(batch, b.labels),
                  positions(inner, a.labels), positions(inner, b.labels)};
  // XLA's dot of two vectors is far less accurate than its reduction.
  Value y = outer.count ? ir_dot(widen(a.x), widen(b.x), dims)
                        : ir_reduce(ir_mul(widen(a.x), widen(arranged(b, a.labels))),
                                    dims.lhs_contract, &SUM);
  return (EinsumTerm){cast(y, dtype), labels};
}

// Each pair of positions in `path` names two terms, whose product goes to the end of the list.
// With no path, terms are taken from left to right.
static Value contract_all(Call *c, EinsumTerm *terms, int count, Axes output, Args path,
                          bool keep_dtype) {
  if (path.count && path.count != 2 * (count - 1))
    return invalid(c, "the path must have two positions for each contraction");
  for (int step = 0; count > 1 && !failed(c); step++) {
    int64_t p = path.count ? to_int(c, &path.at[2 * step]) : 0;
    int64_t q = path.count ? to_int(c, &path.at[2 * step + 1]) : 1;
    if (p == q || p < 0 || q < 0 || p >= count || q >= count)
      return invalid(c, "the path cannot contract operands %jd and %jd", (intmax_t)p, (intmax_t)q);
    EinsumTerm a = terms[p < q ? p : q], b = terms[p < q ? q : p];
    Axes needed = output;
    int rest = 0;
    for (int i = 0; i < count; i++) {
      if (i == p || i == q) continue;
      needed = axes_join(needed, filtered(terms[i].labels, needed, false));
      terms[rest++] = terms[i];
    }
    if (needed.count == SHAPE_CAPACITY) return unsupported(c, "too many different subscripts");
    if (!path.count) memmove(terms + 1, terms, rest * sizeof *terms);
    terms[path.count ? rest : 0] = contract(c, a, b, needed, keep_dtype);
    count--;
  }
  return arranged(terms[0], output);
}

// ---- einsum

// A letter is its own label. An ellipsis has the labels from -1 down, counted from its right end.
enum { ELLIPSIS = '.', LETTERS = 128 };

// Reads one operand's subscripts, or the output's, and stops at the comma or arrow after them.
static Axes read_subscripts(Call *c, const char **text) {
  Axes labels = {0};
  for (const char *at; *(at = *text) && *at != ',' && *at != '-' && !failed(c); ++*text) {
    if (!strncmp(at, "...", 3) && !axes_has(labels, ELLIPSIS))
      *text += 2;
    else if (*at != ' ' && !(*at >= 'a' && *at <= 'z') && !(*at >= 'A' && *at <= 'Z'))
      invalid(c, "subscripts must be letters, with at most one ellipsis");
    if (*at != ' ') axes_push(&labels, *at);
  }
  return labels;
}

static Axes with_ellipsis(Axes subscripts, int length) {
  Axes labels = {0};
  for (int i = 0; i < subscripts.count; i++) {
    int label = subscripts.at[i];
    labels = axes_join(labels, label == ELLIPSIS ? axes_range(-length, 0) : AXES(label));
  }
  return labels;
}

// A view with one dimension for each distinct label: a repeated one takes the diagonal.
static Tensor *without_repeats(Call *c, Tensor *t, Axes *labels) {
  Axes distinct = {0};
  Shape shape = {0}, steps[SHAPE_CAPACITY];
  for (int d = 0; d < labels->count; d++) {
    if (!axes_has(distinct, labels->at[d])) {
      steps[distinct.count] = shape_filled(labels->count, 0);
      axes_push(&distinct, labels->at[d]);
      shape_push(&shape, tensor_dim(t, d));
    }
    int i = axes_find(distinct, labels->at[d]);
    REQUIRE_EQ(c, shape.dims[i], tensor_dim(t, d), "a repeated subscript has different sizes");
    steps[i].dims[d] = size_of(1);
  }
  if (failed(c) || distinct.count == labels->count) return t;
  *labels = distinct;
  return view_walk(t, shape, steps);
}

// With no arrow, the output is the ellipsis and then the letters used once, in order.
static Axes output_subscripts(Call *c, const char *text, const int *uses) {
  Axes output = AXES(ELLIPSIS);
  if (!*text) {
    for (int letter = 'A'; letter <= 'z'; letter++)
      if (uses[letter] == 1) axes_push(&output, letter);
    return output;
  }
  if (strncmp(text, "->", 2) != 0) {
    invalid(c, "the equation does not have one list of subscripts for each operand");
    return output;
  }
  text += 2;
  output = read_subscripts(c, &text);
  if (*text) invalid(c, "the equation goes on after its output");
  for (int i = 0; i < output.count && !failed(c); i++)
    if (axes_find(output, output.at[i]) != i || (output.at[i] != ELLIPSIS && !uses[output.at[i]]))
      invalid(c, "the output's subscript %c is repeated, or is in no operand", output.at[i]);
  return output;
}

static Value einsum(Call *c) {
  Args operands = arg_list(c, "tensors");
  const char *text = arg_string(c, "equation");
  if (!operands.count) return invalid(c, "einsum needs an operand");
  EinsumTerm *terms = NEW_ARRAY(c->b->arena, EinsumTerm, operands.count);
  int uses[LETTERS] = {0}, longest = 0;
  Tensor *t = NULL;
  Axes labels = {0};
  for (int i = 0; i < operands.count; i++) {
    if (i && *text++ != ',') return invalid(c, "the equation has too few operands");
    t = to_alias(c, &operands.at[i]);
    Axes subscripts = read_subscripts(c, &text);
    int length = axes_has(subscripts, ELLIPSIS) ? tensor_rank(t) - subscripts.count + 1 : 0;
    labels = with_ellipsis(subscripts, length);
    if (failed(c) || labels.count != tensor_rank(t))
      return invalid(c, "the subscripts of operand %d do not fit its dimensions", i);
    for (int d = 0; d < subscripts.count; d++) uses[subscripts.at[d]]++;
    if (length > longest) longest = length;
    t = without_repeats(c, t, &labels);
    terms[i] = term(tensor_read(t), labels);
  }
  Axes output = with_ellipsis(output_subscripts(c, text, uses), longest);
  if (operands.count > 1)
    return contract_all(c, terms, operands.count, output, arg_list(c, "path"), false);
  if (failed(c)) return no_result(c);
  // One operand with nothing to sum gives a view.
  if (output.count == labels.count)
    return result_alias(c, view_permute(t, positions(output, labels)));
  EinsumTerm whole = {tensor_read(t), labels};
  return arranged(summed(c, whole, filtered(labels, output, false), false), output);
}

// ---- Cases of it

static Value dot_over(Call *c, Value a, Value b, Axes left, Axes right) {
  if (left.count != right.count) return invalid(c, "the lists of dimensions differ in length");
  if (ir_dtype(a) != ir_dtype(b) || ir_dtype(a) == HLOW_BOOL)
    return invalid(c, "%s and %s cannot be multiplied", ir_type_text(a), ir_type_text(b));
  Axes first = axes_range(0, ir_rank(a)),
       second = axes_range(first.count, first.count + ir_rank(b));
  for (int i = 0; i < left.count; i++) second.at[right.at[i]] = left.at[i];
  Axes output = filtered(axes_join(first, second), left, false);
  return arranged(contract(c, term(a, first), term(b, second), output, true), output);
}

static Value tensordot(Call *c) {
  Value a = arg_tensor(c, "self"), b = arg_tensor(c, "other");
  return dot_over(c, a, b, arg_dims(c, "dims_self", ir_rank(a)),
                  arg_dims(c, "dims_other", ir_rank(b)));
}

static Value inner(Call *c) {
  Value a = arg_tensor(c, "self"), b = arg_tensor(c, "other");
  if (!ir_rank(a) || !ir_rank(b)) return aten(c, "aten.mul.Tensor", c->args.at, 2);
  REQUIRE_EQ(c, ir_dim(a, -1), ir_dim(b, -1), "the last dimensions differ in size");
  return dot_over(c, a, b, AXES(ir_rank(a) - 1), AXES(ir_rank(b) - 1));
}

// The sum over `sumdim` of i1 * i2 * i3, each unsqueezed at its own list of dimensions.
static Value trilinear(Call *c) {
  static const char *const names[][2] = {{"i1", "expand1"}, {"i2", "expand2"}, {"i3", "expand3"}};
  int rank = ir_rank(arg_tensor(c, "i1")) + arg_list(c, "expand1").count;
  if (rank >= SHAPE_CAPACITY) return unsupported(c, "too many dimensions");
  EinsumTerm terms[3];
  for (int i = 0; i < 3; i++) {
    Value x = arg_tensor(c, names[i][0]);
    Axes labels = axes_others(arg_dims(c, names[i][1], rank), rank);
    if (labels.count != ir_rank(x)) return invalid(c, "the expanded operands differ in rank");
    terms[i] = term(x, labels);
  }
  return contract_all(c, terms, 3, axes_others(arg_dims(c, "sumdim", rank), rank), (Args){0}, true);
}

// y[..., o] = sum over i and j of x1[..., i] * weight[o, i, j] * x2[..., j], plus bias[o]
static Value bilinear(Call *c) {
  Value x1 = arg_tensor(c, "input1"), x2 = arg_tensor(c, "input2");
  Value weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  Shape batch = shape_range(ir_shape(x1), 0, ir_rank(x1) - 1);
  if (ir_rank(weight) != 3 ||
      shape_eq(ir_shape(x1), shape_join(batch, SHAPE(ir_dim(weight, 1)))) == NO ||
      shape_eq(ir_shape(x2), shape_join(batch, SHAPE(ir_dim(weight, 2)))) == NO ||
      (ir_present(bias) && shape_eq(ir_shape(bias), SHAPE(ir_dim(weight, 0))) == NO))
    return invalid(c, "the inputs or the bias do not fit the weight %s", ir_type_text(weight));
  Value y = aten(c, "aten.einsum.default",
                 ARGS(as_string("...i,oij,...j->...o"),
                      as_list(c, ARGS(as_tensor(x1), as_tensor(weight), as_tensor(x2)))));
  y = cast(y, c->dtype);
  return ir_present(bias) ? aten(c, "aten.add.Tensor", ARGS(as_tensor(y), as_tensor(bias))) : y;
}

const Op einsum_ops[] = {
    {"aten.einsum.default", einsum},
    {"aten.tensordot.default", tensordot},
    {"aten.inner.default", inner},
    {"aten._trilinear.default", trilinear, PROMOTE_NONE, NUMBERS},
    {"aten.bilinear.default", bilinear, PROMOTE_NONE, NUMBERS},
    {0},
};
