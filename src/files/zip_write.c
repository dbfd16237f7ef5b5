// minizip writes, to a stream that file_replace owns.
#include "files/zip_write.h"

#include <minizip/zip.h>

typedef struct {
  const char *path;
  const ZipPart *parts;
  int count;
} Contents;

static voidpf use_open_file(voidpf file, const void *name, int mode) {
  (void)name, (void)mode;
  return file;
}

static int leave_file_open(voidpf unused, voidpf file) {
  (void)unused, (void)file;
  return 0;
}

static bool put_bytes(zipFile zip, const char *data, size_t size) {
  for (size_t step; size; data += step, size -= step) {
    step = size < 1 << 30 ? size : 1 << 30;
    if (zipWriteInFileInZip(zip, data, step)) return false;
  }
  return true;
}

static bool put_part(zipFile zip, const ZipPart *part) {
  zip_fileinfo info = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  bool zip64 = part->header.size + part->body.size >= UINT32_MAX;
  return !zipOpenNewFileInZip64(zip, part->name, &info, NULL, 0, NULL, 0, NULL, 0, 0, zip64) &&
         put_bytes(zip, part->header.data, part->header.size) &&
         put_bytes(zip, part->body.data, part->body.size) && !zipCloseFileInZip(zip);
}

static Status *write_zip(FILE *file, const void *context) {
  const Contents *contents = context;
  zlib_filefunc64_def io;
  fill_fopen64_filefunc(&io);
  io.zopen64_file = use_open_file;
  io.zclose_file = leave_file_open;
  io.opaque = file;
  zipFile zip = zipOpen2_64("", APPEND_STATUS_CREATE, NULL, &io);
  if (!zip) return status_out_of_memory();
  bool written = true;
  for (int i = 0; written && i < contents->count; i++) written = put_part(zip, &contents->parts[i]);
  return !zipClose(zip, NULL) && written ? NULL : file_error("write", contents->path);
}

Status *zip_save(const char *path, const ZipPart *parts, int count) {
  return file_replace(path, write_zip, &(Contents){path, parts, count});
}
