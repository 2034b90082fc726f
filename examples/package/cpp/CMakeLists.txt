# cmake -S . -B build -DTORCH_ROOT=<LibTorch, or PyTorch's package folder> \
#                     -DTORCH_OPS_RUNTIME="$(python -m torch_ops runtime)"
cmake_minimum_required(VERSION 3.18)
project(deploy CXX)

find_package(Torch REQUIRED HINTS "${TORCH_ROOT}/share/cmake")
if(NOT EXISTS "${TORCH_OPS_RUNTIME}")
  message(FATAL_ERROR "Set TORCH_OPS_RUNTIME to the path that `python -m torch_ops runtime` prints.")
endif()

add_executable(deploy deploy.cpp)
target_compile_features(deploy PRIVATE cxx_std_20)
# The program names no symbol of the runtime, so the linker must be told to keep it.
target_link_libraries(deploy PRIVATE
  ${TORCH_LIBRARIES} ${CMAKE_DL_LIBS} -Wl,--no-as-needed "${TORCH_OPS_RUNTIME}")
