// The copy is laid out as the files are, one after another, with holes for all that is not needed.
// So weights keep their alignment, and those that overlap in a file overlap in memory.
#include "base/private_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/map.h"
#include "base/nibbles.h"
#include "base/os/memory.h"
#include "base/tensor.h"

typedef struct {
  OpenFile file;
  Bytes pages;     // Reserved for the whole file.
  uint64_t start;  // In the copy.
} Original;

typedef struct {
  const Original *original;
  Checksum checksum;  // Its range is what to copy. Without `damage`, there is nothing to verify.
} Part;

typedef struct {
  const Original *original;  // It has no file.
  Bytes packed;
  int64_t count, columns;
  bool is_mapped;  // `packed` is in the copy.
  bool is_done;
} Unpacking;

struct PrivateCopy {
  Arena *arena;
  VEC(Original *) originals;
  VEC(Part) parts;
  VEC(Unpacking) unpackings;
  Map by_file, by_packed, addresses;
  uint64_t size;
  OpenFile snapshots;  // A second temporary file, whose `info` has its size.
  pthread_mutex_t lock;
  atomic_bool loaded;
  bool maps_files;
};

PrivateCopy *private_copy_new(Arena *arena) {
  PrivateCopy *copy = NEW(arena, PrivateCopy);
  copy->arena = copy->by_file.arena = copy->by_packed.arena = copy->addresses.arena = arena;
  copy->snapshots.fd = -1;
  arena_defer(arena, file_close, &copy->snapshots);
  copy->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  return copy;
}

static size_t whole_pages(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE);
  return (size + page - 1) / page * page;
}

// ---- Noting

static void release_original(void *pointer) {
  Original *original = pointer;
  file_close(&original->file);
  file_unmap(&original->pages);
}

// With a descriptor of its own, the file can be renamed or deleted before it is loaded.
static Status *add_original(PrivateCopy *copy, const OpenFile *file, Original **out) {
  Original *original = NEW(copy->arena, Original);
  *original = (Original){{arena_strdup(copy->arena, file->path), -1, file->info}, {0}, copy->size};
  arena_defer(copy->arena, release_original, original);
  if (file->fd >= 0 && (original->file.fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0)) < 0)
    return file_error("read", file->path);
  size_t size = whole_pages(file->info.st_size);
  void *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return file_error("map", file->path);
  original->pages = (Bytes){pages, size};
  copy->size += size;
  VEC_PUSH(copy->arena, copy->originals, original);
  *out = original;
  return NULL;
}

Status *private_copy_add(PrivateCopy *copy, ByteRange range, const Checksum *checksum, void **out) {
  uintptr_t key = (uintptr_t)range.file;
  Original **original = (Original **)map_slot(&copy->by_file, &key, sizeof key);
  if (!*original) TRY(add_original(copy, range.file, original));
  Part part = {*original, checksum ? *checksum : (Checksum){range}};
  part.checksum.range.file = &(*original)->file;
  part.checksum.damage = arena_strdup(copy->arena, part.checksum.damage);
  VEC_PUSH(copy->arena, copy->parts, part);
  *out = (*original)->pages.data + range.offset;
  *map_slot(&copy->addresses, (void *)out, sizeof *out) = copy;
  return NULL;
}

Status *private_copy_unpack(PrivateCopy *copy, Bytes packed, int64_t count, int64_t columns,
                            void **out) {
  int64_t key[] = {(intptr_t)packed.data, count, columns};
  Original **original = (Original **)map_slot(&copy->by_packed, key, sizeof key);
  if (!*original) {
    TRY(add_original(copy, &(OpenFile){"4-bit weights", -1, {.st_size = count}}, original));
    VEC_PUSH(copy->arena, copy->unpackings,
             (Unpacking){*original, packed, count, columns, private_copy_holds(copy, packed.data)});
  }
  *out = (*original)->pages.data;
  *map_slot(&copy->addresses, (void *)out, sizeof *out) = copy;
  return NULL;
}

bool private_copy_holds(const PrivateCopy *copy, const void *address) {
  return map_get(&copy->addresses, (void *)&address, sizeof address);
}

// ---- Copying

typedef struct {
  int fd;  // The temporary file, or -1 to write to the originals' pages.
  bool is_full;
  const Original *original;
  uint32_t crc;
} Writer;

