// A target is all that hlow knows about one kind of plugin: facts, and optional steps of the
// pipeline. It is chosen once, when an engine opens, and other code asks it rather than asking
// which plugin this is. To add one, make a folder beside this file and add a row to table.c.
#pragma once

#include "ir/module.h"
#include "pjrt/runtime.h"

// One kernel, or one operation of XLA's with all that is fused into it.
typedef struct {
  const Origin *origin;
  const char *work;
  bool in_kernel;
} ProfileStep;
typedef VEC(ProfileStep) ProfileSteps;

// Modules that check a library on the device. Each takes a PORT_SEED and gives one bool, and has
// yet to go through the steps that follow.
typedef VEC(Module) Trials;

// Every function may be NULL. Errors of those that take a module stay on its builder.
typedef struct Target {
  const Platform *platform;
  // Tells it from its platform's other targets, in a plan that is stored. With none, no plan is.
  const char *edition;
  // The target that a new program should take instead, as the environment or the engine may rule
  // some of this one's steps out. For text, `engine` is NULL.
  const struct Target *(*refine)(const Engine *engine);
  Status *(*register_handlers)(Engine *engine);  // Those that its steps make calls to.
  // Calls work(data) on this thread, while the team's others serve those handlers.
  void (*borrow_threads)(hlow_team team, void (*work)(void *), void *data);
  void (*limit_threads)(int most);  // Of its kernels, from now on. 0 lifts the limit.

  // ---- Facts that steer lowering and the passes

  bool fast_float64;  // It has float64, at about the speed of float32.
  bool fast_loops;    // A round of a small loop takes nanoseconds.
  bool float_sums;    // It sums the integers of a quantized product faster in float32 than int32.
  bool rounds_products;     // Its compiler never fuses a product and a sum into a multiply-add.
  bool narrow_products;     // It multiplies 8-bit and 16-bit operands without widening them.
  bool takes_quantization;  // Its rewrite wants to see quantization whole.
  bool takes_numerics;      // hlow_numerics makes a difference to it.
  bool fuses_norms;         // It makes one kernel of a norm, unless there are guards within.
  bool has_tf32;
  // Its rewrite takes sizes that vary, and leaves calls whose cost follows the true ones.
  bool takes_true_sizes;
  double speed;   // Roughly, as a multiple of a CPU's. 0 means 1.
  bool has_text;  // hlow_lower can write for it, as its steps need no engine.

  // ---- Steps, in their order

  // Of a sharded program, the attention, products and convolutions that each device should compute
  // its own part of. Only those parts go through the next two steps.
  bool (*takes_on_shards)(Value x);
  // Hands composites to a library of the device's. Should a trial or the compiler then fail, the
  // program is planned again without this step.
  Trials (*call_libraries)(Module *module);
  // Sees composites whole. The module is not sharded, and all sizes are constants, unless it is
  // for text or the target takes true sizes.
  void (*rewrite)(Module *module);
  // Takes the place of `rewrite` in the rest of a sharded program. It makes no custom calls.
  void (*rewrite_sharded)(Module *module);
  // Sees plain operations, and mends those that its compiler would get wrong.
  void (*legalize)(Module *module, bool flushes_denormals);
  // Guards text for compilers that hlow knows nothing of.
  void (*make_portable)(Module *module);
  // Has custom calls find their constants through one PORT_ADDRESSES argument, and gives the port
  // behind each of its entries. Preparations are already split off, and there is one device.
  Ports (*pass_by_address)(Module *module);
  // Makes the module time its steps, and adds a PORT_CLOCK result.
  ProfileSteps (*profile)(Module *module);
  // Makes one custom call of each run of them, in a module that is neither sharded nor profiled.
  void (*join_calls)(Module *module);
} Target;

// Plain StableHLO, for exported text.
extern const Target GENERIC_TARGET;
// All targets, up to a NULL. The first is the default, and the last accepts any plugin.
extern const Target *const TARGETS[];

// ---- choose.c. `targets` is a table like TARGETS.

// What the name or the path of a plugin suggests. NULL and "" are as in hlow_engine_options.
const Target *target_named(const Target *const *targets, const char *plugin);
Status *target_open_engine(const Target *const *targets, const hlow_engine_options *options,
                           Engine **out);
// NULL means "generic".
Status *target_for_text(const Target *const *targets, const char *name, const Target **out);
// The target for a new program on an engine that target_open_engine made.
const Target *target_of(const Engine *engine);
