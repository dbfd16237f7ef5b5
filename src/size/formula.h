// The normal form of a size: a sum of terms, each a coefficient times a product of atoms.
#pragma once

#include "size/size.h"

enum { MAX_DEGREE = 8, MAX_TERMS = 64, MAX_DEPTH = 48 };

typedef enum { ATOM_SYMBOL, ATOM_DIV, ATOM_MOD, ATOM_MIN, ATOM_MAX } AtomKind;

typedef struct {
  AtomKind kind;
  int id, depth, parts;
  const char *name;  // Of a symbol.
  Size a, b;         // Of the others.
  Range range;
  bool depends_on_data;
} Atom;

// Terms are compared as bytes, so unused atoms are NULL.
typedef struct {
  int64_t coefficient, degree;
  Atom *atoms[MAX_DEGREE];  // By id, and repeated for a power.
} Term;

typedef struct Formula {
  SizePool *pool;
  int count, depth;
  int parts;          // Atoms are shared, but printing and substituting visit them at each use.
  const Term *terms;  // Highest degree first.
} Formula;

struct SizePool {
  Arena *arena;
  Map symbols, atoms, formulas;
  int atom_count;
};

// A symbol about which nothing is known, for what the normal form cannot hold.
Size size_opaque(SizePool *pool);
