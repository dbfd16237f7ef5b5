// Making, calling and inspecting programs.
#include "base/clock.h"
#include "program/call.h"

hlow_status *hlow_program_new(hlow_engine *engine, const hlow_graph *graph,
                              const hlow_program_options *options, hlow_program **out) {
  *out = NULL;
  TRY(engine_check_process());
  Arena *arena = arena_new();
  Status *status = arena ? program_new(arena, engine, graph, options, out) : status_out_of_memory();
  if (status) arena_free(arena);
  return status;
}

void hlow_program_free(hlow_program *program) {
  if (program) program_free(program);
}

// ---- Calls

static Status *call(Program *program, const CallArguments *arguments) {
  Pending *pending;
  TRY(call_launch(program, arguments, &pending));
  return call_await(pending);
}

typedef struct {
  Program *program;
  const CallArguments *arguments;
  Status *status;
} TeamCall;

static void call_as_work(void *context) {
  TeamCall *work = context;
  work->status = call(work->program, work->arguments);
}

// Waking a team takes as long as a short call. After a fork, its threads are gone.
static Status *call_on_team(Program *program, const CallArguments *arguments, hlow_team team) {
  enum { LONG_NANOSECONDS = 500 * 1000 };
  if (!team || !program->target->borrow_threads || program->replicas > 1 || engine_was_forked())
    return call(program, arguments);
  TeamCall work = {program, arguments};
  int64_t start = clock_nanoseconds();
  if (program->last_call_was_long)
    program->target->borrow_threads(team, call_as_work, &work);
  else
    call_as_work(&work);
  program->last_call_was_long = clock_nanoseconds() - start > LONG_NANOSECONDS;
  return work.status;
}

hlow_status *hlow_program_run(hlow_program *program, const hlow_datum *inputs, size_t input_count,
                              hlow_result **outputs, size_t output_count) {
  return hlow_program_run_with(program, NULL, inputs, input_count, outputs, output_count);
}

// After HLOW_RAISED, the tensors that were made before the error are left to the caller.
static Status *call_with(Program *program, const hlow_run_options *options,
                         CallArguments arguments) {
  size_t count = arguments.output_count;
  for (size_t i = 0; arguments.outputs && i < count; i++) arguments.outputs[i] = NULL;
  for (size_t i = 0; arguments.kept && i < count; i++) arguments.kept[i] = NULL;
  hlow_run_options known;
  TRY(options_read(options, &known, HLOW_RUN_OPTIONS_SIZE));
  arguments.seed = known.has_seed ? &known.seed : NULL;
  arguments.numerics = known.numerics;
  Status *status = call_on_team(program, &arguments, known.team);
  for (size_t i = 0; status && arguments.outputs && i < count; i++) {
    hlow_result_free(arguments.outputs[i]);
    arguments.outputs[i] = NULL;
  }
  for (size_t i = 0;
       status && hlow_status_code(status) != HLOW_RAISED && arguments.kept && i < count; i++) {
    hlow_buffer_free(arguments.kept[i]);
    arguments.kept[i] = NULL;
  }
  return status;
}

hlow_status *hlow_program_run_with(hlow_program *program, const hlow_run_options *options,
                                   const hlow_datum *inputs, size_t input_count,
                                   hlow_result **outputs, size_t output_count) {
  return call_with(program, options, (CallArguments){inputs, input_count, output_count, outputs});
}

hlow_status *hlow_program_run_on_device(hlow_program *program, const hlow_datum *inputs,
                                        size_t input_count, hlow_buffer **outputs,
                                        size_t output_count) {
  return call_with(program, NULL,
                   (CallArguments){inputs, input_count, output_count, .kept = outputs});
}

hlow_status *hlow_program_launch(hlow_program *program, const hlow_run_options *options,
                                 const hlow_datum *inputs, size_t input_count,
                                 hlow_buffer **tensors, hlow_result **others, size_t output_count) {
  return call_with(
      program, options,
      (CallArguments){inputs, input_count, output_count, others, tensors, .may_detach = true});
}

hlow_status *hlow_engine_wait(hlow_engine *engine) { return outcomes_collect(engine, true); }

hlow_status *hlow_program_compile(hlow_program *program, const hlow_datum *inputs,
                                  size_t input_count, hlow_text **out) {
  static const hlow_datum no_inputs;  // NULL would read as inputs that are unknown.
  *out = NULL;
  TRY(engine_check_process());
  size_t expected = (size_t)program->replicas * program->graph->inputs.count;
  if (input_count != expected)
    return status_new(HLOW_INVALID, "the program takes %zu input(s), not %zu", expected,
                      input_count);
  return program_compile(program, input_count ? inputs : &no_inputs, out);
}

// ---- State

bool hlow_program_writes(const hlow_program *program, size_t input) {
  return input < (size_t)program->graph->inputs.count && program->effects.written_inputs[input];
}

bool hlow_program_is_random(const hlow_program *program) { return program->effects.random; }

void hlow_program_seed(hlow_program *program, uint64_t seed) {
  if (engine_was_forked()) return;
  pthread_mutex_lock(&program->lock);
  program->seed = seed;
  program->draws = 0;
  pthread_mutex_unlock(&program->lock);
}

hlow_status *hlow_program_profile(hlow_program *program, hlow_text **out) {
  *out = NULL;
  return program_profile(program, out);
}

hlow_status *hlow_program_weight(hlow_program *program, size_t index, hlow_result **out) {
  *out = NULL;
  size_t count = program->graph->weights.count;
  if (index >= count * program->replicas)
    return status_new(HLOW_INVALID, "there is no weight %zu", index);
  TRY(program_hold_state(program));
  Status *status = program_copy_weight(program, program->graph->weights.at[index % count].tied_to,
                                       (int)(index / count), out);
  program_release_state(program);
  return status;
}

hlow_status *hlow_program_snapshot(hlow_program *program, hlow_graph **out) {
  *out = NULL;
  TRY(program_hold_state(program));
  Arena *arena = arena_new();
  Status *status = arena ? program_snapshot(arena, program, out) : status_out_of_memory();
  program_release_state(program);
  if (status) arena_free(arena);
  return status;
}
