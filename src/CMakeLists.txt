# Every command starts the main program, and `run` stands before every job. Linking the small
# libraries statically, where the system has them so, spares it their loading.
function(light_library name package)
    pkg_check_modules(${name} REQUIRED ${package})
    find_library(${name}_FILE NAMES lib${name}.a ${name} HINTS ${${name}_LIBRARY_DIRS})
    add_library(${name} INTERFACE)
    target_include_directories(${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIRS})
    target_link_libraries(${name} INTERFACE ${${name}_FILE})
endfunction()

light_library(jansson jansson)
light_library(inih inih)
pkg_check_modules(SMARTCOLS REQUIRED IMPORTED_TARGET smartcols)

# One archive of everything but main(): a program, or a test, takes the objects that it uses.
file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "main\\.c$")
add_library(herd STATIC ${sources})
target_include_directories(herd PUBLIC .)
target_compile_definitions(herd PUBLIC GPUHERD_VERSION="${PROJECT_VERSION}")
target_link_libraries(herd PUBLIC jansson inih PkgConfig::SMARTCOLS Threads::Threads ${CMAKE_DL_LIBS})
