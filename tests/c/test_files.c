// The pickle and .npy readers on hand-written bytes, conversion between dtypes, and what the C API
// promises of files.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
// cmocka.h needs the four above.
#include <cmocka.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files/npy.h"
#include "files/pickle.h"

#define BYTES(literal) ((Bytes){literal, sizeof(literal) - 1})

static int make_arena(void **state) { return !(*state = arena_new()); }

static int free_arena(void **state) {
  arena_free(*state);
  return 0;
}

static void assert_refused(Status *status, hlow_code code) {
  assert_int_equal(hlow_status_code(status), code);
  hlow_status_free(status);
}

// pickle.dumps((-2, 2**40, 1.5, {"k": None}, True), 2)
#define TUPLE                                                          \
  "\x80\x02(J\xfe\xff\xff\xff\x8a\x06\0\0\0\0\0\x01G?\xf8\0\0\0\0\0\0" \
  "}q\0X\x01\0\0\0kq\x01Ns\x88tq\x02."

static void pickle_reads_numbers_and_containers(void **state) {
  const Pickled *tuple;
  assert_null(pickle_read(*state, BYTES(TUPLE), &tuple));
  assert_int_equal(pickled_item(tuple, 0)->integer, -2);
  assert_int_equal(pickled_item(tuple, 1)->integer, INT64_C(1) << 40);
  assert_true(pickled_item(tuple, 2)->real == 1.5);
  assert_string_equal(pickled_mapping(pickled_item(tuple, 3))->items.at[0]->text, "k");
  assert_true(pickled_is(pickled_item(tuple, 4), PY_BOOL));
  assert_null(pickled_item(tuple, 5));
}

static void pickle_refuses_every_prefix(void **state) {
  const Pickled *object;
  for (size_t size = 0; size < sizeof TUPLE - 1; size++)
    assert_refused(pickle_read(*state, (Bytes){TUPLE, size}, &object), HLOW_INVALID);
}

static void pickle_refuses_what_is_not_on_its_stack(void **state) {
  const Bytes pickles[] = {BYTES("."),     BYTES("N\x86."),  BYTES("Na."),
                           BYTES("Nt."),   BYTES("N(0t."),   BYTES("h\0."),
                           BYTES("Nq\5."), BYTES("NN\x93."), BYTES("Nb.")};
  const Pickled *object;
  for (int i = 0; i < COUNT_OF(pickles); i++)
    assert_refused(pickle_read(*state, pickles[i], &object), HLOW_INVALID);
}

static Bytes npy_file(Arena *arena, const char *descr, const int64_t *shape, size_t data_size) {
  Text text = {.arena = arena};
  npy_write_header(&text, descr, 2, shape);
  assert_int_equal(text.size % TENSOR_ALIGNMENT, 0);
  char *data = text_extend(&text, data_size);
  for (size_t i = 0; i < data_size; i++) data[i] = (char)i;
  return (Bytes){text.data, text.size};
}

static void npy_swaps_big_endian_elements(void **state) {
  hlow_tensor t;
  assert_null(npy_read(*state, npy_file(*state, ">i2", (int64_t[]){1, 2}, 4), &t));
  assert_string_equal(host_describe(*state, &t), "int16[1, 2]");
  assert_int_equal(((int16_t *)t.data)[1], 0x0203);
}

static void npy_refuses_a_shape_larger_than_its_data(void **state) {
  const int64_t shapes[][2] = {{1, 3}, {-1, 2}, {INT64_C(1) << 32, INT64_C(1) << 32}};
  hlow_tensor t;
  for (int i = 0; i < COUNT_OF(shapes); i++)
    assert_refused(npy_read(*state, npy_file(*state, "<i2", shapes[i], 4), &t), HLOW_INVALID);
}

static bool survives(hlow_dtype from, void *element, hlow_dtype to) {
  double room[2];
  bool exact;
  assert_null(hlow_tensor_convert(&(hlow_tensor){to, .data = room},
                                  &(hlow_tensor){from, .data = element}, &exact));
  return exact;
}

static void conversion_tells_when_a_value_changes(void **state) {
  (void)state;
  assert_true(survives(HLOW_FLOAT64, &(double){NAN}, HLOW_BFLOAT16));
  assert_true(survives(HLOW_FLOAT64, &(double){1.5}, HLOW_COMPLEX64));
  assert_true(survives(HLOW_INT64, &(int64_t){INT64_MAX}, HLOW_UINT64));
  assert_false(survives(HLOW_FLOAT64, &(double){0.1}, HLOW_FLOAT32));
  assert_false(survives(HLOW_FLOAT64, &(double){NAN}, HLOW_INT64));
  assert_false(survives(HLOW_INT64, &(int64_t){INT64_MAX}, HLOW_FLOAT64));
  assert_false(survives(HLOW_INT64, &(int64_t){-1}, HLOW_UINT64));
  assert_false(survives(HLOW_INT64, &(int64_t){2}, HLOW_BOOL));
  assert_false(survives(HLOW_COMPLEX64, (float[]){1, 1}, HLOW_FLOAT32));
}

static void a_weight_has_no_sample_if_its_file_changed_first(void **state) {
  Bytes archive;
  assert_null(file_read(*state, "tests/archives/2.16.0/cnn.pt2", &archive));
  int fd = memfd_create("archive", 0);
  assert_int_equal(write(fd, archive.data, archive.size), archive.size);
  const char *path = arena_printf(*state, "/proc/self/fd/%d", fd);
  hlow_graph *early, *late;
  assert_null(hlow_graph_read(path, &early));
  assert_null(hlow_graph_read(path, &late));
  const hlow_tensor *weight = &hlow_graph_port(early, HLOW_WEIGHTS, 0)->sample->tensor;
  assert_int_equal(ftruncate(fd, 0), 0);
  close(fd);

  assert_non_null(memmem(archive.data, archive.size, weight->data, host_dense_bytes(weight)));
  assert_null(hlow_graph_port(late, HLOW_WEIGHTS, 0)->sample);
  const hlow_tensor *image = &hlow_graph_port(late, HLOW_INPUTS, 0)->sample->tensor;
  assert_non_null(memmem(archive.data, archive.size, image->data, host_dense_bytes(image)));
  hlow_graph_free(early);
  hlow_graph_free(late);
}

static void an_npz_is_not_saved_under_the_name_of_another_format(void **state) {
  (void)state;
  hlow_datum one = {HLOW_KIND_INT, .integer = 1};
  assert_refused(hlow_npz_save("absent/out.safetensors", (const char *[]){"x"}, &one, 1),
                 HLOW_INVALID);
  assert_refused(hlow_npz_save("absent/out.npz", (const char *[]){"x"}, &one, 1), HLOW_IO);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(pickle_reads_numbers_and_containers),
      cmocka_unit_test(pickle_refuses_every_prefix),
      cmocka_unit_test(pickle_refuses_what_is_not_on_its_stack),
      cmocka_unit_test(npy_swaps_big_endian_elements),
      cmocka_unit_test(npy_refuses_a_shape_larger_than_its_data),
      cmocka_unit_test(conversion_tells_when_a_value_changes),
      cmocka_unit_test(a_weight_has_no_sample_if_its_file_changed_first),
      cmocka_unit_test(an_npz_is_not_saved_under_the_name_of_another_format),
  };
  return cmocka_run_group_tests(tests, make_arena, free_arena);
}
