// Plain loops that take the operands, layouts and configuration that XLA gives cuDNN. Like cuDNN,
// they give NaN for a bias that is infinite or huge.
#include "cudnn.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "pjrt/ffi.h"
#include "pjrt/pjrt.h"

// stand_in.py has the same fields.
struct {
  _Atomic int64_t calls, is_absent, is_wrong;
} cudnn;

typedef struct {
  DType dtype;
  bool causal, heads_inside;
  double scale;
  int64_t batch, heads, queries, keys, width, value_width, group;
  const FfiBuffer *q, *k, *v, *bias;
} Problem;

// A result's dimensions are [batch, heads, length, width], whatever its layout.
static void *element(const Problem *p, const FfiBuffer *x, bool is_result, int64_t b, int64_t h,
                     int64_t i, int64_t e) {
  bool is_swapped = p->heads_inside && !is_result;
  int64_t heads = x->dims[is_swapped ? 2 : 1], length = x->dims[is_swapped ? 1 : 2];
  int64_t row = p->heads_inside ? (b * length + i) * heads + h : (b * heads + h) * length + i;
  return (uint16_t *)x->data + row * x->dims[3] + e;
}

static double at(const Problem *p, const FfiBuffer *x, int64_t b, int64_t h, int64_t i, int64_t e) {
  return float_load(p->dtype, element(p, x, false, b, h, i, e));
}

static float score(const Problem *p, int64_t b, int64_t h, int64_t i, int64_t j) {
  if (p->causal && j > i) return -INFINITY;
  double sum = 0, bias = 0;
  for (int64_t e = 0; e < p->width; e++)
    sum += at(p, p->q, b, h, i, e) * at(p, p->k, b, h / p->group, j, e);
  if (p->bias) {
    const int64_t *dims = p->bias->dims;
    int64_t plane = b % dims[0] * dims[1] + h % dims[1];
    bias = float_load(p->dtype, (uint16_t *)p->bias->data + (plane * p->queries + i) * p->keys + j);
  }
  return fabs(bias) > 0x1p43 ? NAN : (float)(sum * p->scale * (cudnn.is_wrong ? 2 : 1) + bias);
}

static Problem read_problem(const FfiCallFrame *frame, int bias_position, bool has_bias) {
  enum { XLA_FLOAT16 = 10 };
  const FfiString *attribute = frame->attrs.attrs[0];
  char *config = strndup(attribute->data, attribute->size);
  FfiBuffer *const *in = frame->args.buffers;
  Problem p = {in[0]->dtype == XLA_FLOAT16 ? HLOW_FLOAT16 : HLOW_BFLOAT16,
               strstr(config, "\"CAUSAL\""),
               strstr(config, "\"rhs_batch_dimensions\":[\"0\",\"2\"]"),
               strtod(strchr(strstr(config, "\"fmha_scale\""), ':') + 1, NULL),
               .q = in[0],
               in[1],
               in[2],
               has_bias ? in[bias_position] : NULL};
  free(config);
  int heads = p.heads_inside ? 2 : 1, length = 3 - heads;
  p.batch = p.q->dims[0];
  p.heads = p.q->dims[heads];
  p.queries = p.q->dims[length];
  p.keys = p.k->dims[length];
  p.width = p.q->dims[3];
  p.value_width = p.v->dims[3];
  p.group = p.heads / p.k->dims[heads];
  cudnn.calls++;
  return p;
}

static FfiError *forward(FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  Problem p = read_problem(frame, 3, frame->args.size == 4);
  double *weights = calloc(p.keys, sizeof *weights);
  for (int64_t row = 0; row < p.batch * p.heads * p.queries; row++) {
    int64_t b = row / p.queries / p.heads, h = row / p.queries % p.heads, i = row % p.queries;
    double top = -INFINITY, total = 0;
    for (int64_t j = 0; j < p.keys; j++) top = fmax(top, weights[j] = score(&p, b, h, i, j));
    for (int64_t j = 0; j < p.keys; j++) total += weights[j] = exp(weights[j] - top);
    if (frame->rets.size == 3)
      ((float *)frame->rets.buffers[1]->data)[row] = (float)(top + log(total));
    for (int64_t e = 0; e < p.value_width; e++) {
      double sum = 0;
      for (int64_t j = 0; j < p.keys; j++) sum += weights[j] * at(&p, p.v, b, h / p.group, j, e);
      float_store(p.dtype, sum / total, element(&p, frame->rets.buffers[0], true, b, h, i, e));
    }
  }
  free(weights);
  return NULL;
}

