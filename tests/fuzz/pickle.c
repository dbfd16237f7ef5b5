// Fuzzes the pickle machine, and the reading of tensors from what it builds.
#include "base/tensor.h"
#include "files/saved.h"
#include "fuzz.h"

enum { STORAGE_BYTES = 96, MOST_VISITS = 256 };

// A tensor that is accepted must lie within its storage.
static void visit(const Saved *saved, const Pickled *object, Bytes storage, int *visits) {
  if (!object || ++*visits > MOST_VISITS) return;
  hlow_datum datum;
  Status *status = saved_datum(saved, object, &datum);
  if (!status && saved_is_tensor(object) && datum.tensor.data) {
    Bytes span = host_span(&datum.tensor);
    EXPECT(span.data >= storage.data && span.data + span.size <= storage.data + storage.size);
  }
  hlow_status_free(status);
  const Pickled *container = pickled_mapping(object);
  if (!container) container = pickled_sequence(object);
  for (int i = 0; container && i < container->items.count; i++)
    visit(saved, container->items.at[i], storage, visits);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena *arena = arena_new();
  EXPECT(arena);
  if (ARENA_EXHAUSTED(arena)) abort();
  static char elements[STORAGE_BYTES];
  Bytes storage = {elements, sizeof elements};
  Zip *zip = zip_new(arena);
  zip_add(zip, "data/0", range_of(storage));
  Saved saved = {.arena = arena, .scratch = arena, .zip = zip, .folder = ""};
  Status *status = pickle_read(arena, (Bytes){(char *)data, size}, &saved.root);
  if (!status) visit(&saved, saved.root, storage, &(int){0});
  hlow_status_free(status);
  arena_free(arena);
  return 0;
}
