// The marks by which formats are recognised. File names play no part.
#include "files/source.h"

#include <string.h>

static bool begins(Bytes bytes, const char *mark) {
  return bytes.size >= strlen(mark) && !memcmp(bytes.data, mark, strlen(mark));
}

// The length of a JSON header, in eight bytes, and then the header.
static bool is_safetensors(Bytes bytes) {
  return bytes.size > 8 && !memcmp(bytes.data + 4, "\0\0\0\0{", 5);
}

// A protocol buffer whose first field is a small IR version, followed by a later field's tag.
static bool is_onnx(Bytes bytes) {
  const uint8_t *b = (const uint8_t *)bytes.data;
  return bytes.size > 8 && b[0] == 0x08 && b[1] < 32 && b[2] &&
         strchr("\x12\x1a\x28\x3a\x42", b[2]);
}

static Format plain_format(Bytes bytes) {
  if (!bytes.size) return FORMAT_EMPTY;
  if (begins(bytes, "\x93NUMPY")) return FORMAT_NPY;
  if (begins(bytes, "version https://git-lfs")) return FORMAT_LFS_POINTER;
  if (is_safetensors(bytes)) return FORMAT_SAFETENSORS;
  if (is_onnx(bytes)) return FORMAT_ONNX;
  if (bytes.size > 2 && begins(bytes, "\x80") && bytes.data[1] >= 2 && bytes.data[1] <= 5)
    return FORMAT_PLAIN_PICKLE;
  return FORMAT_UNKNOWN;
}

static bool has_entry_with(const Zip *zip, const char *part) {
  for (int i = 0; i < zip->entries.count; i++)
    if (strstr(zip->entries.at[i].name, part)) return true;
  return false;
}

static Format zip_format(Arena *arena, const Zip *zip) {
  const char *root = zip_folder_of(zip, "archive_format");
  if (root && !has_entry_with(zip, arena_printf(arena, "%smodels/", root)) &&
      has_entry_with(zip, "data/aotinductor/"))
    return FORMAT_AOT_INDUCTOR;
  if (root || zip_folder_of(zip, "serialized_exported_program.json"))
    return FORMAT_EXPORTED_PROGRAM;
  if (zip_folder_of(zip, "constants.pkl")) return FORMAT_TORCHSCRIPT;
  if (zip_folder_of(zip, "data.pkl")) return FORMAT_TORCH_SAVE;
  return has_entry_with(zip, ".npy") ? FORMAT_NPZ : FORMAT_OTHER_ZIP;
}

Status *source_open(Arena *arena, Arena *scratch, const char *path, bool writable, Source *out) {
  *out = (Source){0};
  TRY(file_map(arena, path, writable, &out->bytes));
  if (begins(out->bytes, "PK\3\4")) {
    TRY(status_prefix(zip_open(scratch, out->bytes, &out->zip), "%s", path));
    out->format = zip_format(scratch, out->zip);
  } else {
    out->format = begins(out->bytes, "PK\5\6") ? FORMAT_OTHER_ZIP : plain_format(out->bytes);
  }
  return NULL;
}

const char *format_name(Format format) {
  static const char *const names[] = {
      [FORMAT_UNKNOWN] = "a file of unknown format",
      [FORMAT_EMPTY] = "an empty file",
      [FORMAT_EXPORTED_PROGRAM] = "an exported program",
      [FORMAT_AOT_INDUCTOR] = "an AOTInductor package",
      [FORMAT_TORCH_SAVE] = "a torch.save checkpoint",
      [FORMAT_PLAIN_PICKLE] = "a plain pickle or an old torch.save checkpoint",
      [FORMAT_TORCHSCRIPT] = "a TorchScript module",
      [FORMAT_ONNX] = "an ONNX model",
      [FORMAT_NPY] = "a NumPy array",
      [FORMAT_NPZ] = "a NumPy .npz file",
      [FORMAT_SAFETENSORS] = "a safetensors file",
      [FORMAT_LFS_POINTER] = "a Git LFS pointer",
      [FORMAT_OTHER_ZIP] = "a zip of other files",
  };
  return names[format];
}

const char *format_remedy(Format format) {
  if (format == FORMAT_EMPTY) return "save, copy or download it again";
  return format == FORMAT_LFS_POINTER ? "fetch the real file with `git lfs pull`" : NULL;
}
