# A sanitizer would change the time and memory that these jobs are known to use.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)

add_executable(workload workload.c)
target_link_libraries(workload PRIVATE Threads::Threads)
add_executable(hop hop.c)
# Beside the simulator, they are on the PATH of every test.
set_target_properties(workload hop PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
