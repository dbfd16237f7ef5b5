# Builds libhlow (shared and static), the hlow program, the Python extension and the C tests.
cmake_minimum_required(VERSION 3.20)

file(STRINGS include/hlow.h version REGEX "^#define HLOW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(hlow VERSION ${version} DESCRIPTION "Runs PyTorch programs through StableHLO" LANGUAGES C)

option(HLOW_PYTHON "Build the Python extension, if Python's headers are installed" ON)
option(HLOW_TESTS "Build the C tests, if cmocka is installed" ON)
option(HLOW_WERROR "Treat warnings as errors" OFF)
set(HLOW_DEVICE_BACKENDS "" CACHE PATH "What tools/build_device_backends.py made, for a wheel")
set(HLOW_PJRT_INCLUDE "" CACHE PATH "The directory of pjrt_c_api.h; by default, xla-cpu-pjrt's")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE=1)
# A product is rounded before it is added, as in PyTorch, unless the code asks for multiply_add.
add_compile_options(-ffp-contract=off)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${HLOW_WERROR}>:-Werror>)

include(cmake/dependencies.cmake)

# ---- The library

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/target/cpu/*.c)
list(REMOVE_ITEM sources ${cli_sources})
# Kernels pick their instruction set by attribute, and are optimised even in a debug build.
# Tracking their variables for a debugger would double the time that they take to compile.
set_source_files_properties(${kernel_sources} PROPERTIES
  COMPILE_OPTIONS "-O3;$<$<CONFIG:RelWithDebInfo>:-g1>")

# Defines `name` in one source file, as a digest of those that match the pattern.
function(define_digest source name pattern)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(digest "")
  foreach(file ${files})
    file(SHA256 ${file} file_digest)
    string(SHA256 digest "${digest}${file_digest}")
  endforeach()
  string(SUBSTRING ${digest} 0 16 digest)
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS ${name}="${digest}")
endfunction()
# Any change to the kernels gives their handler a new name. See src/target/cpu/call.h.
define_digest(src/target/cpu/handler.c KERNELS_DIGEST src/target/cpu/*.[ch])
# A plan that was stored serves only the source that made it.
define_digest(src/program/stored.c SOURCE_DIGEST src/*.[chi]*)

add_library(hlow_objects OBJECT ${sources})
target_include_directories(hlow_objects PUBLIC include src)

# Each family of operators has one file, which ends with its table.
file(GLOB families RELATIVE ${PROJECT_SOURCE_DIR}/src/lower/ops CONFIGURE_DEPENDS src/lower/ops/*.c)
list(TRANSFORM families REPLACE "(.*)\\.c" "FAMILY(\\1)")
list(JOIN families "\n" families)
file(GENERATE OUTPUT generated/families.inc CONTENT "${families}\n")
target_include_directories(hlow_objects PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_include_directories(hlow_objects SYSTEM PUBLIC ${pjrt_include} ${dependency_includes})
target_link_libraries(hlow_objects PUBLIC ${shared_dependencies} ${system_libraries})

add_library(hlow_shared SHARED)
target_link_libraries(hlow_shared PRIVATE hlow_objects)
# It stays loaded, as the plugin keeps pointers to its functions.
target_link_options(hlow_shared PRIVATE LINKER:--exclude-libs,ALL,-z,nodelete)

# Visibility does not hide names inside an archive. Merging the objects lets them be made local.
add_custom_command(
  OUTPUT libhlow.o
  COMMAND ${CMAKE_LINKER} -r -o libhlow.o $<TARGET_OBJECTS:hlow_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden libhlow.o
  DEPENDS hlow_objects $<TARGET_OBJECTS:hlow_objects>
  COMMAND_EXPAND_LISTS)
add_library(hlow_static STATIC libhlow.o)
target_link_libraries(hlow_static
  INTERFACE "$<INSTALL_INTERFACE:jansson;minizip;z;deflate>" ${system_libraries})

set_target_properties(hlow_shared hlow_static PROPERTIES OUTPUT_NAME hlow LINKER_LANGUAGE C)
foreach(library hlow_shared hlow_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

# ---- The program. Its dependencies are static, so that repairing a wheel leaves it native.

add_executable(hlow ${cli_sources})
target_include_directories(hlow PRIVATE src)
target_include_directories(hlow SYSTEM PRIVATE ${dependency_includes})
target_link_libraries(hlow PRIVATE hlow_static ${static_dependencies})

# In a bundle, what they need lies in lib/.
set_target_properties(hlow_shared PROPERTIES BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
set_target_properties(hlow PROPERTIES BUILD_RPATH $ORIGIN/../lib INSTALL_RPATH $ORIGIN/../lib)

# ---- The rest

if(SKBUILD OR (HLOW_PYTHON AND EXISTS "${python_include}/Python.h"))
  include(cmake/python.cmake)
endif()
# The sdist has no tests.
if(HLOW_TESTS AND NOT SKBUILD AND EXISTS ${PROJECT_SOURCE_DIR}/tests)
  include(cmake/tests.cmake)
  include(cmake/fuzz.cmake)
endif()
include(cmake/install.cmake)