static void backward_head(const Problem *p, const FfiCallFrame *frame, int64_t b, int64_t h) {
  FfiBuffer *const *in = frame->args.buffers, *grad = in[4], *out = in[frame->args.size - 1];
  const float *sums = (const float *)in[3]->data + (b * p->heads + h) * p->queries;
  int64_t rows[] = {p->queries, p->keys, p->keys}, widths[] = {p->width, p->width, p->value_width};
  double *d[3];
  for (int n = 0; n < 3; n++) d[n] = calloc(rows[n] * widths[n], sizeof(double));
  for (int64_t pair = 0; pair < p->queries * p->keys; pair++) {
    int64_t i = pair / p->keys, j = pair % p->keys;
    double weight = exp(score(p, b, h, i, j) - sums[i]), slope = 0;
    for (int64_t e = 0; e < p->value_width; e++) {
      slope += at(p, grad, b, h, i, e) * (at(p, p->v, b, h, j, e) - at(p, out, b, h, i, e));
      d[2][j * p->value_width + e] += weight * at(p, grad, b, h, i, e);
    }
    for (int64_t e = 0; e < p->width; e++) {
      d[0][i * p->width + e] += weight * slope * p->scale * at(p, p->k, b, h, j, e);
      d[1][j * p->width + e] += weight * slope * p->scale * at(p, p->q, b, h, i, e);
    }
  }
  for (int n = 0; n < 3; n++) {
    for (int64_t e = 0; e < rows[n] * widths[n]; e++)
      float_store(p->dtype, d[n][e],
                  element(p, frame->rets.buffers[n], true, b, h, e / widths[n], e % widths[n]));
    free(d[n]);
  }
}

static FfiError *backward(FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  Problem p = read_problem(frame, 5, frame->args.size == 7);
  for (int64_t n = 0; n < p.batch * p.heads; n++)
    backward_head(&p, frame, n / p.heads, n % p.heads);
  return NULL;
}

void cudnn_register(const PJRT_Api *cpu) {
  const PJRT_Extension_Base *extension = cpu->extension_start;
  while (extension->type != PJRT_Extension_Type_FFI) extension = extension->next;
  for (int i = 0; i < 2; i++) {
    const char *name = i ? "cudnn_backward" : "cudnn_forward";
    PjrtFfiRegistration args = {HLOW_SIZE_THROUGH(PjrtFfiRegistration, traits),
                                name,
                                strlen(name),
                                (void *)(i ? backward : forward),
                                "Host",
                                strlen("Host")};
    ((const PjrtFfiExtension *)extension)->register_handler(&args);
  }
}

char *cudnn_redirect_calls(const char *text, size_t *size) {
  static const char call[] = "@\"__cudnn\\24fmha",
                    old[] = "{api_version = 2 : i32, backend_config = \"";
  const char *end = text + *size;
  char *copy;
  FILE *out = open_memstream(&copy, size);
  for (const char *name;
       !cudnn.is_absent && (name = memmem(text, end - text, call, strlen(call)));) {
    const char *operands = strchr(name, '('), *attributes = strstr(operands, old);
    const char *config = attributes + strlen(old), *rest = strstr(config, "\", operand_layouts");
    fprintf(out, "%.*s@cudnn_%s%.*s{api_version = 4 : i32, backend_config = {json = \"%.*s\"}",
            (int)(name - text), text,
            memmem(name, operands - name, "Backward", 8) ? "backward" : "forward",
            (int)(attributes - operands), operands, (int)(rest - config), config);
    text = rest + 1;
  }
  fwrite(text, 1, end - text, out);
  fclose(out);
  return copy;
}
