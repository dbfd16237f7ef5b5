// Finds the data of parameters, buffers and constants, without reading it.
#include <string.h>

#include "files/storage.h"
#include "pt2/reader.h"

// One of an archive's two sets of tensors: pickled, or raw with a listing.
typedef struct Tensors {
  Saved saved;
  Map pickled;  // From a name to its object.
  Document listing;
} Tensors;

static Status *open_pickled(Reader *r, const char *entry, Tensors *tensors) {
  TRY(archive_saved(&r->archive, entry, &tensors->saved));
  const Pickled *dict = pickled_mapping(tensors->saved.root);
  for (int i = 0; dict && i + 1 < dict->items.count; i += 2)
    if (pickled_is(dict->items.at[i], PY_STRING))
      *map_slot_string(&tensors->pickled, dict->items.at[i]->text) = dict->items.at[i + 1];
  return NULL;
}

static Status *open_store(Reader *r, Store store) {
  Tensors *tensors = r->stores[store] = NEW(r->scratch, Tensors);
  tensors->pickled.arena = r->scratch;
  const char *pickle = r->archive.stores[store].pickle, *listing = r->archive.stores[store].listing;
  if (pickle) return open_pickled(r, pickle, tensors);
  Bytes text;
  TRY(archive_read(&r->archive, listing, &text));
  return document_parse(r->scratch, text, listing, &tensors->listing);
}

static Status *absent(void) { return status_new(HLOW_INVALID, "the archive does not hold it"); }

static const int64_t *constant_sizes(Reader *r, const hlow_size *sizes, int rank) {
  int64_t *values = NEW_ARRAY(r->scratch, int64_t, rank);
  for (int d = 0; d < rank; d++) {
    if (!sizes || sizes[d].formula) {
      reader_damaged(r, "a weight with a fixed shape and strides");
      break;
    }
    values[d] = sizes[d].value;
  }
  return values;
}

// A tensor of that type, with no data yet.
static hlow_tensor tensor_of(Reader *r, const hlow_type *type) {
  return (hlow_tensor){type->dtype, type->rank, constant_sizes(r, type->shape, type->rank),
                       constant_sizes(r, type->strides, type->rank)};
}

// A weight as the archive has it: a tensor, or else a pickled object.
typedef struct {
  const char *name;
  hlow_role role;
  hlow_tensor tensor;
  Saved saved;
  const Pickled *object;
  Map parts;  // Of a wrapper, those that have been read: from an attribute to its hlow_value.
} Stored;

static Status *unpickle(const Reader *r, Stored *stored) {
  hlow_datum datum;
  stored->saved.copy = r->graph->stored;
  TRY(saved_datum(&stored->saved, stored->object, &datum));
  if (datum.kind != HLOW_KIND_TENSOR) return status_new(HLOW_INVALID, "it is not a tensor");
  stored->tensor = datum.tensor;
  return NULL;
}

static Status *find_listed(Reader *r, Store store, Stored *stored) {
  const Document *listing = &r->stores[store]->listing;
  const json_t *record = json_object_get(json_object_get(listing->root, "config"), stored->name);
  if (!record) return absent();
  const char *entry = arena_printf(r->scratch, "%s%s", r->archive.stores[store].folder,
                                   read_string(r, json_object_get(record, "path_name")));
  if (read_bool(r, json_object_get(record, "use_pickle"))) {
    TRY(archive_saved(&r->archive, entry, &stored->saved));
    stored->object = stored->saved.root;
    return NULL;
  }
  hlow_tensor *out = &stored->tensor;
  json_t *meta = document_shared(listing, json_object_get(record, "tensor_meta"));
  hlow_type type = read_tensor_type(r, meta);
  *out = tensor_of(r, &type);
  ZipEntry *storage;
  TRY(archive_entry(&r->archive, entry, &storage));
  TRY(host_validate(out));
  // Weights on the meta device have their full shapes and an empty entry.
  if (!storage->size && host_numel(out)) return NULL;
  return zip_tensor(r->graph->arena, r->graph->stored, r->archive.source.zip, storage,
                    type.offset.value, out);
}

