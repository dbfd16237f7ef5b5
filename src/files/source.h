// Opening a file of unknown format, and telling from its contents what it is.
#pragma once

#include "files/zip.h"

typedef enum {
  FORMAT_UNKNOWN,
  FORMAT_EMPTY,
  FORMAT_EXPORTED_PROGRAM,
  FORMAT_AOT_INDUCTOR,
  FORMAT_TORCH_SAVE,
  FORMAT_PLAIN_PICKLE,
  FORMAT_TORCHSCRIPT,
  FORMAT_ONNX,
  FORMAT_NPY,
  FORMAT_NPZ,
  FORMAT_SAFETENSORS,
  FORMAT_LFS_POINTER,
  FORMAT_OTHER_ZIP,
} Format;

typedef struct {
  Format format;
  Bytes bytes;
  Zip *zip;  // NULL unless the file is one.
} Source;

// The mapping lasts as long as `arena`, and the zip as long as `scratch`.
Status *source_open(Arena *arena, Arena *scratch, const char *path, bool writable, Source *out);

const char *format_name(Format format);  // "an ONNX model"
// What to do with a file that is of no use to any reader. NULL for other formats.
const char *format_remedy(Format format);
