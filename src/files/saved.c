// Recognises the calls by which torch.load would rebuild a tensor, and reads their arguments.
#include "files/saved.h"

#include <string.h>

#include "files/source.h"
#include "files/storage.h"

#define REBUILD "torch._utils._rebuild_"
#define REBUILD_FROM_TYPE "torch._tensor._rebuild_from_type_v2"
#define REBUILD_FAKE "torch._export.serde.serialize._reconstruct_fake_tensor"
#define KEY "data/%.100s"  // The entry of a storage.

enum { MAX_WRAPPERS = 4 };

static Status *big_endian(void) {
  return status_new(HLOW_UNSUPPORTED, "it is big-endian; save it on a little-endian machine");
}

Status *saved_check_byte_order(Arena *scratch, Zip *zip, const char *folder) {
  ZipEntry *entry = zip_find(zip, arena_printf(scratch, "%sbyteorder", folder));
  Bytes order = {0};
  if (entry) TRY(zip_read_document(scratch, zip, entry, &order));
  return order.size >= 3 && !memcmp(order.data, "big", 3) ? big_endian() : NULL;
}

Status *saved_open(Arena *arena, Arena *scratch, Zip *zip, Saved *out) {
  *out = (Saved){arena, scratch, zip, zip_folder_of(zip, SAVED_MARK)};
  if (!out->folder) return status_new(HLOW_INVALID, "it lacks " SAVED_MARK);
  TRY(saved_check_byte_order(scratch, zip, out->folder));
  Bytes pickle;
  ZipEntry *entry = zip_find(zip, arena_printf(scratch, "%s" SAVED_MARK, out->folder));
  TRY(zip_read_document(scratch, zip, entry, &pickle));
  return pickle_read(scratch, pickle, &out->root);
}

static Status *malformed(void) { return status_new(HLOW_INVALID, "a pickled tensor is damaged"); }

// The dtype of "torch.FloatStorage", or of "torch.float32".
static DType dtype_of(const Pickled *global) {
  static const char *const storages[DTYPE_COUNT] = {
      [HLOW_BOOL] = "BoolStorage",
      [HLOW_UINT8] = "ByteStorage",
      [HLOW_INT8] = "CharStorage",
      [HLOW_INT16] = "ShortStorage",
      [HLOW_INT32] = "IntStorage",
      [HLOW_INT64] = "LongStorage",
      [HLOW_FLOAT16] = "HalfStorage",
      [HLOW_BFLOAT16] = "BFloat16Storage",
      [HLOW_FLOAT32] = "FloatStorage",
      [HLOW_FLOAT64] = "DoubleStorage",
      [HLOW_COMPLEX64] = "ComplexFloatStorage",
      [HLOW_COMPLEX128] = "ComplexDoubleStorage",
  };
  const char *name = strrchr(global->text, '.') + 1;
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (storages[dtype] && !strcmp(storages[dtype], name)) return dtype;
  return dtype_named(name);
}

// ---- The legacy format: pickles of a magic number, a version, the machine, the object and its
// storages' keys. Each storage follows, as its number of elements and then those.

static Status *take_pickle(Arena *arena, Bytes *rest, Pickle *out) {
  Status *status = pickle_take(arena, rest, out);
  if (hlow_status_code(status) != HLOW_INVALID) return status;
  hlow_status_free(status);
  return file_damaged("file");
}

static bool is_big_endian(const Pickled *machine) {
  for (int i = 0; i + 1 < machine->items.count; i += 2)
    if (pickled_is(machine->items.at[i], PY_STRING) &&
        !strcmp(machine->items.at[i]->text, "little_endian"))
      return !machine->items.at[i + 1]->integer;
  return false;
}

// From each storage's key to its type. Only the references to a storage say that.
static Map storage_types(Arena *arena, const Pickle *object) {
  Map types = {arena};
  for (int i = 0; i < object->persistent.count; i++) {
    const Pickled *id = object->persistent.at[i]->arguments;
    const Pickled *type = pickled_item(id, 1), *key = pickled_item(id, 2);
    if (!pickled_is(type, PY_GLOBAL) || !pickled_is(key, PY_STRING)) continue;
    void **slot = map_slot_string(&types, arena_printf(arena, KEY, key->text));
    if (!*slot) *slot = (void *)type;
  }
  return types;
}

