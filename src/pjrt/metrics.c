// Counts and times an engine's work.
#include <string.h>

#include "pjrt/engine.h"

void engine_account(Engine *engine, Work work, int count, int64_t start) {
  engine->root->counts[work] += count;
  engine->root->nanoseconds[work] += clock_nanoseconds() - start;
}

static double seconds(const Engine *engine, Work work) {
  return 1e-9 * (double)engine->nanoseconds[work];
}

void hlow_engine_metrics(const hlow_engine *engine, hlow_metrics *metrics) {
  hlow_metrics now = {
      .struct_size = metrics->struct_size,
      .compiles = engine->counts[WORK_COMPILE],
      .cache_hits = engine->counts[WORK_LOAD],
      .executions = engine->counts[WORK_EXECUTE],
      .compile_seconds = seconds(engine, WORK_COMPILE) + seconds(engine, WORK_LOAD),
      .execute_seconds = seconds(engine, WORK_EXECUTE),
      .lowerings = engine->counts[WORK_LOWER],
      .uploads = engine->counts[WORK_UPLOAD],
      .downloads = engine->counts[WORK_DOWNLOAD],
      .lower_seconds = seconds(engine, WORK_LOWER),
      .upload_seconds = seconds(engine, WORK_UPLOAD),
      .download_seconds = seconds(engine, WORK_DOWNLOAD),
  };
  memcpy(metrics, &now, now.struct_size < sizeof now ? now.struct_size : sizeof now);
}
