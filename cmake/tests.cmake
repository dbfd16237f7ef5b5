# Each tests/c/test_*.c is a cmocka program, linked with the objects so that it sees internals.

set(HLOW_SANITIZER "" CACHE STRING "address or thread, to build everything for that sanitizer")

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
  target_link_libraries(${test} PRIVATE ${CMOCKA_LIBRARY})
  if(NOT test STREQUAL test_allocations)
    target_link_libraries(${test} PRIVATE hlow_objects)
  endif()
  add_test(NAME ${test} COMMAND ${test} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "${environment}")
  if(test MATCHES kernels)
    add_test(NAME ${test}_without_avx512 COMMAND ${test})
    set_tests_properties(${test}_without_avx512 PROPERTIES ENVIRONMENT HLOW_CPU_AVX512=0)
  endif()
endforeach()
add_test(NAME test_level_kernels_without_vnni COMMAND test_level_kernels)
set_tests_properties(test_level_kernels_without_vnni PROPERTIES ENVIRONMENT HLOW_CPU_VNNI=0)

# Every allocation can be made to fail: hlow's, each one in an arena, and those of its libraries.
target_sources(test_allocations PRIVATE tests/c/failing.c src/base/arena.c
  $<FILTER:$<TARGET_OBJECTS:hlow_objects>,EXCLUDE,/base/arena>)
target_compile_definitions(test_allocations PRIVATE CHUNK_BYTES=0)
target_include_directories(test_allocations PRIVATE include src)
target_include_directories(test_allocations SYSTEM PRIVATE ${dependency_includes})
target_link_libraries(test_allocations PRIVATE ${static_dependencies} ${system_libraries})
foreach(name malloc calloc realloc strdup posix_memalign free mmap munmap fopen opendir json_loadb)
  target_link_options(test_allocations PRIVATE LINKER:--wrap=${name})
endforeach()

if(HLOW_SANITIZER)
  include(cmake/sanitizers.cmake)
endif()
