// Dots, to calls of the product kernel.
#include "target/cpu/rewrite/rewrite.h"

// In multiply-adds. Below these, XLA's inline loops beat the cost of a call, or of each matrix in
// it.
enum { MIN_WORK = 4096, MIN_MATRIX_WORK = 256 };

typedef struct {
  Value left, right;
  Roles left_roles, right_roles;
} Product;

static Roles swapped(Roles roles) { return (Roles){roles.batch, roles.columns, roles.rows}; }

// The kernel is wide along the columns, so a single column is computed as a single row.
static Product product_of(Value dot) {
  Product p = {ir_operand(dot, 0), ir_operand(dot, 1), left_roles(dot), right_roles(dot)};
  if (extent(p.right, p.right_roles.columns) > 1) return p;
  return (Product){p.right, p.left, swapped(p.right_roles), swapped(p.left_roles)};
}

// The right side as [n, k], if it is one matrix. matmul broadcasts a weight over the batch.
static Value single_matrix(const Product *p, const ProductSpec *spec) {
  Size n = size_in(spec->n), k = size_in(spec->k);
  Roles roles = p->right_roles;
  if (spec->batch == 1) {
    Axes order = axes_join(roles.batch, axes_join(roles.columns, roles.rows));
    return ir_reshape(ir_transpose(p->right, order), SHAPE(n, k));
  }
  View view = view_of(p->right, ANY_STRIDES);
  Matrices at;
  if (size_is(ir_numel(view.base), size_mul(n, k)) && view_matrices(&view, roles, &at) &&
      !at.batch[0].stride && !at.batch[1].size) {
    if (at.row_stride == 1 && at.column_stride == spec->k)
      return ir_reshape(view.base, SHAPE(n, k));
    if (at.row_stride == spec->n && at.column_stride == 1)
      return ir_swap_dims(ir_reshape(view.base, SHAPE(k, n)), 0, 1);
  }
  return ir_absent(view.base.b);
}

// A product that is frozen as a whole runs only once, so packing ahead would gain nothing.
static void add_right_side(KernelCall *call, Product *p, bool repeats) {
  ProductSpec *spec = &call->parameters.product;
  const KernelCall plain = *call;
  Value wide = p->right;
  p->right = narrow_elements(wide, p->right_roles, call);
  // A broadcast over a batch that varies is not frozen, though its matrix is.
  bool frozen = repeats && ir_node(view_of(p->right, ANY_STRIDES).base)->frozen;
  Value weights = frozen ? single_matrix(p, spec) : ir_absent(wide.b);
  if (ir_present(weights) && ir_node(weights)->frozen) {
    call->operands[SLOT_WEIGHTS] = packed_weights(weights, 1, true);
    int64_t rows = word_of(size_mul(size_in(spec->m), size_in(spec->batch)));
    *spec = (ProductSpec){1, rows, spec->k, spec->n, .packed = true};
    p->left_roles.rows = axes_join(p->left_roles.batch, p->left_roles.rows);
    p->left_roles.batch = (Axes){0};
    return;
  }
  if (call_has(call, SLOT_ZERO_POINTS)) {  // Only panels can have them.
    *call = plain;
    p->right = wide;
  }
  View right = read_matrices(p->right, p->right_roles, ANY_STRIDES, &spec->right);
  if (call->parameters.format != FORMAT_FLOAT32 && spec->right.row_stride != 1)
    right = read_matrices(p->right, p->right_roles, ADJACENT_COLUMNS, &spec->right);
  call->operands[SLOT_WEIGHTS] = right.base;
}

Value call_product(Value x) {
  if (!ir_is(x, IR_DOT) || !suits_kernels(ir_operand(x, 0))) return x;
  Product p = product_of(x);
  KernelCall call = {{KERNEL_PRODUCT}};
  ProductSpec *spec = &call.parameters.product;
  spec->batch = extent(p.left, p.left_roles.batch);
  spec->m = extent(p.left, p.left_roles.rows);
  spec->k = extent(p.left, p.left_roles.columns);
  spec->n = extent(p.right, p.right_roles.columns);
  double work = (double)at_most(spec->m) * (double)at_most(spec->k) * (double)at_most(spec->n);
  if (spec->n == 1 || work < MIN_MATRIX_WORK || work * (double)at_most(spec->batch) < MIN_WORK)
    return x;

  add_right_side(&call, &p, !ir_node(x)->frozen);
  call.operands[SLOT_INPUT] = read_matrices(p.left, p.left_roles, ANY_STRIDES, &spec->left).base;
  return call_emit(&call, ir_shape(x));
}
