// Decides which datum on the command line goes to which input.
//
// NAME=... comes first, then the named entries of files, and then whatever has no name fills the
// inputs that are left, in order, unless the names of its files say otherwise.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

typedef enum { UNFILLED, BY_OPERAND, BY_FILE } Filling;

// A datum that waits for its place.
typedef struct {
  const char *file, *name;
  hlow_datum datum;
  uint64_t number;  // The N of arr_N, or else 0.
  bool is_alone;    // It has no name and its file nothing else, so the file's name counts.
} Entry;

typedef struct {
  const hlow_graph *graph;
  Inputs inputs;
  Filling *filled;
  Entry *waiting;
  size_t waiting_count;
  bool any_given;  // Apart from fixed inputs.
  Entry stray;     // The first named entry that matched nothing.
} Binding;

#define NO_INPUT SIZE_MAX

static const hlow_port *port(const Binding *b, size_t index) {
  return hlow_graph_port(b->graph, HLOW_INPUTS, index);
}

static const char *input_names(const Binding *b) {
  static char names[400];
  size_t used = 0;
  for (size_t i = 0; i < b->inputs.count && used < sizeof names; i++)
    used += snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", port(b, i)->name);
  if (used >= sizeof names) memcpy(names + sizeof names - 4, "...", 4);
  return used ? names : "none";
}

// Whether `name` is `prefix` and then a number.
static bool is_numbered(const char *name, const char *prefix) {
  size_t length = strlen(prefix);
  return !strncmp(name, prefix, length) && name[length] &&
         !name[length + strspn(name + length, "0123456789")];
}

static size_t find_input(const Binding *b, const char *name) {
  for (size_t i = 0; i < b->inputs.count; i++)
    if (!strcmp(port(b, i)->name, name)) return i;
  for (size_t i = 0; i < b->inputs.count; i++)
    if (is_spelled(port(b, i)->name, name, strlen(name))) return i;
  size_t index = is_numbered(name, "in_") ? strtoull(name + 3, NULL, 10) : NO_INPUT;
  return index < b->inputs.count ? index : NO_INPUT;
}

static void fill(Binding *b, size_t index, hlow_datum datum, Filling how) {
  if (b->filled[index] == how) fail("input '%s' is given twice", port(b, index)->name);
  if (b->filled[index]) return;
  b->filled[index] = how;
  b->inputs.data[index] = datum;
  b->any_given |= !port(b, index)->fixed;
}

const char *path_of(const char *operand) { return strcmp(operand, "-") ? operand : "/dev/stdin"; }

static const hlow_bundle *read_bundle(Binding *b, const char *path) {
  hlow_bundle **bundle = &b->inputs.bundles[b->inputs.bundle_count++];
  must(hlow_bundle_read(path_of(path), bundle));
  return *bundle;
}

// ---- NAME=VALUE

static hlow_datum pick_from_file(Binding *b, size_t index, const char *path) {
  const hlow_bundle *bundle = read_bundle(b, path);
  size_t count = hlow_bundle_count(bundle);
  const char *name, *reason;
  for (size_t i = 0; (name = hlow_bundle_skipped(bundle, i, &reason)); i++)
    if (find_input(b, name) == index) fail("%s: %s: %s", path, name, reason);
  for (size_t i = 0; i < count; i++) {
    name = hlow_bundle_name(bundle, i);
    if (count == 1 || (name && find_input(b, name) == index)) return *hlow_bundle_datum(bundle, i);
  }
  fail("%s has %zu entries, and none is named %s", path, count, port(b, index)->name);
}

