// Opening an engine.
#include "target/target.h"

hlow_status *hlow_engine_open(const hlow_engine_options *given, hlow_engine **out) {
  *out = NULL;
  hlow_engine_options options;
  TRY(options_read(given, &options, HLOW_ENGINE_OPTIONS_SIZE));
  return target_open_engine(TARGETS, &options, out);
}

bool hlow_plugin_takes_store(const char *plugin) {
  return target_named(TARGETS, plugin)->platform->joins_processes;
}

const char *hlow_plugin_target(const char *plugin) {
  return target_named(TARGETS, plugin)->platform->name;
}
