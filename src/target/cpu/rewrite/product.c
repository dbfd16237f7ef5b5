// Dots, to calls of the product kernel.
#include "ir/grouped.h"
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

// matmul broadcasts a weight over the batch.
Value single_matrix(Value right, Roles roles) {
  Size n = size_along(right, roles.columns), k = size_along(right, roles.rows);
  if (extent(right, roles.batch) == 1) {
    Axes order = axes_join(roles.batch, axes_join(roles.columns, roles.rows));
    return ir_reshape(ir_transpose(right, order), SHAPE(n, k));
  }
  View view = view_of(right, ANY_STRIDES);
  Matrices at;
  if (size_is(ir_numel(view.base), size_mul(n, k)) && view_matrices(&view, roles, &at) &&
      !at.batch[0].stride && !at.batch[1].size) {
    if (at.row_stride == 1 && at.column_stride == word_of(k))
      return ir_reshape(view.base, SHAPE(n, k));
    if (at.row_stride == word_of(n) && at.column_stride == 1)
      return ir_swap_dims(ir_reshape(view.base, SHAPE(k, n)), 0, 1);
  }
  return ir_absent(view.base.b);
}

// Narrow elements have to be adjacent along one of the two dimensions.
static View read_right_side(const KernelCall *call, Value x, Roles roles, Matrices *out) {
  View view = read_matrices(x, roles, ANY_STRIDES, out);
  if (call->parameters.format == FORMAT_FLOAT32 || out->row_stride == 1) return view;
  return read_matrices(x, roles, ADJACENT_COLUMNS, out);
}

// A product that is frozen as a whole runs only once, so packing ahead would gain nothing.
static void add_right_side(KernelCall *call, Product *p, bool repeats) {
  ProductSpec *spec = &call->parameters.product;
  const KernelCall plain = *call;
  Value wide = p->right;
  p->right = narrow_elements(wide, p->right_roles, call);
  // A broadcast over a batch that varies is not frozen, though its matrix is.
  bool frozen = repeats && ir_node(view_of(p->right, ANY_STRIDES).base)->frozen;
  Value weights = frozen ? single_matrix(p->right, p->right_roles) : ir_absent(wide.b);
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
  View right = read_right_side(call, p->right, p->right_roles, &spec->right);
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

// ---- Groups

// [groups, k, n]. Narrow ones can be packed only if each group starts a panel by itself.
static void add_matrices(KernelCall *call, Value matrices, bool repeats) {
  ProductSpec *spec = &call->parameters.grouped.product;
  Value narrow = narrow_source(matrices);
  if (ir_present(narrow)) matrices = narrow;
  call->parameters.format = format_of(ir_dtype(matrices));
  spec->packed =
      repeats && ir_node(matrices)->frozen && (!ir_present(narrow) || spec->n % PANEL == 0);
  if (spec->packed) {
    Shape stacked = SHAPE(size_of(spec->batch * spec->n), size_of(spec->k));
    call->operands[SLOT_WEIGHTS] =
        packed_weights(ir_reshape(ir_swap_dims(matrices, 1, 2), stacked), spec->batch, true);
    return;
  }
  call->operands[SLOT_WEIGHTS] =
      read_right_side(call, matrices, trailing_roles(3), &spec->right).base;
}

Value call_grouped(Value x) {
  bool cuts_rows = ir_is_composite(x, &ROWS_BY_GROUP);
  if (!cuts_rows && !ir_is_composite(x, &SUMS_BY_GROUP)) return x;
  Value left = ir_operand(x, 0), right = ir_operand(x, 1), ends = ir_operand(x, 2);
  if (!cuts_rows) left = ir_swap_dims(left, 0, 1);
  GroupedSpec grouped = {{dim_word(ends, 0), dim_word(left, 0), dim_word(left, 1), dim_word(x, -1)},
                         cuts_rows};
  KernelCall call = {{KERNEL_GROUPED, .grouped = grouped}, {[SLOT_INDICES] = ends}};
  ProductSpec *spec = &call.parameters.grouped.product;
  call.operands[SLOT_INPUT] = read_matrices(left, trailing_roles(2), ANY_STRIDES, &spec->left).base;
  if (cuts_rows)
    add_matrices(&call, right, !ir_node(x)->frozen);
  else
    call.operands[SLOT_WEIGHTS] =
        read_matrices(right, trailing_roles(2), ANY_STRIDES, &spec->right).base;
  return call_emit(&call, ir_shape(x));
}
