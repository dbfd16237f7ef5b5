// Lowers a graph and runs the passes, of which a target supplies some.
#include "compile/plan.h"

#include "graph/custom.h"
#include "ir/nn.h"

// ---- Lowering

static Request request_for(const Target *target, Request request) {
  request.fast_float64 = target->fast_float64;
  request.fast_loops = target->fast_loops;
  request.float_sums = target->float_sums;
  request.keeps_quantization = target->takes_quantization;
  request.narrow_products = target->narrow_products;
  request.data_symbols = !request.known_size_count;
  return request;
}

// A GPU's lowest precision is TF32, and XLA's own products there use it only if they get the
// lowest.
static hlow_precision precision_for(const Target *target, hlow_precision precision) {
  if (target->has_tf32) return precision ? HLOW_PRECISION_MEDIUM : precision;
  return precision == HLOW_PRECISION_TF32 ? HLOW_PRECISION_HIGHEST : precision;
}

hlow_numerics numerics_for(const Target *target, hlow_numerics numerics) {
  if (!target->takes_numerics) return (hlow_numerics){0};
  return (hlow_numerics){precision_for(target, numerics.matmul),
                         precision_for(target, numerics.convolution), numerics.deterministic};
}

// Kernels take their sizes from the host, which does not know those that depend on data.
static bool can_take_true_sizes(const PlanRequest *request, const Target *target,
                                const Lowered *lowered) {
  return target->takes_true_sizes && request->lowering.has_conditions && !request->profile &&
         !lowered->has_data_symbols && ir_has_symbols(&lowered->module) &&
         !ir_may_have(&lowered->module, IR_SHARD);
}

// Gives whether the target has rewritten the module on the way.
static bool pad(const PlanRequest *request, const Target *target, Plan *plan) {
  Module *module = &plan->lowered.module;
  bool rewrites = can_take_true_sizes(request, target, &plan->lowered);
  plan->work = plan->padded_work = pass_cost(module);
  plan->at_bounds = pass_padded_cost(module);
  if (rewrites && !module->b->status) {
    target->rewrite(module);
    plan->padded_work = pass_cost(module);
    plan->at_bounds = pass_padded_cost(module);
  }
  pass_bound(module);
  return rewrites;
}

// Sizes that depend on data are padded, so that one executable serves all their values. Where that
// is impossible or wasteful, a program stops to read each one instead. Text cannot.
static Status *lower_with_sizes(Arena *arena, const Graph *graph, const PlanRequest *asked,
                                const Target *target, Plan *plan, bool *is_rewritten) {
  Request request = request_for(target, asked->lowering);
  Lowered *out = &plan->lowered;
  Status *status = lower(arena, graph, &request, out);
  if (asked->sizes == SIZES_DYNAMIC) return status;
  if (out->has_data_symbols) {
    bool pads =
        !status && !out->wants_size && (!request.to_run || pass_bound_is_affordable(&out->module));
    if (pads) pad(asked, target, plan);
    if (!request.to_run || (pads && !out->module.b->status)) return status;
    hlow_status_free(status);
    request.data_symbols = false;
    status = lower(arena, graph, &request, out);
  }
  if (!status && (asked->sizes == SIZES_PADDED || out->has_data_symbols))
    *is_rewritten = pad(asked, target, plan);
  return status;
}

// ---- A program to run

// An input that is sharded makes the program so, whether or not it has marks of its own.
static Status *place_on_devices(const PlanRequest *request, Module *module, Grid *grid) {
  bool is_sharded = ir_may_have(module, IR_SHARD);
  for (int i = 0; request->input_shardings && i < module->arguments.count; i++) {
    Port *port = &module->arguments.at[i];
    if (port->kind == PORT_INPUT && request->resident_inputs[port->index])
      port->sharding = request->input_shardings[port->index];
    is_sharded |= port->sharding != NULL;
  }
  if (is_sharded) pass_expand_early_but_attention(module);
  pass_partition(module);
  TRY(ir_take_status(module->b));
  *grid = (Grid){request->replicas, module->meshes.count ? module->meshes.at[0]->device_count : 1};
  if (grid->partitions > 1 && module->replicas > grid->replicas)
    return status_new(HLOW_UNSUPPORTED,
                      "on this plugin, a sharded program cannot hold collectives among processes");
  if (grid->partitions > 1 && grid->replicas > 1)
    for (int i = 0; i < module->meshes.count; i++)
      if (module->meshes.at[i]->axis_count == MOST_MESH_AXES)
        return status_new(HLOW_UNSUPPORTED, "with replicas, a mesh has at most %d axes",
                          MOST_MESH_AXES - 1);
  if (module->replicas > grid->replicas) *grid = (Grid){module->replicas, 1, true};
  module->replicas = grid->replicas;
  return NULL;
}

