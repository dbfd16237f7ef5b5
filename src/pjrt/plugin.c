// Loads a plugin, having made sure of whatever would otherwise crash the process.
#include "pjrt/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "pjrt/memory.h"
#include "pjrt/process.h"

#define ADVICE "; give cpu, cuda, tpu or a PJRT plugin's path"

enum { OLDEST_MINOR = 40 };  // Since then, the API's structs have only grown at their ends.

typedef struct Loaded {
  Plugin plugin;
  PluginLibrary library;
  bool is_patched;
  Arena *arena;
  struct Loaded *next;
} Loaded;

static Loaded *loaded;

static Status *refuse(const char *path, const char *why) {
  return status_new(HLOW_ENGINE, "cannot load the plugin %s: %s", path, why);
}

// ---- The file

static bool is_whole(Bytes file, const ElfW(Ehdr) * header) {
  ElfW(Phdr) segment;
  if (header->e_phoff > file.size ||
      header->e_phnum > (file.size - header->e_phoff) / sizeof segment)
    return false;
  for (int i = 0; i < header->e_phnum; i++) {
    memcpy(&segment, file.data + header->e_phoff + i * sizeof segment, sizeof segment);
    if (segment.p_offset > file.size || segment.p_filesz > file.size - segment.p_offset)
      return false;
  }
  return true;
}

// dlopen says that a library for another processor does not exist, and crashes on a short one.
static Status *check_file(Arena *arena, const char *path) {
  Bytes file;
  Status *status = file_map(arena, path, &file);
  if (hlow_status_code(status) == HLOW_IO) {
    Status *whole = status_new(HLOW_ENGINE, "%s" ADVICE, status_reason(status));
    hlow_status_free(status);
    return whole;
  }
  TRY(status);
  const ElfW(Ehdr) *header = (const void *)file.data;
  if (file.size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
    return refuse(path, "it is not a shared library" ADVICE);
  Dl_info self;
  const ElfW(Ehdr) *own = dladdr((void *)&loaded, &self) ? self.dli_fbase : header;
  if (header->e_ident[EI_CLASS] != own->e_ident[EI_CLASS] || header->e_machine != own->e_machine)
    return refuse(path, "it was built for another kind of processor; install the one for this");
  return is_whole(file, header) ? NULL : refuse(path, "the file is cut short; install it again");
}

static Status *check_guarded(Arena *scratch, const char *path) {
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  TRY(check_file(scratch, path));
  TRY(memory_require_to_load());  // While the file is mapped, as it will be then.
  return flags_check(scratch, path);
}

static Status *check(const char *path) {
  Arena *scratch = arena_new();
  Status *status = scratch ? check_guarded(scratch, path) : status_out_of_memory();
  arena_free(scratch);
  return status;
}

// A container's image keeps times only to the second.
static const char *identify(Arena *arena, const char *path) {
  struct stat file = {0};
  stat(path, &file);
  Text text = {.arena = arena};
  text_printf(&text, "%s, %lld bytes, written at %lld\n", path, (long long)file.st_size,
              (long long)file.st_mtime);
  flags_read(&text);
  return text_string(&text);
}

// ---- The library

static Status *explain_dlerror(const char *path) {
  const char *why = dlerror();
  if (strstr(why, "failed to map") || strstr(why, "cannot map") || strstr(why, "allocate memory"))
    return status_new(HLOW_OUT_OF_MEMORY,
                      "out of memory, or on a file system that forbids running code: %s; raise the "
                      "process's limits (`ulimit -v` and `ulimit -d`), or install it elsewhere",
                      why);
  return status_new(HLOW_ENGINE,
                    "cannot load the plugin %s: %s; install what it needs, and put that on "
                    "LD_LIBRARY_PATH (`ldd` lists it)",
                    path, why);
}

static Status *check_api(const PJRT_Api *api, const char *path) {
  if (!api) return refuse(path, "it has no GetPjrtApi, so it is not a PJRT plugin" ADVICE);
  const PJRT_Api_Version *version = &api->pjrt_api_version;
  if (version->major_version != PJRT_API_MAJOR || version->minor_version < OLDEST_MINOR)
    return status_new(HLOW_ENGINE,
                      "%s has PJRT version %d.%d; install a plugin with version %d.%d or a later "
                      "%d.x",
                      path, version->major_version, version->minor_version, PJRT_API_MAJOR,
                      OLDEST_MINOR, PJRT_API_MAJOR);
  if (api->struct_size < PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Executable_GetCompiledMemoryStats) ||
      !api->PJRT_Error_Message || !api->PJRT_Error_GetCode || !api->PJRT_Error_Destroy)
    return refuse(path, "its table of functions is incomplete; install a newer plugin");
  return NULL;
}

// The plugin keeps the addresses of our handlers, so dlclose must leave this code where it is.
static void stay_loaded(void) {
  Dl_info self;
  if (dladdr((void *)&loaded, &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// The library is never closed: XLA leaves threads and exit handlers behind.
static Status *open_library(Loaded *made) {
  const char *path = made->library.path;
  void *others = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  void *library = others ? others : dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  made->library = (PluginLibrary){library, path, others};
  if (!library) return explain_dlerror(path);
  const PJRT_Api *(*get_api)(void) = (const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi");
  const PJRT_Api *api = made->plugin.api = get_api ? get_api() : NULL;
  TRY(check_api(api, path));
  stay_loaded();
  PJRT_ARGS(Plugin_Initialize, initialize);
  return plugin_start_failure(PJRT_CALL(api, Plugin_Initialize, initialize), path);
}

// XLA's logging has no switch but this variable, which it reads as it starts.
static Status *open_quietly(Loaded *made) {
  static const char level[] = "TF_CPP_MIN_LOG_LEVEL";
  bool silence = !getenv(level);
  if (silence) setenv(level, "3", false);
  Status *status = open_library(made);
  if (silence) unsetenv(level);
  return status;
}

Status *plugin_start_failure(Status *status, const char *path) {
  if (!status) return NULL;
  Status *whole = status_new(hlow_status_code(status),
                             "cannot start %s: %s; check its device and its driver, or choose "
                             "another plugin with HLOW_PLUGIN",
                             path, status_reason(status));
  hlow_status_free(status);
  return whole;
}

static Status *load(Arena *arena, const char *path) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Loaded *made = NEW(arena, Loaded);
  *made = (Loaded){{.identity = identify(arena, path)},
                   {.path = arena_strdup(arena, path)},
                   .arena = arena,
                   loaded};
  TRY(open_quietly(made));
  process_count_user(1);
  loaded = made;
  return NULL;
}

static Status *find_or_load(const char *path, Loaded **out) {
  for (*out = loaded; *out; *out = (*out)->next)
    if (!strcmp((*out)->library.path, path)) return NULL;
  TRY(check(path));
  Arena *arena = arena_new();
  Status *status = arena ? load(arena, path) : status_out_of_memory();
  if (status) arena_free(arena);
  *out = loaded;
  return status;
}

Status *plugin_load(const char *path, const Platform *platform, const Plugin **out) {
  Loaded *found;
  TRY(find_or_load(path, &found));
  if (platform->patch && !found->is_patched) {
    TRY(platform->patch(&found->library));
    found->is_patched = true;
  }
  *out = &found->plugin;
  return NULL;
}