static Status *take_storage(const Saved *saved, const Map *types, const Pickled *key, Bytes *rest) {
  if (!pickled_is(key, PY_STRING)) return file_damaged("file");
  const char *name = arena_printf(saved->arena, KEY, key->text);
  const Pickled *type = map_get_string(types, name);
  uint64_t count;
  if (!type || rest->size < sizeof count) return file_damaged("file");
  memcpy(&count, rest->data, sizeof count);
  size_t element = dtype_of(type) ? hlow_dtype_size(dtype_of(type)) : 1;
  if (count > (rest->size - sizeof count) / element) return file_damaged("file");
  Bytes storage = {rest->data + sizeof count, count * element};
  zip_add(saved->zip, name, range_of(storage));
  *rest = (Bytes){storage.data + storage.size, rest->size - sizeof count - storage.size};
  return NULL;
}

Status *saved_open_legacy(Arena *arena, Bytes bytes, Saved *out) {
  enum { MAGIC, VERSION, MACHINE, OBJECT, KEYS, PICKLE_COUNT };
  Pickle pickles[PICKLE_COUNT];
  for (int i = 0; i < PICKLE_COUNT; i++) TRY(take_pickle(arena, &bytes, &pickles[i]));
  if (is_big_endian(pickles[MACHINE].root)) return big_endian();
  *out = (Saved){arena, arena, zip_new(arena), "", pickles[OBJECT].root};
  Map types = storage_types(arena, &pickles[OBJECT]);
  const Pickled *keys = pickles[KEYS].root;
  for (int i = 0; i < keys->items.count; i++)
    TRY(take_storage(out, &types, keys->items.at[i], &bytes));
  return NULL;
}

// ---- Tensors

// NULL unless `tuple` holds `count` ints.
static const int64_t *read_ints(Arena *arena, const Pickled *tuple, int count) {
  if (!pickled_is(tuple, PY_SEQUENCE) || tuple->items.count != count) return NULL;
  int64_t *ints = NEW_ARRAY(arena, int64_t, count);
  for (int i = 0; i < count; i++) {
    if (tuple->items.at[i]->kind != PY_INT) return NULL;
    ints[i] = tuple->items.at[i]->integer;
  }
  return ints;
}

// `id` is ("storage", type, key, device, count).
static Status *read_storage(const Saved *saved, const Pickled *id, int64_t offset,
                            hlow_tensor *out) {
  const Pickled *key = pickled_item(id, 2);
  if (!pickled_is(key, PY_STRING)) return malformed();
  const char *name = arena_printf(saved->scratch, "%s" KEY, saved->folder, key->text);
  ZipEntry *entry = zip_find(saved->zip, name);
  if (!entry) return status_new(HLOW_INVALID, "it lacks the entry %s", name);
  return zip_tensor(saved->arena, saved->copy, saved->zip, entry, offset, out);
}

// `args` is (storage, offset, shape, strides, requires_grad, hooks, [dtype,] [flags]).
static Status *read_strided(const Saved *saved, const Pickled *args, bool has_dtype,
                            hlow_tensor *out) {
  const Pickled *storage = pickled_item(args, 0), *offset = pickled_item(args, 1);
  const Pickled *shape = pickled_item(args, 2), *flags = pickled_item(args, has_dtype ? 7 : 6);
  if (!pickled_is(storage, PY_PERSISTENT) || !pickled_is(offset, PY_INT) || !shape)
    return malformed();
  const Pickled *type = has_dtype ? pickled_item(args, 6) : pickled_item(storage->arguments, 1);
  int rank = shape->items.count;
  *out = (hlow_tensor){.rank = rank, .shape = read_ints(saved->scratch, shape, rank)};
  out->strides = read_ints(saved->scratch, pickled_item(args, 3), rank);
  if (!pickled_is(type, PY_GLOBAL) || !out->shape || !out->strides) return malformed();
  out->dtype = dtype_of(type);
  if (!out->dtype) return status_new(HLOW_UNSUPPORTED, "it is a tensor of %s", type->text);
  if (flags && flags->items.count)
    return status_new(HLOW_UNSUPPORTED,
                      "it is a lazily conjugated or negated view; "
                      "call resolve_conj() and resolve_neg() before saving");
  return read_storage(saved, storage->arguments, offset->integer, out);
}

