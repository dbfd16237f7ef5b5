// Writes the calls' operands, layouts and configuration, which is XLA's CudnnfMHABackendConfig as
// JSON. A test holds them against those that JAX writes.
#include "target/cuda/cudnn.h"

#include <jansson.h>

#include "ir/call.h"

// ---- The configuration

// One operand of one of the kernel's matrix products.
typedef struct {
  bool is_scores;  // [batch, heads, queries, keys], whatever the layout of the others.
  int summed;      // 2 for its rows, 3 for its columns.
} Side;

static const struct {
  const char *name;
  bool is_backward;
  Side left, right;
} PRODUCTS[] = {
    {"bmm1_dot_dimension_numbers", false, {false, 3}, {false, 3}},            // q k^T
    {"bmm2_dot_dimension_numbers", false, {true, 3}, {false, 2}},             // p v
    {"bmm1_grad_gemm1_dot_dimension_numbers", true, {true, 2}, {false, 2}},   // dp^T q
    {"bmm1_grad_gemm2_dot_dimension_numbers", true, {true, 3}, {false, 2}},   // dp k
    {"bmm2_grad_gemm1_dot_dimension_numbers", true, {true, 2}, {false, 2}},   // p^T grad
    {"bmm2_grad_gemm2_dot_dimension_numbers", true, {false, 3}, {false, 3}},  // grad v^T
};

// Protocol buffers spell a 64-bit integer as a string.
static json_t *integer(int64_t number) { return json_sprintf("%jd", (intmax_t)number); }

static json_t *dim_in_memory(const FusedAttention *a, Side side, int dim) {
  bool is_swapped = a->heads_inside && !side.is_scores && (dim == 1 || dim == 2);
  return integer(is_swapped ? 3 - dim : dim);
}

static json_t *dot_dimensions(const FusedAttention *a, Side left, Side right) {
  return json_pack("{s:[o], s:[o], s:[s, o], s:[s, o]}", "lhs_contracting_dimensions",
                   dim_in_memory(a, left, left.summed), "rhs_contracting_dimensions",
                   dim_in_memory(a, right, right.summed), "lhs_batch_dimensions", "0",
                   dim_in_memory(a, left, 1), "rhs_batch_dimensions", "0",
                   dim_in_memory(a, right, 1));
}

static json_t *scores_shape(const FusedAttention *a) {
  static const char unset[] = "PRIMITIVE_TYPE_INVALID";
  json_t *layout = json_pack("{s:[], s:[], s:[], s:[s, s, s, s], s:[], s:s, s:s, s:s, s:s, s:s}",
                             "dim_level_types", "dim_unique", "dim_ordered", "minor_to_major", "3",
                             "2", "1", "0", "tiles", "element_size_in_bits", "0", "memory_space",
                             "0", "index_primitive_type", unset, "pointer_primitive_type", unset,
                             "dynamic_shape_metadata_prefix_bytes", "0");
  return json_pack("{s:s, s:[o, o, o, o], s:[], s:o, s:[b, b, b, b]}", "element_type",
                   ir_dtype(a->q) == HLOW_FLOAT16 ? "F16" : "BF16", "dimensions",
                   integer(ir_dim(a->q, 0).value), integer(ir_dim(a->q, 1).value),
                   integer(ir_dim(a->q, 2).value), integer(ir_dim(a->k, 2).value), "tuple_shapes",
                   "layout", layout, "is_dynamic_dimension", false, false, false, false);
}

static const char *configuration(const FusedAttention *a, bool is_backward) {
  enum { UNUSED_SEED = 42 };  // There is no dropout.
  json_t *algorithm = json_pack("{s:s, s:s, s:{s:s, s:s}, s:b, s:s}", "algo_id", "0", "math_type",
                                "TENSOR_OP_MATH", "tuning_knobs", "17", "1", "24", "0",
                                "is_cudnn_frontend", true, "workspace_size", "0");
  json_t *fused = json_pack(
      "{s:o, s:f, s:o, s:b, s:s, s:f, s:i, s:i, s:i, s:b}", "algorithm", algorithm, "fmha_scale",
      a->scale, "intermediate_tensor_shape", scores_shape(a), "is_flash_attention", true,
      "mask_type", a->causal ? "CAUSAL" : "NO_MASK", "dropout_rate", 0.0, "seed", UNUSED_SEED,
      "sliding_window_length", 0, "max_seg_per_batch", 1, "is_paged_attention", false);
  bool is_whole = true;
  for (int i = 0; i < COUNT_OF(PRODUCTS); i++)
    if (PRODUCTS[i].is_backward == is_backward)
      is_whole &= !json_object_set_new(fused, PRODUCTS[i].name,
                                       dot_dimensions(a, PRODUCTS[i].left, PRODUCTS[i].right));
  Text text = {.arena = a->q.b->arena};
  Status *status = text_json_compact(&text, json_pack("{s:s, s:o}", "operation_queue_id", "0",
                                                      "cudnn_fmha_backend_config", fused));
  hlow_status_free(status);
  if (status || !is_whole) arena_give_up(text.arena);
  return text_string(&text);
}

// ---- The calls

static Value in_memory(const FusedAttention *a, Value x) {
  return a->heads_inside ? ir_swap_dims(x, 1, 2) : x;
}

// The first results have the types of `models`, and the layout of the operands.
static Value call(const FusedAttention *a, bool is_backward, Values operands, Values models,
                  const Type *statistics) {
  Builder *b = a->q.b;
  const Type *types[4];
  Axes layouts[4] = {0};
  int count = 0;
  for (; count < models.count; count++) {
    types[count] = ir_type(models.at[count]);
    if (a->heads_inside) layouts[count] = AXES(3, 1, 2, 0);
  }
  if (statistics) types[count++] = statistics;
  types[count] = ir_intern_type(b, HLOW_UINT8, SHAPE(size_of(0)));  // XLA sizes this workspace.
  const char *target =
      arena_printf(b->arena, "__cudnn$fmha%sSoftmax%s", ir_present(a->bias) ? "ScaleBias" : "",
                   is_backward ? "Backward" : "");
  Value whole = ir_configured_call(target, configuration(a, is_backward), operands, types, layouts,
                                   count + 1);
  Value results[3];
  for (int i = 0; i < count; i++) results[i] = ir_result(whole, i);
  return ir_tuple(results, count);
}

Value cudnn_attention(const FusedAttention *a, bool statistics) {
  Value operands[] = {in_memory(a, a->q), in_memory(a, a->k), in_memory(a, a->v), a->bias};
  const Type *sums = ir_intern_type(a->q.b, HLOW_FLOAT32, shape_range(ir_shape(a->q), 0, 3));
  Value out = ir_full(a->q.b, ir_dtype(a->q), shape_with(ir_shape(a->q), 3, ir_dim(a->v, 3)), 0);
  return call(a, false, (Values){operands, 3 + ir_present(a->bias)}, (Values){&out, 1},
              statistics ? sums : NULL);
}

Value cudnn_attention_gradient(const FusedAttention *a, Value log_sum_exp, Value grad, Value out) {
  Value operands[7] = {in_memory(a, a->q), in_memory(a, a->k), in_memory(a, a->v),
                       log_sum_exp,        in_memory(a, grad), a->bias};
  int count = 5 + ir_present(a->bias);
  operands[count++] = in_memory(a, out);
  return call(a, true, (Values){operands, count}, (Values){VALUES(a->q, a->k, a->v)}, NULL);
}
