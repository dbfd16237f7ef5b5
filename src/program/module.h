// From the IR to an executable.
#pragma once

#include "ir/module.h"
#include "pjrt/runtime.h"

// `flags` are as for executable_compile.
static inline Status *compile_module(Engine *engine, const Module *module, int flags,
                                     Executable **out) {
  Text text = {.arena = module->b->arena};
  TRY(ir_print(module, (PrintOptions){0}, &text));
  return executable_compile(engine, text_string(&text), text.size, flags, out);
}
