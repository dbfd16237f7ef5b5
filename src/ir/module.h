// A whole program in the IR: walking it, rewriting it and printing it.
#pragma once

#include "base/text.h"
#include "ir/ops.h"

typedef struct {
  Value value;
  const char *name;                // May be NULL.
  int donated_to;                  // For an argument: the result that takes over its memory, or -1.
  const hlow_tensor *inline_data;  // For an argument: if not NULL, it is printed as this constant.
} Port;

typedef struct {
  Builder *b;
  VEC(Port) arguments;
  VEC(Port) results;
} Module;

typedef VEC(Value) Values;

// The nodes of `region` that `roots` need, each after those that it uses. The order follows
// operands from the roots, so it does not depend on the order in which the nodes were made.
Values ir_schedule(const Region *region, const Value *roots, int count);
// The same for the module's results, at its top level.
Values ir_live_nodes(const Module *module);

// Rebuilds the module from the bottom up, loops and branches included. `rewrite` gets each live
// node with its operands already rewritten, and returns it or a replacement of the same type. A
// replacement inherits the `uses` of the node that it replaces, and is not itself visited.
typedef Value (*Rewrite)(Value x, void *context);
void ir_rewrite(Module *module, Rewrite rewrite, void *context);

// StableHLO text, with the function @main. Composites and preparations must be gone.
// `locations` adds each operation's origin.
Status *ir_print(const Module *module, bool locations, Text *text);
