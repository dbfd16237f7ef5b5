// XLA logs to standard error, and its only switch is a variable that it reads as it is loaded.
// Setting that would change the host's environment. So the plugin's GOT entry for fwrite is pointed
// here, which also keeps the errors: often only the log says why a device did not start.
#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/os/links.h"
#include "target/xla/xla.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char latest_error[512];
static atomic_bool is_dying;

// An entry is written whole, and looks like "E1231 10:11:27.000000 123 file.cc:51] message\n".
static bool has_severity(Bytes entry, char severity) {
  return entry.size > 1 && entry.data[0] == severity && isdigit((unsigned char)entry.data[1]);
}

static void keep_error(Bytes entry) {
  const char *message = memmem(entry.data, entry.size, "] ", 2);
  if (!message) return;
  message += 2;
  int length = (int)(entry.data + entry.size - message) - (entry.data[entry.size - 1] == '\n');
  pthread_mutex_lock(&lock);
  snprintf(latest_error, sizeof latest_error, "%.*s", length, message);
  pthread_mutex_unlock(&lock);
}

// A fatal entry gets through, with the stack trace after it, as nothing else could tell of it.
static size_t capture(const void *data, size_t size, size_t count, FILE *stream) {
  Bytes entry = {(char *)data, size * count};
  if (stream == stderr && has_severity(entry, 'F')) is_dying = true;
  if (stream != stderr || is_dying) return fwrite(data, size, count, stream);
  if (has_severity(entry, 'E')) keep_error(entry);
  return count;
}

bool xla_capture_log(const PluginLibrary *plugin) {
  if (plugin->library.was_loaded || getenv("TF_CPP_MIN_LOG_LEVEL")) return false;
  void **link = os_link(plugin->library.handle, "fwrite");
  if (link) *link = (void *)capture;
  return link;
}

const char *xla_logged_error(Arena *arena) {
  char *copy = NEW_ARRAY(arena, char, sizeof latest_error);
  pthread_mutex_lock(&lock);
  memcpy(copy, latest_error, sizeof latest_error);
  *latest_error = 0;
  pthread_mutex_unlock(&lock);
  return copy;
}
