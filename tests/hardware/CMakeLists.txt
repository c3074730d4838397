# CUDA cannot map its address space under AddressSanitizer.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)

add_executable(cuda-load cuda_load.c)
target_link_libraries(cuda-load PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cuda-load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(rehearsal-cuda SHARED rehearsal/cuda.c)
target_link_libraries(rehearsal-cuda PRIVATE sim-state)
set_target_properties(rehearsal-cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/cuda)
