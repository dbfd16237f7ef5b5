// Printing, progress and failure.
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

// Escapes C0 and C1 control characters, with which a file could take over the terminal.
static void write_safely(FILE *stream, const char *format, va_list args) {
  char *text;
  if (vasprintf(&text, format, args) < 0) checked(NULL);
  for (const unsigned char *c = (unsigned char *)text; *c; c++) {
    if (*c == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
      fprintf(stream, "\\x%02x", *++c);
    else if ((*c < ' ' && *c != '\n') || *c == 0x7f)
      fprintf(stream, "\\x%02x", *c);
    else
      putc(*c, stream);
  }
  free(text);
}

void print(const char *format, ...) {
  va_list args;
  va_start(args, format);
  write_safely(stdout, format, args);
  va_end(args);
}

void print_bytes(double bytes) {
  static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
  int unit = 0;
  for (; bytes >= 1000 && unit < 4; unit++) bytes /= 1000;
  printf("%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

static _Noreturn void fail_output(void) {
  // The reader has gone, as `head` does, and wants no message.
  if (errno == EPIPE) exit(EXIT_REFUSED);
  fail("cannot write to standard output: %s", strerror(errno));
}

void print_text(const hlow_text *text) {
  size_t size = hlow_text_size(text);
  if (fwrite(hlow_text_data(text), 1, size, stdout) != size) fail_output();
}

void finish_output(void) {
  if (fflush(stdout) || ferror(stdout)) fail_output();
}

void progress(const char *step) {
  static bool showing;
  if (!isatty(STDERR_FILENO)) return;
  if (showing) fputs("\r\033[K", stderr);
  if (step) fprintf(stderr, "%s...", step);
  showing = step;
}

static void report(const char *format, va_list args) {
  progress(NULL);
  fputs("hlow: ", stderr);
  write_safely(stderr, format, args);
}

void print_warning(const char *format, ...) {
  va_list args;
  va_start(args, format);
  report(format, args);
  va_end(args);
  fputs("\n", stderr);
}

void fail(const char *format, ...) {
  va_list args;
  va_start(args, format);
  report(format, args);
  va_end(args);
  fputs("\n", stderr);
  exit(EXIT_REFUSED);
}

void fail_usage(const char *command, const char *format, ...) {
  va_list args;
  va_start(args, format);
  report(format, args);
  va_end(args);
  fprintf(stderr, "\nSee `hlow %s%s--help`.\n", command ? command : "", command ? " " : "");
  exit(EXIT_USAGE);
}

void must(hlow_status *status) {
  if (status) fail("%s", hlow_status_message(status));
}

void *checked(void *allocation) {
  if (allocation) return allocation;
  fputs("hlow: out of memory\n", stderr);
  exit(EXIT_REFUSED);
}

void *allocate(size_t count, size_t size) { return checked(calloc(count ? count : 1, size)); }

json_t *parse_json(const hlow_text *text) {
  return checked(json_loads(hlow_text_data(text), 0, NULL));
}
