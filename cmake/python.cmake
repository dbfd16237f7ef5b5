# The Python extension, on the stable ABI, and a package in <build>/python that is ready to import.

if(NOT EXISTS "${python_include}/Python.h")
  message(FATAL_ERROR " hlow needs system packages: sudo apt-get install python3-dev")
endif()

file(GLOB extension_sources CONFIGURE_DEPENDS python/ext/*.c)
add_library(hlow_python MODULE ${extension_sources})
target_compile_definitions(hlow_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(hlow_python SYSTEM PRIVATE ${python_include})
target_link_libraries(hlow_python PRIVATE hlow_shared)
set_target_properties(hlow_python PROPERTIES
  OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY python/hlow
  INSTALL_RPATH "$ORIGIN/lib")

# Links rather than copies, so that editing Python needs no build.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} python/hlow/*.py
  python/hlow/*.cpp python/hlow/*.h)
foreach(module ${modules})
  get_filename_component(package ${module} DIRECTORY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${package})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${module} ${PROJECT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()

if(HLOW_DEVICE_BACKENDS)
  install(DIRECTORY ${HLOW_DEVICE_BACKENDS}/ DESTINATION _device/backend)
endif()