static bool calls_handlers(const Graph *graph, const Request *request) {
  for (const CustomOp *op = graph->custom_ops; op && request->is_handled; op = op->next)
    if (!op->how.decompose && request->is_handled(op->how.target)) return true;
  return false;
}

static bool is_unforeseen_write(const PlanRequest *request, const Port *result) {
  if (result->kind == PORT_WEIGHT) return !request->lowering.written_weights[result->index];
  return result->kind == PORT_INPUT && !request->written_inputs[result->index];
}

static bool stays_on_device(const PlanRequest *request, const Port *result) {
  const bool *resident = request->resident_inputs;
  return result->kind == PORT_WEIGHT ||
         (result->kind == PORT_INPUT && resident && resident[result->index]);
}

// As when a step adds to a cache. Without donation, all of it would be copied out and back.
static bool updates_a_part(const PlanRequest *request, const Target *target, const Port *result) {
  Value x = result->value;
  return result->kind == PORT_INPUT && target->platform->shares_memory && request->replicas == 1 &&
         !result->sharding &&
         (ir_is(x, IR_SCATTER) || ir_is(x, IR_DYNAMIC_UPDATE) || ir_is(x, IR_CALL) ||
          ir_node(x)->in_place);
}

// When a handler fails, the plugin drops whatever it was given. So such programs keep their state.
static Status *donate_written(const Graph *graph, const PlanRequest *request, const Target *target,
                              Module *module) {
  bool donates = !calls_handlers(graph, &request->lowering);
  for (int r = 0; r < module->results.count; r++) {
    const Port *result = &module->results.at[r];
    if (is_unforeseen_write(request, result))
      return status_new(HLOW_UNSUPPORTED,
                        "the program writes to an input or a weight only at some sizes");
    if (!donates || !(stays_on_device(request, result) || updates_a_part(request, target, result)))
      continue;
    for (int i = 0; i < module->arguments.count; i++) {
      Port *argument = &module->arguments.at[i];
      argument->donated |= argument->kind == result->kind && argument->index == result->index;
    }
  }
  return NULL;
}

static void narrow_numbers(const Graph *graph, const PlanRequest *request, Module *module) {
  bool *stay = NEW_ARRAY(module->b->arena, bool, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++)
    stay[i] =
        request->written_inputs[i] || (request->resident_inputs && request->resident_inputs[i]);
  pass_narrow_numbers(module, stay);
}

static Status *finish_program(const Graph *graph, const PlanRequest *request, const Target *target,
                              Plan *plan) {
  Module *module = &plan->lowered.module;
  lower_precision(module, numerics_for(target, request->numerics));
  // XLA cannot partition work done ahead, and would gather its operands.
  plan->preparations =
      module->meshes.count ? (Preparations){{module->b}} : pass_split_preparation(module);
  if (target->pass_by_address && grid_local_devices(plan->grid) == 1)
    plan->by_address = target->pass_by_address(module);
  pass_prune_arguments(module);
  if (request->profile && !target->profile)
    return status_new(HLOW_UNSUPPORTED, "only programs on the CPU plugin can be profiled");
  if (request->profile) plan->steps = target->profile(module);
  TRY(ir_take_status(module->b));
  TRY(donate_written(graph, request, target, module));
  if (target->join_calls && !request->profile && !module->meshes.count) target->join_calls(module);
  return ir_take_status(module->b);
}

// ---- Text

