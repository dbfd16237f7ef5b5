// The files of torch_xla's directory. Parameters and constants are .npy files with no suffix.
#pragma once

#include "saved/saved.h"

#define XLA_META "functions/forward.meta"
#define XLA_ARTIFACT "functions/forward.bytecode"
#define XLA_TEXT "functions/forward.mlir"
#define XLA_PARAMETERS "data/"      // By name.
#define XLA_CONSTANTS "constants/"  // By number.

// Whether a parameter of that name can have a file within its folder.
bool torch_xla_can_name(const char *name);
// By kind, the Python type of an input that @main does not take.
extern const char *const XLA_TYPE_NAMES[HLOW_KIND_UINT + 1];
