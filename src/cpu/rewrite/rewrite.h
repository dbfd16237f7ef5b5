// The steps of cpu_rewrite. Each takes one node, and returns it or its replacement.
#pragma once

#include "cpu/call.h"
#include "cpu/rewrite/match.h"
#include "cpu/rewrite/view.h"
#include "ir/module.h"
#include "ir/nn.h"

// ---- Calls of kernels, as nodes (calls.c)

typedef struct {
  Parameters parameters;
  Value operands[SLOT_COUNT];  // Zeroed where there is none.
} KernelCall;

bool call_has(const KernelCall *call, Slot slot);
Value call_emit(const KernelCall *call, Shape shape);  // The result is float32.
Value call_emit_typed(const KernelCall *call, DType dtype, Shape shape);
const char *kernel_name(const KernelCall *call);
bool call_read(Value x, KernelCall *call);  // False if x is not one.

// ---- Formulas that arrive spelled out, to composites (recognize.c)

extern const Composite SILU;
Value recognize_formula(Value x);

// ---- Operations to calls

Value call_attention(Value x);  // attention.c
Value call_product(Value x);    // product.c
Value call_rotary(Value x);     // rotary.c
Value call_rows(Value x);       // rows.c
// `spare_bytes` is how much more memory transformed weights may take.
Value call_convolution(Value x, int64_t *spare_bytes);  // window.c
Value call_pooling(Value x);                            // window.c

// `weights` is frozen, and is [features, ..., channels] with up to two spatial dimensions.
Value packed_weights(Value weights, int64_t groups);  // packing.c
Value winograd_weights(Value weights);                // packing.c

// ---- Layout (layout.c)

// [batch, channels, ...] to [batch, ..., channels], and back.
Value to_channels_last(Value x);
Value to_channels_first(Value x);
// Moves a to_channels_first from x's operands to its result, in the hope of meeting its inverse.
Value sink_layout(Value x);

// ---- Neighbours into calls (fuse.c)

Value fuse_into_call(Value x);
