// Flattens what torch.save wrote into its leaves. From the first key down, a leaf's path is its
// name, joined by underscores as torch.export names inputs: {"past": [k, v]} gives past_0, past_1.
#include <inttypes.h>

#include "files/bundle.h"
#include "files/saved.h"

// A pickle can share objects, so a small one can hold a cycle or a tree of any size.
enum { MAX_DEPTH = 32, MAX_OBJECTS = 1 << 18 };

typedef struct {
  Bundle *bundle;
  Saved saved;
  int objects;
} Walk;

static const char *child_name(Arena *arena, const char *parent, const Pickled *key, int index) {
  const char *last;
  if (key && key->kind == PY_STRING)
    last = key->text;
  else if (parent)
    last = arena_printf(arena, "%" PRId64, key && key->kind == PY_INT ? key->integer : index);
  else
    return NULL;
  return parent ? arena_printf(arena, "%.500s_%.500s", parent, last) : last;
}

static Status *add_leaf(Walk *walk, const Pickled *object, const char *name) {
  hlow_datum datum;
  TRY(saved_datum(&walk->saved, object, &datum));
  if (datum.kind == HLOW_KIND_TENSOR && !datum.tensor.data)
    return status_new(HLOW_INVALID, "it is a meta tensor, which has no data");
  bundle_add(walk->bundle, name, datum);
  return NULL;
}

static Status *flatten(Walk *walk, const Pickled *object, const char *name, int depth) {
  if (depth > MAX_DEPTH)
    return status_new(HLOW_INVALID, "it contains itself, or nests more than %d deep", MAX_DEPTH);
  if (++walk->objects > MAX_OBJECTS)
    return status_new(HLOW_UNSUPPORTED, "it holds more than %d objects", MAX_OBJECTS);
  const Pickled *mapping = pickled_mapping(object);
  const Pickled *container = mapping ? mapping : pickled_sequence(object);
  if (!container || saved_is_tensor(object)) {
    Status *status = add_leaf(walk, object, name);
    return name ? status_prefix(status, "%s", name) : status;
  }
  int width = mapping ? 2 : 1;
  for (int i = 0; i < container->items.count / width; i++) {
    Pickled *const *item = container->items.at + (ptrdiff_t)i * width;
    const char *child = child_name(walk->bundle->arena, name, mapping ? item[0] : NULL, i);
    TRY(flatten(walk, item[width - 1], child, depth + 1));
  }
  return NULL;
}

Status *bundle_read_saved(Bundle *bundle, Zip *zip) {
  Walk walk = {bundle};
  TRY(saved_open(bundle->arena, bundle->arena, zip, &walk.saved));
  return flatten(&walk, walk.saved.root, NULL, 0);
}
