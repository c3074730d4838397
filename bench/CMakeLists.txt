# Each C file here is one small program: a floor to compare with, or a clock.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(bench-${name} ${source})
    set_target_properties(bench-${name} PROPERTIES OUTPUT_NAME ${name})
    target_link_libraries(bench-${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
