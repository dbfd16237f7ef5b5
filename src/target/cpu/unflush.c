// XLA turns on flush-to-zero as each of its threads starts, and around each execution. It has no
// option for that, and an FFI handler could not be made to run first on every thread. But in each
// of those places it goes on to set the rounding mode, so the plugin's GOT entry for fesetround is
// patched to turn flushing off again. XLA itself restores its caller's mode afterwards.
#include "target/cpu/unflush.h"

#include <fenv.h>

#include "base/denormals.h"
#include "base/os/links.h"

static int round_and_keep_denormals(int rounding) {
  denormals_flush(false);
  return fesetround(rounding);
}

bool unflush(const PluginLibrary *plugin) {
  void **link = os_link(plugin->library.handle, "fesetround");
  if (link) *link = (void *)round_and_keep_denormals;
  return link;
}
