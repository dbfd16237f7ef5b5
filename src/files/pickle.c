// The stack machine of pickle protocols 0 to 5.
#include "files/pickle.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "files/pickle_opcodes.h"

// After the first fault, reading gives zeros and popping gives None, until the main loop notices.
typedef struct {
  Arena *arena;
  const char *at, *end;
  VEC(Pickled *) stack;
  VEC(Pickled *) memo;
  VEC(int) marks;
  Pickle result;
  bool failed;
} Unpickler;

static Pickled *make(Unpickler *m, PyKind kind) {
  Pickled *object = NEW(m->arena, Pickled);
  object->kind = kind;
  return object;
}

static Pickled *fault(Unpickler *m) {
  m->failed = true;
  return make(m, PY_NONE);
}

static Pickled *push(Unpickler *m, Pickled *object) {
  VEC_PUSH(m->arena, m->stack, object);
  return object;
}

static Pickled *top(Unpickler *m) {
  return m->stack.count ? m->stack.at[m->stack.count - 1] : fault(m);
}

static Pickled *pop(Unpickler *m) {
  return m->stack.count ? m->stack.at[--m->stack.count] : fault(m);
}

static const char *take(Unpickler *m, size_t size) {
  if (size > (size_t)(m->end - m->at)) {
    m->failed = true;
    return NULL;
  }
  m->at += size;
  return m->at - size;
}

static uint64_t take_unsigned(Unpickler *m, size_t size) {
  uint64_t number = 0;
  const char *bytes = take(m, size);
  if (bytes) memcpy(&number, bytes, size);
  return number;
}

static const char *take_text(Unpickler *m, size_t size) {
  const char *bytes = take(m, size);
  return bytes ? arena_strndup(m->arena, bytes, size) : "";
}

static const char *take_line(Unpickler *m) {
  const char *newline = memchr(m->at, '\n', m->end - m->at);
  const char *line = take_text(m, newline ? (size_t)(newline - m->at) : SIZE_MAX);
  take(m, 1);
  return line;
}

static void push_too_wide(Unpickler *m) {
  push(m, make(m, PY_CALL))->text = "an int of more than 64 bits";
}

static void push_signed(Unpickler *m, size_t size) {
  if (size > sizeof(int64_t)) {
    const char *bytes = take(m, size);
    if (bytes && size == sizeof(int64_t) + 1 && !bytes[size - 1] && bytes[size - 2] & 0x80)
      memcpy(&push(m, make(m, PY_UINT))->integer, bytes, sizeof(int64_t));
    else
      push_too_wide(m);
    return;
  }
  uint64_t sign = size ? UINT64_C(1) << (8 * size - 1) : 0;
  push(m, make(m, PY_INT))->integer = (int64_t)((take_unsigned(m, size) ^ sign) - sign);
}

static void push_float(Unpickler *m) {
  uint64_t bits = __builtin_bswap64(take_unsigned(m, sizeof bits));
  memcpy(&push(m, make(m, PY_FLOAT))->real, &bits, sizeof bits);
}

static void push_text(Unpickler *m, PyKind kind, size_t length_size) {
  push(m, make(m, kind))->text = take_text(m, take_unsigned(m, length_size));
}

static void push_global(Unpickler *m, const char *module, const char *name) {
  push(m, make(m, PY_GLOBAL))->text = arena_printf(m->arena, "%.200s.%.200s", module, name);
}

static const char *pop_string(Unpickler *m) {
  const Pickled *object = pop(m);
  m->failed |= object->kind != PY_STRING;
  return object->kind == PY_STRING ? object->text : "";
}

// How many objects lie above the last mark, which this removes.
static int pop_mark(Unpickler *m) {
  int count = m->marks.count ? m->stack.count - m->marks.at[--m->marks.count] : -1;
  m->failed |= count < 0;
  return count < 0 ? 0 : count;
}

// Moves the top `count` objects into `container`, or if that is NULL into the object below them.
static Pickled *gather(Unpickler *m, int count, Pickled *container) {
  if (count > m->stack.count) return fault(m);
  m->stack.count -= count;
  if (!container) container = top(m);
  for (int i = 0; i < count; i++)
    VEC_PUSH(m->arena, container->items, m->stack.at[m->stack.count + i]);
  return container;
}

static void push_tuple(Unpickler *m, int count) { push(m, gather(m, count, make(m, PY_SEQUENCE))); }

static void push_call(Unpickler *m, bool is_new) {
  Pickled *call = make(m, PY_CALL);
  call->is_new = is_new;
  call->arguments = pop(m);
  const Pickled *callee = pop(m);
  // Before protocol 2, cls.__new__(cls, *fields) is spelled _reconstructor(cls, tuple, fields).
  if (callee->kind == PY_GLOBAL && !strcmp(callee->text, "copy_reg._reconstructor")) {
    callee = pickled_item(call->arguments, 0);
    call->arguments = pickled_item(call->arguments, 2);
    call->is_new = true;
  }
  call->text = pickled_is(callee, PY_GLOBAL) ? callee->text : "a computed object";
  push(m, call);
}

