// Evaluates an exported program's guards: Python conditions on its inputs' sizes, such as
// L['x'].size()[0] % 2 == 0, that held while it was traced. Doubles are exact for any real size.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "lower/lowering.h"

enum { MAX_DEPTH = 100 };

typedef struct {
  Lowering *l;
  const hlow_datum *inputs;
  const char *at;
  int depth;
  bool puzzled;
} Parser;

static double give_up(Parser *p) {
  p->puzzled = true;
  p->at = "";
  return 0;
}

static double closed_by(Parser *p, const char *token, double value) {
  return text_accept(&p->at, token) ? value : give_up(p);
}

static double read_expression(Parser *p, int level);

static double read_number(Parser *p) {
  double value = 0, exponent = 0;
  for (bool fraction = false; isdigit((unsigned char)*p->at) || *p->at == '.'; p->at++) {
    if (*p->at != '.') value = 10 * value + (*p->at - '0');
    exponent -= fraction;
    fraction |= *p->at == '.';
  }
  return value / pow(10, -exponent);
}

// ---- Inputs

// Export names an input after the path to it: L['d']['a'][0] is d_a_0.
static int read_input(Parser *p) {
  Text path = {.arena = p->l->b->arena};
  while (text_accept(&p->at, "[")) {
    if (path.size) text_add(&path, "_");
    for (; *p->at && *p->at != ']'; p->at++)
      if (*p->at != '\'')
        *text_extend(&path, 1) = isalnum((unsigned char)*p->at) ? (char)tolower(*p->at) : '_';
    text_accept(&p->at, "]");
  }
  const Graph *graph = p->l->graph;
  for (int i = 0; i < graph->inputs.count; i++) {
    char flat[32];
    snprintf(flat, sizeof flat, "flat_args_%d", i);
    if (!strcasecmp(graph->inputs.at[i].port.name, text_string(&path)) ||
        !strcmp(flat, text_string(&path)))
      return i;
  }
  return -1;
}

static double read_property(Parser *p) {
  int index = read_input(p);
  if (index < 0) return give_up(p);
  const hlow_datum *input = &p->inputs[index];
  if (input->kind == HLOW_KIND_INT || input->kind == HLOW_KIND_BOOL) return (double)input->integer;
  if (input->kind != HLOW_KIND_TENSOR || !text_accept(&p->at, ".size()[")) return give_up(p);
  double dim = closed_by(p, "]", read_number(p));
  return dim < input->tensor.rank ? (double)input->tensor.shape[(int)dim] : give_up(p);
}

// ---- Expressions

static double same(double x) { return x; }

static double read_call(Parser *p) {
  static const struct {
    const char *name;
    double (*unary)(double);
    double (*binary)(double, double);
  } functions[] = {
      {"(", same},       {"float(", same},     {"int(", trunc},       {"trunc(", trunc},
      {"floor(", floor}, {"ceil(", ceil},      {"round(", nearbyint}, {"abs(", fabs},
      {"sqrt(", sqrt},   {"max(", NULL, fmax}, {"min(", NULL, fmin},
  };
  if (!text_accept(&p->at, "math.") && !text_accept(&p->at, "torch.sym_"))
    text_accept(&p->at, "torch._sym_");
  for (int i = 0; i < COUNT_OF(functions); i++) {
    if (!text_accept(&p->at, functions[i].name)) continue;
    double value = read_expression(p, 0);
    while (functions[i].binary && text_accept(&p->at, ","))
      value = functions[i].binary(value, read_expression(p, 0));
    return closed_by(p, ")", functions[i].unary ? functions[i].unary(value) : value);
  }
  return give_up(p);
}