static bool names(const Pickled *global, const char *name) {
  return pickled_is(global, PY_GLOBAL) && !strcmp(global->text, name);
}

static bool begins(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static Status *read_tensor(const Saved *saved, const char *function, const Pickled *args, int depth,
                           hlow_tensor *out) {
  const Pickled *first = pickled_item(args, 0), *type = pickled_item(args, 1);
  if (depth > MAX_WRAPPERS) return malformed();
  if (!strcmp(function, REBUILD "tensor_v2")) return read_strided(saved, args, false, out);
  if (!strcmp(function, REBUILD "tensor_v3")) return read_strided(saved, args, true, out);
  if (!strcmp(function, REBUILD "meta_tensor_no_storage") || !strcmp(function, REBUILD_FAKE))
    return NULL;
  if (begins(function, REBUILD "parameter")) {
    if (!pickled_is(first, PY_CALL)) return malformed();
    return read_tensor(saved, first->text, first->arguments, depth + 1, out);
  }
  // This wraps subclasses, and also plain tensors that have Python attributes.
  if (!strcmp(function, REBUILD_FROM_TYPE)) {
    if (!pickled_is(first, PY_GLOBAL) || !pickled_is(type, PY_GLOBAL)) return malformed();
    if (!names(type, "torch.Tensor") && !names(type, "torch.nn.parameter.Parameter"))
      return status_new(HLOW_UNSUPPORTED, "it is the tensor subclass %s; use a plain tensor",
                        type->text);
    return read_tensor(saved, first->text, pickled_item(args, 2), depth + 1, out);
  }
  if (begins(function, REBUILD "sparse"))
    return status_new(HLOW_UNSUPPORTED, "it is a sparse tensor; call to_dense() on it");
  if (begins(function, "numpy."))
    return status_new(HLOW_UNSUPPORTED,
                      "it is a pickled NumPy value; save it with numpy.save, or as a tensor");
  return status_new(HLOW_UNSUPPORTED, "it is no plain tensor, but is made by %s", function);
}

bool saved_is_tensor(const Pickled *object) {
  return pickled_calls(object, REBUILD_FROM_TYPE) || pickled_calls(object, REBUILD_FAKE) ||
         (pickled_is(object, PY_CALL) && begins(object->text, REBUILD));
}

const Pickled *saved_wrapped_tensors(const Pickled *object) {
  if (!pickled_calls(object, REBUILD_FROM_TYPE) ||
      !names(pickled_item(object->arguments, 0), REBUILD "wrapper_subclass"))
    return NULL;
  return pickled_mapping(pickled_item(object->arguments, 3));
}

Status *saved_datum(const Saved *saved, const Pickled *object, hlow_datum *out) {
  switch (object->kind) {
    case PY_NONE:
      *out = (hlow_datum){HLOW_KIND_NONE};
      return NULL;
    case PY_BOOL:
    case PY_INT:
      *out = (hlow_datum){object->kind == PY_INT ? HLOW_KIND_INT : HLOW_KIND_BOOL,
                          .integer = object->integer};
      return NULL;
    case PY_UINT:
      *out = (hlow_datum){HLOW_KIND_UINT, .integer = object->integer};
      return NULL;
    case PY_FLOAT:
      *out = (hlow_datum){HLOW_KIND_FLOAT, .real = object->real};
      return NULL;
    case PY_STRING:
      *out = (hlow_datum){HLOW_KIND_STRING, .string = object->text};
      return NULL;
    case PY_CALL:
      *out = (hlow_datum){HLOW_KIND_TENSOR};
      return read_tensor(saved, object->text, object->arguments, 0, &out->tensor);
    default:
      return status_new(HLOW_UNSUPPORTED, "it is not a tensor, a number, a string or None");
  }
}
