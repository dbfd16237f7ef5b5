// Finds the data of parameters, buffers and constants, without reading it.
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

static Status *unpickle(const Reader *r, Saved saved, const Pickled *object, hlow_tensor *out) {
  hlow_datum datum;
  if (!object) return absent();
  saved.copy = r->graph->stored;
  TRY(saved_datum(&saved, object, &datum));
  if (datum.kind != HLOW_KIND_TENSOR) return status_new(HLOW_INVALID, "it is not a tensor");
  *out = datum.tensor;
  return NULL;
}

static Status *find_listed(Reader *r, Store store, const char *name, hlow_tensor *out) {
  const Document *listing = &r->stores[store]->listing;
  const json_t *record = json_object_get(json_object_get(listing->root, "config"), name);
  if (!record) return absent();
  const char *entry = arena_printf(r->scratch, "%s%s", r->archive.stores[store].folder,
                                   read_string(r, json_object_get(record, "path_name")));
  if (read_bool(r, json_object_get(record, "use_pickle"))) {
    Saved saved;
    TRY(archive_saved(&r->archive, entry, &saved));
    return unpickle(r, saved, saved.root, out);
  }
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

static Status *find_tensor(Reader *r, Store store, const char *name, hlow_tensor *out) {
  if (!r->stores[store]) TRY(open_store(r, store));
  const Tensors *tensors = r->stores[store];
  Status *status = tensors->listing.root
                       ? find_listed(r, store, name, out)
                       : unpickle(r, tensors->saved, map_get_string(&tensors->pickled, name), out);
  return status_prefix(status, "weight %s", name);
}

void read_weight(Reader *r, Store store, const char *name, hlow_role role, hlow_value value,
                 json_t *meta) {
  require_strided(r, meta, arena_printf(r->scratch, "weight %s", name));
  hlow_tensor tensor = {0};
  if (reader_failed(r) || !reader_check(r, find_tensor(r, store, name, &tensor))) return;
  if (!tensor.data) {
    hlow_type type = read_tensor_type(r, meta);
    tensor = tensor_of(r, &type);
  } else if (!tensor_fits(&tensor, &r->graph->values.at[value])) {
    graph_fail(r->graph, HLOW_INVALID,
               "weight %s is %s, which is not the type that it was exported with", name,
               host_describe(r->scratch, &tensor));
  }
  graph_weight(r->graph, name, role, value, &tensor, DATA_IN_ARENA);
}
