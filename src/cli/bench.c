// hlow bench: the time to load a model, to call it first, and to call it once it is warm.
#include <stdlib.h>
#include <time.h>

#include "cli/cli.h"

enum { WARM_UP_CALLS = 2, FEWEST_CALLS = 5, MOST_CALLS = 10000, BUDGET_MS = 2000 };

typedef struct {
  double load, first_call;
  double mean, mean_in_plugin;  // Of the later calls.
  double *calls;                // Sorted.
  int count;
  bool cached;
} Timings;

static double now_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return 1e3 * (double)t.tv_sec + 1e-6 * (double)t.tv_nsec;
}

static double time_call(Session *s) {
  double start = now_ms();
  session_call(s);
  return now_ms() - start;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static hlow_metrics metrics_of(const Session *s) {
  hlow_metrics metrics = {HLOW_METRICS_SIZE};
  hlow_engine_metrics(s->engine, &metrics);
  return metrics;
}

static void time_steady_calls(Session *s, int wanted, Timings *t) {
  for (int i = 0; i < WARM_UP_CALLS; i++) session_call(s);
  int most = wanted ? wanted : MOST_CALLS, fewest = wanted ? wanted : FEWEST_CALLS;
  t->calls = allocate(most, sizeof *t->calls);
  double spent = 0, executed = metrics_of(s).execute_seconds;
  while (t->count < fewest || (t->count < most && spent < BUDGET_MS))
    spent += t->calls[t->count++] = time_call(s);
  t->mean = spent / t->count;
  t->mean_in_plugin = 1e3 * (metrics_of(s).execute_seconds - executed) / t->count;
  qsort(t->calls, t->count, sizeof *t->calls, ascending);
}

// Interpolates, as numpy.quantile does.
static double quantile(const Timings *t, double q) {
  double position = q * (t->count - 1);
  int below = (int)position, above = below + 1 < t->count ? below + 1 : below;
  return t->calls[below] + (position - below) * (t->calls[above] - t->calls[below]);
}

static void print_json(const Timings *t, json_t *profile) {
  json_t *json =
      checked(json_pack("{s:f, s:f, s:b, s:i, s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "load_ms",
                        t->load, "first_call_ms", t->first_call, "cached", t->cached, "calls",
                        t->count, "median_ms", quantile(t, 0.5), "min_ms", quantile(t, 0), "p10_ms",
                        quantile(t, 0.1), "p90_ms", quantile(t, 0.9), "max_ms", quantile(t, 1),
                        "mean_ms", t->mean, "execute_ms", t->mean_in_plugin));
  if (profile) json_object_set(json, "profile", profile);
  json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
  printf("\n");
  json_decref(json);
}

static void print_table(const Timings *t, json_t *profile) {
  printf("load        %10.3f ms\n", t->load);
  printf("first call  %10.3f ms  (%s)\n", t->first_call,
         t->cached ? "from the compilation cache" : "with compilation");
  printf("later calls %10.3f ms  (median of %d; fastest %.3f, middle 80%% from %.3f to %.3f)\n",
         quantile(t, 0.5), t->count, quantile(t, 0), quantile(t, 0.1), quantile(t, 0.9));
  if (profile) profile_print(profile);
}

void command_bench(const Options *options) {
  if (options->output && !options->profile) fail_usage("bench", "-o needs --profile");
  output_refuse_binary_formats(options, "a trace in JSON");
  double start = now_ms();
  Session s = session_open(options);
  Timings t = {.load = now_ms() - start};
  t.first_call = time_call(&s);
  hlow_metrics metrics = metrics_of(&s);
  t.cached = metrics.cache_hits && !metrics.compiles;
  progress("timing");
  time_steady_calls(&s, options->calls, &t);
  session_close(&s);
  json_t *profile = options->profile ? profile_take(options) : NULL;
  progress(NULL);
  (options->json ? print_json : print_table)(&t, profile);
  json_decref(profile);
  free(t.calls);
}