// Returns false if the operand is a file's name instead, which may contain "=" too.
static bool take_named(Binding *b, const char *operand) {
  const char *equals = strchr(operand, '=');
  if (!equals) return false;
  char *name = checked(strndup(operand, equals - operand));
  size_t index = find_input(b, name);
  if (index == NO_INPUT && !strchr(name, '/') && access(operand, F_OK))
    fail("the model has no input named %s; its inputs are %s", name, input_names(b));
  free(name);
  if (index == NO_INPUT) return false;
  const char *value = equals + 1;
  hlow_datum datum = {HLOW_KIND_STRING, .string = value};
  if (port(b, index)->kind != HLOW_KIND_STRING && !parse_literal(value, &datum)) {
    bool is_absent = access(path_of(value), F_OK);
    if (is_absent && !access(operand, F_OK)) return false;
    if (is_absent && !port(b, index)->rank)
      fail("%s: that is neither a file nor a number such as 1000, -2.5, 1e-3 or true", operand);
    datum = pick_from_file(b, index, value);
  }
  fill(b, index, datum, BY_OPERAND);
  return true;
}

// ---- Files

// A file's arr_N go by N, in whatever order they were zipped.
static void add_waiting(Binding *b, Entry entry) {
  if (b->waiting_count > b->inputs.count) return;  // Enough to tell that there are too many.
  b->waiting = checked(reallocarray(b->waiting, b->waiting_count + 1, sizeof entry));
  Entry *at = &b->waiting[b->waiting_count++];
  for (; at > b->waiting && at[-1].file == entry.file && at[-1].number > entry.number; at--)
    *at = at[-1];
  *at = entry;
}

static bool ends_some_name(const Binding *b, const char *name) {
  for (size_t i = 0; i < b->inputs.count; i++)
    if (ends_name(port(b, i)->name, name, strlen(name))) return true;
  return false;
}

// Expected results, saved beside their inputs.
static bool is_result(const char *name) {
  return is_numbered(name, "out_") || !strncmp(name, "state_", strlen("state_"));
}

// An entry that cannot be read matters only if an input wants it.
static void take_skipped(Binding *b, const char *file, const char *name, const char *reason) {
  size_t index = find_input(b, name);
  if (index == NO_INPUT ? ends_some_name(b, name) : b->filled[index] != BY_OPERAND)
    fail("%s: %s: %s", file, name, reason);
  if (index == NO_INPUT && !is_result(name) && !b->stray.name) b->stray = (Entry){file, name};
}

