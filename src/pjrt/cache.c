// The compilation cache: one file per entry, named by its key's hash. A file holds a header, the
// whole key and the value. Its modification time says when it was last used.
#include "pjrt/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "base/text.h"

#define SUFFIX ".hlow"
enum { HASH_DIGITS = 16, DEFAULT_LIMIT_MB = 1024, FEW_FILES = 1000 };

typedef struct {
  char magic[8];
  uint64_t fingerprint_size, program_size, value_size;
  uint64_t checksum;  // XLA has none, and runs a damaged executable.
} Header;

typedef struct {
  CacheKey key;
  Bytes value;
} Entry;

typedef struct {
  const char *path;
  int64_t bytes;
  struct timespec used;
} File;

typedef struct {
  VEC(File) files;
  int64_t bytes;
} Listing;

// ---- Settings

static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static const char *default_directory(Arena *arena) {
  const char *chosen = getenv("HLOW_CACHE_DIR"), *base = setting("XDG_CACHE_HOME");
  if (chosen) return chosen;
  if (base) return arena_printf(arena, "%s/hlow", base);
  const char *home = setting("HOME");
  return home ? arena_printf(arena, "%s/.cache/hlow", home) : "";
}

static Status *read_limit(int64_t *limit) {
  const char *text = setting("HLOW_CACHE_MB");
  char *end = NULL;
  double megabytes = text ? strtod(text, &end) : DEFAULT_LIMIT_MB;
  if (text && (*end || !(megabytes >= 0 && megabytes < 1e12)))
    return status_new(HLOW_INVALID, "HLOW_CACHE_MB must be a number of megabytes, not '%s'", text);
  *limit = (int64_t)(megabytes * (1 << 20));
  return NULL;
}

Status *cache_init(Arena *arena, const char *directory, Cache *cache) {
  if (!directory) directory = default_directory(arena);
  char here[PATH_MAX];
  // The process may change its directory later.
  if (*directory && *directory != '/' && getcwd(here, sizeof here))
    directory = arena_printf(arena, "%s/%s", here, directory);
  *cache = (Cache){.directory = *directory ? arena_strdup(arena, directory) : NULL};
  return read_limit(&cache->limit);
}

// ---- The directory

// Drafts count too, since on some file systems a process that is killed leaves its draft behind.
static bool is_ours(const char *name) {
  if (strspn(name, "0123456789abcdef") != HASH_DIGITS) return false;
  const char *rest = name + HASH_DIGITS;
  if (!strcmp(rest, SUFFIX)) return true;
  return !strncmp(rest, SUFFIX ".", sizeof SUFFIX) && !strcmp(strrchr(rest, '.'), ".part");
}

static void close_directory(void *stream) { closedir(stream); }

static Listing list_files(Arena *arena, const Cache *cache) {
  Listing listing = {0};
  DIR *stream = cache->directory ? opendir(cache->directory) : NULL;
  if (!stream) return listing;
  arena_defer(arena, close_directory, stream);
  for (const struct dirent *item; (item = readdir(stream));) {
    struct stat info;
    if (!is_ours(item->d_name) ||
        fstatat(dirfd(stream), item->d_name, &info, AT_SYMLINK_NOFOLLOW) || S_ISDIR(info.st_mode))
      continue;
    const char *path = arena_printf(arena, "%s/%s", cache->directory, item->d_name);
    VEC_PUSH(arena, listing.files, (File){path, info.st_size, info.st_mtim});
    listing.bytes += info.st_size;
  }
  return listing;
}

static int by_last_use(const void *a, const void *b) {
  struct timespec x = ((const File *)a)->used, y = ((const File *)b)->used;
  if (x.tv_sec != y.tv_sec) return x.tv_sec < y.tv_sec ? -1 : 1;
  return (x.tv_nsec > y.tv_nsec) - (x.tv_nsec < y.tv_nsec);
}

// Where there are many files, it leaves a sixteenth of the limit free, so that most stores need not
// list them.
static void evict(Arena *arena, Cache *cache) {
  Listing listing = list_files(arena, cache);
  File *files = listing.files.at;
  int64_t slack = listing.files.count > FEW_FILES ? cache->limit / 16 : 0;
  if (files) qsort(files, listing.files.count, sizeof *files, by_last_use);
  for (int i = 0; i < listing.files.count && listing.bytes > cache->limit - slack; i++)
    if (!unlink(files[i].path) || errno == ENOENT) listing.bytes -= files[i].bytes;
  cache->slack = slack;
}

// Entries are machine code, so only their owner may add to them.
static void make_directories(Arena *arena, const char *directory) {
  char *path = arena_printf(arena, "%s/", directory);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0755);
  }
}

// ---- Entries

static uint64_t hash_key(CacheKey key) {
  return hash_bytes(hash_bytes(0, key.fingerprint.data, key.fingerprint.size), key.program.data,
                    key.program.size);
}

static const char *entry_path(Arena *arena, const Cache *cache, CacheKey key) {
  return arena_printf(arena, "%s/%0*" PRIx64 SUFFIX, cache->directory, HASH_DIGITS, hash_key(key));
}

