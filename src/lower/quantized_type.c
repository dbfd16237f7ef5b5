// Spells StableHLO's quantized types, which hold their scales and zero points themselves.
#include "lower/quantized_type.h"

#include <math.h>

#include "base/tensor.h"

static const void *stored_elements(const Call *c, Value x) {
  if (ir_is(x, IR_CONSTANT)) return ir_node(x)->detail;
  const Module *module = &c->lowering->out->module;
  for (int i = 0; ir_node(x)->frozen && i < module->arguments.count; i++) {
    const Port *port = &module->arguments.at[i];
    if (ir_same(port->value, x) && port->data && port->data->data)
      return host_clone(c->b->arena, port->data).data;
  }
  return NULL;
}

// The elements of a constant, or of a weight that the program does not write. Otherwise NULL.
static const double *fixed_elements(const Call *c, Value x) {
  while (ir_is(x, IR_RESHAPE)) x = ir_operand(x, 0);
  if (!shape_is_constant(ir_shape(x)) || !ir_dtype_in(x, REALS)) return NULL;
  const char *data = stored_elements(c, x);
  double splat;
  if (!data && !ir_as_splat(x, &splat)) return NULL;
  int64_t count = ir_numel(x).value;
  DType dtype = ir_dtype(x);
  double *elements = NEW_ARRAY(c->b->arena, double, count);
  for (int64_t i = 0; i < count; i++) {
    const char *at = data ? data + i * hlow_dtype_size(dtype) : NULL;
    elements[i] = !at                       ? splat
                  : dtype_in(dtype, FLOATS) ? float_load(dtype, at)
                                            : (double)int_load(dtype, at);
  }
  return elements;
}

// "2.5e-01:3". False unless StableHLO allows the two.
static bool add_parameters(Text *text, float scale, double zero, double low, double high) {
  if (!(isfinite(scale) && scale > 0 && zero >= low && zero <= high && zero == floor(zero)))
    return false;
  ir_form_numbers(text, HLOW_FLOAT32, &scale, -1);
  if (zero != 0) text_printf(text, ":%jd", (intmax_t)zero);
  return true;
}

// !quant.uniform<u8:f32, 2.5e-01:3> or !quant.uniform<i8<-127:127>:f32:0, {1.0e-01, 2.0e-01}>
const Boundary *quantized_boundary(Call *c, BoundaryKind kind, DType storage, Value scale,
                                   Value zero, int axis) {
  if (!c->lowering->request->quantized_types || !dtype_in(storage, INTEGERS) ||
      dtype_bits(storage) > 32 || failed(c))
    return NULL;
  const double *scales = fixed_elements(c, scale);
  const double *zeros = ir_present(zero) ? fixed_elements(c, zero) : NULL;
  double low, high;
  if (!scales || (ir_present(zero) && (!zeros || !size_is(ir_numel(zero), ir_numel(scale)))) ||
      !ir_as_splat(arg_number(c, "quant_min"), &low) ||
      !ir_as_splat(arg_number(c, "quant_max"), &high))
    return NULL;
  double least = (double)dtype_int_min(storage), most = (double)dtype_int_max(storage);
  if (low < least || high > most || low >= high) return NULL;

  Text text = {.arena = c->b->arena};
  text_printf(&text, "!quant.uniform<%c%d", dtype_in(storage, SIGNED) ? 'i' : 'u',
              dtype_bits(storage));
  if (low != least || high != most) text_printf(&text, "<%jd:%jd>", (intmax_t)low, (intmax_t)high);
  text_printf(&text, axis < 0 ? ":f32, " : ":f32:%d, {", axis);
  for (int64_t i = 0; i < ir_numel(scale).value; i++) {
    if (i) text_add(&text, ", ");
    if (!add_parameters(&text, (float)scales[i], zeros ? zeros[i] : 0, low, high)) return NULL;
  }
  text_add(&text, axis < 0 ? ">" : "}>");
  return COPY_ARRAY(c->b->arena, Boundary, (&(Boundary){kind, text_string(&text)}), 1);
}
