// Asks for frozen weights to be packed on the host, once.
#include "base/tensor.h"
#include "cpu/rewrite/rewrite.h"

static Weights weights_of(const hlow_tensor *source) {
  int64_t strides[HLOW_MAX_RANK];
  host_strides(source, strides);
  Weights weights = {source->data, {source->shape[0], 1, 1, 1}, {strides[0]}};
  for (int d = 1; d < source->rank; d++) {
    weights.sizes[4 - source->rank + d] = source->shape[d];
    weights.strides[4 - source->rank + d] = strides[d];
  }
  return weights;
}

static void run_packing(const hlow_tensor *source, const int64_t *groups, void *out) {
  Weights weights = weights_of(source);
  pack_weights(isa_detect(), &weights, *groups, out);
}

static void run_winograd(const hlow_tensor *source, const int64_t *parameters, void *out) {
  (void)parameters;
  Weights weights = weights_of(source);
  pack_winograd(isa_detect(), &weights, out);
}

static const Preparer PACKING = {"pack", run_packing}, WINOGRAD = {"winograd", run_winograd};

Value packed_weights(Value weights, int64_t groups) {
  int64_t features = ir_dim(weights, 0).value, k = ir_numel(weights).value / features;
  int64_t panels = groups * ceil_div(features / groups, PANEL);
  return ir_prepare(weights, &PACKING, &groups, 1, HLOW_FLOAT32,
                    SHAPE(size_of(panels), size_of(k), size_of(PANEL)));
}

Value winograd_weights(Value weights) {
  Shape shape = SHAPE(size_ceil_div(ir_dim(weights, 0), PANEL), size_of(WINOGRAD_POINTS),
                      ir_dim(weights, -1), size_of(PANEL));
  return ir_prepare(weights, &WINOGRAD, NULL, 0, HLOW_FLOAT32, shape);
}
