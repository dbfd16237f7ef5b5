# Builds everything for a sanitizer. tests/sanitizers/run.sh makes both builds and runs their tests.

set(sanitizers_address address,undefined,float-cast-overflow)
set(sanitizers_thread thread)
string(APPEND CMAKE_C_FLAGS " -fsanitize=${sanitizers_${HLOW_SANITIZER}} -fno-sanitize-recover=all"
  " -Og -g1 -fno-omit-frame-pointer")

# Forced inlining would make instrumented kernels take minutes to compile.
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS "-O1;-fno-inline")
set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_DEFINITIONS "INLINE=TARGET static")

if(HLOW_SANITIZER STREQUAL thread)
  target_sources(hlow_objects PRIVATE tests/sanitizers/hand_offs.c)
  target_link_options(hlow_objects INTERFACE
    LINKER:--wrap=execution_launch,--wrap=execution_await
    LINKER:--wrap=ffi_answer_metadata,--wrap=call_run)
  set(threaded test_endurance test_kernels test_product_kernels test_runtime test_threads
    test_window_kernels test_world)
  add_custom_target(threaded_tests DEPENDS ${threaded})
  set_tests_properties(${threaded} PROPERTIES LABELS threaded)
  # Over so many calls the sanitizer forgets stacks, without which it cannot excuse the pool.
  set_property(TEST test_endurance APPEND PROPERTY ENVIRONMENT HLOW_CPU_RECYCLE=0)
endif()
