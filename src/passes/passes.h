// Rewrites of a whole module. Errors stay on its builder.
#pragma once

#include "base/file.h"
#include "ir/module.h"

// Replaces every composite by plain operations.
void pass_expand(Module *module);
void pass_expand_unless(Module *module, bool (*stays)(Value composite));
void pass_expand_early(Module *module);  // Only those that have `expands_early`.
void pass_expand_early_but_attention(Module *module);

// Computes long attention and its gradient for a block of queries at a time, so that its memory is
// linear in the length.
void pass_attention_in_blocks(Module *module);
// Gives products and convolutions their operands in the narrow dtype that they were widened from.
// Composites must be gone.
void pass_narrow_products(Module *module);

// Makes each scatter index its leading dimensions, in range, and by int32 where that is enough.
void pass_plain_scatters(Module *module);
// Makes the last of a scatter's duplicate writes win, in whatever order they are made.
void pass_keep_last_writes(Module *module);

// Makes calls of what lies between marks. It is the last pass, as no other knows quantized types.
void pass_outline(Module *module);

// Sums very long float32 dot products in blocks, to keep their accuracy. Composites must be gone.
void pass_split_long_dots(Module *module);
// Keeps XLA's algebraic simplifier from rewrites that hold for real numbers but not for floats. If
// the compiler `fuses_products` into multiply-adds, it also keeps each product's rounding.
void pass_protect(Module *module, bool fuses_products);
// Cuts long chains of elementwise operations, which XLA would fuse whole.
void pass_cap_fusions(Module *module);
// Makes maxima and minima pass NaN on even where the compiler's own do not. Composites must be
// gone.
void pass_keep_nan(Module *module);

// Makes the module static by padding each size that varies to its upper bound. PORT_EXTENT
// arguments take the inputs' true sizes, and PORT_EXTENT results give those of the outputs that are
// padded.
void pass_bound(Module *module);
// Whether no padded tensor would dwarf those that the module has anyway.
bool pass_bound_is_affordable(const Module *module);

// So many elements, each of which takes some time, and some room in the largest tensor of that
// count.
typedef struct {
  Size count;
  double nanoseconds;
  int64_t bytes;
} CostTerm;
typedef VEC(CostTerm) CostTerms;
// A rough estimate for a CPU. Custom calls take no time in it.
CostTerms pass_cost(const Module *module);
// The same once each dimension is at its own upper bound, which a formula such as n - k is not when
// all of its symbols are. It fails if one has none.
typedef struct {
  double nanoseconds, largest_bytes;
} PaddedCost;
PaddedCost pass_padded_cost(const Module *module);

// Spells sizes that vary as StableHLO's dynamic operations. Composites must be gone.
// `give_shapes` adds PORT_EXTENT results, as pass_bound does.
void pass_dynamic(Module *module, bool give_shapes);

// Computes in int32 whatever int64 work provably fits. Arguments and results keep their types.
void pass_narrow(Module *module);

// Takes float64 numbers and vectors as float32 where they are only rounded to that. `stay` tells,
// by input, those that the host cannot convert.
void pass_narrow_numbers(Module *module, const bool *stay);

// If any value or argument is sharded, lists the meshes and gives every port a sharding.
void pass_partition(Module *module);

typedef struct {
  bool (*takes)(Value x);  // Asked of attention, products and convolutions. It may be NULL.
  void (*finish)(Module *body, void *context);  // Leaves it ready to be printed.
  void *context;
} OnShards;
// Has each device of a partitioned module compute its own part of what `takes`, in a module of its
// own, which can then use kernels. Only one device makes the calls to other processes.
void pass_on_shards(Module *module, const OnShards *steps);

// Removes the arguments that no result needs.
void pass_prune_arguments(Module *module);

// One value that is worked out once, and that a PORT_PREPARED argument then receives.
typedef struct {
  const Type *type;
  // It starts as a view of a weight's stored data, or, if `weight` is -1, as a result of `once`,
  // which `source` describes without its data.
  int weight, result;
  hlow_tensor source;
  // If not NULL, this then runs on the source, converted to `operand_dtype`.
  const Preparer *preparer;
  DType operand_dtype;
  const int64_t *parameters;
  int parameter_count;
  // The same in every module of the graph that needs this value. Empty if it cannot be told.
  Bytes identity;
} Preparation;

typedef struct {
  Module once;  // Takes weights. It has no results if nothing needs computing.
  VEC(Preparation) items;
  bool cannot_be_made;  // They were read back, and have only their types and identities.
} Preparations;

// Moves work on frozen weights alone out of the module. All sizes are constants.
Preparations pass_split_preparation(Module *module);
