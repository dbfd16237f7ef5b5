// The processor that cached machine code was made for.
#include <stdio.h>
#include <string.h>

#include "target/cpu/cpu.h"

static void close_file(void *file) { fclose(file); }

// The lines of /proc/cpuinfo that name the first processor and its features, on x86 and on Arm.
bool cpu_fingerprint(Text *text) {
  static const char *const fields[] = {"vendor_id", "cpu family",      "model",   "flags",
                                       "Features",  "CPU implementer", "CPU part"};
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return false;
  arena_defer(text->arena, close_file, file);
  size_t before = text->size;
  char line[16384];
  while (fgets(line, sizeof line, file) && *line != '\n')
    for (int i = 0; i < COUNT_OF(fields); i++)
      if (!strncmp(line, fields[i], strlen(fields[i]))) text_add(text, line);
  return text->size > before;
}
