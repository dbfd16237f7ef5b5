// Finds an executable by the text that it is compiled from. So one that was made for another graph,
// other sizes or other kernels is never found.
#include "program/executables.h"

#include <inttypes.h>
#include <stdlib.h>

Digest digest_of(Bytes bytes, uint64_t seed) {
  Digest digest = {{0}};
  snprintf(digest.text, sizeof digest.text, "%016" PRIx64 "%08" PRIx32 "%zx",
           hash_bytes(seed, bytes.data, bytes.size), crc32_add(0, bytes), bytes.size);
  return digest;
}

static void release(void *executable) { executable_free(executable); }

static Executable *find_known(const Executables *all, const Digest *digest) {
  for (int i = 0; i < all->known.count; i++)
    if (!strcmp(all->known.at[i].digest.text, digest->text)) return all->known.at[i].executable;
  return NULL;
}

void executables_keep(Executables *all, KnownExecutable known) {
  if (find_known(all, &known.digest)) return;
  arena_defer(all->arena, release, executable_retain(known.executable));
  VEC_PUSH(all->arena, all->known, known);
}

Status *executables_load(Executables *all, Engine *engine, int flags, Found *out) {
  const Blobs *stored = all->stored;
  int64_t size = stored ? blobs_size(stored, out->digest.text) : -1;
  Executable *known = find_known(all, &out->digest);
  if (known) *out = (Found){executable_retain(known), out->digest, size >= 0};
  if (known || size < 0) return NULL;
  void *room = malloc(size + 1);
  if (!room) return status_out_of_memory();
  Bytes code;
  Status *status = blobs_read(stored, out->digest.text, room, &code);
  if (!status) status = executable_deserialize(engine, code, flags, &out->executable);
  free(room);
  out->is_stored = !status;
  return status;
}

// Nothing may jump while only `out` has the executable.
static Status *record(Executables *all, Engine *engine, Bytes code, int flags, Found *out) {
  Executable *compiled;
  TRY(executable_compile(engine, code.data, code.size, flags | COMPILE_AFRESH, &compiled));
  arena_defer(all->arena, release, compiled);
  executables_keep(all, (KnownExecutable){out->digest, compiled});
  Bytes serialized;
  TRY(status_prefix(executable_serialize(all->arena, compiled, &serialized),
                    "the plugin cannot save an executable"));
  blobs_add(all->recording, out->digest.text, serialized);
  out->executable = executable_retain(compiled);
  return NULL;
}

Status *executables_find(Executables *all, Engine *engine, Bytes code, int flags, Found *out) {
  *out = (Found){NULL, digest_of(code, flags & COMPILE_DETERMINISTIC)};
  Status *miss = executables_load(all, engine, flags, out);
  if (out->executable || hlow_status_code(miss) == HLOW_OUT_OF_MEMORY) return miss;
  if (all->recording) return record(all, engine, code, flags, out);
  // A call goes on to try other variants, so the reason has to last. Each is kept once.
  if (miss && strcmp(status_reason(miss), all->why_not_stored) != 0) {
    status_keep(all->arena, miss);
    all->why_not_stored = status_reason(miss);
  } else {
    hlow_status_free(miss);
  }
  if (all->never_compiles) flags |= COMPILE_FROM_CACHE;
  TRY(executable_compile(engine, code.data, code.size, flags, &out->executable));
  if (out->executable) return NULL;
  return status_new(HLOW_INVALID, "the program would have to be compiled, which is turned off: %s",
                    all->why_not_stored);
}

Status *executables_for_module(Executables *all, Engine *engine, const Module *module, int flags,
                               Found *out) {
  Text text = {.arena = module->b->arena};
  TRY(ir_print(module, (PrintOptions){0}, &text));
  return executables_find(all, engine, (Bytes){(char *)text_string(&text), text.size}, flags, out);
}
