// Asks for weights to be packed: once on the host if they are frozen, and otherwise in each call.
#include "base/tensor.h"
#include "target/cpu/rewrite/rewrite.h"

// ---- Frozen weights

// The parameters are the number of groups, and whether to transform for Winograd's algorithm.
static void run_packing(const hlow_tensor *source, const int64_t *parameters, void *out) {
  int64_t strides[HLOW_MAX_RANK];
  host_strides(source, strides);
  PackSpec spec = {.groups = parameters[0], .winograd = parameters[1]};
  for (int d = 0; d < COUNT_OF(spec.sizes); d++) {
    spec.sizes[d] = source->shape[d];
    spec.strides[d] = strides[d];
  }
  ElementFormat format = format_of(source->dtype);
  if (format == FORMAT_FLOAT32)
    pack_weights(isa_detect(), &spec, source->data, out);
  else
    pack_narrow_weights(&spec, (Elements){source->data, format}, out);
}

static const Preparer PACKING = {"pack", run_packing};

// ---- Weights that change

static bool read_strides(const View *view, PackSpec *spec) {
  spec->offset = word_of(view->offset);
  for (int i = 0; i < view->count; i++) {
    Factor factor = view->factors[i];
    if (word_of(factor.size) != spec->sizes[factor.dim]) return false;
    spec->strides[factor.dim] = word_of(factor.stride);
  }
  return true;
}

static Value call_pack(Value weights, PackSpec spec, Shape shape) {
  for (int d = 0; d < COUNT_OF(spec.sizes); d++) spec.sizes[d] = ir_dim(weights, d).value;
  View view = view_of(weights, THROUGH_REVERSAL);
  if (!read_strides(&view, &spec)) {
    view = view_dense(weights);
    read_strides(&view, &spec);
  }
  KernelCall call = {{KERNEL_PACK}, {[SLOT_INPUT] = view.base}};
  call.parameters.pack = spec;
  return call_emit(&call, shape);
}

// ---- Either

static Value pack(Value weights, PackSpec spec, bool frozen) {
  int rank = ir_rank(weights);
  Size across = rank > 2 ? ir_dim(weights, -2) : size_of(1), channels = ir_dim(weights, -1);
  Size down = size_of(rank > 3 ? extent(weights, axes_range(1, rank - 2)) : 1);
  weights = ir_reshape(weights, SHAPE(ir_dim(weights, 0), down, across, channels));
  int64_t panels = spec.groups * ceil_div(ir_dim(weights, 0).value / spec.groups, PANEL);
  Size taps = spec.winograd ? size_of(WINOGRAD_POINTS) : size_mul(down, across);
  Shape shape = SHAPE(size_of(panels), taps, channels, size_of(PANEL));
  if (!frozen) return call_pack(weights, spec, shape);
  return ir_prepare(weights, &PACKING, (int64_t[]){spec.groups, spec.winograd}, 2,
                    ir_dtype(weights), shape);
}

Value packed_weights(Value weights, int64_t groups, bool frozen) {
  return pack(weights, (PackSpec){.groups = groups}, frozen);
}

Value winograd_weights(Value weights, bool frozen) {
  return pack(weights, (PackSpec){.groups = 1, .winograd = true}, frozen);
}
