// minizip walks the directory. Sizes and offsets are taken from its records directly,
// because Debian 12's minizip ignores their zip64 forms, which every zip past 4 GiB has.
#include "files/zip.h"

#include <errno.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <string.h>

#include "base/limits.h"

enum {
  MAX_NAME = 4096,
  MAX_DEFLATE_RATIO = 1032,  // The best that the format allows.
  // Tensors of zeros come near that, but graphs and pickles stay far below these.
  MAX_DOCUMENT_RATIO = 250,
  SMALL_DOCUMENT = 32 << 20,
  ENCRYPTED = 1,
  ZIP64_EXTRA = 1,
  END_RECORD_SIZE = 22,
};

// Offsets in a directory record and in a local header. Each ends with a name and extra fields.
enum { RECORD_PACKED_SIZE = 20, RECORD_SIZE = 24, RECORD_HEADER = 42, RECORD_NAME = 46 };
enum { HEADER_NAME_SIZE = 26, HEADER_EXTRA_SIZE = 28, HEADER_NAME = 30 };

// The bytes must lie within the zip. A failure gives zeros, and is reported by `check_reads`.
static void read_at(Zip *zip, uint64_t offset, void *to, size_t size) {
  ByteRange wanted = range_part(zip->bytes, offset, size);
  Status *status = NULL;
  if (!zip->bytes.file || size > sizeof zip->window.data) {
    status = range_copy(wanted, to);
  } else {
    if (offset < zip->window.start || offset + size > zip->window.start + zip->window.size) {
      ByteRange rest = range_part(zip->bytes, offset, zip->bytes.size - offset);
      ByteRange window = range_head(rest, sizeof zip->window.data);
      zip->window.start = offset;
      zip->window.size = window.size;
      status = range_copy(window, zip->window.data);
    }
    memcpy(to, zip->window.data + (offset - zip->window.start), size);
  }
  zip->window.failed |= status != NULL;
  if (zip->window.failed) memset(to, 0, size);
  hlow_status_free(status);
}

static Status *check_reads(const Zip *zip) {
  if (!zip->window.failed) return NULL;
  TRY(range_check_unchanged(zip->bytes));
  return status_new(HLOW_IO, "part of the file cannot be read");
}

static voidpf stream_open(voidpf zip, const void *name, int mode) {
  (void)name, (void)mode;
  return zip;
}

static uLong stream_read(voidpf unused, voidpf stream, void *buffer, uLong size) {
  (void)unused;
  Zip *zip = stream;
  uint64_t left = zip->bytes.size - zip->position;
  if (size > left) size = left;
  read_at(zip, zip->position, buffer, size);
  zip->position += size;
  return size;
}

static ZPOS64_T stream_tell(voidpf unused, voidpf stream) {
  (void)unused;
  return ((Zip *)stream)->position;
}

static long stream_seek(voidpf unused, voidpf stream, ZPOS64_T offset, int from) {
  (void)unused;
  Zip *zip = stream;
  if (from == ZLIB_FILEFUNC_SEEK_CUR) offset += zip->position;
  if (from == ZLIB_FILEFUNC_SEEK_END) offset += zip->bytes.size;
  if (offset > zip->bytes.size) return -1;
  zip->position = offset;
  return 0;
}

static int stream_succeed(voidpf unused, voidpf stream) {
  (void)unused, (void)stream;
  return 0;
}

static void close_handle(void *handle) { unzClose(handle); }

#define DAMAGED "its entry %s is damaged%s; copy or download the file again"

static Status *bad_entry(const ZipEntry *entry) {
  return status_new(HLOW_INVALID, DAMAGED, entry->name, "");
}

// A little-endian number, or 0 if it lies outside the zip.
static uint64_t number_at(Zip *zip, uint64_t offset, size_t size) {
  uint64_t number = 0;
  if (offset <= zip->bytes.size && size <= zip->bytes.size - offset)
    read_at(zip, offset, &number, size);
  return number;
}

static bool has_signature(Zip *zip, uint64_t offset, const char *signature) {
  uint64_t found = number_at(zip, offset, 4);
  return !memcmp(&found, signature, 4);
}

