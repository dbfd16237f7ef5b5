// Lists a folder's files as entries. Only what is listed can be read, so no name in an archive
// leads outside it.
#include "files/unzipped.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/directory.h"
#include "files/source.h"

enum { MAX_WRAPPERS = 3, MAX_DEPTH = 16 };

typedef VEC(const char *) Names;

static void close_stream(void *stream) {
  if (*(DIR **)stream) closedir(*(DIR **)stream);
}

static Status *list(Arena *scratch, const char *folder, Names *names) {
  DIR **stream = NEW(scratch, DIR *);
  arena_defer(scratch, close_stream, stream);
  if (!(*stream = opendir(folder))) return file_error("read", folder);
  for (const struct dirent *entry; (entry = readdir(*stream));) {
    const char *name = entry->d_name;
    if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !zip_is_litter(name))
      VEC_PUSH(scratch, *names, arena_strdup(scratch, name));
  }
  close_stream(stream);
  *stream = NULL;
  return NULL;
}

const char *unzipped_find(Arena *scratch, const char *path) {
  for (int depth = 0; depth <= MAX_WRAPPERS && directory_exists(path); depth++) {
    if (directory_has(scratch, path, ARCHIVE_MARK) || directory_has(scratch, path, SAVED_MARK) ||
        directory_has(scratch, path, ARCHIVE_MARK_OF_2_7))
      return path;
    Names names = {0};
    status_ignore(scratch, list(scratch, path, &names));
    if (names.count != 1) break;
    path = path_join(scratch, path, names.at[0]);
  }
  return NULL;
}

typedef struct {
  Arena *scratch;
  Zip *zip;
} Walk;

static Status *add_folder(const Walk *walk, const char *folder, const char *prefix, int depth);

static Status *add_path(const Walk *walk, const char *path, const char *name, int depth) {
  struct stat info;
  if (lstat(path, &info)) return file_error("read", path);
  if (S_ISLNK(info.st_mode))
    return status_new(HLOW_INVALID,
                      "%s is a link, which could lead anywhere; if you trust it, copy the folder "
                      "with `cp -rL`",
                      path);
  if (S_ISDIR(info.st_mode))
    return add_folder(walk, path, arena_printf(walk->scratch, "%s/", name), depth + 1);
  ByteRange contents;
  TRY(format_open_fetched(walk->scratch, path, &contents));
  TRY(range_close(walk->scratch, contents));
  zip_add(walk->zip, name, contents);
  return NULL;
}

static Status *add_folder(const Walk *walk, const char *folder, const char *prefix, int depth) {
  if (depth > MAX_DEPTH)
    return status_new(HLOW_UNSUPPORTED, "%s lies more than %d folders deep", folder, MAX_DEPTH);
  Names names = {0};
  TRY(list(walk->scratch, folder, &names));
  for (int i = 0; i < names.count; i++)
    TRY(add_path(walk, path_join(walk->scratch, folder, names.at[i]),
                 arena_printf(walk->scratch, "%s%s", prefix, names.at[i]), depth));
  return NULL;
}

Status *unzipped_open(Arena *scratch, const char *folder, Zip **out) {
  *out = zip_new(scratch);
  return add_folder(&(Walk){scratch, *out}, folder, "", 0);
}