static void take_entry(Binding *b, Entry entry) {
  size_t index = entry.name ? find_input(b, entry.name) : NO_INPUT;
  // numpy.savez gives these names to arrays that have none.
  if (index == NO_INPUT && entry.name && is_numbered(entry.name, "arr_"))
    entry =
        (Entry){entry.file, NULL, entry.datum, strtoull(entry.name + 4, NULL, 10), entry.is_alone};
  if (index != NO_INPUT)
    fill(b, index, entry.datum, BY_FILE);
  else if (entry.name && is_result(entry.name))
    return;
  else if (!entry.name || ends_some_name(b, entry.name))
    add_waiting(b, entry);
  else if (!b->stray.name)
    b->stray = entry;
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

// Whether a file has a weight, and nothing that is surely an input.
static bool is_checkpoint(const Binding *b, const hlow_bundle *bundle) {
  bool has_weight = false;
  for (size_t i = 0; i < hlow_bundle_count(bundle); i++) {
    const char *name = hlow_bundle_name(bundle, i);
    if (!name || is_numbered(name, "arr_") || find_input(b, name) != NO_INPUT ||
        ends_some_name(b, name))
      return false;
    const hlow_port *first = hlow_graph_port(b->graph, HLOW_WEIGHTS, 0);
    has_weight |= ends_with(name, "weight") || (first && ends_with(name, first->name));
  }
  return has_weight;
}

static void take_unnamed(Binding *b, const char *operand) {
  b->any_given = true;
  hlow_datum literal;
  if (parse_literal(operand, &literal)) {
    add_waiting(b, (Entry){operand, NULL, literal});
    return;
  }
  const hlow_bundle *bundle = read_bundle(b, operand);
  if (is_checkpoint(b, bundle))
    fail(
        "%s is a checkpoint of weights, and has none of the inputs (%s); to run with those "
        "weights, load it into the model in Python and call torch.export.save again",
        operand, input_names(b));
  size_t count = hlow_bundle_count(bundle);
  for (size_t i = 0; i < count; i++)
    take_entry(b, (Entry){operand, hlow_bundle_name(bundle, i), *hlow_bundle_datum(bundle, i),
                          .is_alone = count == 1});
  const char *name, *reason;
  for (size_t i = 0; (name = hlow_bundle_skipped(bundle, i, &reason)); i++)
    take_skipped(b, operand, name, reason);
}

// A dict may have been saved with its keys in another order. This finds the longest that ends
// `input` among the named entries from `next` on, and moves it there.
static void bring_forward(Binding *b, size_t next, const char *input) {
  Entry *first = &b->waiting[next], *best = NULL;
  for (Entry *e = first; e < b->waiting + b->waiting_count && e->name; e++)
    if (ends_name(input, e->name, strlen(e->name)) &&
        (!best || strlen(e->name) > strlen(best->name)))
      best = e;
  if (!best) return;
  Entry found = *best;
  memmove(first + 1, first, (best - first) * sizeof *first);
  *first = found;
}

// ---- What has no name

static const char *file_of(const Entry *entry) {
  return entry && entry->is_alone && !entry->name ? entry->file : "";
}

// The unfilled input that an entry's file is named as, if there is one.
static size_t namesake(const Binding *b, const Entry *entry) {
  for (size_t i = 0; *file_of(entry) && i < b->inputs.count; i++) {
    char position[32];
    snprintf(position, sizeof position, "in_%zu", i);
    if (!b->filled[i] &&
        (file_is_named(entry->file, port(b, i)->name) || file_is_named(entry->file, position)))
      return i;
  }
  return NO_INPUT;
}

// Only if every file is named as an input, and each as another.
static bool place_by_file_names(Binding *b) {
  for (size_t k = 0; k < b->waiting_count; k++) {
    size_t index = namesake(b, &b->waiting[k]);
    for (size_t other = 0; other < k; other++)
      if (namesake(b, &b->waiting[other]) == index) return false;
    if (index == NO_INPUT) return false;
  }
  for (size_t k = 0; k < b->waiting_count; k++)
    fill(b, namesake(b, &b->waiting[k]), b->waiting[k].datum, BY_FILE);
  return true;
}

// Whether the file that would fill one input seems meant for another, whose own does not.
static bool is_misplaced(const Binding *b, const Entry *const *placed, size_t index, size_t other) {
  const char *file = file_of(placed[index]), *others_file = file_of(placed[other]);
  const char *name = port(b, index)->name, *others_name = port(b, other)->name;
  if (b->filled[other] || index == other || namesake(b, placed[other]) == other) return false;
  if (namesake(b, placed[index]) == other) return true;
  if (file_mentions(file, name) || file_mentions(others_file, others_name)) return false;
  return file_mentions(file, others_name) ||
         (folder_is_named(file, others_name) && !folder_is_named(others_file, others_name));
}

static void refuse_misplaced(const Binding *b, const Entry *const *placed) {
  for (size_t i = 0; i < b->inputs.count; i++)
    for (size_t other = 0; *file_of(placed[i]) && other < b->inputs.count; other++)
      if (is_misplaced(b, placed, i, other))
        fail(
            "%s stands where input '%s' belongs, but is named after input '%s'; say which is "
            "meant, as in %s=%s",
            placed[i]->file, port(b, i)->name, port(b, other)->name, port(b, other)->name,
            placed[i]->file);
}

// Fixed inputs are either all given or all left out, which the count tells.
static void place_waiting(Binding *b) {
  if (place_by_file_names(b)) return;
  const Entry **placed = allocate(b->inputs.count, sizeof(Entry *));
  size_t open = 0, next = 0;
  for (size_t i = 0; i < b->inputs.count; i++) open += !b->filled[i];
  for (size_t i = 0; i < b->inputs.count && next < b->waiting_count; i++) {
    if (b->filled[i] || (port(b, i)->fixed && b->waiting_count < open)) continue;
    bring_forward(b, next, port(b, i)->name);
    const Entry *entry = &b->waiting[next++];
    if (entry->name && !ends_name(port(b, i)->name, entry->name, strlen(entry->name)))
      fail("%s has %s where input '%s' belongs; the inputs are %s", entry->file, entry->name,
           port(b, i)->name, input_names(b));
    placed[i] = entry;
  }
  if (next < b->waiting_count)
    fail("too many inputs: %s is left over; the model's inputs are %s", b->waiting[next].file,
         input_names(b));
  refuse_misplaced(b, placed);
  for (size_t i = 0; i < b->inputs.count; i++)
    if (placed[i]) fill(b, i, placed[i]->datum, BY_FILE);
  free(placed);
}

// ---- What is still unfilled

static void fill_from_archive(Binding *b, size_t index) {
  const hlow_port *input = port(b, index);
  if (!input->fixed && b->stray.name)
    fail("input '%s' is not given, and %s in %s is no input; the inputs are %s", input->name,
         b->stray.name, b->stray.file, input_names(b));
  if (!input->fixed && b->any_given)
    fail("input '%s' is not given; give all of %s, or none to use the archive's samples",
         input->name, input_names(b));
  if (!input->sample)
    fail(
        "the archive has no sample of input '%s' that can be read, as it is absent, damaged or no "
        "plain tensor; give it as %s=FILE",
        input->name, input->name);
  b->inputs.data[index] = *input->sample;
  // Samples are read-only, and the program may write to its inputs.
  copy_input(&b->inputs, index);
}

static Binding read_operands(const hlow_graph *graph, char **operands, int count) {
  size_t input_count = hlow_graph_port_count(graph, HLOW_INPUTS);
  Binding b = {graph,
               {allocate(input_count, sizeof(hlow_datum)), input_count,
                allocate(input_count, sizeof(void *)), allocate(count, sizeof(hlow_bundle *))},
               allocate(input_count, sizeof(Filling))};
  bool *named = allocate(count, sizeof(bool));
  for (int i = 0; i < count; i++) named[i] = take_named(&b, operands[i]);
  for (int i = 0; i < count; i++)
    if (!named[i]) take_unnamed(&b, operands[i]);
  free(named);
  return b;
}

static void take_row(hlow_datum *datum, const hlow_port *input, int replica, int replicas) {
  hlow_tensor *t = &datum->tensor;
  if (replicas == 1 || datum->kind != HLOW_KIND_TENSOR || t->rank != input->rank + 1) return;
  if (t->shape[0] != replicas)
    fail("input '%s' has %lld rows, but there are %d replicas", input->name, (long long)t->shape[0],
         replicas);
  int64_t stride = t->strides ? *t->strides++ : element_count(t) / replicas;
  t->data = (char *)t->data + replica * stride * (int64_t)hlow_dtype_size(t->dtype);
  t->shape++;
  t->rank--;
}

Inputs inputs_gather(const hlow_graph *graph, char **operands, int count, int replica,
                     int replicas) {
  Binding b = read_operands(graph, operands, count);
  place_waiting(&b);
  for (size_t i = 0; i < b.inputs.count; i++) {
    if (b.filled[i]) {
      take_row(&b.inputs.data[i], port(&b, i), replica, replicas);
      conform_input(&b.inputs, i, port(&b, i));
    } else {
      fill_from_archive(&b, i);
    }
  }
  if (b.stray.name && !replica)
    print_warning("ignoring %s in %s, which is no input", b.stray.name, b.stray.file);
  free(b.filled);
  free(b.waiting);
  return b.inputs;
}

bool inputs_suffice(const hlow_graph *graph, char **operands, int count) {
  Binding b = read_operands(graph, operands, count);
  size_t open = 0;
  for (size_t i = 0; i < b.inputs.count; i++) open += !b.filled[i] && !port(&b, i)->fixed;
  free(b.filled);
  free(b.waiting);
  inputs_free(&b.inputs);
  return b.waiting_count >= open;
}

void inputs_free(Inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) free(inputs->copies[i]);
  for (int i = 0; i < inputs->bundle_count; i++) hlow_bundle_free(inputs->bundles[i]);
  free(inputs->bundles);
  free(inputs->copies);
  free(inputs->data);
}