static Status *put_chunk(Writer *w, Bytes chunk, uint64_t offset) {
  if (w->fd < 0) {
    memcpy(w->original->pages.data + offset, chunk.data, chunk.size);
    return NULL;
  }
  off_t at = (off_t)(w->original->start + offset);
  w->is_full = TEMP_FAILURE_RETRY(pwrite(w->fd, chunk.data, chunk.size, at)) != (ssize_t)chunk.size;
  return w->is_full ? status_new(HLOW_IO, "the temporary file's disk is full") : NULL;
}

static Status *write_chunk(void *writer, Bytes chunk, uint64_t offset) {
  Writer *w = writer;
  w->crc = crc32_add(w->crc, chunk);
  return put_chunk(w, chunk, offset);
}

static uint64_t start_of(const Part *part) {
  return part->original->start + part->checksum.range.offset;
}

static int by_place(const void *first, const void *second) {
  const Part *a = first, *b = second;
  if (start_of(a) != start_of(b)) return start_of(a) < start_of(b) ? -1 : 1;
  size_t x = a->checksum.range.size, y = b->checksum.range.size;
  return x != y ? (x < y ? -1 : 1) : !a->checksum.damage - !b->checksum.damage;
}

// Any number of weights may be views of one storage, which is still copied once.
static Status *write_parts(const PrivateCopy *copy, Writer *w) {
  uint64_t written = 0;
  for (const Part *part = copy->parts.at; part < copy->parts.at + copy->parts.count; part++) {
    const Checksum *sum = &part->checksum;
    ByteRange range = sum->range;
    uint64_t start = start_of(part), end = start + range.size;
    if (sum->damage ? part > copy->parts.at && !by_place(part - 1, part) : end <= written) continue;
    if (!sum->damage && start < written) range = range_part(range, written - start, end - written);
    *w = (Writer){w->fd, .original = part->original};
    TRY(range_visit(range, write_chunk, w));
    if (sum->damage) TRY(status_prefix(checksum_compare(sum, w->crc), "%s", range.file->path));
    if (end > written) written = end;
  }
  return NULL;
}

// It reads a part in the copy, whose checksum has been verified.
static Status *write_unpacking(const Unpacking *u, Writer *w) {
  enum { CHUNK = 32 << 10 };
  int8_t levels[CHUNK];
  w->original = u->original;
  for (int64_t first = 0; first < u->count; first += CHUNK) {
    int64_t count = u->count - first < CHUNK ? u->count - first : CHUNK;
    nibbles_unpack((const uint8_t *)u->packed.data, u->columns, first, count, levels);
    TRY(put_chunk(w, (Bytes){(char *)levels, count}, first));
  }
  if (u->is_mapped) os_release_pages(u->packed.data, u->packed.size);
  return NULL;
}

static Status *write_unpackings(const PrivateCopy *copy, Writer *w) {
  for (int i = 0; i < copy->unpackings.count; i++) TRY(write_unpacking(&copy->unpackings.at[i], w));
  return NULL;
}

static Status *map_original(const Original *original, int protection, int flags, int fd, off_t at) {
  Bytes pages = original->pages;
  if (mmap(pages.data, pages.size, protection, flags | MAP_FIXED, fd, at) != MAP_FAILED)
    return NULL;
  return file_error("map", original->file.path);
}

static Status *map_originals(const PrivateCopy *copy, int protection, int flags, int fd) {
  for (int i = 0; i < copy->originals.count; i++) {
    const Original *original = copy->originals.at[i];
    TRY(map_original(original, protection, flags, fd, fd < 0 ? 0 : (off_t)original->start));
  }
  return NULL;
}

enum { FOLDER_COUNT = 3 };

// In one of the folders. Not O_TMPFILE, which a container's overlay file system may lack.
static int open_temporary(int choice) {
  // /tmp is often kept in memory, and /var/tmp on a disk.
  const char *folder =
      (const char *[FOLDER_COUNT]){secure_getenv("TMPDIR"), "/var/tmp", "/tmp"}[choice];
  char path[PATH_MAX];
  if (!folder || !*folder || snprintf(path, sizeof path, "%s/hlow-XXXXXX", folder) >= PATH_MAX)
    return -1;
  int fd = mkostemp(path, O_CLOEXEC);
  if (fd >= 0) unlink(path);
  return fd;
}

// Writing past `ulimit -f` would end the process.
static bool may_write(uint64_t size) {
  struct rlimit limit;
  return !getrlimit(RLIMIT_FSIZE, &limit) && size <= limit.rlim_cur;
}

