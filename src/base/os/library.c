// Reads ELF headers, and calls glibc's loader.
#include "base/os/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static const char own_address;

static Status *inspect_segments(Arena *arena, ByteRange file, const ElfW(Ehdr) * header,
                                LibraryState *out) {
  *out = LIBRARY_CUT_SHORT;
  size_t size = header->e_phnum * sizeof(ElfW(Phdr));
  if (header->e_phoff > file.size || size > file.size - header->e_phoff) return NULL;
  Bytes table;
  TRY(range_read(arena, range_part(file, header->e_phoff, size), &table));
  const ElfW(Phdr) *segments = (const void *)table.data;
  for (int i = 0; i < header->e_phnum; i++)
    if (segments[i].p_offset > file.size || segments[i].p_filesz > file.size - segments[i].p_offset)
      return NULL;
  *out = LIBRARY_WHOLE;
  return NULL;
}

Status *os_library_inspect(Arena *arena, ByteRange file, LibraryState *out) {
  *out = LIBRARY_NOT_ONE;
  if (file.size < sizeof(ElfW(Ehdr))) return NULL;
  Bytes start;
  TRY(range_read(arena, range_part(file, 0, sizeof(ElfW(Ehdr))), &start));
  const ElfW(Ehdr) *header = (const void *)start.data;
  if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) return NULL;
  Dl_info self;
  const ElfW(Ehdr) *own = dladdr(&own_address, &self) ? self.dli_fbase : header;
  if (header->e_ident[EI_CLASS] == own->e_ident[EI_CLASS] && header->e_machine == own->e_machine)
    return inspect_segments(arena, file, header, out);
  *out = LIBRARY_FOREIGN;
  return NULL;
}

Library os_library_open(const char *path) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle) return (Library){handle, true};
  handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (handle) return (Library){handle};
  const char *why = dlerror();
  return (Library){.error = why,
                   .lacks_memory = strstr(why, "failed to map") || strstr(why, "cannot map") ||
                                   strstr(why, "allocate memory")};
}

void *os_library_symbol(const Library *library, const char *name) {
  return dlsym(library->handle, name);
}

bool os_own_path(char path[PATH_MAX]) {
  Dl_info info;
  struct link_map *object = NULL;
  dladdr1(&own_address, &info, (void **)&object, RTLD_DL_LINKMAP);
  return realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", path);
}

void os_stay_loaded(void) {
  Dl_info self;
  if (dladdr(&own_address, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
