# Builds embed.c against an installed hlow: cmake -S examples -B out -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.20)
project(embed C)

find_package(hlow REQUIRED)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE hlow::hlow)

add_executable(embed_static embed.c)
target_link_libraries(embed_static PRIVATE hlow::static)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE hlow::hlow)
