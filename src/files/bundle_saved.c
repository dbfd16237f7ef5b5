// Flattens what torch.save wrote into its leaves. From the first key down, a leaf's path is its
// name, joined by underscores as torch.export names inputs: {"past": [k, v]} gives past_0, past_1.
#include <inttypes.h>
#include <stdalign.h>
#include <string.h>

#include "files/bundle.h"
#include "files/format.h"

// A pickle can share objects, so a small one can hold a cycle or a tree of any size.
enum { MAX_DEPTH = 32, MAX_OBJECTS = 1 << 18 };

typedef struct {
  Bundle *bundle;
  const Saved *saved;
  int objects;
} Walk;

static const char *child_name(Arena *arena, const char *parent, const Pickled *key, int index) {
  const char *last;
  if (key && key->kind == PY_STRING)
    last = key->text;
  else if (parent || pickled_is(key, PY_INT))
    last = arena_printf(arena, "%" PRId64, key && key->kind == PY_INT ? key->integer : index);
  else
    return NULL;
  return parent ? arena_printf(arena, "%.500s_%.500s", parent, last) : last;
}

static Status *add_leaf(Walk *walk, const Pickled *object, const char *name) {
  hlow_datum datum;
  TRY(saved_datum(walk->saved, object, &datum));
  if (datum.kind == HLOW_KIND_TENSOR && !datum.tensor.data)
    return status_new(HLOW_UNSUPPORTED, "it is a meta tensor, which has no data");
  bundle_add(walk->bundle, name, datum);
  return NULL;
}

static const Pickled *value_of(const Pickled *mapping, const char *key) {
  for (int i = 0; mapping && i + 1 < mapping->items.count; i += 2)
    if (pickled_is(mapping->items.at[i], PY_STRING) && !strcmp(mapping->items.at[i]->text, key))
      return mapping->items.at[i + 1];
  return NULL;
}

// A UserDict, as tokenizers return, keeps its items in an attribute.
static const Pickled *items_of(const Pickled *object) {
  const Pickled *mapping = pickled_mapping(object);
  bool wraps = pickled_calls(object, "collections.UserDict") ||
               pickled_calls(object, "UserDict.IterableUserDict") ||  // Before protocol 3.
               pickled_calls(object, "UserDict.UserDict") ||
               (pickled_is(object, PY_CALL) &&
                (strstr(object->text, ".BatchEncoding") || strstr(object->text, ".BatchFeature")));
  return wraps ? pickled_mapping(value_of(mapping, "data")) : mapping;
}

static Status *flatten(Walk *walk, const Pickled *object, const char *name, int depth) {
  if (depth > MAX_DEPTH)
    return status_new(HLOW_UNSUPPORTED, "it contains itself, or nests more than %d deep",
                      MAX_DEPTH);
  if (++walk->objects > MAX_OBJECTS)
    return status_new(HLOW_INVALID, "it holds more than %d objects", MAX_OBJECTS);
  const Pickled *mapping = items_of(object);
  if (pickled_is(object, PY_CALL) && value_of(mapping, "_modules"))
    return status_new(HLOW_UNSUPPORTED, "this is a torch.save checkpoint of a whole module; %s",
                      format_step_for_model(FORMAT_TORCH_SAVE));
  const Pickled *container = mapping ? mapping : pickled_sequence(object);
  if (!container || saved_is_tensor(object))
    return bundle_skip(walk->bundle, name, add_leaf(walk, object, name));
  int width = mapping ? 2 : 1;
  for (int i = 0; i < container->items.count / width; i++) {
    Pickled *const *item = container->items.at + (ptrdiff_t)i * width;
    const char *child = child_name(walk->bundle->arena, name, mapping ? item[0] : NULL, i);
    Bundle before = *walk->bundle;
    Status *status = flatten(walk, item[width - 1], child, depth + 1);
    if (!status) continue;
    if (name || hlow_status_code(status) != HLOW_UNSUPPORTED) return status;
    // A module or a cycle is left out whole, from the first key above it.
    *walk->bundle = before;
    TRY(bundle_skip(walk->bundle, child, status));
  }
  return NULL;
}

// Once for each storage, so that its views still share it and do not each take a copy.
static Status *align_storages(const Saved *saved) {
  for (int i = 0; i < saved->zip->entries.count; i++) {
    ZipEntry *entry = saved->zip->entries.at[i];
    Bytes bytes;
    if (entry->method) continue;
    TRY(zip_read(saved->arena, saved->zip, entry, &bytes));
    if ((uintptr_t)bytes.data % alignof(double))
      entry->contents.data =
          memcpy(arena_alloc_aligned(saved->arena, bytes.size), bytes.data, bytes.size);
  }
  return NULL;
}

Status *bundle_read_saved(Bundle *bundle, const Saved *saved) {
  TRY(align_storages(saved));
  return flatten(&(Walk){bundle, saved}, saved->root, NULL, 0);
}
