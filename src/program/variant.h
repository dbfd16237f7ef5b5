// A program compiled for one kind of call: given types, sizes and integers.
#pragma once

#include "program/formulas.h"
#include "program/weights.h"

// An argument or a result of an executable.
typedef struct {
  PortKind kind;
  int index;
  hlow_tensor type;  // Without data.
  int dim, checks_before;
  NumberPart part;
  bool is_donated;
  const Size *dense_shape;  // If not NULL, `type` is that of the buffer, which has room to spare.
  int dense_rank;
  Buffer *constant;          // An argument that is the same in every call.
  const Sharding *sharding;  // NULL on one device, and for what each replica has its own of.
} BoundPort;

// What tells one variant from another.
typedef struct {
  Bytes inputs;  // All that lowering may depend on in them. Empty if they are padded,
  Bytes limits;  // and otherwise this is.
  Bytes places;  // Which of them are on the device.
  Bytes sizes;   // Those that depend on data, as far as the call has read them.
  bool flushes_denormals;
  bool is_repeatable;  // Its inputs alone chose it, whatever calls came before.
  hlow_numerics numerics;
} VariantKey;

// The nanoseconds that calls of one shape have lost by not having their own variant.
typedef struct {
  uint64_t hash;
  double nanoseconds;
} ShapeWaste;

// It keeps what calls need of its plan. Once it is built, only its `clock` and its waste change.
typedef struct Variant {
  Arena *arena;
  struct Variant *next;
  atomic_int references;
  VariantKey key;
  const char **inputs;  // Each in words, to explain why a later call needs another variant.

  Engine *engine;          // For its grid.
  int device_count;        // In this process,
  int partitions;          // and of each replica.
  Executable *executable;  // NULL if there is nothing to compute.
  Digest digest;           // Of its text.
  bool is_stored;          // It was compiled ahead.
  VEC(BoundPort) arguments, results;
  bool wants_size;
  const hlow_datum *outputs;
  VEC(Check) checks;
  // NULL unless the answer depends on them. An input's own entry is NULL if they are row-major but
  // vary.
  const int64_t **input_strides;

  // If it is padded. Otherwise `formulas` is NULL.
  SymbolLimits limits;
  const Formulas *formulas;
  double waste;  // What calls have lost by not having closer limits.
  ShapeWaste shape_waste[32];

  ProfileSteps steps;
  int64_t *clock;  // Nanoseconds of its latest call: before the first step, and after each.
} Variant;

// ---- variant.c. The steps come in this order, and may take the jump of the variant's arena.

Variant *variant_new(void);  // With one reference, or NULL when out of memory.
Status *variant_take_plan(Variant *v, Engine *root, const Graph *graph, const Plan *plan);
Status *variant_compile(Variant *v, Executables *all, const Graph *graph, const Plan *plan);
// `written` tells the weights that are not frozen.
Status *variant_bind_constants(Variant *v, Weights *weights, const Graph *graph,
                               const bool *written, const Plan *plan);
// Takes the place of those two for a plan that was stored, and whose digest it has.
Status *variant_load(Variant *v, Weights *weights, const Graph *graph, const bool *written,
                     const Plan *plan);
// Whether the libraries that the plan calls work on the device. Only an interruption is an error.
Status *variant_try_libraries(Variant *v, Executables *all, const Plan *plan, const char **fault);
// The error that a PORT_FAILURE result stands for, if any.
Status *variant_failure(const Variant *v, const int64_t failure[2]);
void variant_release(Variant *v);
void variant_release_with(Arena *arena, Variant *v);  // When the arena is freed.

// ---- recent.c: a list of variants, the most recently used first. The caller guards it.

enum { MOST_VARIANTS = 64 };

bool variant_keys_alike(const VariantKey *a, const VariantKey *b);  // But for inputs and limits.
Variant *recent_find(Variant **list, const VariantKey *key);  // Gives a new reference, or NULL.
// The list takes a reference of its own. Gives the variant that has to make room, if any, for the
// caller to release.
Variant *recent_add(Variant **list, Variant *v);