// From the loosest to the tightest. Within a level, a longer token comes before its prefix.
enum {
  OR,
  AND,
  NOT,
  COMPARE,
  BIT_OR,
  BIT_XOR,
  BIT_AND,
  SHIFT,
  SUM_LEVEL,
  PRODUCT_LEVEL,
  SIGN,
  POWER
};
static const struct {
  const char *token;
  int level;
  char code;
} operators[] = {
    {"<<", SHIFT, 'L'},        {">>", SHIFT, 'R'},        {"|", BIT_OR, 'O'},
    {"^", BIT_XOR, 'X'},       {"&", BIT_AND, 'A'},       {"or ", OR, '|'},
    {"and ", AND, '&'},        {"==", COMPARE, '='},      {"!=", COMPARE, '!'},
    {"<=", COMPARE, 'l'},      {">=", COMPARE, 'g'},      {"<", COMPARE, '<'},
    {">", COMPARE, '>'},       {"+", SUM_LEVEL, '+'},     {"-", SUM_LEVEL, '-'},
    {"**", POWER, '^'},        {"*", PRODUCT_LEVEL, '*'}, {"//", PRODUCT_LEVEL, 'f'},
    {"/", PRODUCT_LEVEL, '/'}, {"%", PRODUCT_LEVEL, '%'},
};

static int64_t whole(double x) { return fabs(x) < 0x1p63 ? (int64_t)x : 0; }

static double operate(char code, double a, double b) {
  // clang-format off
  switch (code) {
    case '|': return a != 0 || b != 0;
    case '&': return a != 0 && b != 0;
    case '=': return a == b;
    case '!': return a != b;
    case 'l': return a <= b;
    case 'g': return a >= b;
    case '<': return a < b;
    case '>': return a > b;
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '/': return a / b;
    case 'f': return floor(a / b);
    case '%': return a - b * floor(a / b);
    case 'O': return (double)(whole(a) | whole(b));
    case 'X': return (double)(whole(a) ^ whole(b));
    case 'A': return (double)(whole(a) & whole(b));
    case 'L': return a * exp2(b);
    case 'R': return floor(a / exp2(b));
    default: return pow(a, b);
  }
  // clang-format on
}

static double read_operand(Parser *p) {
  if (text_accept(&p->at, "not ")) return read_expression(p, NOT) == 0;
  if (text_accept(&p->at, "-")) return -read_expression(p, SIGN);
  if (text_accept(&p->at, "True")) return 1;
  if (text_accept(&p->at, "False")) return 0;
  if (text_accept(&p->at, "L")) return read_property(p);
  return isdigit((unsigned char)*p->at) ? read_number(p) : read_call(p);
}

// Reads as far as the operators bind at least as tightly as `level`.
static double read_expression(Parser *p, int level) {
  if (++p->depth > MAX_DEPTH) return give_up(p);
  double value = read_operand(p);
  for (int i = 0; i < COUNT_OF(operators); i++) {
    if (operators[i].level < level || !text_accept(&p->at, operators[i].token)) continue;
    value = operate(operators[i].code, value, read_expression(p, operators[i].level + 1));
    i = -1;
  }
  p->depth--;
  return value;
}

static bool have_sample_sizes(const Graph *graph, const hlow_datum *inputs) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_datum *sample = graph->inputs.at[i].port.sample, *given = &inputs[i];
    if (!sample || sample->kind != given->kind) return false;
    if (given->kind == HLOW_KIND_INT && given->integer != sample->integer) return false;
    if (given->kind == HLOW_KIND_TENSOR &&
        shape_eq(shape_of(given->tensor.shape, given->tensor.rank),
                 shape_of(sample->tensor.shape, sample->tensor.rank)) != YES)
      return false;
  }
  return true;
}

void check_guards(Lowering *l, const hlow_datum *inputs) {
  if (!l->symbols.count || have_sample_sizes(l->graph, inputs)) return;
  for (int i = 0; i < l->graph->guards.count; i++) {
    const char *guard = l->graph->guards.at[i];
    Parser p = {l, inputs, guard};
    bool holds = read_expression(&p, 0) != 0;
    if (p.puzzled || *p.at)
      ir_fail(l->b, HLOW_UNSUPPORTED,
              "hlow cannot tell whether these sizes keep a condition of the export: %s", guard);
    else if (!holds)
      ir_fail(l->b, HLOW_INVALID, "the inputs break a condition of the export: %s", guard);
  }
}
