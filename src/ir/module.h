// A whole program in the IR: walking it, rewriting it and printing it.
#pragma once

#include "base/sharding.h"
#include "base/text.h"
#include "ir/ops.h"

// What an argument is given, or what a result is for.
typedef enum {
  PORT_INPUT,       // The caller's input `index`, or its new contents.
  PORT_WEIGHT,      // Weight `index`, or its new contents.
  PORT_PREPARED,    // Item `index` of the work done once on the weights.
  PORT_ADDRESSES,   // uint64[]: where the constants of the CPU kernels lie.
  PORT_SIZES,       // int64[]: the values of the module's `sizes`.
  PORT_SEED,        // uint64[2], where random numbers start.
  PORT_EXCHANGE,    // uint64: the address of what the calls in exchange.h share.
  PORT_STOP,        // uint64: the address of the flag that the calls in stop.h read.
  PORT_OUTPUT,      // The program's output `index`.
  PORT_FAILURE,     // int64[2]: 0 or the number of the first check that failed, and what it saw.
  PORT_SIZE,        // An integer that lowering needs before it can go on.
  PORT_DEFINITION,  // An IR_DEFINE. These are the first results, in the order of their need.
  PORT_EXTENT,      // The true size of dimension `dim` of input `index`, or all those of output
                    // `index`.
  PORT_CLOCK,       // int64: the time before the first step of a profile, and after each.
} PortKind;
enum { PORT_KIND_COUNT = PORT_CLOCK + 1 };

// What an argument gets of a float64 input: all of it, its float32 rounding, or what that leaves.
// If the rounding is not finite, the rest is 1 for an overflow and otherwise 0.
typedef enum { NUMBER_WHOLE, NUMBER_ROUNDED, NUMBER_REST } NumberPart;

typedef struct {
  Value value;
  PortKind kind;
  int index;
  const char *name;  // May be NULL.
  bool donated;      // An argument whose memory goes to the result of the same kind and index.
  const hlow_tensor *data;  // A weight's stored value,
  uint64_t serial;          // and the number that tells it from all others.
  int dim;
  const Sharding *sharding;  // In a module that has meshes.
  int checks_before;         // Of an output: how many checks come before it is complete.
  NumberPart part;
  // Of an output whose true elements lie densely at the start of its buffer, or else NULL.
  const Shape *dense_shape;
} Port;

typedef VEC(Port) Ports;

// A formula that the host evaluates, or if `input` is not -1, the address of that input's elements.
typedef struct {
  Size size;
  int input;
} SizeEntry;

typedef struct {
  Builder *b;
  Ports arguments, results;
  int replicas;                 // 0 unless it has collectives of StableHLO's.
  VEC(const Mesh *) meshes;     // From pass_partition. They all have the same devices.
  VEC(const char *) functions;  // The text of those that its composites name.
  VEC(SizeEntry) sizes;
  VEC(Size) conditions;  // It serves only calls for which all of these are positive.
} Module;

void ir_require_positive(Module *module, Size size);
bool ir_has_symbols(const Module *module);

Values ir_results(const Module *module);

// The nodes of `region` that `roots` need, each after those that it uses. The order follows
// operands from the roots, so it does not depend on the order in which the nodes were made.
Values ir_schedule(const Region *region, const Value *roots, int count);
// The same for the module's results, at its top level.
Values ir_live_nodes(const Module *module);
// False if no node has this opcode. A rewrite copies every loop, so a pass may ask first.
bool ir_may_have(const Module *module, Opcode op);
bool ir_may_have_composite(const Module *module, bool (*is_wanted)(Value composite));

// Rebuilds the module from the bottom up, loops and branches included. `rewrite` gets each live
// node with its operands already rewritten, and returns it or a replacement of the same type. A
// replacement inherits the `uses` of the node that it replaces, and is not itself visited.
typedef Value (*Rewrite)(Value x, void *context);
void ir_rewrite(Module *module, Rewrite rewrite, void *context);

// The same for a pass that changes types. `translate` gets each live node and each argument, and a
// copy with the new operands and regions, and makes what replaces it.
typedef Value (*Translate)(Value old, Node updated, void *context);
void ir_translate(Module *module, Translate translate, void *context);
// It begins with these top-level nodes, of which each follows all that it uses.
void ir_translate_in_order(Module *module, Values first, Translate translate, void *context);
// The same for the body of a reduction, a scatter or a sort, which those two leave alone.
Region *ir_translate_isolated(const Region *region, Translate translate, void *context);

// Repeats an isolated region's work on `arguments`.
void ir_inline(const Region *region, const Value *arguments, Value *results);

typedef struct {
  bool locations;    // Say where each operation came from.
  bool inline_data;  // Arguments that have data become constants.
  bool names;        // Arguments and results have their names as attributes.
} PrintOptions;

// StableHLO text, with the function @main. Composites and preparations must be gone.
Status *ir_print(const Module *module, PrintOptions options, Text *text);
// The module as a function, from the parenthesis after its name on. It has no locations.
void ir_print_function(const Module *module, Text *text);
