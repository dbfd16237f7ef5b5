// Writes a dict as torch.save would, with only what torch.load(weights_only=True) accepts.
#include <string.h>

#include "base/text.h"
#include "files/bundle.h"
#include "files/pickle_opcodes.h"
#include "files/zip_write.h"

#define FOLDER "archive/"

static void put(Text *pickle, int opcode, const void *operand, size_t size) {
  *text_extend(pickle, 1) = (char)opcode;
  if (size) text_append(pickle, operand, size);
}

static void put_opcode(Text *pickle, int opcode) { put(pickle, opcode, NULL, 0); }

static void put_string(Text *pickle, const char *string) {
  uint32_t length = strlen(string);
  put(pickle, BINUNICODE, &length, sizeof length);
  text_add(pickle, string);
}

// A length, and then two's complement, which for an unsigned number needs a ninth byte.
static void put_long(Text *pickle, int64_t bits, bool is_unsigned) {
  char operand[10] = {(char)(sizeof bits + is_unsigned)};
  memcpy(operand + 1, &bits, sizeof bits);
  put(pickle, LONG1, operand, 1 + operand[0]);
}

static void put_int(Text *pickle, int64_t value) {
  if (value == (int32_t)value)
    put(pickle, BININT, &(int32_t){(int32_t)value}, sizeof(int32_t));
  else
    put_long(pickle, value, false);
}

static void put_ints(Text *pickle, const int64_t *values, int count) {
  put_opcode(pickle, MARK);
  for (int i = 0; i < count; i++) put_int(pickle, values[i]);
  put_opcode(pickle, TUPLE);
}

static void put_global(Text *pickle, const char *module, const char *name) {
  text_printf(pickle, "%c%s\n%s\n", GLOBAL, module, name);
}

// _rebuild_tensor_v3(storage, offset, shape, strides, requires_grad, hooks, dtype)
static void put_tensor(Text *pickle, const hlow_tensor *t, const char *key) {
  put_global(pickle, "torch._utils", "_rebuild_tensor_v3");
  put_opcode(pickle, MARK);
  put_opcode(pickle, MARK);
  put_string(pickle, "storage");
  put_global(pickle, "torch.storage", "UntypedStorage");
  put_string(pickle, key);
  put_string(pickle, "cpu");
  put_int(pickle, (int64_t)host_dense_bytes(t));
  put_opcode(pickle, TUPLE);
  put_opcode(pickle, BINPERSID);
  put_int(pickle, 0);
  int64_t strides[HLOW_MAX_RANK];
  host_strides(t, strides);
  put_ints(pickle, t->shape, t->rank);
  put_ints(pickle, strides, t->rank);
  put_opcode(pickle, NEWFALSE);
  put_global(pickle, "collections", "OrderedDict");
  put_opcode(pickle, EMPTY_TUPLE);
  put_opcode(pickle, REDUCE);
  put_global(pickle, "torch", hlow_dtype_name(t->dtype));
  put_opcode(pickle, TUPLE);
  put_opcode(pickle, REDUCE);
}

static void put_scalar(Text *pickle, const hlow_datum *datum) {
  uint64_t big_endian = __builtin_bswap64(datum->integer);
  if (datum->kind == HLOW_KIND_NONE) put_opcode(pickle, NONE);
  if (datum->kind == HLOW_KIND_BOOL) put_opcode(pickle, datum->integer ? NEWTRUE : NEWFALSE);
  if (datum->kind == HLOW_KIND_INT) put_int(pickle, datum->integer);
  if (datum->kind == HLOW_KIND_UINT) put_long(pickle, datum->integer, true);
  if (datum->kind == HLOW_KIND_FLOAT) put(pickle, BINFLOAT, &big_endian, sizeof big_endian);
  if (datum->kind == HLOW_KIND_STRING) put_string(pickle, datum->string);
}

Status *bundle_save_torch(const Bundle *bundle, const char *path) {
  Arena *arena = bundle->arena;
  VEC(ZipPart) parts = {0};
  VEC_PUSH(arena, parts, (ZipPart){FOLDER "data.pkl"});
  VEC_PUSH(arena, parts, (ZipPart){FOLDER "byteorder", {"little", strlen("little")}});
  VEC_PUSH(arena, parts, (ZipPart){FOLDER "version", {"3\n", strlen("3\n")}});
  Text pickle = {arena};
  put(&pickle, PROTO, "\2", 1);
  put_opcode(&pickle, EMPTY_DICT);
  for (int i = 0; i < bundle->entries.count; i++) {
    const BundleEntry *entry = &bundle->entries.at[i];
    put_string(&pickle, entry->name);
    if (entry->datum.kind == HLOW_KIND_TENSOR) {
      hlow_tensor t = entry->datum.tensor;
      if (!host_is_dense(&t)) t = host_clone(arena, &t);
      t.strides = NULL;
      put_tensor(&pickle, &t, arena_printf(arena, "%d", i));
      ZipPart storage = {arena_printf(arena, FOLDER "data/%d", i), {t.data, host_dense_bytes(&t)}};
      VEC_PUSH(arena, parts, storage);
    } else {
      put_scalar(&pickle, &entry->datum);
    }
    put_opcode(&pickle, SETITEM);
  }
  put_opcode(&pickle, STOP);
  parts.at[0].body = (Bytes){pickle.data, pickle.size};
  return zip_save(path, parts.at, parts.count);
}
