add_executable(notify notify.c)
target_link_libraries(notify PRIVATE herd)
set_target_properties(notify PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
