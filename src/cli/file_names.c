// What the name of a file that holds one array, such as mask.npy, says about its input.
#include <ctype.h>
#include <string.h>

#include "cli/cli.h"

static size_t stem_length(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? (size_t)(dot - name) : strlen(name);
}

// torch.export spells a name in lower case, with underscores for whatever is no letter or digit.
bool is_spelled(const char *input, const char *name, size_t length) {
  for (size_t i = 0; i < length; i++)
    if (input[i] != name[i] &&
        input[i] != (isalnum((unsigned char)name[i]) ? tolower((unsigned char)name[i]) : '_'))
      return false;
  return !input[length];
}

// torch.export names forward(batch={"x": ...}) batch_x, while a file knows only of x.
bool ends_name(const char *input, const char *name, size_t length) {
  size_t whole = strlen(input);
  return whole > length && input[whole - length - 1] == '_' &&
         is_spelled(input + whole - length, name, length);
}

bool file_is_named(const char *path, const char *input) {
  const char *name = basename(path);
  return is_spelled(input, name, stem_length(name));
}

// As a data set keeps masks/0.npy beside images/0.npy.
bool folder_is_named(const char *path, const char *input) {
  const char *end = strrchr(path, '/'), *start = end;
  if (!end) return false;
  while (start > path && start[-1] != '/') start--;
  size_t length = (size_t)(end - start);
  return is_spelled(input, start, length) ||
         (length && end[-1] == 's' && is_spelled(input, start, length - 1));
}

static bool parts_words(unsigned char before, unsigned char after) {
  return !isalnum(before) || !isalnum(after) || !isdigit(before) != !isdigit(after) ||
         (islower(before) && isupper(after));
}

bool file_mentions(const char *path, const char *input) {
  const char *name = basename(path);
  size_t stem = stem_length(name), length = strlen(input);
  for (size_t at = 0; length && at + length <= stem; at++) {
    const char *end = name + at + length;
    if (!is_spelled(input, name + at, length) || (at && !parts_words(name[at - 1], name[at])))
      continue;
    if (parts_words(end[-1], end[0]) || (*end == 's' && parts_words(end[0], end[1]))) return true;
  }
  return ends_name(input, name, stem);
}
