// Gets at the contents of a path, and tells one kind of zip from another by its entries.
#include "files/source.h"

#include <string.h>

#include "files/pipe.h"
#include "files/unzipped.h"

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

// How many entries have a name that ends so, and the last of them.
static int entries_ending(const Zip *zip, const char *end, ZipEntry **last) {
  int count = 0;
  for (int i = 0; i < zip->entries.count; i++) {
    if (!ends_with(zip->entries.at[i]->name, end)) continue;
    count++;
    if (last) *last = zip->entries.at[i];
  }
  return count;
}

static bool has_entry_with(const Zip *zip, const char *part) {
  for (int i = 0; i < zip->entries.count; i++)
    if (strstr(zip->entries.at[i]->name, part)) return true;
  return false;
}

// Whether a second archive or checkpoint lies outside the folder of the first.
static bool has_rival(const Zip *zip, const char *root) {
  for (int i = 0; i < zip->entries.count; i++) {
    const char *name = zip->entries.at[i]->name;
    if (strncmp(name, root, strlen(root)) != 0 &&
        (ends_with(name, "/" ARCHIVE_MARK) || ends_with(name, "/" ARCHIVE_MARK_OF_2_7) ||
         ends_with(name, "/" SAVED_MARK)))
      return true;
  }
  return false;
}

static Format zip_format(Arena *arena, const Zip *zip) {
  const char *root = zip_folder_of(zip, ARCHIVE_MARK);
  if (!root) root = zip_folder_of(zip, ARCHIVE_MARK_OF_2_7);
  if (has_entry_with(zip, "data/aotinductor/") &&
      !(root && has_entry_with(zip, arena_printf(arena, "%smodels/", root))))
    return FORMAT_AOT_INDUCTOR;
  if (root) return has_rival(zip, root) ? FORMAT_SEVERAL : FORMAT_EXPORTED_PROGRAM;
  if (zip_folder_of(zip, "constants.pkl")) return FORMAT_TORCHSCRIPT;
  root = zip_folder_of(zip, SAVED_MARK);
  if (root) return has_rival(zip, root) ? FORMAT_SEVERAL : FORMAT_TORCH_SAVE;
  if (zip_folder_of(zip, "signature.json") || zip_folder_of(zip, "forward.meta"))
    return FORMAT_ZIPPED_DIRECTORY;
  int archives = entries_ending(zip, ".pt2", NULL);
  if (archives > 1) return FORMAT_SEVERAL;
  return !archives && entries_ending(zip, ".npy", NULL) ? FORMAT_NPZ : FORMAT_ZIP;
}

// `zip model.zip model.pt2` wraps the whole file, and does not replace the zip that it is.
static Status *unwrap(Arena *arena, Arena *scratch, Source *source) {
  Zip *outer = source->zip;
  ZipEntry *entry = outer->entries.count == 1 ? outer->entries.at[0] : NULL;
  if (!entry && !entries_ending(outer, ".pt2", &entry)) return NULL;
  TRY(zip_locate(arena, outer, entry, &source->bytes));
  Format inner;
  TRY(format_of_range(source->bytes, &inner));
  if (inner != FORMAT_UNKNOWN && inner != FORMAT_TEXT) source->format = inner;
  if (inner != FORMAT_ZIP)
    return format_has_reader(inner) ? checksum_verify(entry->checksum) : NULL;
  TRY(zip_open_entry(arena, scratch, outer, entry, &source->zip));
  source->format = zip_format(scratch, source->zip);
  return NULL;
}

static Status *identify(Arena *arena, Arena *scratch, Source *source) {
  source->format = FORMAT_ZIP;
  if (!source->zip) TRY(format_of_range(source->bytes, &source->format));
  if (source->format != FORMAT_ZIP) return NULL;
  if (!source->zip) TRY(zip_open(scratch, source->bytes, &source->zip));
  source->format = zip_format(scratch, source->zip);
  return source->format == FORMAT_ZIP ? unwrap(arena, scratch, source) : NULL;
}

Status *source_open(Arena *arena, Arena *scratch, const char *path, Source *out) {
  *out = (Source){0};
  const char *folder = unzipped_find(scratch, path);
  if (folder) {
    TRY(unzipped_open(scratch, folder, &out->zip));
  } else if (pipe_exists(path)) {
    Bytes bytes;
    TRY(pipe_read(arena, path, &bytes));
    out->bytes = range_of(bytes);
  } else {
    TRY(range_open(scratch, path, &out->bytes));
  }
  return status_prefix(identify(arena, scratch, out), "%s", path);
}
