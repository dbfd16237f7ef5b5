// Decodes UTF-8, and escapes what could drive a terminal.
#include "base/printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

size_t printable_length(const char *at, const char *end) {
  static const uint32_t hidden[][2] = {{0, 0x1f},        {0x7f, 0x9f},          {0x61c, 0x61c},
                                       {0x200e, 0x200f}, {0x2028, 0x202e},      {0x2066, 0x2069},
                                       {0xd800, 0xdfff}, {0x110000, UINT32_MAX}};
  static const uint32_t least[] = {0, UINT32_MAX, 0x80, 0x800, 0x10000};  // By leading ones.
  int ones = __builtin_clz(~((unsigned)(unsigned char)*at << 24));
  if (ones > 4 || ones > end - at) return 0;
  uint32_t code = *at & 0x7f >> ones;
  for (int i = 1; i < ones; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3f);
  }
  for (int i = 0; i < COUNT_OF(hidden); i++)
    if (code >= hidden[i][0] && code <= hidden[i][1]) return 0;
  return code < least[ones] ? 0 : ones ? ones : 1;
}

const char *printable_copy(Arena *arena, const char *string) {
  enum { LONGEST_ESCAPE = sizeof "\\x1b" - 1 };
  const char *end = string + strlen(string);
  char *copy = arena_alloc(arena, end - string + 1, LONGEST_ESCAPE), *next = copy;
  for (const char *at = string; at < end;) {
    size_t length = printable_length(at, end);
    if (length) {
      memcpy(next, at, length);
      next += length;
    } else {
      next +=
          snprintf(next, LONGEST_ESCAPE + 1, *at == '\n' ? "\n  " : "\\x%02x", (unsigned char)*at);
    }
    at += length ? length : 1;
  }
  return copy;
}
