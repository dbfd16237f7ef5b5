// The marks by which formats are recognised. File names play no part.
#include "files/format.h"

#include <string.h>

enum { HEAD_SIZE = 512 };

#define MARK(format, offset, text) \
  { format, offset, text, sizeof(text) - 1 }
// What the format before PyTorch 1.6 pickles first. Later protocols put a frame before it.
#define LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// The first that matches counts. Safetensors begins with a length, which may look like any other.
static const struct {
  Format format;
  size_t offset;
  const char *bytes;
  size_t size;
} marks[] = {
    MARK(FORMAT_SAFETENSORS, 4, "\0\0\0\0{"),
    MARK(FORMAT_ZIP, 0, "PK\3\4"),
    MARK(FORMAT_ZIP, 0, "PK\5\6"),
    MARK(FORMAT_NPY, 0, "\x93NUMPY"),
    MARK(FORMAT_LEGACY_SAVE, 2, LEGACY_MAGIC),
    MARK(FORMAT_LEGACY_SAVE, 11, LEGACY_MAGIC),
    MARK(FORMAT_LEGACY_SAVE, 0, "L119547037146038801333356L\n"),  // Before protocol 2.
    MARK(FORMAT_GGUF, 0, "GGUF"),
    MARK(FORMAT_EXECUTORCH, 4, "ET12"),
    MARK(FORMAT_LIBRARY, 0, "\177ELF"),
    MARK(FORMAT_MLIR, 0, "ML\xefR"),
    MARK(FORMAT_MLIR, 0, "module "),
    MARK(FORMAT_ZEROS, 0, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
    MARK(FORMAT_LFS_POINTER, 0, "version https://git-lfs"),
    MARK(FORMAT_PACKED, 0, "\x1f\x8b"),          // gzip
    MARK(FORMAT_PACKED, 0, "BZh"),               // bzip2
    MARK(FORMAT_PACKED, 0, "\3757zXZ"),          // xz
    MARK(FORMAT_PACKED, 0, "\x28\xb5\x2f\xfd"),  // Zstandard
    MARK(FORMAT_PACKED, 0, "7z\xbc\xaf"),
    MARK(FORMAT_PACKED, 0, "Rar!"),
    MARK(FORMAT_PACKED, 257, "ustar"),
    MARK(FORMAT_HDF5, 0, "\x89HDF"),
    MARK(FORMAT_IMAGE, 0, "\x89PNG"),
    MARK(FORMAT_IMAGE, 0, "\xff\xd8\xff"),
};

// A protocol buffer whose first field is a small IR version, followed by a later field's tag.
static bool is_onnx(const uint8_t *head, size_t size) {
  return size > 8 && head[0] == 0x08 && head[1] < 32 && head[2] &&
         strchr("\x12\x1a\x22\x28\x32\x3a\x42", head[2]);
}

static bool is_text(const uint8_t *head, size_t size) {
  for (size_t i = 0; i < size; i++)
    if (head[i] < ' ' && head[i] != '\t' && head[i] != '\n' && head[i] != '\r') return false;
  return true;
}

Format format_identify(Bytes bytes) {
  uint8_t head[HEAD_SIZE + 1] = {0};
  size_t size = bytes.size < HEAD_SIZE ? bytes.size : HEAD_SIZE;
  if (!size) return FORMAT_EMPTY;
  memcpy(head, bytes.data, size);
  for (int i = 0; i < COUNT_OF(marks); i++)
    if (marks[i].offset + marks[i].size <= size &&
        !memcmp(head + marks[i].offset, marks[i].bytes, marks[i].size))
      return marks[i].format;
  if (is_onnx(head, size)) return FORMAT_ONNX;
  if (head[0] == 0x80 && head[1] >= 2 && head[1] <= 5) return FORMAT_PLAIN_PICKLE;
  if (!is_text(head, size)) return FORMAT_UNKNOWN;
  const char *text = (const char *)head;
  return strcasestr(text, "<html") || strcasestr(text, "<!doctype html") ? FORMAT_WEB_PAGE
                                                                         : FORMAT_TEXT;
}

Status *format_of_range(ByteRange range, Format *out) {
  char head[HEAD_SIZE];
  range = range_head(range, sizeof head);
  TRY(range_copy(range, head));
  *out = format_identify((Bytes){head, range.size});
  return NULL;
}

bool format_has_reader(Format format) {
  return format == FORMAT_ZIP || format == FORMAT_NPY || format == FORMAT_SAFETENSORS ||
         format == FORMAT_LEGACY_SAVE;
}

// ---- Advice

#define EXPORT "torch.export.save(torch.export.export(model, args), \"model.pt2\")"
#define MAKE "make one with " EXPORT
#define LOAD "load it into its model in Python, then call " EXPORT
#define REDO "export the PyTorch model that it came from with " EXPORT
#define SECOND "name the model's .pt2 file first, and its inputs after it"
#define TENSORS "give tensors as .npy, .npz, .safetensors or .pt"
#define ARRAY "read it into an array in Python, and save that with numpy.save"
#define EITHER_WAY(step) step, step

static const struct {
  const char *name, *as_model, *as_input;
} advice[] = {
    [FORMAT_UNKNOWN] = {"a file of unknown format", MAKE, TENSORS},
    [FORMAT_EXPORTED_PROGRAM] = {"an exported program", MAKE, TENSORS},
    [FORMAT_NPY] = {"a NumPy array", SECOND, TENSORS},
    [FORMAT_NPZ] = {"a NumPy .npz file", SECOND, TENSORS},
    [FORMAT_SAFETENSORS] = {"a safetensors file", LOAD, TENSORS},
    [FORMAT_TORCH_SAVE] = {"a torch.save checkpoint", LOAD, TENSORS},
    [FORMAT_LEGACY_SAVE] = {"a torch.save checkpoint in the legacy format", LOAD, TENSORS},
    [FORMAT_AOT_INDUCTOR] = {"an AOTInductor package", REDO, TENSORS},
    [FORMAT_TORCHSCRIPT] = {"a TorchScript module", REDO, TENSORS},
    [FORMAT_ONNX] = {"an ONNX model", REDO, TENSORS},
    [FORMAT_GGUF] = {"a GGUF model", REDO, TENSORS},
    [FORMAT_EXECUTORCH] = {"an ExecuTorch program", REDO, TENSORS},
    [FORMAT_LIBRARY] = {"compiled code, such as AOTInductor makes", REDO, TENSORS},
    [FORMAT_MLIR] = {"an MLIR module",
                     "name the .pt2 file or the saved directory that it came from", TENSORS},
    [FORMAT_EMPTY] = {"an empty file", EITHER_WAY("save, copy or download it again")},
    [FORMAT_ZEROS] = {"a file that begins with zeros, as an unfinished download does",
                      EITHER_WAY("copy or download it again")},
    [FORMAT_LFS_POINTER] = {"a Git LFS pointer",
                            EITHER_WAY("fetch the real file with `git lfs pull`")},
    [FORMAT_WEB_PAGE] = {"an HTML page",
                         EITHER_WAY("download the file itself by its raw link, signing in if the "
                                    "site asks")},
    [FORMAT_PACKED] = {"a compressed file or a tar archive", EITHER_WAY("unpack it first")},
    [FORMAT_SEVERAL] = {"a zip of several PyTorch files", EITHER_WAY("unzip it, and name one")},
    [FORMAT_ZIPPED_DIRECTORY] = {"a zip of a saved program", "unzip it, and name the directory",
                                 TENSORS},
    [FORMAT_ZIP] = {"a zip of other files", MAKE, TENSORS},
    [FORMAT_PLAIN_PICKLE] = {"a plain pickle", LOAD, "save it with torch.save or numpy.save"},
    [FORMAT_HDF5] = {"an HDF5 file", MAKE, ARRAY},
    [FORMAT_IMAGE] = {"an image", SECOND, ARRAY},
    [FORMAT_TEXT] = {"text of unknown format",
                     "if it is a server's error, download the file "
                     "again, or else " MAKE,
                     ARRAY},
};

const char *format_name(Format format) { return advice[format].name; }
const char *format_step_for_model(Format format) { return advice[format].as_model; }
const char *format_step_for_input(Format format) { return advice[format].as_input; }

Status *format_open_fetched(Arena *arena, const char *path, ByteRange *out) {
  Format format;
  TRY(range_open(arena, path, out));
  TRY(format_of_range(*out, &format));
  if (format != FORMAT_LFS_POINTER) return NULL;
  return status_new(HLOW_INVALID, "%s is %s; %s", path, format_name(format),
                    format_step_for_model(format));
}
