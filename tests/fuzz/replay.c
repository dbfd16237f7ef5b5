// Stands in for libFuzzer in an ordinary build: runs a target once on each file that is named.
#include <signal.h>
#include <sys/time.h>

#include "base/byte_range.h"
#include "fuzz.h"

int main(int argc, char **argv) {
  EXPECT(argc > 1);
  for (int i = 1; i < argc; i++) {
    Arena *arena = arena_new();
    EXPECT(arena);
    if (ARENA_EXHAUSTED(arena)) abort();
    Bytes bytes;
    EXPECT(!file_read(arena, argv[i], &bytes));
    fprintf(stderr, "%s\n", argv[i]);
    // Some findings were inputs that took for ever. This signal ends the process.
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {.tv_sec = 20}}, NULL);
    LLVMFuzzerTestOneInput((const uint8_t *)bytes.data, bytes.size);
    arena_free(arena);
  }
  return 0;
}
