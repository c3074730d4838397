add_compile_options(-fno-sanitize=all -iquote${PROJECT_SOURCE_DIR}/src)
add_link_options(-fno-sanitize=all)

add_library(rehearsal-cuda SHARED rehearsal/cuda.c)
target_link_libraries(rehearsal-cuda PRIVATE sim-state)
set_target_properties(rehearsal-cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/cuda)