static Header header_of(const Entry *entry) {
  return (Header){"hlow 1\n", entry->key.fingerprint.size, entry->key.program.size,
                  entry->value.size, hash_bytes(0, entry->value.data, entry->value.size)};
}

static bool read_entry(Bytes file, CacheKey key, Bytes *value) {
  size_t start = sizeof(Header) + key.fingerprint.size + key.program.size;
  if (file.size < start) return false;
  *value = (Bytes){file.data + start, file.size - start};
  Header header = header_of(&(Entry){key, *value});
  const char *fingerprint = file.data + sizeof header,
             *program = fingerprint + key.fingerprint.size;
  return !memcmp(file.data, &header, sizeof header) &&
         !memcmp(fingerprint, key.fingerprint.data, key.fingerprint.size) &&
         !memcmp(program, key.program.data, key.program.size);
}

static Status *write_entry(FILE *file, const void *context) {
  const Entry *entry = context;
  Header header = header_of(entry);
  Bytes parts[] = {
      {(char *)&header, sizeof header}, entry->key.fingerprint, entry->key.program, entry->value};
  for (int i = 0; i < COUNT_OF(parts); i++) fwrite(parts[i].data, 1, parts[i].size, file);
  return NULL;
}

static void close_descriptor(void *fd) { close(*(int *)fd); }

// An entry is machine code, so a stranger's is left alone in a directory that anyone can write to.
static bool is_trusted(const Cache *cache, const struct stat *entry) {
  struct stat folder;
  if (!entry->st_uid || entry->st_uid == geteuid()) return true;
  return !stat(cache->directory, &folder) && !(folder.st_mode & S_IWOTH);
}

// A copy. A mapping could change once it was checked, and crash us if the file were cut short.
static Bytes read_file(Arena *arena, const Cache *cache, const char *path, CacheKey key) {
  int *fd = NEW(arena, int);
  if ((*fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)) < 0) return (Bytes){0};
  arena_defer(arena, close_descriptor, fd);
  struct stat info;
  Header header;
  if (fstat(*fd, &info) || !is_trusted(cache, &info) ||
      read(*fd, &header, sizeof header) != sizeof header)
    return (Bytes){0};
  size_t size = sizeof header + key.fingerprint.size + key.program.size + header.value_size;
  if (size != (size_t)info.st_size) return (Bytes){0};
  char *data = arena_alloc(arena, size, 1);
  return (Bytes){data, pread(*fd, data, size, 0) == info.st_size ? size : 0};
}

bool cache_load(Arena *arena, const Cache *cache, CacheKey key, Bytes *value) {
  if (!cache->directory) return false;
  const char *path = entry_path(arena, cache, key);
  if (!read_entry(read_file(arena, cache, path, key), key, value)) return false;
  utimensat(AT_FDCWD, path, NULL, 0);
  return true;
}

void cache_store(Arena *arena, Cache *cache, CacheKey key, Bytes value) {
  int64_t bytes = (int64_t)(sizeof(Header) + key.fingerprint.size + key.program.size + value.size);
  // An entry near the limit would push out all the others.
  if (!cache->directory || bytes > cache->limit / 2) return;
  // Writing past `ulimit -f` would end the process.
  struct rlimit file_size;
  if (!getrlimit(RLIMIT_FSIZE, &file_size) && (rlim_t)bytes > file_size.rlim_cur) return;
  make_directories(arena, cache->directory);
  const char *path = entry_path(arena, cache, key);
  rmdir(path);  // A file can be renamed onto anything else.
  hlow_status_free(file_install(path, write_entry, &(Entry){key, value}));
  if (atomic_fetch_sub(&cache->slack, bytes) < bytes) evict(arena, cache);
}

// ---- The public functions

static Status *describe(Text *text, const void *directory) {
  Cache cache;
  TRY(cache_init(text->arena, directory, &cache));
  Listing listing = list_files(text->arena, &cache);
  return text_json(
      text, json_pack("{s:o, s:i, s:I, s:I}", "directory", json_text_or_null(cache.directory),
                      "entries", listing.files.count, "bytes", (json_int_t)listing.bytes, "limit",
                      (json_int_t)cache.limit));
}

hlow_status *hlow_cache_describe(const char *cache_dir, hlow_text **out) {
  return text_produce(describe, cache_dir, out);
}

static Status *clear(Arena *arena, const char *directory) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Cache cache;
  TRY(cache_init(arena, directory, &cache));
  Listing listing = list_files(arena, &cache);
  for (int i = 0; i < listing.files.count; i++) {
    const char *path = listing.files.at[i].path;
    if (unlink(path) && errno != ENOENT) return file_error("remove", path);
  }
  return NULL;
}

hlow_status *hlow_cache_clear(const char *cache_dir) {
  Arena *arena = arena_new();
  Status *status = arena ? clear(arena, cache_dir) : status_out_of_memory();
  arena_free(arena);
  return status;
}
