# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/embed POLICY
cmake_minimum_required(VERSION 3.16)
project(embed LANGUAGES CXX)

find_package(sinew 0.1 REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE sinew::sinew)
