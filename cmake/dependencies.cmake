# Finds Jansson, minizip, zlib, libdeflate, Python and the PJRT header, or says how to install them.

find_path(JANSSON_INCLUDE jansson.h)
find_path(MINIZIP_INCLUDE minizip/unzip.h)
find_path(ZLIB_INCLUDE zlib.h)
find_path(DEFLATE_INCLUDE libdeflate.h)
find_library(JANSSON_SHARED jansson)
find_library(MINIZIP_SHARED minizip)
find_library(ZLIB_SHARED z)
find_library(DEFLATE_SHARED deflate)
# Some distributions ship no static libraries.
find_library(JANSSON_STATIC NAMES libjansson.a jansson)
find_library(MINIZIP_STATIC NAMES libminizip.a minizip)
find_library(ZLIB_STATIC NAMES libz.a z)
find_library(DEFLATE_STATIC NAMES libdeflate.a deflate)

set(names JANSSON MINIZIP ZLIB DEFLATE)
set(packages libjansson-dev libminizip-dev zlib1g-dev libdeflate-dev)
foreach(name package IN ZIP_LISTS names packages)
  if(NOT ${name}_INCLUDE OR NOT ${name}_SHARED)
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(missing)
  # The leading space keeps CMake from wrapping the line.
  message(FATAL_ERROR " hlow needs system packages: sudo apt-get install${missing}")
endif()

set(dependency_includes ${JANSSON_INCLUDE} ${MINIZIP_INCLUDE} ${ZLIB_INCLUDE} ${DEFLATE_INCLUDE})
set(shared_dependencies ${JANSSON_SHARED} ${MINIZIP_SHARED} ${ZLIB_SHARED} ${DEFLATE_SHARED})
set(static_dependencies ${JANSSON_STATIC} ${MINIZIP_STATIC} ${ZLIB_STATIC} ${DEFLATE_STATIC})
set(system_libraries m pthread ${CMAKE_DL_LIBS})

find_package(Python 3.11 QUIET COMPONENTS Interpreter)

# Sets `out` to what `code` prints, or to nothing.
function(ask_python out code)
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "${code}"
      OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(${out} "${answer}" PARENT_SCOPE)
endfunction()

ask_python(python_include "import sysconfig; print(sysconfig.get_path('include'))")
ask_python(plugin_directory "import xla_plugins.xla_cpu_pjrt as p; print(p.__path__[0])")

set(pjrt_include "${HLOW_PJRT_INCLUDE}")
if(NOT pjrt_include)
  set(pjrt_include "${plugin_directory}/include")
endif()
if(NOT EXISTS "${pjrt_include}/pjrt_c_api.h")
  message(FATAL_ERROR " hlow needs pjrt_c_api.h: pip install xla-cpu-pjrt, or set HLOW_PJRT_INCLUDE")
endif()
