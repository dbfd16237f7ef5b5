# Builds these against an installed hlow: cmake -S examples -B out -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.20)
project(embed C)

find_package(hlow REQUIRED)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE hlow::hlow)

add_executable(embed_static embed.c)
target_link_libraries(embed_static PRIVATE hlow::static)

foreach(example generate custom_op train)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE hlow::hlow)
endforeach()