static Status *load(PrivateCopy *copy) {
  if (!copy->originals.count) return NULL;
  if (copy->parts.count) qsort(copy->parts.at, copy->parts.count, sizeof(Part), by_place);
  for (int i = 0; i < FOLDER_COUNT && may_write(copy->size); i++) {
    Writer w = {open_temporary(i)};
    if (w.fd < 0) continue;
    w.is_full = ftruncate(w.fd, (off_t)copy->size);
    Status *status = w.is_full ? NULL : write_parts(copy, &w);
    if (!status && !w.is_full) status = map_originals(copy, PROT_READ, MAP_PRIVATE, w.fd);
    if (!status && !w.is_full) status = write_unpackings(copy, &w);
    close(w.fd);
    if (!w.is_full) return status;
    hlow_status_free(status);
  }
  // No disk has room. Shared memory, unlike private, keeps its contents when pages are released.
  TRY(map_originals(copy, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1));
  TRY(write_parts(copy, &(Writer){-1}));
  return write_unpackings(copy, &(Writer){-1});
}

// ---- Mapping the files themselves

static Bytes span_of(const Part *part) {
  ByteRange range = part->checksum.range;
  return (Bytes){part->original->pages.data + range.offset, range.size};
}

// A span with no data stands for everything.
static bool reaches(Bytes span, Bytes bytes) { return !span.data || bytes_overlap(span, bytes); }

static Status *verify_mapped(PrivateCopy *copy, Bytes span) {
  for (Part *part = copy->parts.at; part < copy->parts.at + copy->parts.count; part++) {
    Checksum *sum = &part->checksum;
    Bytes bytes = span_of(part);
    if (!sum->damage || sum->verified || !reaches(span, bytes)) continue;
    TRY(status_prefix(checksum_compare(sum, crc32_add(0, bytes)), "%s", sum->range.file->path));
    os_release_pages(bytes.data, bytes.size);
    sum->verified = true;
  }
  return NULL;
}

