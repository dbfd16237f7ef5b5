// What all FFI handlers share.
#include "pjrt/ffi.h"

bool ffi_answer_metadata(const FfiCallFrame *frame) {
  const FfiExtension *extension = frame->header.extension_start;
  if (!extension || extension->type != FFI_EXTENSION_METADATA) return false;
  FfiMetadata *metadata = ((const FfiMetadataExtension *)extension)->metadata;
  metadata->api_version = (FfiVersion){{sizeof(FfiVersion)}, FFI_MAJOR_VERSION, FFI_MINOR_VERSION};
  metadata->traits = 0;
  return true;
}