// A field that overflows holds all ones. The zip64 extra field holds just those, in this order.
static void read_extent(Zip *zip, uint64_t record, const unz_file_info64 *info, ZipEntry *entry) {
  entry->size = number_at(zip, record + RECORD_SIZE, 4);
  entry->packed_size = number_at(zip, record + RECORD_PACKED_SIZE, 4);
  entry->header = number_at(zip, record + RECORD_HEADER, 4);
  uint64_t at = record + RECORD_NAME + info->size_filename, end = at + info->size_file_extra;
  while (at < end && number_at(zip, at, 2) != ZIP64_EXTRA) at += 4 + number_at(zip, at + 2, 2);
  at += 4;
  uint64_t *fields[] = {&entry->size, &entry->packed_size, &entry->header};
  for (int i = 0; i < COUNT_OF(fields); i++) {
    if (*fields[i] != UINT32_MAX || at + 8 > end) continue;
    *fields[i] = number_at(zip, at, 8);
    at += 8;
  }
}

bool zip_is_litter(const char *path) {
  const char *base = basename(path);
  return strstr(path, "__MACOSX") || !strncmp(base, "._", 2) || !strcmp(base, ".DS_Store") ||
         !strcmp(base, "Thumbs.db") || !strcmp(base, "desktop.ini");
}

Zip *zip_new(Arena *arena) {
  Zip *zip = NEW(arena, Zip);
  zip->arena = zip->by_name.arena = arena;
  return zip;
}

static void put(Zip *zip, ZipEntry entry) {
  ZipEntry **slot = (ZipEntry **)map_slot_string(&zip->by_name, entry.name);
  if (!*slot) VEC_PUSH(zip->arena, zip->entries, *slot = NEW(zip->arena, ZipEntry));
  entry.name = arena_strdup(zip->arena, entry.name);
  **slot = entry;
}

void zip_add(Zip *zip, const char *name, ByteRange contents) {
  put(zip, (ZipEntry){name, contents.size, contents.size, .is_open = true, .contents = contents});
}

// Sizes are believed only as far as the zip's own size bears them out, which also refuses entries
// that overlap in order to inflate without bound. `left` is what earlier entries have not claimed.
static Status *add_entry(Zip *zip, uint64_t *left) {
  char name[MAX_NAME] = "";
  unz_file_info64 info;
  // A zip that was cut short may end with another that it holds, which minizip opens instead. That
  // one's offsets count from its own start, so they miss the signature.
  uint64_t record = unzGetOffset64(zip->handle);
  if (!has_signature(zip, record, "PK\1\2") ||
      unzGetCurrentFileInfo64(zip->handle, &info, name, sizeof name, NULL, 0, NULL, 0) ||
      info.size_filename >= sizeof name || !*name)
    return file_damaged("file");
  // Windows PowerShell writes these.
  for (char *backslash = name; (backslash = strchr(backslash, '\\'));) *backslash = '/';
  if (!*basename(name) || zip_is_litter(name)) return NULL;
  ZipEntry entry = {name, .crc = info.crc, .method = (int)info.compression_method,
                    .encrypted = info.flag & ENCRYPTED};
  read_extent(zip, record, &info, &entry);
  if (entry.packed_size > *left) return file_damaged("file");
  *left -= entry.packed_size;
  put(zip, entry);
  return NULL;
}

// minizip does without the last record if a zip64 one precedes. A comment or padding may follow.
static bool ends_whole(Zip *zip) {
  uint64_t at = unzGetOffset64(zip->handle);
  for (; at < zip->bytes.size && zip->bytes.size - at >= END_RECORD_SIZE; at++)
    if (has_signature(zip, at, "PK\5\6")) return true;
  return false;
}

