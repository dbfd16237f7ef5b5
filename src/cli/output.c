// What -o may name: nothing that the command reads, and no format that it does not write.
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"

static bool same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool output_is_standard(const Options *options) {
  struct stat standard, output;
  return options->output && !fstat(STDOUT_FILENO, &standard) && !stat(options->output, &output) &&
         same_file(&standard, &output);
}

static bool is_among(const char *word, const char *const *words) {
  while (word && *words && strcasecmp(word, *words) != 0) words++;
  return word && *words;
}

// ---- What the command reads

static struct stat output_file;  // For nftw, which passes no context.

// Results may be kept in a model's directory, and written again, so only these are the model's.
static bool is_part_of_model(const char *path, const struct FTW *place) {
  static const char *const at_the_top[] = {"signature.json",
                                           "graph.json",
                                           "program.mlir",
                                           "weights.safetensors",
                                           "samples.safetensors",
                                           "archive_format",
                                           "archive_version",
                                           "byteorder",
                                           "version",
                                           "data.pkl",
                                           NULL};
  const char *name = path + place->base;
  static const char *const results[] = {".npz", ".npy", ".safetensors", NULL};
  if (place->level > 1) return !is_among(strrchr(name, '.'), results);
  return is_among(name, at_the_top) || !strncmp(name, "serialized_", strlen("serialized_"));
}

static int find_output(const char *path, const struct stat *link, int kind, struct FTW *place) {
  enum { DEEPEST = 7 };  // That of a weight in an archive that was unzipped into three folders.
  (void)link;
  if (kind == FTW_D) return place->level < DEEPEST ? FTW_CONTINUE : FTW_SKIP_SUBTREE;
  struct stat file;
  return is_part_of_model(path, place) && !stat(path, &file) && same_file(&file, &output_file)
             ? FTW_STOP
             : FTW_CONTINUE;
}

static void protect(const char *output, const char *operand, const char *what) {
  struct stat read;
  if (stat(path_of(operand), &read)) return;
  if (same_file(&read, &output_file)) fail("%s is %s; name another output", output, what);
  if (!S_ISDIR(read.st_mode)) return;
  char *inside;  // The operand itself may be a link.
  if (asprintf(&inside, "%s/.", operand) < 0) checked(NULL);
  if (nftw(inside, find_output, 8, FTW_PHYS | FTW_ACTIONRETVAL) == FTW_STOP)
    fail("%s is a part of %s; name another output", output, what);
  free(inside);
}

// Only a regular file can be lost. A saved program, being a directory, can be written in place.
void output_protect_inputs(const Options *options) {
  const char *output = options->output;
  if (!output || stat(output, &output_file) || !S_ISREG(output_file.st_mode)) return;
  protect(output, options->operands[0], "the model itself");
  if (options->plugin && strchr(options->plugin, '/'))
    protect(output, options->plugin, "the plugin");
  for (int i = 1; i < options->operand_count; i++) {
    const char *operand = options->operands[i], *equals = strchr(operand, '=');
    protect(output, operand, "an input");
    if (equals) protect(output, equals + 1, "an input");
  }
}

// ---- What the name asks for

void output_refuse_binary_formats(const Options *options, const char *written) {
  static const char *const suffixes[] = {".npz",  ".npy", ".safetensors", ".pt", ".pth", ".pt2",
                                         ".onnx", ".zip", ".mlirbc",      ".gz", NULL};
  struct stat info;
  const char *output = options->output;
  if (!output || (!stat(output, &info) && S_ISDIR(info.st_mode))) return;
  if (is_among(strrchr(output, '.'), suffixes))
    fail("%s asks for a %s file, but this command writes %s; name another output", output,
         strrchr(output, '.'), written);
}
