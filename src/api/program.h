// What stands behind hlow_program.
#pragma once

#include <pthread.h>

#include "lower/lower.h"
#include "passes/passes.h"
#include "runtime/runtime.h"

// An argument or a result of an executable.
typedef struct {
  PortKind kind;
  int index;
  hlow_tensor type;  // Without data.
  int dim;
  Buffer *constant;          // An argument that is the same in every call.
  const Sharding *sharding;  // NULL on one device, and for what each replica has its own of.
} Slot;

typedef struct Profile Profile;

// The program compiled for one kind of call: given types, sizes and integers. It never changes.
typedef struct Variant {
  Arena *arena;
  struct Variant *next;
  atomic_int references;
  Bytes key;
  const char **inputs;  // Each in words, to explain why a later call needs another variant.

  Engine *engine;          // For its grid.
  int device_count;        // In this process.
  Executable *executable;  // NULL if there is nothing to compute.
  VEC(Slot) arguments, results;
  bool flushes_denormals;
  bool wants_size;
  const hlow_datum *outputs;
  VEC(Check) checks;
  // NULL unless the answer depends on them. An input's own entry is NULL if they are row-major but
  // vary.
  const int64_t **input_strides;
  Profile *profile;  // May be NULL. Calls record their times in it.
} Variant;

typedef struct hlow_program {
  Arena *arena;
  Engine *engine;
  const Graph *graph;
  hlow_program_options options;
  Effects effects;
  bool has_state;  // It writes to some weight.
  bool uses_kernels;
  int replicas;       // In this process.
  int implied_ranks;  // If the world has no size. With several, the program gives text but never
                      // runs.
  bool pads;          // Its inputs' sizes vary, and are padded to their bounds or to buckets.

  // Held to compile, and for all of a call if the program has state. Take it with engine_lock. It
  // guards the arena and these four.
  pthread_mutex_t turn;
  Buffer **weights;  // Uploaded when first needed.
  Map spread;        // Frozen weights on several devices, which variants share.
  Map packed;        // Weights prepared for kernels, which variants share.
  bool lost_state;   // The plugin failed after taking the weights that the program writes to.

  // Held for a moment, for these and for the variants' profiles.
  pthread_mutex_t lock;
  Variant *variants;  // The most recently used first. Adding or dropping one takes `turn` too.
  uint64_t seed, draws;
} Program;

void program_report(const Program *program, const char *step);
Status *program_require_state(const Program *program);
// Between these two, no call changes the program's state. Without any, they do not wait.
Status *program_hold_state(Program *program);
void program_release_state(Program *program);
// Call it with the state held, for a weight that is not tied to an earlier one.
Status *program_copy_weight(Program *program, int index, int replica, hlow_result **out);

// ---- foreign.c

// Compiles the graph's foreign module, for which `module` stands.
Status *foreign_compile(Program *program, const Module *module, Executable **out);

// ---- handler.c

bool handler_exists(const char *target);
// The error that a handler last reported through a result; see HANDLER_REPORTS.
Status *handler_failure(int64_t number, const Origin *origin);

// ---- variant.c

typedef struct {
  Bytes key;  // Stands for all the rest.
  Request request;
  hlow_buffer *const *buffers;  // By input, those that are on the device. NULL if none is.
  bool flushes_denormals;
} CallKind;

// Finds or compiles the variant. Call it with the state held, and release the variant after use. It
// allocates only from arenas of its own.
Status *variant_acquire(Program *program, const CallKind *kind, Variant **out);
void variant_release(Variant *variant);

// ---- explain.c

// Fills in `v->inputs`, and tells the caller how they differ from those of the latest call.
void explain_variant(Program *program, const Request *request, Variant *v);

// ---- weights.c

// These two put a weight where the slot wants it, on `engine`: a frozen one, and one that is
// written.
Status *weight_frozen(Program *program, Engine *engine, const Slot *slot, Buffer **out);
Status *weight_state(Program *program, Engine *engine, const Slot *slot, Buffer **out);
// Replaces `*buffer`, which must outlive `owner`, by one that lies as the slot says.
Status *weight_share(Engine *engine, const Slot *slot, Arena *owner, Buffer **buffer);
// Does the preparations, and gives a buffer for each. Those that `program` does not keep belong to
// `owner`. The caller guards `program->arena`.
Status *weights_prepare(Program *program, const Preparations *work, Arena *owner, Buffer **out);
// Prints a module for executable_compile.
Status *compile_module(Engine *engine, const Module *module, bool counted, Executable **out);
// Places for buffers. Whatever they hold when the arena is freed is freed with it.
Buffer **buffers_new(Arena *arena, int count);

// ---- profile.c

Status *profile_add(const Program *program, Module *module, Variant *v);
void profile_record(Program *program, Profile *profile, const int64_t *readings);

// ---- exchange.c

Status *exchange_register(Engine *engine);

// ---- stop.c

bool stop_is_possible(const Engine *engine);
Status *stop_register(Engine *engine);

// ---- padding.c

// The upper bounds that a call's sizes are padded to. It refuses inputs that do not fit the graph.
Status *padding_limits(Arena *arena, const Program *program, const hlow_datum *inputs,
                       SymbolSizes *out);
// `tensor` in the leading corner of one that has the shape of `padded`.
hlow_tensor padding_add(Arena *arena, const hlow_tensor *tensor, const hlow_tensor *padded);
// A view of the leading corner of a dense tensor.
hlow_tensor padding_remove(Arena *arena, const hlow_tensor *padded, const int64_t *shape);

// ---- resident.c

struct hlow_buffer {
  Engine *engine;    // Which `held` keeps alive.
  Buffer *held;      // NULL once the plugin has lost it.
  hlow_tensor type;  // The leading corner of `padded`, which is what `held` has.
  hlow_tensor padded;
  int64_t shape[HLOW_MAX_RANK], padded_shape[HLOW_MAX_RANK];
};

// These two take over `held`, even on failure.
Status *resident_new(Engine *engine, Buffer *held, const hlow_tensor *type, hlow_buffer **out);
void resident_replace(hlow_buffer *buffer, Buffer *held, const hlow_tensor *padded);
Status *resident_require(const hlow_buffer *buffer, const Engine *engine);
// The elements in host memory, for as long as `held` lives. `strides` has room for any rank.
Status *resident_view(const hlow_buffer *buffer, int64_t *strides, hlow_tensor *out);

// ---- result.c

// Takes over `buffer`, even on failure. A number comes from a buffer of rank 0.
Status *result_from_buffer(Buffer *buffer, hlow_kind kind, const hlow_tensor *type,
                           hlow_result **out);
Status *result_copy(const hlow_datum *datum, hlow_result **out);