static Status *find_stored(Reader *r, Store store, Stored *stored) {
  if (!r->stores[store]) TRY(open_store(r, store));
  const Tensors *tensors = r->stores[store];
  if (tensors->listing.root)
    return status_prefix(find_listed(r, store, stored), "weight %s", stored->name);
  stored->saved = tensors->saved;
  stored->object = map_get_string(&tensors->pickled, stored->name);
  return stored->object ? NULL : status_prefix(absent(), "weight %s", stored->name);
}

static hlow_value add_weight(Scope *scope, Stored stored, const char *value_name) {
  Reader *r = scope->reader;
  if (saved_wrapped_tensors(stored.object)) {
    stored.parts = (Map){r->scratch};
    *map_slot_string(&scope->wrappers, value_name) = COPY_ARRAY(r->scratch, Stored, &stored, 1);
    return HLOW_NO_VALUE;
  }
  hlow_value value = scope_declare_tensor(scope, value_name);
  if (stored.object && !reader_failed(r))
    reader_check(r, status_prefix(unpickle(r, &stored), "weight %s", stored.name));
  if (reader_failed(r)) return HLOW_NO_VALUE;
  if (!stored.tensor.data) {
    hlow_type type = read_tensor_type(r, scope_tensor_meta(scope, value_name));
    stored.tensor = tensor_of(r, &type);
  } else if (!tensor_fits(&stored.tensor, &r->graph->values.at[value])) {
    graph_fail(r->graph, HLOW_INVALID,
               "weight %s is %s, which is not the type that it was exported with", stored.name,
               host_describe(r->scratch, &stored.tensor));
  }
  graph_weight(r->graph, stored.name, stored.role, value, &stored.tensor, DATA_IN_ARENA);
  return value;
}

void read_weight(Scope *scope, Store store, const char *name, hlow_role role,
                 const char *value_name) {
  Reader *r = scope->reader;
  Stored stored = {name, role};
  require_strided(r, scope_tensor_meta(scope, value_name),
                  arena_printf(r->scratch, "weight %s", name));
  if (!reader_failed(r) && reader_check(r, find_stored(r, store, &stored)))
    add_weight(scope, stored, value_name);
}

// ---- Tensor subclasses that wrap other tensors

#define UNWRAP "call run_decompositions({}) on the exported program before you save it"

hlow_value read_inner_tensor(Scope *scope, const char *wrapper_name, const char *attribute,
                             const char *result_name) {
  Reader *r = scope->reader;
  Stored *wrapper = map_get_string(&scope->wrappers, wrapper_name);
  const Pickled *parts = wrapper ? saved_wrapped_tensors(wrapper->object) : NULL;
  const hlow_value *known = wrapper ? map_get_string(&wrapper->parts, attribute) : NULL;
  if (known) return *known;
  for (int i = 0; parts && i + 1 < parts->items.count; i += 2) {
    const Pickled *key = parts->items.at[i];
    if (!pickled_is(key, PY_STRING) || strcmp(key->text, attribute) != 0) continue;
    const char *name = arena_printf(r->scratch, "%.1000s.%s", wrapper->name, attribute);
    Stored part = {name, wrapper->role, .saved = wrapper->saved, parts->items.at[i + 1]};
    hlow_value value = add_weight(scope, part, result_name);
    if (value != HLOW_NO_VALUE)
      *map_slot_string(&wrapper->parts, attribute) = COPY_ARRAY(r->scratch, hlow_value, &value, 1);
    return value;
  }
  graph_fail(r->graph, HLOW_UNSUPPORTED, "the archive does not hold the '%s' of %s; " UNWRAP,
             attribute, wrapper ? wrapper->name : wrapper_name);
  return HLOW_NO_VALUE;
}

void refuse_wrapper(Scope *scope, const char *name) {
  const Stored *wrapper = map_get_string(&scope->wrappers, name);
  const Pickled *type = wrapper ? pickled_item(wrapper->object->arguments, 1) : NULL;
  if (wrapper)
    graph_fail(scope->reader->graph, HLOW_UNSUPPORTED,
               "weight %s is the tensor subclass %s; " UNWRAP, wrapper->name,
               pickled_is(type, PY_GLOBAL) ? type->text : "of an unknown name");
}
