// Runs minizip over memory, and finds where stored entries lie so that they need no copy.
#include "files/zip.h"

#include <minizip/unzip.h>
#include <string.h>

enum {
  MAX_NAME = 4096,
  MAX_DEFLATE_RATIO = 1032,  // The best that the format allows.
  ENCRYPTED = 1,
};

static voidpf memory_open(voidpf zip, const void *name, int mode) {
  (void)name, (void)mode;
  return zip;
}

static uLong memory_read(voidpf unused, voidpf stream, void *buffer, uLong size) {
  (void)unused;
  Zip *zip = stream;
  uint64_t left = zip->bytes.size - zip->position;
  if (size > left) size = left;
  memcpy(buffer, zip->bytes.data + zip->position, size);
  zip->position += size;
  return size;
}

static ZPOS64_T memory_tell(voidpf unused, voidpf stream) {
  (void)unused;
  return ((Zip *)stream)->position;
}

static long memory_seek(voidpf unused, voidpf stream, ZPOS64_T offset, int from) {
  (void)unused;
  Zip *zip = stream;
  if (from == ZLIB_FILEFUNC_SEEK_CUR) offset += zip->position;
  if (from == ZLIB_FILEFUNC_SEEK_END) offset += zip->bytes.size;
  if (offset > zip->bytes.size) return -1;
  zip->position = offset;
  return 0;
}

static int memory_succeed(voidpf unused, voidpf stream) {
  (void)unused, (void)stream;
  return 0;
}

static void close_handle(void *handle) { unzClose(handle); }

static Status *bad_directory(void) {
  return status_new(HLOW_INVALID, "the file is truncated or damaged; copy or download it again");
}

static Status *bad_entry(const ZipEntry *entry) {
  return status_new(HLOW_INVALID, "its entry %s is damaged; copy or download the file again",
                    entry->name);
}

// A zip that was cut short may end with another that it holds, which minizip would open instead.
// That one's offsets count from its own start, so they miss its directory.
static bool directory_is_ours(const Zip *zip) {
  uint64_t offset = unzGetOffset64(zip->handle);
  return offset < zip->bytes.size - 4 && !memcmp(zip->bytes.data + offset, "PK\1\2", 4);
}

static Status *add_entry(Arena *arena, Zip *zip) {
  char name[MAX_NAME];
  unz_file_info64 info;
  unz64_file_pos place;
  if (unzGetCurrentFileInfo64(zip->handle, &info, name, sizeof name, NULL, 0, NULL, 0) ||
      unzGetFilePos64(zip->handle, &place) || info.size_filename >= sizeof name || !*name)
    return bad_directory();
  if (name[strlen(name) - 1] == '/') return NULL;
  if (info.flag & ENCRYPTED || (info.compression_method && info.compression_method != Z_DEFLATED))
    return status_new(HLOW_UNSUPPORTED,
                      "%s is encrypted, or compressed by a method other than deflate; "
                      "zip it again plainly",
                      name);
  VEC_PUSH(arena, zip->entries,
           (ZipEntry){arena_strdup(arena, name), info.uncompressed_size, info.compressed_size,
                      place.pos_in_zip_directory, place.num_of_file, (uint32_t)info.crc,
                      !info.compression_method});
  return NULL;
}

// Sizes are believed only as far as the zip's own size bears them out, which also refuses entries
// that overlap in order to inflate without bound.
static Status *index_entries(Zip *zip) {
  uint64_t left = zip->bytes.size;
  for (int i = 0; i < zip->entries.count; i++) {
    ZipEntry *entry = &zip->entries.at[i];
    if (entry->packed_size > left) return bad_directory();
    left -= entry->packed_size;
    if (entry->stored ? entry->size != entry->packed_size
                      : entry->size / MAX_DEFLATE_RATIO > entry->packed_size)
      return bad_entry(entry);
    *map_slot_string(&zip->by_name, entry->name) = entry;
  }
  return NULL;
}

Status *zip_open(Arena *arena, Bytes bytes, Zip **out) {
  Zip *zip = *out = NEW(arena, Zip);
  zip->bytes = bytes;
  zip->by_name.arena = arena;
  zlib_filefunc64_def io = {memory_open, memory_read,    NULL,           memory_tell,
                            memory_seek, memory_succeed, memory_succeed, zip};
  zip->handle = unzOpen2_64("", &io);
  if (!zip->handle) return bad_directory();
  arena_defer(arena, close_handle, zip->handle);
  int step = unzGoToFirstFile(zip->handle);
  if (step || !directory_is_ours(zip)) return bad_directory();
  for (; !step; step = unzGoToNextFile(zip->handle)) TRY(add_entry(arena, zip));
  return step == UNZ_END_OF_LIST_OF_FILE ? index_entries(zip) : bad_directory();
}

ZipEntry *zip_find(const Zip *zip, const char *name) { return map_get_string(&zip->by_name, name); }

const char *zip_folder_of(const Zip *zip, const char *name) {
  for (int i = 0; i < zip->entries.count; i++) {
    const char *path = zip->entries.at[i].name, *slash = strrchr(path, '/');
    const char *base = slash ? slash + 1 : path;
    if (!strcmp(base, name)) return arena_strndup(zip->by_name.arena, path, base - path);
  }
  return NULL;
}

static bool locate(const Zip *zip, Bytes *contents) {
  uint64_t start = unzGetCurrentFileZStreamPos64(zip->handle);
  if (start > zip->bytes.size || contents->size > zip->bytes.size - start) return false;
  contents->data = zip->bytes.data + start;
  return true;
}

static bool inflate_into(const Zip *zip, Bytes contents) {
  for (size_t done = 0; done < contents.size;) {
    size_t left = contents.size - done;
    int got =
        unzReadCurrentFile(zip->handle, contents.data + done, left < 1 << 30 ? left : 1 << 30);
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

static Status *open_entry(Arena *arena, Zip *zip, ZipEntry *entry) {
  Bytes contents = {entry->stored ? NULL : arena_alloc_aligned(arena, entry->size), entry->size};
  unz64_file_pos place = {entry->directory_offset, entry->number};
  if (unzGoToFilePos64(zip->handle, &place) || unzOpenCurrentFile(zip->handle))
    return bad_entry(entry);
  bool whole = entry->stored ? locate(zip, &contents) : inflate_into(zip, contents);
  // Closing compares the checksum of an entry that was read to its end.
  if (unzCloseCurrentFile(zip->handle) || !whole) return bad_entry(entry);
  entry->opened = contents;
  return NULL;
}

Status *zip_map(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out) {
  if (!entry->opened.data) TRY(open_entry(arena, zip, entry));
  *out = entry->opened;
  return NULL;
}

Status *zip_read(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out) {
  TRY(zip_map(arena, zip, entry, out));
  // PyTorch writes 0 when torch.serialization.set_crc32_options has turned checksums off.
  if (entry->stored && entry->crc && crc32_z(0, (Bytef *)out->data, out->size) != entry->crc)
    return bad_entry(entry);
  return NULL;
}