static Status *load_mapped(PrivateCopy *copy, Bytes span) {
  TRY(verify_mapped(copy, span));
  for (int i = 0; i < copy->unpackings.count; i++) {
    Unpacking *u = &copy->unpackings.at[i];
    if (u->is_done || !reaches(span, u->original->pages)) continue;
    TRY(verify_mapped(copy, u->packed));
    TRY(map_original(u->original, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    TRY(write_unpacking(u, &(Writer){-1}));
    u->is_done = true;
  }
  return NULL;
}

static bool is_in_open_files(const PrivateCopy *copy) {
  for (int i = 0; i < copy->parts.count; i++)
    if (copy->parts.at[i].original->file.fd < 0) return false;
  return true;
}

static Status *map_files(PrivateCopy *copy) {
  for (int i = 0; i < copy->originals.count; i++) {
    Original *original = copy->originals.at[i];
    if (original->file.fd < 0) continue;
    TRY(range_check_unchanged((ByteRange){&original->file}));
    TRY(map_original(original, PROT_READ, MAP_PRIVATE, original->file.fd, 0));
  }
  copy->maps_files = true;
  return NULL;
}

Status *private_copy_map(PrivateCopy *copy) {
  pthread_mutex_lock(&copy->lock);
  Status *status =
      copy->loaded || copy->maps_files || !is_in_open_files(copy) ? NULL : map_files(copy);
  pthread_mutex_unlock(&copy->lock);
  return status;
}

// ---- Either

static Status *load_for(PrivateCopy *copy, Bytes span) {
  if (copy->loaded) return NULL;
  pthread_mutex_lock(&copy->lock);
  Status *status = copy->loaded ? NULL : copy->maps_files ? load_mapped(copy, span) : load(copy);
  for (int i = 0; !status && i < copy->originals.count; i++)
    file_close(&copy->originals.at[i]->file);
  if (!status && !(copy->maps_files && span.data)) copy->loaded = true;
  pthread_mutex_unlock(&copy->lock);
  return status;
}

Status *private_copy_load(PrivateCopy *copy) { return load_for(copy, (Bytes){0}); }
Status *private_copy_load_span(PrivateCopy *copy, Bytes span) {
  return span.size ? load_for(copy, span) : NULL;
}

// ---- Before loading

static const Part *part_with(const PrivateCopy *copy, Bytes span) {
  for (const Part *part = copy->parts.at; part < copy->parts.at + copy->parts.count; part++)
    if (bytes_overlap(span_of(part), span)) return part;
  return NULL;
}

static Status *read_part(const Checksum *sum, void **out) {
  size_t size = sum->range.size;
  if (posix_memalign(out, TENSOR_ALIGNMENT, size)) return status_out_of_memory();
  os_prefer_large_pages(*out, size);
  TRY(range_copy(sum->range, *out));
  return status_prefix(checksum_compare(sum, crc32_add(0, (Bytes){*out, size})), "%s",
                       sum->range.file->path);
}

Status *private_copy_read_part(PrivateCopy *copy, Bytes span, void **out) {
  *out = NULL;
  pthread_mutex_lock(&copy->lock);
  const Part *part = copy->loaded || copy->maps_files ? NULL : part_with(copy, span);
  bool is_part = part && part->checksum.damage && span_of(part).size == span.size;
  Status *status = is_part ? read_part(&part->checksum, out) : NULL;
  pthread_mutex_unlock(&copy->lock);
  if (!status) return NULL;
  free(*out);
  *out = NULL;
  return status;
}

static ByteRange source_of(const Part *part, Bytes span) {
  return part ? (ByteRange){part->checksum.range.file, NULL, span.data - part->original->pages.data,
                            span.size}
              : range_of(span);
}

bool private_copy_same(PrivateCopy *copy, Arena *scratch, Bytes a, Bytes b) {
  enum { CHUNK = 16 << 10 };
  const Part *x = part_with(copy, a), *y = part_with(copy, b);
  if (a.size != b.size) return false;
  if (x && y && x->checksum.damage && y->checksum.damage && x->checksum.crc == y->checksum.crc &&
      span_of(x).size == span_of(y).size && a.data - span_of(x).data == b.data - span_of(y).data)
    return true;
  char left[CHUNK], right[CHUNK];
  for (size_t at = 0, size; at < a.size; at += size) {
    size = a.size - at < CHUNK ? a.size - at : CHUNK;
    Status *status = range_copy(range_part(source_of(x, a), at, size), left);
    if (!status) status = range_copy(range_part(source_of(y, b), at, size), right);
    status_ignore(scratch, status);
    if (status || memcmp(left, right, size) != 0) return false;
  }
  return true;
}

void private_copy_keep_only(PrivateCopy *copy, const Bytes *spans, int count) {
  int kept = 0;
  for (const Part *part = copy->parts.at; part < copy->parts.at + copy->parts.count; part++) {
    int i = 0;
    while (i < count && !bytes_overlap(spans[i], span_of(part))) i++;
    if (i < count) copy->parts.at[kept++] = *part;
  }
  copy->parts.count = kept;
}

// Loading sorts the parts, so their order does not count.
uint64_t private_copy_digest(PrivateCopy *copy) {
  uint64_t digest = 1;
  pthread_mutex_lock(&copy->lock);
  for (int i = 0; digest && i < copy->parts.count; i++) {
    const Part *part = &copy->parts.at[i];
    uint64_t facts[] = {start_of(part), part->checksum.range.size, part->checksum.crc};
    digest = part->checksum.damage ? digest + hash_bytes(0, facts, sizeof facts) : 0;
  }
  pthread_mutex_unlock(&copy->lock);
  return digest;
}

// ---- Snapshots

static bool write_at(int fd, Bytes bytes, off_t at) {
  for (ssize_t done; bytes.size; bytes.data += done, bytes.size -= done, at += done)
    if ((done = TEMP_FAILURE_RETRY(pwrite(fd, bytes.data, bytes.size, at))) <= 0) return false;
  return true;
}

void *private_copy_snapshot(PrivateCopy *copy, Bytes bytes) {
  OpenFile *file = &copy->snapshots;
  for (int i = 0; i < FOLDER_COUNT && file->fd < 0; i++) file->fd = open_temporary(i);
  Bytes *mapping = NEW(copy->arena, Bytes);
  arena_defer(copy->arena, file_unmap, mapping);
  off_t start = file->info.st_size;
  if (file->fd < 0 || !may_write(start + bytes.size) || !write_at(file->fd, bytes, start))
    return NULL;
  void *pages = mmap(NULL, bytes.size, PROT_READ, MAP_PRIVATE, file->fd, start);
  if (pages == MAP_FAILED) return NULL;
  *mapping = (Bytes){pages, bytes.size};
  file->info.st_size += (off_t)whole_pages(bytes.size);
  *map_slot(&copy->addresses, (void *)&pages, sizeof pages) = copy;
  return pages;
}

void private_copy_end_snapshots(PrivateCopy *copy) { file_close(&copy->snapshots); }