static void push_persistent(Unpickler *m) {
  Pickled *object = make(m, PY_PERSISTENT);
  object->arguments = pop(m);
  VEC_PUSH(m->arena, m->result.persistent, push(m, object));
}

// Picklers number objects in order, so the memo is an array.
static void memoize(Unpickler *m, uint64_t index) {
  Pickled *object = top(m);
  if (index == 1 && !m->memo.count) VEC_PUSH(m->arena, m->memo, object);  // As Python 2 began.
  if (index == (uint64_t)m->memo.count)
    VEC_PUSH(m->arena, m->memo, object);
  else
    m->failed = true;
}

static void recall(Unpickler *m, uint64_t index) {
  push(m, index < (uint64_t)m->memo.count ? m->memo.at[index] : fault(m));
}

// ---- Operands as lines of text

static void push_decimal(Unpickler *m, const char *line) {
  char *end;
  errno = 0;
  int64_t bits = *line == '-' ? strtoll(line, &end, 10) : (int64_t)strtoull(line, &end, 10);
  bool fits = !errno, is_bool = !strcmp(line, "00") || !strcmp(line, "01");
  m->failed |= end == line || end[*end == 'L'];
  if (fits)
    push(m, make(m, is_bool                    ? PY_BOOL
                    : *line != '-' && bits < 0 ? PY_UINT
                                               : PY_INT))
        ->integer = bits;
  else
    push_too_wide(m);
}

static void push_decimal_float(Unpickler *m, const char *line) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", 0);  // The host's may have a decimal comma.
  if (!plain) arena_give_up(m->arena);
  char *end;
  double value = strtod_l(line, &end, plain);
  freelocale(plain);
  m->failed |= end == line || *end;
  push(m, make(m, PY_FLOAT))->real = value;
}

static void add_utf8(Text *text, uint32_t code) {
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *text_extend(text, 1) = (char)("\x00\xc0\xe0\xf0"[more] | code >> 6 * more);
  while (more--) *text_extend(text, 1) = (char)(0x80 | (code >> 6 * more & 0x3f));
}

// Latin-1, with \uXXXX or \UXXXXXXXX for all other characters and for a backslash.
static void push_escaped(Unpickler *m, const char *line) {
  Text text = {m->arena};
  while (*line) {
    uint32_t code = (unsigned char)*line++;
    int digits = code != '\\' ? 0 : *line == 'u' ? 4 : *line == 'U' ? 8 : 0;
    char hex[9] = "";
    for (int i = 0; i < digits && isxdigit((unsigned char)line[1 + i]); i++) hex[i] = line[1 + i];
    if (digits && hex[digits - 1]) {
      code = strtoul(hex, NULL, 16);
      line += 1 + digits;
    }
    add_utf8(&text, code);
  }
  push(m, make(m, PY_STRING))->text = text_string(&text);
}

// Protocol 0 has only the str() of an ID: ('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 3).
static void push_printed_id(Unpickler *m, const char *line) {
  enum { QUOTED = 3 };
  for (int i = 0; i < QUOTED; i++) {
    const char *start = strchr(line, '\''), *end = start ? strchr(start + 1, '\'') : NULL;
    if (!end) {
      fault(m);
      return;
    }
    const char *text = arena_strndup(m->arena, start + 1, end - start - 1);
    push(m, make(m, i == 1 && strchr(text, '.') ? PY_GLOBAL : PY_STRING))->text = text;
    line = end + 1;
  }
  push_tuple(m, QUOTED);
  push_persistent(m);
}

// ---- The machine

