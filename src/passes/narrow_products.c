// Rules compute in float32 or int32, so a product's narrow operands reach it widened. Widening is
// exact. So the product can take them as they were and still add in the wide type, which is the
// form that tensor cores run.
#include "passes/narrow_products.h"

#include <math.h>

#include "passes/passes.h"

// A set of dtypes.
typedef uint32_t Holders;
#define ONLY(dtype) (UINT32_C(1) << (dtype))
#define HALVES (ONLY(HLOW_BFLOAT16) | ONLY(HLOW_FLOAT16))

// The best first.
static const DType NARROW[] = {
    HLOW_INT8,     HLOW_FLOAT8_E4M3FN, HLOW_FLOAT8_E5M2, HLOW_FLOAT8_E4M3FNUZ, HLOW_FLOAT8_E5M2FNUZ,
    HLOW_BFLOAT16, HLOW_FLOAT16};
enum { MOST_VISITS = 64 };

// ---- Which narrow dtypes hold a value exactly

static Holders holders_of_dtype(DType dtype) {
  if (ONLY(dtype) & HALVES) return ONLY(dtype);
  return dtype_bits(dtype) == 8 ? ONLY(dtype) | HALVES : 0;
}

static Holders holders_of_number(double number) {
  Holders holders = number == (double)(int8_t)fmax(fmin(number, 127), -128) ? ONLY(HLOW_INT8) : 0;
  for (int i = 1; i < COUNT_OF(NARROW); i++) {
    uint16_t element;
    float_store(NARROW[i], number, &element);
    if (float_load(NARROW[i], &element) == number) holders |= ONLY(NARROW[i]);
  }
  return holders;
}

// The operands that an operation's elements are copies of, as a range. Empty for any other.
typedef struct {
  int begin, end;
} Sources;

static Sources sources_of(const Node *node) {
  if (node->op == IR_SELECT) return (Sources){1, 3};
  if (node->op == IR_CONCAT || node->op == IR_PAD) return (Sources){0, node->operand_count};
  if (node->op == IR_DYNAMIC_UPDATE) return (Sources){0, 2};
  bool moves = (node->op >= IR_RESHAPE && node->op <= IR_GATHER) || node->op == IR_SHARD;
  return (Sources){0, moves};
}

static Holders holders_of(Value x, int *visits) {
  const Node *node = ir_node(x);
  double number;
  if (ir_as_splat(x, &number)) return holders_of_number(number);
  if (dtype_bits(ir_dtype(x)) < 32) return holders_of_dtype(ir_dtype(x));
  if (--*visits < 0) return 0;
  Value source = ir_operand(x, 0);
  bool is_widened =
      node->op == IR_CONVERT && dtype_bits(ir_dtype(source)) < 32 &&
      (ir_dtype_in(x, FLOATS) || (ir_dtype_in(x, SIGNED) && ir_dtype_in(source, EXACT)));
  if (is_widened) return holders_of_dtype(ir_dtype(source));
  if (node->op == IR_SUB && ir_is_splat_of(ir_operand(x, 1), 0)) return holders_of(source, visits);
  Sources sources = sources_of(node);
  Holders holders = sources.end ? ~(Holders)0 : 0;
  for (int i = sources.begin; holders && i < sources.end; i++)
    holders &= holders_of(node->operands[i], visits);
  return holders;
}

bool fits_exactly(Value x, DType dtype) { return holders_of(x, &(int){MOST_VISITS}) & ONLY(dtype); }

Value narrowed(Value x, DType dtype) {
  Node node = *ir_node(x);
  if (node.op == IR_SUB && dtype_bits(ir_dtype(x)) >= 32) return narrowed(ir_operand(x, 0), dtype);
  Sources sources = sources_of(&node);
  if (node.op == IR_CONVERT && dtype_bits(ir_dtype(x)) >= 32)
    return ir_convert(ir_operand(x, 0), dtype);
  if (!sources.end || dtype_bits(ir_dtype(x)) < 32) return ir_convert(x, dtype);
  Value *operands = COPY_ARRAY(x.b->arena, Value, node.operands, node.operand_count);
  for (int i = sources.begin; i < sources.end; i++) operands[i] = narrowed(operands[i], dtype);
  node.operands = operands;
  return ir_emit_typed(x.b, node, dtype, ir_shape(x));
}

// ---- Products

static Holders common_holders(Value product) {
  return holders_of(ir_operand(product, 0), &(int){MOST_VISITS}) &
         holders_of(ir_operand(product, 1), &(int){MOST_VISITS});
}

static Value on_operands_of(Value product, DType operands, DType result) {
  Node node = *ir_node(product);
  node.operands =
      (Value[]){narrowed(node.operands[0], operands), narrowed(node.operands[1], operands)};
  return ir_emit_typed(product.b, node, result, ir_shape(product));
}

// XLA's CPU compiler makes one function of a loop that touches under 1 KB, and there it cannot
// multiply 16-bit floats. Such a product has nothing to gain anyway.
static bool is_tiny_in_a_loop(Value x) {
  enum { SMALL_LOOP_BYTES = 1024 };
  Size operands = size_add(ir_numel(ir_operand(x, 0)), ir_numel(ir_operand(x, 1)));
  Size bytes = size_add(size_mul(operands, 2), size_mul(ir_numel(x), 4));
  return ir_node(x)->scope->initial && size_lt(bytes, SMALL_LOOP_BYTES) == YES;
}

static Value narrow_product(Value x, void *context) {
  (void)context;
  Value source = ir_operand(x, 0);
  // XLA's CUDA compiler runs a convolution in the dtype of its result, so a 16-bit one has to take
  // over the rounding that follows it.
  if (ir_is(x, IR_CONVERT) && ir_is(source, IR_CONVOLUTION) && ir_dtype(source) == HLOW_FLOAT32 &&
      ir_node(source)->uses <= 1 && ONLY(ir_dtype(x)) & HALVES & common_holders(source))
    return on_operands_of(source, ir_dtype(x), ir_dtype(x));
  if (!ir_is(x, IR_DOT) && !ir_is(x, IR_CONVOLUTION)) return x;
  if (ir_dtype(x) == HLOW_INT32 && common_holders(x) & ONLY(HLOW_INT8))
    return on_operands_of(x, HLOW_INT8, HLOW_INT32);
  Holders holders = ir_is(x, IR_DOT) && ir_dtype(x) == HLOW_FLOAT32 && !is_tiny_in_a_loop(x)
                        ? common_holders(x)
                        : 0;
  for (int i = 1; i < COUNT_OF(NARROW); i++)
    if (holders & ONLY(NARROW[i])) return on_operands_of(x, NARROW[i], HLOW_FLOAT32);
  return x;
}

void pass_narrow_products(Module *module) {
  if (ir_may_have(module, IR_DOT) || ir_may_have(module, IR_CONVOLUTION))
    ir_rewrite(module, narrow_product, NULL);
}
