// Compiles a call without making it, and says how much of the device's memory it would need.
#include "base/tensor.h"
#include "files/json.h"
#include "program/module.h"
#include "program/program.h"
#include "program/ranges.h"

typedef struct {
  Program *program;
  const hlow_datum *inputs;
} CompileCall;

static json_t *describe(const char *purpose, const Executable *executable) {
  MemoryUse use = executable_memory(executable);
  int64_t total = use.arguments + use.outputs - use.aliased + use.temporaries + use.code;
  return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I}", "purpose", purpose, "argument_bytes",
                   (json_int_t)use.arguments, "output_bytes",
                   (json_int_t)(use.outputs - use.aliased), "temporary_bytes",
                   (json_int_t)use.temporaries, "code_bytes", (json_int_t)use.code, "total_bytes",
                   (json_int_t)total);
}

static void release_executable(void *executable) { executable_free(executable); }

static Status *compile_guarded(Arena *arena, const CompileCall *job, Variant *v, Plan *plan) {
  if (ARENA_EXHAUSTED(v->arena)) return status_out_of_memory();
  Program *program = job->program;
  CallKind kind = {{.numerics = numerics_for(program->target, program->options.numerics)},
                   job->inputs};
  for (int i = 0; i < program->graph->inputs.count; i++)
    if (job->inputs[i].kind == HLOW_KIND_TENSOR) TRY(host_validate(&job->inputs[i].tensor));
  if (program->may_pad) TRY(lower_measure(arena, program->graph, job->inputs, &kind.sizes));
  SymbolLimits limits = {0};
  for (const SymbolSize *s = kind.sizes.at; s < kind.sizes.at + kind.sizes.count; s++) {
    SymbolLimit limit = {s->symbol, {s->size, s->size}};
    bool is_padded = limit_from_options(program->graph, &program->options, *s, &limit.range);
    VEC_PUSH(arena, limits, limit);
    if (is_padded || kind.limits.count) kind.limits = limits;
  }
  return program_compile_variant(program, &kind, arena, v, plan);
}

static Status *write_report(Text *text, const void *context) {
  const CompileCall *job = context;
  Arena *arena = text->arena;
  Variant *v = variant_new();
  if (!v) return status_out_of_memory();
  variant_release_with(arena, v);
  Plan plan;
  TRY(compile_guarded(arena, job, v, &plan));
  if (v->wants_size)
    return status_at(plan.lowered.size_origin, HLOW_UNSUPPORTED,
                     "what follows cannot be compiled ahead, as it needs a size that depends on "
                     "data; bound it with torch._check");

  Executable *preparing = NULL;
  Module *once = &plan.preparations.once;
  if (once->results.count) {
    pass_prune_arguments(once);
    TRY(compile_module(job->program->engine, once, 0, &preparing));
    arena_defer(arena, release_executable, preparing);
  }
  json_t *executables = json_array();
  if (v->executable) executables = json_push(executables, describe("call", v->executable));
  if (preparing) executables = json_push(executables, describe("weights", preparing));
  const DeviceModel *device = engine_device_model(job->program->engine);
  json_t *memory = device->memory_bytes ? json_integer(device->memory_bytes) : json_null();
  return text_json(text, json_pack("{s:s, s:o, s:o}", "device", device->kind, "device_bytes",
                                   memory, "executables", executables));
}

// The text's arena lasts as long as the text, and the executables should not.
static Status *copy_report(Text *text, const void *report) {
  text_add(text, hlow_text_data(report));
  return NULL;
}

Status *program_compile(Program *program, const hlow_datum *inputs, hlow_text **out) {
  hlow_text *report;
  TRY(text_produce(write_report, &(CompileCall){program, inputs}, &report));
  Status *status = text_produce(copy_report, report, out);
  hlow_text_free(report);
  return status;
}
