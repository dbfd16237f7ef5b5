// The kinds of file that people give hlow, rightly or by mistake, and what to tell them of each.
#pragma once

#include "base/byte_range.h"

typedef enum {
  FORMAT_UNKNOWN,
  FORMAT_EXPORTED_PROGRAM,

  // Tensors. A checkpoint is the same file as an input.
  FORMAT_NPY,
  FORMAT_NPZ,
  FORMAT_SAFETENSORS,
  FORMAT_TORCH_SAVE,
  FORMAT_LEGACY_SAVE,

  // Models that hlow cannot run.
  FORMAT_AOT_INDUCTOR,
  FORMAT_TORCHSCRIPT,
  FORMAT_ONNX,
  FORMAT_GGUF,
  FORMAT_EXECUTORCH,
  FORMAT_LIBRARY,
  FORMAT_MLIR,

  // What stands in the place of the file that was wanted.
  FORMAT_EMPTY,
  FORMAT_ZEROS,
  FORMAT_LFS_POINTER,
  FORMAT_WEB_PAGE,
  FORMAT_PACKED,
  FORMAT_SEVERAL,
  FORMAT_ZIPPED_DIRECTORY,

  FORMAT_ZIP,
  FORMAT_PLAIN_PICKLE,
  FORMAT_HDF5,
  FORMAT_IMAGE,
  FORMAT_TEXT,
} Format;

// Goes by the first few hundred bytes. Every zip is FORMAT_ZIP here.
Format format_identify(Bytes bytes);
Status *format_of_range(ByteRange range, Format *out);
// Whether hlow reads further in a file that begins so.
bool format_has_reader(Format format);

const char *format_name(Format format);  // "an ONNX model"
// The step to take with a file that was given as the model, or as an input.
const char *format_step_for_model(Format format);
const char *format_step_for_input(Format format);

// Opens one file of a directory, as range_open does, and refuses a Git LFS pointer in its place.
Status *format_open_fetched(Arena *arena, const char *path, ByteRange *out);
