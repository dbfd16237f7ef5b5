// hlow bench --profile: where a call's time goes, by operator and by source line.
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

enum { PROFILED_CALLS = 5, ROWS_SHOWN = 15 };

static double number_at(const json_t *object, const char *key) {
  return json_number_value(json_object_get(object, key));
}

static const char *text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

static json_t *events_of(const hlow_text *trace) {
  json_t *json = parse_json(trace), *events = json_incref(json_object_get(json, "traceEvents"));
  json_decref(json);
  return events;
}

static double total_of(const json_t *array, const char *key) {
  double total = 0;
  for (size_t i = 0; i < json_array_size(array); i++)
    total += number_at(json_array_get(array, i), key);
  return total;
}

// The fastest call is the one that the rest of the machine disturbed least.
static hlow_text *fastest_trace(const Options *options) {
  Options profiled = *options;
  profiled.program.profile = true;
  Session s = session_open(&profiled);
  hlow_text *best = NULL, *trace;
  double least = 0;
  for (int i = 0; i < PROFILED_CALLS; i++) {
    session_call(&s);
    must(hlow_program_profile(s.program, &trace));
    json_t *events = events_of(trace);
    double total = total_of(events, "dur");
    json_decref(events);
    bool better = !best || total < least;
    hlow_text_free(better ? best : trace);
    if (!better) continue;
    best = trace;
    least = total;
  }
  session_close(&s);
  return best;
}

// ---- Adding up

static json_t *operator_of(const json_t *event) {
  return json_pack("{s:s, s:s, s:s}", "operator", text_at(event, "name"), "runs_in",
                   text_at(event, "cat"), "work", text_at(json_object_get(event, "args"), "work"));
}

static json_t *line_of(const json_t *event) {
  const json_t *args = json_object_get(event, "args");
  return json_pack("{s:O, s:O, s:O}", "file", json_object_get(args, "file"), "line",
                   json_object_get(args, "line"), "source", json_object_get(args, "source"));
}

static int slowest_first(const void *a, const void *b) {
  double x = number_at(*(json_t *const *)a, "ms"), y = number_at(*(json_t *const *)b, "ms");
  return (x < y) - (x > y);
}

static void add_to(json_t *row, double ms) {
  json_int_t steps = json_integer_value(json_object_get(row, "steps"));
  json_object_set_new(row, "ms", checked(json_real(number_at(row, "ms") + ms)));
  json_object_set_new(row, "steps", checked(json_integer(steps + 1)));
}

// One row for each thing that `describe` says of an event.
static json_t *rows_by(json_t *(*describe)(const json_t *event), const json_t *events) {
  json_t *known = checked(json_object()), *sorted = checked(json_array());
  json_t **rows = allocate(json_array_size(events), sizeof *rows);
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(events); i++) {
    json_t *event = json_array_get(events, i), *row = checked(describe(event));
    char key[4096] = {0};
    json_dumpb(row, key, sizeof key - 1, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!json_object_get(known, key)) json_object_set(known, key, rows[count++] = row);
    add_to(checked(json_object_get(known, key)), number_at(event, "dur") / 1000);
    json_decref(row);
  }
  qsort(rows, count, sizeof *rows, slowest_first);
  for (size_t i = 0; i < count; i++) json_array_append(sorted, rows[i]);
  free(rows);
  json_decref(known);
  return sorted;
}

json_t *profile_take(const Options *options) {
  hlow_text *trace = fastest_trace(options);
  json_t *events = events_of(trace);
  json_t *profile =
      checked(json_pack("{s:f, s:o, s:o}", "ms", total_of(events, "dur") / 1000, "operators",
                        rows_by(operator_of, events), "lines", rows_by(line_of, events)));
  if (options->output) must(hlow_text_save(trace, options->output));
  json_decref(events);
  hlow_text_free(trace);
  return profile;
}

// ---- Printing

static void print_operator(const json_t *row) {
  print("%s  (%s %s)\n", text_at(row, "operator"), text_at(row, "runs_in"), text_at(row, "work"));
}

static void print_line(const json_t *row) {
  const char *file = text_at(row, "file"), *slash = strrchr(file, '/');
  if (*file)
    print("%s:%.0f  %s\n", slash ? slash + 1 : file, number_at(row, "line"),
          text_at(row, "source"));
  else
    print("(no source line)\n");
}

static void print_rows(const json_t *rows, const char *title, void (*print_name)(const json_t *)) {
  double total = total_of(rows, "ms"), rest = total;
  size_t count = json_array_size(rows);
  printf("\n%10s  %5s  %5s  %s\n", "ms", "share", "steps", title);
  for (size_t i = 0; i < count && i < ROWS_SHOWN; i++) {
    const json_t *row = json_array_get(rows, i);
    double ms = number_at(row, "ms");
    printf("%10.3f  %4.0f%%  %5.0f  ", ms, 100 * ms / total, number_at(row, "steps"));
    print_name(row);
    rest -= ms;
  }
  if (count > ROWS_SHOWN)
    printf("%10.3f  %4.0f%%  %5s  %zu more\n", rest, 100 * rest / total, "", count - ROWS_SHOWN);
}

void profile_print(const json_t *profile) {
  printf("profiled    %10.3f ms  (fastest of %d, one step at a time)\n", number_at(profile, "ms"),
         PROFILED_CALLS);
  print_rows(json_object_get(profile, "operators"), "operator", print_operator);
  print_rows(json_object_get(profile, "lines"), "source line", print_line);
}
