// Reads and writes the file that blobs.h describes.
#include "files/blobs.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "base/limits.h"
#include "base/os/threads.h"
#include "base/text.h"

typedef struct {
  uint64_t index_size, index_crc;
  char magic[8];
} Trailer;

static Trailer trailer_of(Bytes index) {
  return (Trailer){index.size, crc32_add(0, index), "hlowblob"};
}

// ---- Reading

static Status *damaged(const Blobs *blobs) {
  return status_new(HLOW_INVALID, "%s is damaged", blobs->file.file->path);
}

Status *blobs_open(Arena *arena, ByteRange file, Blobs *out) {
  *out = (Blobs){file};
  Trailer trailer;
  if (file.size < sizeof trailer) return damaged(out);
  size_t end = file.size - sizeof trailer;
  TRY(range_copy(range_part(file, end, sizeof trailer), &trailer));
  if (trailer.index_size > end || trailer.index_size > MOST_DOCUMENT_BYTES) return damaged(out);
  Bytes text;
  TRY(range_read(arena, range_part(file, end - trailer.index_size, trailer.index_size), &text));
  Trailer expected = trailer_of(text);
  if (memcmp(&trailer, &expected, sizeof trailer) != 0) return damaged(out);
  json_t *root;
  TRY(json_parse(arena, text, file.file->path, &root));
  out->facts = json_object_get(root, "facts");
  out->index = json_object_get(root, "blobs");
  return NULL;
}

Status *blobs_map(Arena *arena, const Blobs *blobs, const Blobs **out) {
  ByteRange file = blobs->file;
  Blobs *mapped = COPY_ARRAY(arena, Blobs, blobs, 1);
  arena_defer(arena, file_unmap, &mapped->mapping);
  TRY(range_check_unchanged(file));
  void *pages = mmap(NULL, file.size, PROT_READ, MAP_PRIVATE, file.file->fd, 0);
  if (pages == MAP_FAILED) return file_error("map", file.file->path);
  mapped->mapping = (Bytes){pages, file.size};
  *out = mapped;
  return NULL;
}

enum { OFFSET, SIZE, CRC };

static int64_t number_of(const Blobs *blobs, const char *name, int field) {
  const json_t *number = json_array_get(json_object_get(blobs->index, name), field);
  return json_is_integer(number) ? json_integer_value(number) : -1;
}

int64_t blobs_size(const Blobs *blobs, const char *name) {
  uint64_t offset = number_of(blobs, name, OFFSET), size = number_of(blobs, name, SIZE);
  return offset <= blobs->file.size && size <= blobs->file.size - offset ? (int64_t)size : -1;
}

Status *blobs_read(const Blobs *blobs, const char *name, void *room, Bytes *out) {
  int64_t offset = number_of(blobs, name, OFFSET), size = blobs_size(blobs, name);
  if (size < 0) return damaged(blobs);
  *out = (Bytes){blobs->mapping.data ? blobs->mapping.data + offset : room, size};
  if (!blobs->mapping.data) TRY(range_copy(range_part(blobs->file, offset, size), room));
  return crc32_add(0, *out) == number_of(blobs, name, CRC) ? NULL : damaged(blobs);
}

typedef struct {
  const Blobs *blobs;
  BlobRead *reads;
  int count;
  atomic_int next;
} Readers;

static void *read_some(void *readers) {
  Readers *r = readers;
  for (int i; (i = r->next++) < r->count;) {
    BlobRead *read = &r->reads[i];
    Status *status = blobs_read(r->blobs, read->name, read->room, &read->bytes);
    if (status) read->bytes = (Bytes){0};
    hlow_status_free(status);
  }
  return NULL;
}

void blobs_read_all(const Blobs *blobs, BlobRead *reads, int count, int threads) {
  enum { MOST_HELPERS = 15, BYTES_EACH = 8 << 20 };
  int64_t bytes = 0;
  for (int i = 0; i < count; i++) bytes += blobs_size(blobs, reads[i].name);
  Readers readers = {blobs, reads, count};
  pthread_t helpers[MOST_HELPERS];
  int started = 0;
  while (started < MOST_HELPERS && started + 1 < threads && started + 1 < bytes / BYTES_EACH &&
         os_start_worker(&helpers[started], read_some, &readers))
    started++;
  read_some(&readers);
  while (started) pthread_join(helpers[--started], NULL);
}

// ---- Writing

void blobs_add(BlobList *list, const char *name, Bytes bytes) {
  void **slot = map_slot_string(&list->names, name);
  if (*slot) return;
  *slot = list;
  VEC_PUSH(list->names.arena, list->all, (Blob){arena_strdup(list->names.arena, name), bytes});
}

static size_t padding_after(Bytes bytes) { return -bytes.size % TENSOR_ALIGNMENT; }

typedef struct {
  const BlobList *list;
  Text index;
} Contents;

static Status *write_contents(FILE *file, const void *context) {
  static const char zeros[TENSOR_ALIGNMENT];
  const Contents *c = context;
  for (const Blob *blob = c->list->all.at; blob < c->list->all.at + c->list->all.count; blob++) {
    if (blob->bytes.size) fwrite(blob->bytes.data, 1, blob->bytes.size, file);
    fwrite(zeros, 1, padding_after(blob->bytes), file);
  }
  Trailer trailer = trailer_of((Bytes){c->index.data, c->index.size});
  fwrite(c->index.data, 1, c->index.size, file);
  fwrite(&trailer, sizeof trailer, 1, file);
  return NULL;
}

Status *blobs_save(const BlobList *list, json_t *facts, const char *path) {
  json_t *index = json_object();
  json_int_t offset = 0;
  for (const Blob *blob = list->all.at; blob < list->all.at + list->all.count; blob++) {
    index = json_put(index, blob->name,
                     json_pack("[I, I, I]", offset, (json_int_t)blob->bytes.size,
                               (json_int_t)crc32_add(0, blob->bytes)));
    offset += (json_int_t)(blob->bytes.size + padding_after(blob->bytes));
  }
  Contents contents = {list, {list->names.arena}};
  TRY(text_json_compact(&contents.index, json_pack("{s:O, s:o}", "facts", facts, "blobs", index)));
  return file_replace(path, write_contents, &contents);
}
