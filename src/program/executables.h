// Where a model's executables come from: the compiler, the file that they were compiled into ahead,
// or the model that had the weights before. Only the holder of the model's turn uses this.
#pragma once

#include "files/blobs.h"
#include "ir/module.h"
#include "pjrt/runtime.h"

// Stands for some bytes, as the name of a blob.
typedef struct {
  char text[48];
} Digest;
Digest digest_of(Bytes bytes, uint64_t seed);

typedef struct {
  Digest digest;
  Executable *executable;
} KnownExecutable;

typedef struct {
  Arena *arena;
  bool never_compiles;
  const Blobs *stored;         // NULL unless they are trusted, and fit the engine.
  const char *why_not_stored;  // One that is needed, in words.
  VEC(KnownExecutable) known;  // The arena holds a reference to each.
  BlobList *recording;         // If not NULL, all that is compiled is added to it, and to `known`.
} Executables;

typedef struct {
  Executable *executable;  // The caller frees it.
  Digest digest;
  bool is_stored;
} Found;

// `flags` are as for executable_compile.
Status *executables_find(Executables *all, Engine *engine, Bytes code, int flags, Found *out);
// The same by `out->digest`, and with no compiler or cache. It may find none.
Status *executables_load(Executables *all, Engine *engine, int flags, Found *out);
Status *executables_for_module(Executables *all, Engine *engine, const Module *module, int flags,
                               Found *out);
void executables_keep(Executables *all, KnownExecutable known);
