// The part of XLA's foreign function interface that we use. The plugin ships no header for it, so
// these follow xla/ffi/api/c_api.h, against which a test checks them. Structs that XLA owns stop at
// the last field that we need.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  FFI_MAJOR_VERSION = 0,
  FFI_MINOR_VERSION = 1,
  FFI_EXTENSION_METADATA = 1,
  FFI_UNKNOWN = 2,
  FFI_RESOURCE_EXHAUSTED = 8,
};

enum { FFI_ARRAY = 1, FFI_SCALAR = 3, FFI_STRING = 4 };  // Types of attribute.

typedef struct FfiError FfiError;
typedef struct FfiContext FfiContext;

typedef struct FfiExtension {
  size_t struct_size;
  int type;
  struct FfiExtension *next;
} FfiExtension;

// How most structs begin.
typedef struct {
  size_t struct_size;
  FfiExtension *extension_start;
} FfiHeader;

typedef struct {
  FfiHeader header;
  int major_version, minor_version;
} FfiVersion;

typedef struct {
  size_t struct_size;
  FfiVersion api_version;
  uint32_t traits;
} FfiMetadata;

typedef struct {
  FfiExtension extension_base;
  FfiMetadata *metadata;
} FfiMetadataExtension;

typedef struct {
  FfiHeader header;
  int dtype;
  void *data;
  int64_t rank;
  int64_t *dims;
} FfiBuffer;

typedef struct {
  int dtype;
  void *value;
} FfiScalar;

typedef struct {
  const char *data;
  size_t size;
} FfiString;

typedef struct {
  int dtype;
  size_t size;
  void *data;
} FfiArray;

typedef struct {
  FfiHeader header;
  int64_t size;
  int *types;
  FfiBuffer **buffers;
} FfiBuffers;

typedef struct {
  FfiHeader header;
  int64_t size;
  int *types;
  void **names;
  void **attrs;
} FfiAttributes;

typedef struct {
  FfiHeader header;
  const char *message;
  int errc;
} FfiErrorCreate;

typedef struct {
  FfiHeader header;
  FfiError *error;
} FfiErrorDestroy;

typedef struct {
  FfiHeader header;
  FfiContext *ctx;
  void (*task)(void *data);
  void *data;
} FfiSchedule;

typedef struct {
  FfiHeader header;
  FfiContext *ctx;
  int64_t *num_threads;
} FfiThreadCount;

typedef struct {
  FfiHeader header;
  FfiVersion api_version;
  const void *internal_api;
  FfiError *(*error_create)(FfiErrorCreate *args);
  void (*error_get_message)(void *args);
  void (*error_destroy)(FfiErrorDestroy *args);
  void (*unused[8])(void);
  FfiError *(*schedule)(FfiSchedule *args);
  FfiError *(*thread_count)(FfiThreadCount *args);
} FfiApi;

typedef struct FfiCallFrame {
  FfiHeader header;
  const FfiApi *api;
  FfiContext *ctx;
  int stage;
  FfiBuffers args, rets;
  FfiAttributes attrs;
} FfiCallFrame;

// XLA asks for a handler's version by calling it with an extension. False for any other call.
// Every handler begins with this.
bool ffi_answer_metadata(const FfiCallFrame *frame);
