// What epilogues (fuse.c) and prologues (prologue.c) share.
#pragma once

#include "target/cpu/rewrite/rewrite.h"

// Makes the call, which is x's operand on `side`, compute x.
bool absorb(KernelCall *call, Value x, int side);
// A node that is frozen, or is outside x's loop, runs less often than x does.
bool runs_with(Value call, Value x);

Value with_prologue(Value x, KernelCall *call);  // `call` is what x is.
