// Arithmetic on sizes, their ranges, and comparison.
#include <string.h>

#include "base/limits.h"
#include "size/formula.h"

// Here every argument is a Size already.
#undef size_add
#undef size_sub
#undef size_mul
#undef size_div
#undef size_ceil_div
#undef size_mod
#undef size_min
#undef size_max
#undef size_eq
#undef size_le
#undef size_lt

// ---- Integers whose extremes act as infinities

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static bool is_infinite(int64_t a) { return a == INT64_MIN || a == INT64_MAX; }

static int64_t plus(int64_t a, int64_t b) {
  int64_t sum;
  return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? INT64_MIN : INT64_MAX) : sum;
}

static int64_t times(int64_t a, int64_t b) {
  int64_t product;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

static int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return times(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

// ---- Ranges

static int64_t end_times(int64_t a, int64_t b) {
  return times(times(a, b), is_infinite(a) || is_infinite(b) ? 2 : 1);
}

static Range range_mul(Range a, Range b) {
  int64_t p = end_times(a.min, b.min), q = end_times(a.min, b.max);
  int64_t r = end_times(a.max, b.min), s = end_times(a.max, b.max);
  return (Range){smaller(smaller(p, q), smaller(r, s)), larger(larger(p, q), larger(r, s))};
}

static Range range_add(Range a, Range b) {
  return (Range){a.min == INT64_MIN || b.min == INT64_MIN ? INT64_MIN : plus(a.min, b.min),
                 a.max == INT64_MAX || b.max == INT64_MAX ? INT64_MAX : plus(a.max, b.max)};
}

static Range atom_range(AtomKind kind, Range a, Range b) {
  if (kind == ATOM_MIN) return (Range){smaller(a.min, b.min), smaller(a.max, b.max)};
  if (kind == ATOM_MAX) return (Range){larger(a.min, b.min), larger(a.max, b.max)};
  if (b.min < 0) return (Range){INT64_MIN, INT64_MAX};
  if (kind == ATOM_MOD) return (Range){0, b.max == INT64_MAX ? b.max : larger(b.max - 1, 0)};
  int64_t least = larger(b.min, 1);
  return (Range){a.min == INT64_MIN ? a.min : floor_div(a.min, a.min < 0 ? least : b.max),
                 a.max == INT64_MAX ? a.max : floor_div(a.max, a.max < 0 ? b.max : least)};
}

Range size_range(Size size) {
  if (!size.formula) return (Range){size.value, size.value};
  Range sum = {0, 0};
  for (int i = 0; i < size.formula->count; i++) {
    const Term *term = &size.formula->terms[i];
    Range product = {term->coefficient, term->coefficient};
    for (int k = 0; k < term->degree; k++) product = range_mul(product, term->atoms[k]->range);
    sum = range_add(sum, product);
  }
  return sum;
}

// ---- Sums of terms

typedef struct {
  int count;
  bool overflowed;
  Term terms[MAX_TERMS];
} Sum;

static int term_order(const Term *a, const Term *b) {
  if (a->degree != b->degree) return a->degree > b->degree ? -1 : 1;
  for (int k = 0; k < a->degree; k++)
    if (a->atoms[k] != b->atoms[k]) return a->atoms[k]->id < b->atoms[k]->id ? -1 : 1;
  return 0;
}

static void sum_add_term(Sum *sum, Term term) {
  int i = 0;
  while (i < sum->count && term_order(&sum->terms[i], &term) < 0) i++;
  Term *at = &sum->terms[i];
  if (i < sum->count && term_order(at, &term) == 0) {
    at->coefficient = plus(at->coefficient, term.coefficient);
    if (!at->coefficient) memmove(at, at + 1, (--sum->count - i) * sizeof term);
  } else if (sum->count == MAX_TERMS) {
    sum->overflowed = true;
  } else if (term.coefficient) {
    memmove(at + 1, at, (sum->count++ - i) * sizeof term);
    *at = term;
  }
}

static int term_count(Size size) { return size.formula ? size.formula->count : 1; }
static Term term_of(Size size, int i) {
  return size.formula ? size.formula->terms[i] : (Term){size.value};
}

// sum += size * factor
static void sum_add(Sum *sum, Size size, Term factor) {
  for (int i = 0; i < term_count(size); i++) {
    Term a = term_of(size, i), product = {times(a.coefficient, factor.coefficient)};
    if (a.degree + factor.degree > MAX_DEGREE) {
      sum->overflowed = true;
      return;
    }
    for (int p = 0, q = 0; p < a.degree || q < factor.degree;) {
      bool mine = q == factor.degree || (p < a.degree && a.atoms[p]->id < factor.atoms[q]->id);
      product.atoms[product.degree++] = mine ? a.atoms[p++] : factor.atoms[q++];
    }
    sum_add_term(sum, product);
  }
}

static Size intern(SizePool *pool, const Term *terms, int count) {
  if (count == 0) return size_of(0);
  if (terms[0].degree == 0) return size_of(terms[0].coefficient);
  Formula formula = {pool, count};
  for (const Term *term = terms; term < terms + count; term++)
    for (int k = 0; k < term->degree; k++) {
      formula.depth = (int)larger(formula.depth, term->atoms[k]->depth);
      formula.parts += 1 + term->atoms[k]->parts;
    }
  if (formula.parts > MOST_FORMULA_PARTS) return size_opaque(pool);
  void **slot = map_slot(&pool->formulas, terms, count * sizeof(Term));
  if (!*slot) {
    formula.terms = COPY_ARRAY(pool->arena, Term, terms, count);
    *slot = COPY_ARRAY(pool->arena, Formula, &formula, 1);
  }
  return (Size){0, *slot};
}

static Size sum_size(SizePool *pool, const Sum *sum) {
  return sum->overflowed ? size_opaque(pool) : intern(pool, sum->terms, sum->count);
}

static SizePool *pool_of(Size a, Size b) { return (a.formula ? a : b).formula->pool; }

// ---- Atoms

SizePool *size_pool_new(Arena *arena) {
  SizePool *pool = NEW(arena, SizePool);
  *pool = (SizePool){arena, {arena}, {arena}, {arena}};
  return pool;
}

static Size atom_size(SizePool *pool, void **slot, Atom atom) {
  if (!*slot) {
    atom.id = pool->atom_count++;
    *slot = COPY_ARRAY(pool->arena, Atom, &atom, 1);
  }
  return intern(pool, &(Term){1, 1, {*slot}}, 1);
}

Size size_symbol(SizePool *pool, const char *name) {
  void **slot = map_slot_string(&pool->symbols, name);
  const char *kept = *slot ? NULL : arena_strdup(pool->arena, name);
  return atom_size(pool, slot, (Atom){ATOM_SYMBOL, .name = kept, .range = {INT64_MIN, INT64_MAX}});
}

Size size_opaque(SizePool *pool) {
  return size_symbol(pool, arena_printf(pool->arena, "?%d", pool->atom_count));
}

static Size compound(AtomKind kind, Size a, Size b) {
  SizePool *pool = pool_of(a, b);
  int depth = 1 + (int)larger(a.formula ? a.formula->depth : 0, b.formula ? b.formula->depth : 0);
  if (depth > MAX_DEPTH) return size_opaque(pool);
  Size key[] = {size_of(kind), a, b};
  Atom atom = {kind, .depth = depth, .a = a, .b = b};
  atom.parts = (a.formula ? a.formula->parts : 0) + (b.formula ? b.formula->parts : 0);
  atom.depends_on_data = size_depends_on_data(a) || size_depends_on_data(b);
  atom.range = atom_range(kind, size_range(a), size_range(b));
  return atom_size(pool, map_slot(&pool->atoms, key, sizeof key), atom);
}

static Atom *lone_symbol(Size size) {
  Term term = term_of(size, 0);
  bool lone = term_count(size) == 1 && term.coefficient == 1 && term.degree == 1;
  return lone && term.atoms[0]->kind == ATOM_SYMBOL ? term.atoms[0] : NULL;
}

const char *size_symbol_name(Size size) {
  const Atom *symbol = lone_symbol(size);
  return symbol ? symbol->name : NULL;
}

bool size_is_linear(Size size) {
  return !size.formula || (size.formula->depth == 0 && size.formula->terms[0].degree == 1);
}

void size_bound(Size symbol, Range range) {
  Atom *atom = lone_symbol(symbol);
  if (atom)
    atom->range = (Range){larger(atom->range.min, range.min), smaller(atom->range.max, range.max)};
}

void size_mark_as_data(Size symbol) {
  Atom *atom = lone_symbol(symbol);
  if (atom) atom->depends_on_data = true;
}

bool size_depends_on_data(Size size) {
  for (int i = 0; size.formula && i < size.formula->count; i++)
    for (int k = 0; k < size.formula->terms[i].degree; k++)
      if (size.formula->terms[i].atoms[k]->depends_on_data) return true;
  return false;
}

// ---- Arithmetic

static Size add_scaled(Size a, Size b, int64_t factor) {
  Sum sum = {0};
  sum_add(&sum, a, (Term){1});
  sum_add(&sum, b, (Term){factor});
  return sum_size(pool_of(a, b), &sum);
}

Size size_add(Size a, Size b) {
  return a.formula || b.formula ? add_scaled(a, b, 1) : size_of(plus(a.value, b.value));
}

Size size_sub(Size a, Size b) {
  return a.formula || b.formula ? add_scaled(a, b, -1) : size_of(plus(a.value, times(b.value, -1)));
}

static Size multiply(Size a, Size b) {
  Sum sum = {0};
  for (int i = 0; i < term_count(b); i++) sum_add(&sum, a, term_of(b, i));
  return sum_size(pool_of(a, b), &sum);
}

Size size_mul(Size a, Size b) {
  return a.formula || b.formula ? multiply(a, b) : size_of(times(a.value, b.value));
}

static bool divide_term(Term a, Term b, Term *quotient) {
  if (floor_mod(a.coefficient, b.coefficient)) return false;
  *quotient = (Term){floor_div(a.coefficient, b.coefficient)};
  int matched = 0;
  for (int k = 0; k < a.degree; k++) {
    if (matched < b.degree && a.atoms[k] == b.atoms[matched])
      matched++;
    else
      quotient->atoms[quotient->degree++] = a.atoms[k];
  }
  return matched == b.degree;
}

// Long division: a = *quotient * b + the result. It takes out only what divides exactly.
static Size take_multiples(Size a, Size b, Size *quotient) {
  Sum rest = {0}, whole = {0};
  sum_add(&rest, a, (Term){1});
  for (int i = 0, steps = 0; i < rest.count && steps < MAX_TERMS; steps++) {
    Term part;
    if (!divide_term(rest.terms[i], term_of(b, 0), &part)) {
      i++;
      continue;
    }
    sum_add_term(&whole, part);
    part.coefficient = times(part.coefficient, -1);
    sum_add(&rest, b, part);
  }
  *quotient = sum_size(pool_of(a, b), &whole);
  return sum_size(pool_of(a, b), &rest);
}

static bool is_remainder(Size rest, Size b) {
  return size_eq(rest, size_of(0)) == YES || (size_range(rest).min >= 0 && size_lt(rest, b) == YES);
}

static const Atom *lone_atom(Term term, AtomKind kind) {
  bool is_lone = term.coefficient == 1 && term.degree == 1 && term.atoms[0]->kind == kind;
  return is_lone ? term.atoms[0] : NULL;
}

static int64_t common_factor(int64_t a, int64_t b) {
  return b ? common_factor(b, floor_mod(a, b)) : a;
}

// a / b in one form however it is spelled, as the length after a chain of convolutions has to be
// recognised. a has no multiple of b among its terms.
static Size divide_by_constant(Size a, int64_t b) {
  enum { SMALL = 1 << 30 };
  SizePool *pool = a.formula->pool;
  int64_t constant = 0, factor = b;
  for (int i = 0; i < term_count(a); i++) {
    Term term = term_of(a, i);
    const Atom *inner = lone_atom(term, ATOM_DIV);
    if (b > SMALL || term.coefficient > SMALL || term.coefficient < -SMALL)
      return compound(ATOM_DIV, a, size_of(b));
    if (inner && inner->b.value > 0 && inner->b.value <= SMALL) {
      Size others = size_sub(a, intern(pool, &term, 1));
      return size_div(size_add(inner->a, size_mul(others, inner->b)), size_of(inner->b.value * b));
    }
    if (term.degree)
      factor = common_factor(term.coefficient, factor);
    else
      constant = term.coefficient;
  }
  Size terms = size_sub(a, size_of(constant));
  if (factor > 1) take_multiples(terms, size_of(factor), &terms);
  constant = floor_div(constant, factor);
  b /= factor;
  Size rest = size_add(terms, size_of(floor_mod(constant, b)));
  return size_add(compound(ATOM_DIV, rest, size_of(b)), size_of(floor_div(constant, b)));
}

Size size_div(Size a, Size b) {
  if (!b.formula && (!a.formula || !b.value)) return size_of(floor_div(a.value, b.value));
  Size quotient, rest = take_multiples(a, b, &quotient);
  if (is_remainder(rest, b)) return quotient;
  if (!rest.formula && !b.formula) return size_add(quotient, size_div(rest, b));
  return size_add(quotient,
                  b.value > 0 ? divide_by_constant(rest, b.value) : compound(ATOM_DIV, rest, b));
}

Size size_mod(Size a, Size b) {
  if (!b.formula && (!a.formula || !b.value)) return size_of(floor_mod(a.value, b.value));
  Size quotient, rest = take_multiples(a, b, &quotient);
  if (is_remainder(rest, b)) return rest;
  return rest.formula || b.formula ? compound(ATOM_MOD, rest, b) : size_mod(rest, b);
}

bool size_divides(Size a, Size b, Size *quotient) {
  if (!b.formula && !b.value) return false;
  Size whole = size_of(floor_div(a.value, b.value)), rest = size_of(floor_mod(a.value, b.value));
  if (a.formula || b.formula) rest = take_multiples(a, b, &whole);
  if (rest.formula || rest.value) return false;
  *quotient = whole;
  return true;
}

Size size_ceil_div(Size a, Size b) {
  if (b.formula ? size_range(b).min > 0 : a.formula && b.value > 0)
    return size_div(size_add(a, size_sub(b, size_of(1))), b);
  return size_sub(size_of(0), size_div(size_sub(size_of(0), a), b));
}

Size size_min(Size a, Size b) {
  if (size_le(a, b) == YES) return a;
  if (size_le(b, a) == YES) return b;
  return a.formula ? compound(ATOM_MIN, a, b) : compound(ATOM_MIN, b, a);
}

Size size_max(Size a, Size b) {
  if (size_le(b, a) == YES) return a;
  if (size_le(a, b) == YES) return b;
  return a.formula ? compound(ATOM_MAX, a, b) : compound(ATOM_MAX, b, a);
}

// Whether `whole` is what size_broadcast made of `part` and other sizes.
static bool is_broadcast_of(Size whole, Size part) {
  if (whole.formula == part.formula) return true;
  const Atom *least =
      whole.formula && term_count(whole) == 1 ? lone_atom(term_of(whole, 0), ATOM_MIN) : NULL;
  const Atom *most =
      least && term_count(least->a) == 1 ? lone_atom(term_of(least->a, 0), ATOM_MAX) : NULL;
  return most && least->b.formula == size_mul(most->a, most->b).formula &&
         (is_broadcast_of(most->a, part) || is_broadcast_of(most->b, part));
}

bool size_may_stretch(Size from, Size to) {
  if (!from.formula || size_eq(from, size_of(1)) == NO || size_eq(from, to) == YES) return false;
  return size_range(from).max <= 1 || size_depends_on_data(from);
}

Size size_broadcast(Size a, Size b) {
  if (!a.formula || !b.formula) return a.formula ? b : a;
  if (size_range(a).max <= 1 || size_range(b).max <= 1) return size_range(b).max <= 1 ? a : b;
  if (!size_depends_on_data(a) && !size_depends_on_data(b)) return a;
  if (size_eq(a, size_of(1)) == NO || is_broadcast_of(a, b)) return a;
  if (size_eq(b, size_of(1)) == NO || is_broadcast_of(b, a)) return b;
  if (!size_depends_on_data(a) || !size_depends_on_data(b)) return size_depends_on_data(a) ? b : a;
  return size_min(size_max(a, b), size_mul(a, b));  // The product is for 0 against 1.
}

// ---- Comparison

Truth size_le(Size a, Size b) {
  Range x = size_range(a), y = size_range(b);
  if (x.max <= y.min) return YES;
  if (x.min > y.max) return NO;
  Range gap = size_range(size_sub(b, a));
  return gap.min >= 0 ? YES : gap.max < 0 ? NO : UNKNOWN;
}

Truth size_lt(Size a, Size b) {
  Truth opposite = size_le(b, a);
  return opposite == UNKNOWN ? UNKNOWN : opposite == NO ? YES : NO;
}

Truth size_eq(Size a, Size b) {
  if (a.formula == b.formula) return a.value == b.value ? YES : NO;
  Truth below = size_le(a, b), above = size_le(b, a);
  return below == NO || above == NO ? NO : below == YES && above == YES ? YES : UNKNOWN;
}

// ---- Substitution

static bool substitute_atom(const Atom *atom, SizeLookup lookup, void *context, Size *out) {
  static Size (*const apply[])(Size, Size) = {
      [ATOM_DIV] = size_div, [ATOM_MOD] = size_mod, [ATOM_MIN] = size_min, [ATOM_MAX] = size_max};
  if (atom->kind == ATOM_SYMBOL) return lookup(context, atom->name, out);
  Size a, b;
  if (!size_substitute(atom->a, lookup, context, &a)) return false;
  if (!size_substitute(atom->b, lookup, context, &b)) return false;
  *out = apply[atom->kind](a, b);
  return true;
}

bool size_substitute(Size size, SizeLookup lookup, void *context, Size *out) {
  *out = size_of(size.value);
  for (int i = 0; size.formula && i < size.formula->count; i++) {
    const Term *term = &size.formula->terms[i];
    Size product = size_of(term->coefficient), factor;
    for (int k = 0; k < term->degree; k++) {
      if (!substitute_atom(term->atoms[k], lookup, context, &factor)) return false;
      product = size_mul(product, factor);
    }
    *out = size_add(*out, product);
  }
  return true;
}

static bool same_symbol(void *pool, const char *symbol, Size *out) {
  *out = size_symbol(pool, symbol);
  return true;
}

Size size_in_pool(SizePool *pool, Size size) {
  size_substitute(size, same_symbol, pool, &size);
  return size;
}
