// Follows the links in a saved program, and holds each against the place where its files belong.
#include "saved/folder.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/directory.h"
#include "files/format.h"

static Status *resolve(const char *path, char real[PATH_MAX]) {
  if (realpath(path, real)) return NULL;
  return file_error("read", path);
}

Status *folder_open(Arena *scratch, const char *path, const char *main, Folder *out) {
  char real[PATH_MAX];
  TRY(resolve(path_join(scratch, path, main), real));
  *strrchr(real, '/') = '\0';
  const char *last = strrchr(real, '/');
  if (!last || strcmp(last, "/blobs") != 0) TRY(resolve(path, real));
  *out = (Folder){scratch, path, path_join(scratch, real, "")};
  return NULL;
}

Status *folder_open_file(const Folder *folder, const char *name, ByteRange *out) {
  const char *path = path_join(folder->scratch, folder->path, name);
  char real[PATH_MAX];
  TRY(resolve(path, real));
  if (!strncmp(real, folder->root, strlen(folder->root)))
    return format_open_fetched(folder->scratch, path, out);
  return status_new(HLOW_INVALID,
                    "%s is a link that leads outside the saved program; if you trust it, put a "
                    "copy of the file in its place",
                    path);
}

Status *folder_read(const Folder *folder, Arena *arena, const char *name, Bytes *out) {
  ByteRange file;
  TRY(folder_open_file(folder, name, &file));
  return range_read(arena, file, out);
}
