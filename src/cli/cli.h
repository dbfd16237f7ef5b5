// The hlow program. It reaches the library only through hlow.h.
//
// Unlike the library it owns its process, so a failure prints one message and exits.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "hlow.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2, MAX_CUSTOM_CALLS = 256 };

// ---- main.c and options.c

typedef struct {
  char **operands;  // What is left once the options are taken out.
  int operand_count;
  const char *output, *plugin, *device, *target, *program_name;
  uint64_t seed;
  int threads;
  int calls;  // 0 leaves it to the clock.
  bool json, profile, bundle;
  hlow_weights weights;
  hlow_shapes shapes;
  bool without_locations, without_guards;
  const char *composites;
  bool quantized_types, without_int4;
  char *custom_calls[MAX_CUSTOM_CALLS];  // Each is SCHEMA or TARGET=SCHEMA.
  int custom_call_count;
  hlow_program_options program;  // Without its callbacks.
  hlow_world world;
} Options;

typedef struct {
  const char *name;
  void (*run)(const Options *options);
  const char *summary, *operands;
  int min_operands, max_operands;
  const char *options;  // The letters of those that it takes; see options.c.
  const char *details;
} Command;

// `argv` begins with the command's name. For --help, this prints it and exits.
Options parse_options(const Command *command, int argc, char **argv);

void declare_custom_calls(hlow_graph *graph, const Options *options);  // custom.c

void command_run(const Options *options);
void command_lower(const Options *options);
void command_compile(const Options *options);
void command_info(const Options *options);
void command_bench(const Options *options);
void command_ops(const Options *options);
void command_devices(const Options *options);
void command_cache(const Options *options);

// ---- output.c

// Whether -o names standard output, which then gets nothing else.
bool output_is_standard(const Options *options);
// Fails if -o names a file that the command reads, by whatever path.
void output_protect_inputs(const Options *options);
// Fails if -o has a suffix such as .npz, for a command that writes only what `written` says.
void output_refuse_binary_formats(const Options *options, const char *written);

// ---- terminal.c

// As printf, but control characters other than newline are shown as escapes. All text that comes
// from a file goes through here.
__attribute__((format(printf, 1, 2))) void print(const char *format, ...);
void print_bytes(double bytes);  // "46.8 MB"
void print_text(const hlow_text *text);
void finish_output(void);  // Fails unless all that was printed has been written.

__attribute__((format(printf, 1, 2))) void print_warning(const char *format, ...);
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
// `command` may be NULL.
__attribute__((format(printf, 2, 3))) _Noreturn void fail_usage(const char *command,
                                                                const char *format, ...);
void must(hlow_status *status);
void *checked(void *allocation);
void *allocate(size_t count, size_t size);  // Zeroed.

// Shows what is going on, if standard error is a terminal. NULL clears the line.
void progress(const char *step);
json_t *parse_json(const hlow_text *text);

// ---- inputs.c

const char *path_of(const char *operand);  // "-" is standard input.

// One datum for each of a graph's inputs, and the memory behind them.
typedef struct {
  hlow_datum *data;
  size_t count;
  void **copies;  // By input.
  hlow_bundle **bundles;
  int bundle_count;
} Inputs;

// Fills the inputs from the operands that follow the model, or from the archive's samples. A tensor
// with one more dimension than its input has a row for each replica.
Inputs inputs_gather(const hlow_graph *graph, char **operands, int count, int replica,
                     int replicas);
// Whether the operands have enough data for every input that needs some.
bool inputs_suffice(const hlow_graph *graph, char **operands, int count);
void inputs_free(Inputs *inputs);

// ---- file_names.c

// Whether the first `length` characters of `name` are an input's name, or the last part of it.
bool is_spelled(const char *input, const char *name, size_t length);
bool ends_name(const char *input, const char *name, size_t length);
// Whether a file is named as the input is, as in mask.npy; or after it, as in masks_01.npy.
bool file_is_named(const char *path, const char *input);
bool file_mentions(const char *path, const char *input);
bool folder_is_named(const char *path, const char *input);

// ---- replicas.c

// Reads the model, and places it in the world that the options describe.
hlow_graph *read_model(const Options *options);
// Its two halves, of which any thread may do the first. The second takes over the graph.
hlow_status *read_archive(const Options *options, hlow_graph **out);
hlow_graph *place_model(hlow_graph *read, const Options *options);
// One replica's share of the operands that follow the model.
Inputs replica_inputs(const hlow_graph *graph, const Options *options, int replica, int replicas);
// The results of several replicas, `stride` apart, as one tensor with a row for each. Free its
// data.
hlow_datum stack_results(const char *name, hlow_result *const *results, size_t stride, int replicas,
                         int64_t shape[HLOW_MAX_RANK + 1]);

// ---- values.c

// Reads None, a bool, an int or a float as Python writes it.
bool parse_literal(const char *text, hlow_datum *out);
// Gives an input the kind and dtype of its port, if no value changes by that.
void conform_input(Inputs *inputs, size_t index, const hlow_port *port);
// Moves a tensor input to memory of its own.
void copy_input(Inputs *inputs, size_t index);

bool is_integral(hlow_dtype dtype);  // Or bool.
bool is_complex(hlow_dtype dtype);
int64_t element_count(const hlow_tensor *tensor);

// ---- summary.c

void print_summary(const char *name, const hlow_datum *datum);

// ---- profile.c

// Loads the model again to profile it, and writes the trace if `options` name an output.
json_t *profile_take(const Options *options);
void profile_print(const json_t *profile);

// ---- session.c

// A model, loaded and ready to be called on its inputs.
typedef struct {
  hlow_graph *graph;
  hlow_engine *engine;
  hlow_program *program;
  int replicas;
  Inputs *inputs;         // By replica.
  hlow_datum *data;       // Those of each replica in turn, as are the results.
  hlow_result **results;  // Those of the last call.
  size_t data_count, result_count;
} Session;

hlow_engine *open_engine(const Options *options);
Session session_open(const Options *options);
void session_call(Session *session);
void session_close(Session *session);
