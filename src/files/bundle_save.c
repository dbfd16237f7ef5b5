// Writes results in the format that a file's name asks for. All is encoded before the file is
// opened, so that running out of memory leaves no draft behind.
#include <string.h>

#include "files/bundle.h"
#include "files/format.h"
#include "files/npy.h"
#include "files/zip_write.h"

// FORMAT_UNKNOWN for one that hlow does not write. Names such as mktemp's ask for none.
static Format format_asked(const char *path) {
  static const char *const others[] = {".arrow",  ".bin", ".bmp",  ".ckpt", ".csv",     ".gguf",
                                       ".gz",     ".h5",  ".hdf5", ".jpeg", ".jpg",     ".json",
                                       ".jsonl",  ".mat", ".mlir", ".onnx", ".parquet", ".pb",
                                       ".pickle", ".pkl", ".png",  ".pt2",  ".tif",     ".tiff",
                                       ".tsv",    ".txt", ".wav",  ".xlsx", ".yaml"};
  const char *suffix = strrchr(path, '.');
  if (!suffix) return FORMAT_NPZ;
  if (!strcasecmp(suffix, ".npy")) return FORMAT_NPY;
  if (!strcasecmp(suffix, ".safetensors")) return FORMAT_SAFETENSORS;
  if (!strcasecmp(suffix, ".pt") || !strcasecmp(suffix, ".pth")) return FORMAT_TORCH_SAVE;
  for (int i = 0; i < COUNT_OF(others); i++)
    if (!strcasecmp(suffix, others[i])) return FORMAT_UNKNOWN;
  return FORMAT_NPZ;
}

hlow_status *hlow_bundle_check(const char *path, const char *const *names, const hlow_datum *data,
                               size_t count) {
  Format format = format_asked(path);
  if (!format)
    return status_new(HLOW_UNSUPPORTED,
                      "hlow does not write %s files such as %s; name an .npz, .npy, .safetensors "
                      "or .pt file",
                      strrchr(path, '.'), path);
  size_t arrays = 0;
  for (size_t i = 0; i < count; i++) {
    hlow_kind kind = data[i].kind;
    if (kind == HLOW_KIND_BUFFER || (unsigned)kind > HLOW_KIND_UINT)
      return status_new(HLOW_INVALID, "%s is not a tensor, a number, a string or None", names[i]);
    arrays += kind != HLOW_KIND_NONE;
    bool is_complex128 = kind == HLOW_KIND_TENSOR && data[i].tensor.dtype == HLOW_COMPLEX128;
    if (format == FORMAT_SAFETENSORS && (kind == HLOW_KIND_STRING || is_complex128))
      return status_new(HLOW_UNSUPPORTED,
                        "%s is %s, which %s cannot hold; name an .npz or .pt file", names[i],
                        is_complex128 ? "complex128" : "a string", path);
  }
  if (format != FORMAT_NPY || arrays == 1) return NULL;
  return status_new(HLOW_INVALID,
                    "%s can hold one array, but there are %zu; name an .npz, .safetensors or .pt "
                    "file",
                    path, arrays);
}

// ---- NumPy's formats

static Status *encode_tensor(Arena *arena, hlow_tensor t, Text *header, Bytes *elements) {
  if (!npy_class(t.dtype)) {
    hlow_tensor wide = {HLOW_FLOAT32, t.rank, t.shape};
    wide.data = arena_alloc_aligned(arena, host_dense_bytes(&wide));
    TRY(hlow_tensor_convert(&wide, &t, NULL));
    t = wide;
  }
  if (!host_is_dense(&t)) t = host_clone(arena, &t);
  npy_write_header(header, npy_descr(arena, t.dtype), t.rank, t.shape);
  *elements = (Bytes){t.data, host_dense_bytes(&t)};
  return NULL;
}

static Status *encode_array(Arena *arena, const BundleEntry *entry, ZipPart *out) {
  Text header = {arena};
  if (entry->datum.kind == HLOW_KIND_STRING) {
    // NumPy drops the NUL, and has no type for zero bytes.
    out->body = (Bytes){(char *)entry->datum.string, strlen(entry->datum.string) + 1};
    npy_write_header(&header, arena_printf(arena, "|S%zu", out->body.size), 0, NULL);
  } else {
    TRY(encode_tensor(arena, entry->datum.tensor, &header, &out->body));
  }
  out->name = arena_printf(arena, "%s.npy", entry->name);
  out->header = (Bytes){header.data, header.size};
  return NULL;
}

static Status *write_array(FILE *file, const void *context) {
  const ZipPart *array = context;
  fwrite(array->header.data, 1, array->header.size, file);
  if (array->body.size) fwrite(array->body.data, 1, array->body.size, file);
  return NULL;
}

static Status *save_numpy(const Bundle *bundle, const char *path, Format format) {
  int count = bundle->entries.count;
  ZipPart *arrays = NEW_ARRAY(bundle->arena, ZipPart, count);
  for (int i = 0; i < count; i++)
    TRY(encode_array(bundle->arena, &bundle->entries.at[i], &arrays[i]));
  return format == FORMAT_NPY ? file_replace(path, write_array, arrays)
                              : zip_save(path, arrays, count);
}

// ---- Any format

// A number is viewed as a tensor of rank 0.
static hlow_datum as_array(const hlow_datum *datum) {
  static const DType dtypes[] = {[HLOW_KIND_INT] = HLOW_INT64,
                                 [HLOW_KIND_FLOAT] = HLOW_FLOAT64,
                                 [HLOW_KIND_BOOL] = HLOW_BOOL,
                                 [HLOW_KIND_UINT] = HLOW_UINT64};
  if (!dtypes[datum->kind]) return *datum;
  return (hlow_datum){HLOW_KIND_TENSOR,
                      .tensor = {dtypes[datum->kind], .data = (void *)&datum->integer}};
}

static Status *save(Arena *arena, const char *path, const char *const *names,
                    const hlow_datum *data, size_t count) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Format format = format_asked(path);
  Bundle bundle = {arena};
  for (size_t i = 0; i < count; i++) {
    if (data[i].kind == HLOW_KIND_TENSOR) TRY(host_validate(&data[i].tensor));
    if (format == FORMAT_TORCH_SAVE)
      VEC_PUSH(arena, bundle.entries, (BundleEntry){names[i], data[i]});
    else if (data[i].kind != HLOW_KIND_NONE)
      VEC_PUSH(arena, bundle.entries, (BundleEntry){names[i], as_array(&data[i])});
  }
  if (format == FORMAT_TORCH_SAVE) return bundle_save_torch(&bundle, path);
  if (format == FORMAT_SAFETENSORS) return bundle_save_safetensors(&bundle, path);
  return save_numpy(&bundle, path, format);
}

hlow_status *hlow_bundle_save(const char *path, const char *const *names, const hlow_datum *data,
                              size_t count) {
  TRY(hlow_bundle_check(path, names, data, count));
  Arena *arena = arena_new();
  Status *status = arena ? save(arena, path, names, data, count) : status_out_of_memory();
  arena_free(arena);
  return status;
}

hlow_status *hlow_npz_save(const char *path, const char *const *names, const hlow_datum *data,
                           size_t count) {
  if (format_asked(path) == FORMAT_NPZ) return hlow_bundle_save(path, names, data, count);
  return status_new(HLOW_INVALID,
                    "the name %s asks for a format other than .npz; call hlow_bundle_save", path);
}