static void step(Unpickler *m, int opcode) {
  const char *text;
  const Pickled *operand;
  // clang-format off
  switch (opcode) {
    case PROTO: take(m, 1); break;
    case FRAME: take(m, 8); break;
    case MARK: VEC_PUSH(m->arena, m->marks, m->stack.count); break;
    case POP: pop(m); break;
    case POP_MARK: m->stack.count -= pop_mark(m); break;

    case NONE: push(m, make(m, PY_NONE)); break;
    case NEWTRUE: case NEWFALSE: push(m, make(m, PY_BOOL))->integer = opcode == NEWTRUE; break;
    case BININT1: push(m, make(m, PY_INT))->integer = (int64_t)take_unsigned(m, 1); break;
    case BININT2: push(m, make(m, PY_INT))->integer = (int64_t)take_unsigned(m, 2); break;
    case BININT: push_signed(m, 4); break;
    case LONG1: push_signed(m, take_unsigned(m, 1)); break;
    case LONG4: push_signed(m, take_unsigned(m, 4)); break;
    case INT: case LONG: push_decimal(m, take_line(m)); break;
    case BINFLOAT: push_float(m); break;
    case FLOAT: push_decimal_float(m, take_line(m)); break;
    case UNICODE: push_escaped(m, take_line(m)); break;
    case SHORT_BINUNICODE: case SHORT_BINSTRING: push_text(m, PY_STRING, 1); break;
    case BINUNICODE: case BINSTRING: push_text(m, PY_STRING, 4); break;
    case SHORT_BINBYTES: push_text(m, PY_BYTES, 1); break;
    case BINBYTES: push_text(m, PY_BYTES, 4); break;
    case BYTEARRAY8: push_text(m, PY_BYTES, 8); break;

    case EMPTY_TUPLE: case EMPTY_LIST: case EMPTY_SET: push_tuple(m, 0); break;
    case TUPLE1: case TUPLE2: case TUPLE3: push_tuple(m, opcode - TUPLE1 + 1); break;
    case TUPLE: case LIST: case FROZENSET: push_tuple(m, pop_mark(m)); break;
    case EMPTY_DICT: push(m, make(m, PY_DICT)); break;
    case DICT: push(m, gather(m, pop_mark(m), make(m, PY_DICT))); break;
    case APPEND: gather(m, 1, NULL); break;
    case SETITEM: gather(m, 2, NULL); break;
    case APPENDS: case ADDITEMS: case SETITEMS: gather(m, pop_mark(m), NULL); break;

    case GLOBAL: text = take_line(m); push_global(m, text, take_line(m)); break;
    case STACK_GLOBAL: text = pop_string(m); push_global(m, pop_string(m), text); break;
    case REDUCE: case NEWOBJ: push_call(m, opcode == NEWOBJ); break;
    case NEWOBJ_EX: pop(m); push_call(m, false); break;  // With keywords, it is no namedtuple.
    case BUILD: operand = pop(m); top(m)->state = operand; break;
    case BINPERSID: push_persistent(m); break;
    case PERSID: push_printed_id(m, take_line(m)); break;

    case MEMOIZE: memoize(m, m->memo.count); break;
    case BINPUT: memoize(m, take_unsigned(m, 1)); break;
    case LONG_BINPUT: memoize(m, take_unsigned(m, 4)); break;
    case PUT: memoize(m, strtoull(take_line(m), NULL, 10)); break;
    case GET: recall(m, strtoull(take_line(m), NULL, 10)); break;
    case BINGET: recall(m, take_unsigned(m, 1)); break;
    case LONG_BINGET: recall(m, take_unsigned(m, 4)); break;
    default: m->failed = true;
  }
  // clang-format on
}

Status *pickle_take(Arena *arena, Bytes *rest, Pickle *out) {
  Bytes bytes = *rest;
  Unpickler m = {.arena = arena, .at = bytes.data, .end = bytes.data + bytes.size};
  for (int opcode, steps = 0; !m.failed && (opcode = (int)take_unsigned(&m, 1)) != STOP; steps++) {
    if (steps == MOST_PICKLE_OPCODES)  // A byte can make an object, so this bounds memory.
      return status_new(HLOW_UNSUPPORTED, "its pickle is past the limit of %d opcodes", steps);
    step(&m, opcode);
  }
  m.result.root = pop(&m);
  *out = m.result;
  *rest = (Bytes){(char *)m.at, m.end - m.at};
  if (!m.failed) return NULL;
  return status_new(HLOW_INVALID, "its pickle is damaged near byte %td", m.at - bytes.data);
}

Status *pickle_read(Arena *arena, Bytes bytes, const Pickled **out) {
  Pickle pickle = {0};
  Status *status = pickle_take(arena, &bytes, &pickle);
  *out = pickle.root;
  return status;
}

bool pickled_is(const Pickled *object, PyKind kind) { return object && object->kind == kind; }

bool pickled_calls(const Pickled *object, const char *name) {
  return pickled_is(object, PY_CALL) && !strcmp(object->text, name);
}

const Pickled *pickled_item(const Pickled *sequence, int index) {
  bool present = pickled_is(sequence, PY_SEQUENCE) && index < sequence->items.count;
  return present ? sequence->items.at[index] : NULL;
}

const Pickled *pickled_mapping(const Pickled *object) {
  if (pickled_is(object, PY_DICT) || pickled_calls(object, "collections.OrderedDict") ||
      pickled_calls(object, "collections.defaultdict"))
    return object;
  return pickled_is(object, PY_CALL) && pickled_is(object->state, PY_DICT) ? object->state : NULL;
}

const Pickled *pickled_sequence(const Pickled *object) {
  if (pickled_is(object, PY_SEQUENCE) || pickled_calls(object, "collections.deque")) return object;
  if (pickled_calls(object, "torch.Size")) {
    const Pickled *sizes = pickled_item(object->arguments, 0);
    return pickled_is(sizes, PY_SEQUENCE) ? sizes : NULL;
  }
  // A namedtuple is rebuilt by passing its fields to __new__.
  bool has_fields = pickled_is(object, PY_CALL) && object->is_new && !object->state &&
                    pickled_item(object->arguments, 0);
  return has_fields ? object->arguments : NULL;
}
