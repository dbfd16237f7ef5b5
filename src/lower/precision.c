// Which float32 products PyTorch's settings let an accelerator compute at a lower precision.
#include <string.h>

#include "lower/lowering.h"

// Those that PyTorch hands to cuBLAS. Factorisations and solvers always have full precision.
static const char MATRIX_PRODUCTS[] =
    "mm bmm addmm baddbmm addbmm matmul linalg_matmul linear _addmm_activation einsum tensordot "
    "bilinear _trilinear linalg_multi_dot chain_matmul _grouped_mm lstm gru rnn_tanh rnn_relu "
    "lstm_cell gru_cell _transformer_encoder_layer_fwd";

static bool is_matrix_product(Arena *arena, const char *op) {
  const char *name = op ? strchr(op, '.') : NULL;
  if (!name) return false;
  name = arena_strndup(arena, name + 1, strcspn(name + 1, "."));
  return has_word(MATRIX_PRODUCTS, name) || strstr(name, "attention");
}

static Value set_precision(Value x, void *context) {
  const hlow_numerics *numerics = context;
  const Origin *origin = ir_node(x)->origin;
  if (ir_is(x, IR_CONVOLUTION)) return ir_with_precision(x, numerics->convolution);
  if (!ir_is(x, IR_DOT) || !origin || !is_matrix_product(x.b->arena, origin->op)) return x;
  return ir_with_precision(x, numerics->matmul);
}

void lower_precision(Module *module, hlow_numerics numerics) {
  if (numerics.matmul || numerics.convolution) ir_rewrite(module, set_precision, &numerics);
}
