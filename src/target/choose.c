// Finds the target for a plugin. A client's options depend on the target, but a plugin tells its
// platform only once it has a client. So the first choice goes by the plugin's name, and the client
// then confirms it or has it made again.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt/locate.h"
#include "pjrt/process.h"
#include "target/target.h"

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static const char *plugin_or_default(const Target *const *targets, const char *plugin) {
  if (!plugin || !*plugin) plugin = getenv("HLOW_PLUGIN");
  return plugin && *plugin ? plugin : targets[0]->platform->name;
}

static bool suggests(const char *file, const Platform *platform) {
  return strstr(file, platform->name) ||
         (platform->other_name && strstr(file, platform->other_name));
}

const Target *target_named(const Target *const *targets, const char *plugin) {
  const char *file = basename(plugin_or_default(targets, plugin));
  while (targets[1] && !suggests(file, targets[0]->platform)) targets++;
  return targets[0];
}

static bool accepts(const Target *target, const char *client_name) {
  return !target->platform->client_name || !strcmp(target->platform->client_name, client_name);
}

// The generic target accepts any client, so it is the last resort even where the name chose it.
static const Target *target_for_client(const Target *const *targets, const Target *named,
                                       const char *client_name) {
  if (named->platform->client_name && accepts(named, client_name)) return named;
  while (!accepts(targets[0], client_name)) targets++;
  return targets[0];
}

static Status *open_in(Arena *scratch, const Target *const *targets,
                       const hlow_engine_options *options, Engine **out) {
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  const char *plugin = plugin_or_default(targets, options->plugin), *path;
  const Target *named = target_named(targets, plugin);
  if (named->platform->file && !strcmp(plugin, named->platform->name)) {
    TRY(plugin_find_installed(scratch, named->platform, options->search_path, &path));
  } else {
    TRY(plugin_resolve(scratch, plugin, &path));
    named = target_named(targets, path);
  }
  TRY(engine_open(path, named->platform, named, options, out));
  const Target *found = target_for_client(targets, named, engine_client_name(*out));
  if (found == named) return NULL;
  hlow_engine_free(*out);
  return engine_open(path, found->platform, found, options, out);
}

Status *target_open_engine(const Target *const *targets, const hlow_engine_options *options,
                           Engine **out) {
  *out = NULL;
  TRY(engine_check_process());
  Arena *scratch = arena_new();
  process_count_user(1);  // The child of a fork() could find the lock taken.
  pthread_mutex_lock(&opening);
  Status *status = scratch ? open_in(scratch, targets, options, out) : status_out_of_memory();
  pthread_mutex_unlock(&opening);
  process_count_user(-1);
  arena_free(scratch);
  return status;
}

const Target *target_of(const Engine *engine) {
  const Target *target = engine_target(engine);
  return target->refine ? target->refine(engine) : target;
}

Status *target_for_text(const Target *const *targets, const char *name, const Target **out) {
  *out = &GENERIC_TARGET;
  if (!name || !strcmp(name, GENERIC_TARGET.platform->name)) return NULL;
  char known[128] = "";
  for (; *targets; targets++) {
    if (!(*targets)->has_text) continue;
    *out = (*targets)->refine ? (*targets)->refine(NULL) : *targets;
    if (!strcmp(name, (*targets)->platform->name)) return NULL;
    snprintf(known + strlen(known), sizeof known - strlen(known), " or %s",
             (*targets)->platform->name);
  }
  return status_new(HLOW_INVALID, "the target must be generic%s, not %s", known, name);
}
