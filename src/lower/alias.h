// Tensors as PyTorch has them: views, with strides, of storage that can be written.
//
// IR values are dense and never change. A tensor is therefore either a root, whose storage holds
// its current value, or one step away from a parent. Reading replays the steps from the root.
// Writing undoes them, and so reaches every alias.
#pragma once

#include "ir/ops.h"

typedef struct Tensor Tensor;

typedef struct {
  Tensor *root;
  Value value;         // The root's elements now.
  int version;         // How often it has been written.
  bool named;          // A value of the graph refers to it.
  bool outside;        // It is an input or a weight, which outlives the call.
  bool follows_input;  // Its layout could change with that of an input.
  bool by_layout;      // Such a layout decided whether some tensor is an alias of it.
  bool by_sizes;       // It was copied, or is a copy, where some sizes might have allowed a view.
  bool restrided;      // Some view of it has strides that do not lead to its elements.
} Storage;

struct Tensor {
  Storage *storage;
  const Type *type;
  Attribute strides;
  Size offset;

  Tensor *parent;
  const struct Step *step;
  Attribute parameters;  // The step's.
  Value cached;          // Valid while `version` is the storage's.
  int version;
};

// A tensor with storage of its own.
Tensor *tensor_new(Value value, Shape strides);
Tensor *tensor_dense(Value value);

Value tensor_read(Tensor *t);
void tensor_write(Tensor *t, Value value);  // `value` has the tensor's type.

Builder *tensor_builder(const Tensor *t);
DType tensor_dtype(const Tensor *t);
Shape tensor_shape(const Tensor *t);
Shape tensor_strides(const Tensor *t);
int tensor_rank(const Tensor *t);
Size tensor_dim(const Tensor *t, int dim);
bool tensor_is_dense(const Tensor *t);  // Its elements fill a stretch of memory, in any order.

// ---- Views. On failure these return a tensor that holds poison.

Tensor *view_permute(Tensor *t, Axes order);
Tensor *view_slice(Tensor *t, int dim, Size start, Size limit, Size step);
Tensor *view_narrow(Tensor *t, int dim, Size start, Size length);
Tensor *view_select(Tensor *t, int dim, Size index);
Tensor *view_squeeze(Tensor *t, Axes dims);  // Each has size 1.
Tensor *view_unsqueeze(Tensor *t, int dim);
Tensor *view_expand(Tensor *t, Shape shape);
// NULL if the strides do not allow it, and PyTorch's reshape would copy.
Tensor *view_if_possible(Tensor *t, Shape shape);
// For Tensor.view, which PyTorch has accepted: its strides are right even where ours say otherwise.
Tensor *view_regardless(Tensor *t, Shape shape);

// The two dimensions have one size, and give way to a last one.
Tensor *view_diagonal(Tensor *t, int a, int b);
// `dim` counts the windows, and a new last dimension runs through each.
Tensor *view_windows(Tensor *t, int dim, Size size, Size step);
// Result dimension i steps through dimension d of `t` by steps[i].dims[d].
Tensor *view_walk(Tensor *t, Shape shape, const Shape *steps);
// Strides and an offset into the storage itself.
Tensor *view_as_strided(Tensor *t, Shape shape, Shape strides, Size offset);
// Adds zeros until the storage holds `end` elements of `t`, unless it is not ours to grow.
void tensor_reserve(Tensor *t, Size end);
// The same view of a copy of the whole storage.
Tensor *tensor_fork(const Tensor *t);

// Between widths the last dimension appears or disappears, as in ir_bitcast.
Tensor *view_bitcast(Tensor *t, DType dtype);
// Between widths the last dimension grows or shrinks, as in Tensor.view(dtype).
Tensor *view_rows_as(Tensor *t, DType dtype);
Tensor *view_conj(Tensor *t);
Tensor *view_neg(Tensor *t);
// Whether it has PyTorch's negative bit, or else its conjugate bit.
bool tensor_is_flipped(const Tensor *t, bool negate);
