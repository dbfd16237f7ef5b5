// Type promotion and casts, as PyTorch defines them.
#include <math.h>
#include <string.h>

#include "lower/lowering.h"

// bool < integer < float < complex
static int category(DType dtype) {
  return dtype_in(dtype, COMPLEXES) ? 3 : dtype_in(dtype, FLOATS) ? 2 : dtype_in(dtype, INTEGERS);
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

// HLOW_NO_DTYPE for the pairs that PyTorch refuses.
DType promote_types(DType a, DType b) {
  if (a == b || !b) return a;
  if (!a) return b;
  if (category(a) < category(b) || (category(a) == category(b) && dtype_bits(a) < dtype_bits(b)))
    return promote_types(b, a);
  if (dtype_bits(a) == 8 && category(a) == 2) return HLOW_NO_DTYPE;
  if (dtype_bits(b) == 8 && category(b) == 2) return HLOW_NO_DTYPE;
  if (category(a) == 3) return b == HLOW_FLOAT64 ? HLOW_COMPLEX128 : a;
  if (category(a) == 2) return category(b) == 2 && dtype_bits(a) == 16 ? HLOW_FLOAT32 : a;
  bool wide_unsigned =
      (dtype_in(a, UNSIGNED) && a != HLOW_UINT8) || (dtype_in(b, UNSIGNED) && b != HLOW_UINT8);
  if (wide_unsigned) return HLOW_NO_DTYPE;
  return category(b) == 1 && dtype_bits(a) == 8 ? HLOW_INT16 : a;
}

// Whether some argument could have given the node's result its float dtype.
static bool names_a_float(const Lowering *l, const hlow_arg *args, size_t count) {
  bool found = false;
  for (const hlow_arg *arg = args; arg < args + count; arg++) {
    const Arg *value = arg->kind == HLOW_ARG_VALUE ? &l->values[arg->value] : NULL;
    found |= arg->kind == HLOW_ARG_DTYPE ||
             (arg->kind == HLOW_ARG_LIST && names_a_float(l, arg->list.items, arg->list.count)) ||
             (value && value->kind == ARG_TENSOR && dtype_in(tensor_dtype(value->tensor), INEXACT));
  }
  return found;
}

// An archive does not say what the default dtype was, but a float that it records for a result that
// can have no other source does. That then holds for the nodes that show nothing.
DType default_dtype(Call *c) {
  Lowering *l = c->lowering;
  const GraphNode *node = l->node;
  if (node->default_dtype) return node->default_dtype;
  hlow_value first = node->result_count ? node->results[0] : HLOW_NO_VALUE;
  DType recorded = first == HLOW_NO_VALUE ? HLOW_NO_DTYPE : l->graph->values.at[first].dtype;
  if (dtype_in(recorded, INEXACT) && !names_a_float(l, node->args, node->arg_count)) {
    l->default_dtype = dtype_real(recorded);
    if (!l->first_default_seen) l->first_default_seen = l->default_dtype;
  } else if (!l->first_default_seen) {
    l->default_assumed = true;
  }
  return l->default_dtype;
}

// The common dtypes of the tensors with dimensions, the 0-d tensors and the Python numbers.
enum { TENSORS, ZERO_DIM, WRAPPED, TIERS };

static void add_operand(Call *c, DType *tiers, const Arg *arg) {
  for (int i = 0; arg->kind == ARG_LIST && i < arg->list.count; i++)
    add_operand(c, tiers, &arg->list.at[i]);
  if (arg->kind != ARG_TENSOR && arg->kind != ARG_NUMBER) return;
  bool is_number = arg->kind == ARG_NUMBER;
  DType dtype = is_number ? ir_dtype(arg->number) : tensor_dtype(arg->tensor);
  DType *tier = &tiers[is_number ? WRAPPED : tensor_rank(arg->tensor) ? TENSORS : ZERO_DIM];
  // Python's ints mix, though one of 2^63 or more is a uint64.
  if (is_number && dtype_in(dtype, INTEGERS) && *tier && dtype_in(*tier, INTEGERS)) return;
  if (!promote_types(*tier, dtype))
    invalid(c, "%s and %s have no common dtype", hlow_dtype_name(*tier), hlow_dtype_name(dtype));
  *tier = promote_types(*tier, dtype);
}

// A lower tier counts only if it is of a higher category.
static DType combine(DType higher, DType lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (category(lower) <= category(higher)) return higher;
  return category(higher) == 2 ? dtype_complex(higher) : lower;
}

static DType common_dtype(Call *c, DType *tiers) {
  DType tensors = combine(tiers[TENSORS], tiers[ZERO_DIM]);
  if (category(tiers[WRAPPED]) >= 2 && category(tensors) < 2)
    tiers[WRAPPED] =
        category(tiers[WRAPPED]) == 2 ? default_dtype(c) : dtype_complex(default_dtype(c));
  DType common = combine(tiers[TENSORS], combine(tiers[ZERO_DIM], tiers[WRAPPED]));
  if (!common) invalid(c, "an operand is missing");
  return common ? common : HLOW_FLOAT32;
}

DType result_type(Call *c, const Arg *args, int count) {
  DType tiers[TIERS] = {0};
  for (int i = 0; i < count; i++) add_operand(c, tiers, &args[i]);
  return common_dtype(c, tiers);
}

// ---- The driver's part

bool has_word(const char *words, const char *word) {
  size_t length = strlen(word);
  for (const char *at = words; (at = strstr(at, word)); at += length)
    if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
  return false;
}

static bool is_operand(const Op *op, const Parameter *parameter) {
  if (op->operands) return has_word(op->operands, parameter->name);
  return parameter->is_tensor || (parameter->is_scalar && has_word("self other", parameter->name));
}

// The dtype of the first tensor in `args`, refusing others that differ if `same`.
static DType first_dtype(Call *c, Args args, bool same) {
  DType first = HLOW_NO_DTYPE;
  for (int i = 0; i < args.count; i++) {
    const Arg *arg = &args.at[i];
    DType dtype = arg->kind == ARG_TENSOR ? tensor_dtype(arg->tensor)
                  : arg->kind == ARG_LIST ? first_dtype(c, arg->list, same)
                                          : HLOW_NO_DTYPE;
    if (same && first && dtype && dtype != first)
      invalid(c, "the operands must have one dtype, but have %s and %s", hlow_dtype_name(first),
              hlow_dtype_name(dtype));
    if (!first) first = dtype;
  }
  return first;
}

void promote_args(Call *c) {
  Promotion promotion = c->op->promotion;
  Args operands = {0};
  for (int i = 0; i < c->parameters.count; i++) {
    if (!is_operand(c->op, &c->parameters.at[i])) continue;
    VEC_PUSH(c->b->arena, operands, c->args.at[i]);
    if (promotion != PROMOTE_NONE) c->promoted |= UINT64_C(1) << i;
  }
  bool by_first =
      promotion == PROMOTE_NONE || promotion == PROMOTE_SAME || promotion == PROMOTE_FIRST;
  c->dtype = by_first ? first_dtype(c, operands, promotion == PROMOTE_SAME)
                      : result_type(c, operands.at, operands.count);
  if (c->dtype && c->op->accepts && !dtype_in(c->dtype, c->op->accepts))
    invalid(c, "PyTorch does not define this operator for %s", hlow_dtype_name(c->dtype));
  if (promotion == PROMOTE_INT_TO_FLOAT && dtype_in(c->dtype, EXACT)) c->dtype = default_dtype(c);
  bool widens = promotion != PROMOTE_NONE && promotion != PROMOTE_NO_OPMATH;
  c->compute = widens ? dtype_widened(c->dtype) : c->dtype;
}

Value promoted_operand(Call *c, int position, const Arg *arg) {
  Value x = arg->kind == ARG_NUMBER ? arg->number : to_tensor(c, arg);
  bool is_scalar = position > 0 && size_is(ir_numel(x), 1);
  bool precise = c->op->promotion == PROMOTE_FIRST || (c->op->precise_scalars && is_scalar);
  return cast(precise ? x : cast(x, c->dtype), c->compute);
}

// ---- Casts

// What does not fit gives the lowest integer, as x86 does, and narrow types keep the low bits.
static Value float_to_integer(Value x, DType dtype) {
  bool through_int32 = dtype_in(dtype, SIGNED) && dtype != HLOW_INT64;
  DType wide = through_int32 ? HLOW_INT32 : dtype == HLOW_UINT64 ? dtype : HLOW_INT64;
  x = widen(x);
  Value fits = ir_lt(ir_abs(x), ir_like(x, ldexp(1, dtype_bits(wide) - 1)));
  Value otherwise = dtype == HLOW_UINT64 ? ir_convert(x, wide) : ir_lowest(x.b, wide);
  Value whole = ir_convert(ir_convert(x, through_int32 ? HLOW_INT32 : HLOW_INT64), wide);
  return ir_convert(ir_select(fits, whole, otherwise), dtype);
}

Value cast(Value x, DType dtype) {
  if (!ir_present(x) || ir_dtype(x) == dtype) return x;
  if (dtype_in(dtype, INTEGERS) && ir_dtype_in(x, INEXACT))
    return float_to_integer(ir_real(x), dtype);
  if (dtype_widened(dtype) == dtype) return ir_convert(x, dtype);
  x = ir_convert(x, HLOW_FLOAT32);
  // Having no infinity, this type saturates.
  if (dtype == HLOW_FLOAT8_E4M3FN)
    x = ir_clamp(x, ir_like(x, -dtype_max(dtype)), ir_like(x, dtype_max(dtype)));
  return ir_convert(x, dtype);
}

bool has_fast_float64(const Call *c) { return c->lowering->request->fast_float64; }
bool has_fast_loops(const Call *c) { return c->lowering->request->fast_loops; }

Value widen(Value x) { return ir_convert(x, dtype_widened(ir_dtype(x))); }
bool has_narrow_products(const Call *c) { return c->lowering->request->narrow_products; }

Value rounded_for_product(const Call *c, Value x) {
  bool rounds = has_narrow_products(c) && dtype_in(c->dtype, FLOATS) && dtype_bits(c->dtype) == 16;
  return rounds ? widen(cast(x, c->dtype)) : x;
}