static Status *keep_only_outputs(const Graph *graph, Module *module, bool padded) {
  int kept = 0;
  for (int i = 0; i < module->results.count; i++) {
    const Port *port = &module->results.at[i];
    if (port->kind == PORT_EXTENT && padded)
      return status_new(HLOW_UNSUPPORTED,
                        "%s is padded, as its size varies, so the outputs alone would not tell "
                        "which elements are real",
                        graph->outputs.at[port->index].name);
    if (port->kind == PORT_OUTPUT) module->results.at[kept++] = *port;
  }
  module->results.count = kept;
  return NULL;
}

static Status *finish_text(const Graph *graph, const PlanRequest *request, const Target *target,
                           Lowered *lowered) {
  Module *module = &lowered->module;
  bool dynamic = request->sizes == SIZES_DYNAMIC;
  if (dynamic) pass_dynamic(module, lowered->has_data_symbols);
  if (request->outputs_only) TRY(keep_only_outputs(graph, module, !dynamic));
  if (!request->without_guards) pass_keep_nan(module);
  lower_precision(module, numerics_for(target, request->numerics));
  pass_narrow(module);
  pass_partition(module);
  pass_outline(module);
  return ir_take_status(module->b);
}

// ---- Both

static void transform(const PlanRequest *request, const Target *target, Module *module) {
  bool has_guards = !request->without_guards;
  bool spares_norms =
      has_guards && target->fuses_norms && ir_may_have_composite(module, ir_is_norm);
  pass_expand_unless(module, spares_norms ? ir_is_norm : NULL);
  if (has_guards) pass_split_long_dots(module);
  if (target->legalize) target->legalize(module, request->flushes_denormals);
  if (target->narrow_products) pass_narrow_products(module);
  if (numerics_for(target, request->numerics).deterministic) pass_keep_last_writes(module);
  if (!has_guards) return;
  if (target->make_portable) target->make_portable(module);
  pass_protect(module, !target->rounds_products);
  if (spares_norms) pass_expand(module);
  pass_cap_fusions(module);
}

// The steps for a module that one device runs. Its trials are added to the plan's.
static void use_kernels(const PlanRequest *request, const Target *target, Module *module,
                        Plan *plan, bool is_rewritten) {
  Trials trials = {0};
  if (target->call_libraries && !request->without_libraries)
    trials = target->call_libraries(module);
  for (int i = 0; request->lowering.to_run && i < trials.count; i++) {
    if (target->rewrite) target->rewrite(&trials.at[i]);
    transform(&(PlanRequest){0}, target, &trials.at[i]);
    VEC_PUSH(module->b->arena, plan->trials, trials.at[i]);
  }
  if (target->rewrite && !is_rewritten) target->rewrite(module);
}

typedef struct {
  const PlanRequest *request;
  const Target *target;
  Plan *plan;
} Planning;

static void finish_part(Module *body, void *planning) {
  const Planning *p = planning;
  use_kernels(p->request, p->target, body, p->plan, false);
  transform(p->request, p->target, body);
  lower_precision(body, numerics_for(p->target, p->request->numerics));
}

static void use_kernels_on_shards(const PlanRequest *request, const Target *target, Module *module,
                                  Plan *plan) {
  Planning planning = {request, target, plan};
  pass_on_shards(module, &(OnShards){target->takes_on_shards, finish_part, &planning});
  if (target->rewrite_sharded) target->rewrite_sharded(module);
}

Status *plan_new(Arena *arena, const Graph *graph, const PlanRequest *request, const Target *target,
                 Plan *out) {
  *out = (Plan){0};
  if ((unsigned)request->numerics.matmul > HLOW_PRECISION_TF32 ||
      (unsigned)request->numerics.convolution > HLOW_PRECISION_TF32)
    return status_new(HLOW_INVALID, "unknown choice of precision");
  bool to_run = request->lowering.to_run;
  Module *module = &out->lowered.module;
  bool is_rewritten = false;
  TRY(lower_with_sizes(arena, graph, request, target, out, &is_rewritten));
  if (to_run) TRY(place_on_devices(request, module, &out->grid));
  if (to_run && !target->fast_float64 && !module->meshes.count)
    narrow_numbers(graph, request, module);
  if (module->meshes.count)
    use_kernels_on_shards(request, target, module, out);
  else
    use_kernels(request, target, module, out, is_rewritten);
  transform(request, target, module);
  return to_run ? finish_program(graph, request, target, out)
                : finish_text(graph, request, target, &out->lowered);
}