static Status *read_directory(Zip *zip) {
  if (zip->bytes.size == END_RECORD_SIZE && has_signature(zip, 0, "PK\5\6")) return NULL;
  zlib_filefunc64_def io = {stream_open, stream_read,    NULL,           stream_tell,
                            stream_seek, stream_succeed, stream_succeed, zip};
  errno = 0;  // minizip takes a failed allocation for a record that is absent.
  zip->handle = unzOpen2_64("", &io);
  bool lacked_memory = errno == ENOMEM;
  if (zip->handle) arena_defer(zip->arena, close_handle, zip->handle);
  if (lacked_memory) return status_out_of_memory();
  if (!zip->handle) return file_damaged("file");
  uint64_t left = zip->bytes.size;
  int step = unzGoToFirstFile(zip->handle);
  if (!ends_whole(zip)) return file_damaged("file");
  for (; !step; step = unzGoToNextFile(zip->handle)) TRY(add_entry(zip, &left));
  return step == UNZ_END_OF_LIST_OF_FILE ? NULL : file_damaged("file");
}

Status *zip_open(Arena *arena, ByteRange bytes, Zip **out) {
  Zip *zip = *out = zip_new(arena);
  zip->bytes = bytes;
  Status *status = read_directory(zip);
  if (!zip->window.failed) return status;
  hlow_status_free(status);
  return check_reads(zip);
}

Status *zip_open_entry(Arena *arena, Arena *scratch, Zip *outer, ZipEntry *entry, Zip **out) {
  ByteRange bytes;
  TRY(zip_locate(arena, outer, entry, &bytes));
  TRY(status_prefix(zip_open(scratch, bytes, out), "%s", entry->name));
  (*out)->inflated = outer->inflated || entry->method;
  (*out)->checksum = entry->checksum;
  return NULL;
}

ZipEntry *zip_find(const Zip *zip, const char *name) { return map_get_string(&zip->by_name, name); }

const char *zip_folder_of(const Zip *zip, const char *name) {
  const char *found = NULL;
  for (int i = 0; i < zip->entries.count; i++) {
    const char *path = zip->entries.at[i]->name;
    if (!strcmp(basename(path), name) && (!found || strlen(path) < strlen(found))) found = path;
  }
  return found ? arena_strndup(zip->arena, found, basename(found) - found) : NULL;
}

// ---- Contents

static Status *unzip_first(const ZipEntry *entry, const char *problem) {
  return status_new(HLOW_UNSUPPORTED, "its entry %s is %s; unzip the file first", entry->name,
                    problem);
}

static const char *method_name(int method) {
  static const char *const names[] = {
      [9] = "compressed with Deflate64", [12] = "compressed with bzip2",
      [14] = "compressed with LZMA",     [93] = "compressed with Zstandard",
      [95] = "compressed with xz",
  };
  return method < COUNT_OF(names) && names[method] ? names[method]
                                                   : "compressed by a method other than deflate";
}

static Status *check_packing(const Zip *zip, const ZipEntry *entry) {
  if (entry->encrypted) return unzip_first(entry, "encrypted");
  if (!entry->method) return entry->size == entry->packed_size ? NULL : bad_entry(entry);
  if (entry->method != Z_DEFLATED) return unzip_first(entry, method_name(entry->method));
  // Each level would multiply what a small file can make hlow allocate.
  if (zip->inflated) return unzip_first(entry, "compressed, in a zip that is compressed again");
  return entry->size / MAX_DEFLATE_RATIO > entry->packed_size ? bad_entry(entry) : NULL;
}

static bool find_packed(Zip *zip, const ZipEntry *entry, ByteRange *packed) {
  if (!has_signature(zip, entry->header, "PK\3\4")) return false;
  uint64_t start = entry->header + HEADER_NAME +
                   number_at(zip, entry->header + HEADER_NAME_SIZE, 2) +
                   number_at(zip, entry->header + HEADER_EXTRA_SIZE, 2);
  if (start > zip->bytes.size || entry->packed_size > zip->bytes.size - start) return false;
  *packed = range_part(zip->bytes, start, entry->packed_size);
  return true;
}

static uInt at_most_uint(size_t size) { return size < UINT_MAX ? size : UINT_MAX; }

typedef struct {
  z_stream z;
  int state;
  size_t size;
} Inflater;

