# Each tests/c/test_*.c is a cmocka program, linked with the objects so that it sees internals.

find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(STATUS "The C tests are left out: sudo apt-get install libcmocka-dev")
  return()
endif()

enable_testing()
set(environment HLOW_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
if(plugin_directory)
  list(APPEND environment HLOW_PLUGIN=${plugin_directory}/xla_cpu_pjrt.so)
endif()

file(GLOB tests CONFIGURE_DEPENDS tests/c/test_*.c)
foreach(source ${tests})
  get_filename_component(test ${source} NAME_WE)
  add_executable(${test} ${source})
  target_link_libraries(${test} PRIVATE hlow_objects ${CMOCKA_LIBRARY})
  add_test(NAME ${test} COMMAND ${test} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "${environment}")
endforeach()