static Status *inflate_chunk(void *inflater, Bytes chunk, uint64_t offset) {
  (void)offset;
  Inflater *i = inflater;
  const Bytef *end = (i->z.next_in = (Bytef *)chunk.data) + chunk.size;
  while (i->state == Z_OK && i->z.next_in < end) {
    i->z.avail_in = at_most_uint(end - i->z.next_in);
    i->z.avail_out = at_most_uint(i->size - i->z.total_out);
    i->state = inflate(&i->z, Z_NO_FLUSH);
  }
  return NULL;
}

static Status *inflate_entry(Arena *arena, const ZipEntry *entry, ByteRange packed,
                             ByteRange *out) {
  *out = range_of((Bytes){arena_alloc_aligned(arena, entry->size), entry->size});
  Inflater i = {{.next_out = (Bytef *)out->data}, .size = entry->size};
  i.state = inflateInit2(&i.z, -MAX_WBITS);
  Status *status = range_visit(packed, inflate_chunk, &i);
  bool whole = i.state == Z_STREAM_END && i.z.total_out == entry->size;
  inflateEnd(&i.z);
  if (status || whole) return status;
  return i.state == Z_MEM_ERROR ? status_out_of_memory() : bad_entry(entry);
}

static Status *open_entry(Arena *arena, Zip *zip, ZipEntry *entry) {
  TRY(check_packing(zip, entry));
  ByteRange contents;
  bool found = find_packed(zip, entry, &contents);
  TRY(check_reads(zip));
  if (!found) return bad_entry(entry);
  if (entry->method) TRY(inflate_entry(arena, entry, contents, &contents));
  Checksum own = {contents, entry->crc,
                  arena_printf(zip->arena, DAMAGED, entry->name, ", as its checksum shows")};
  if (entry->method) TRY(checksum_verify(&own));
  // PyTorch writes 0 when torch.serialization.set_crc32_options has turned checksums off.
  if (!entry->method)
    entry->checksum = entry->crc ? COPY_ARRAY(zip->arena, Checksum, &own, 1) : zip->checksum;
  entry->contents = contents;
  entry->is_open = true;
  return NULL;
}

Status *zip_locate(Arena *arena, Zip *zip, ZipEntry *entry, ByteRange *out) {
  if (!entry->is_open) TRY(open_entry(arena, zip, entry));
  *out = entry->contents;
  return NULL;
}

// Another zip's checksum is left alone here, since it may cover gigabytes of weights. It is
// verified with those.
Status *zip_read(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out) {
  ByteRange contents;
  TRY(zip_locate(arena, zip, entry, &contents));
  TRY(range_read(arena, contents, out));
  if (entry->checksum && entry->checksum != zip->checksum) {
    TRY(checksum_compare(entry->checksum, crc32_add(0, *out)));
    entry->checksum = NULL;
  }
  entry->contents = range_of(*out);
  return NULL;
}

Status *zip_tensor(Arena *arena, PrivateCopy *copy, Zip *zip, ZipEntry *entry, int64_t offset,
                   hlow_tensor *tensor) {
  // One view may be a small slice of a data set, and is read alone. Several share one whole copy.
  if (!copy && entry->is_viewed) TRY(zip_read(arena, zip, entry, &(Bytes){0}));
  entry->is_viewed = true;
  ByteRange storage;
  TRY(zip_locate(arena, zip, entry, &storage));
  return storage_fetch(arena, copy, storage, entry->checksum, offset, tensor);
}

Status *zip_read_document(Arena *arena, Zip *zip, const ZipEntry *entry, Bytes *out) {
  if (entry->size > MOST_DOCUMENT_BYTES)
    return status_new(HLOW_UNSUPPORTED, "its entry %s is past the limit of 2 GiB", entry->name);
  if (entry->size > SMALL_DOCUMENT && entry->size / MAX_DOCUMENT_RATIO > entry->packed_size)
    return status_new(HLOW_UNSUPPORTED,
                      "its entry %s inflates more than %d times, as a zip bomb does; if you trust "
                      "the file, unzip it first",
                      entry->name, MAX_DOCUMENT_RATIO);
  // A zip remembers what it has read. Reading a copy of the entry keeps it from handing this
  // arena's memory to a tensor that names the same one and outlives it.
  ZipEntry copy = *entry;
  return zip_read(arena, zip, &copy, out);
}
