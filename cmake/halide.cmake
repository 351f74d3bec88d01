# Halide comes from Halide_ROOT if that is set, else from its makers' wheel in this Python, and else
# from its pinned release. Their own CMake files need a newer CMake than Debian's.
set(halide_version 21.0.0)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; print(m.distribution('halide').locate_file('halide'))"
  OUTPUT_VARIABLE halide_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

if(Halide_ROOT)
  set(halide_root ${Halide_ROOT})
elseif(EXISTS "${halide_wheel}-${halide_version}.dist-info")
  set(halide_root ${halide_wheel})
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(archive Halide-${halide_version}-arm-64-linux-b629c80de18f1534ec71fddd8b567aa7027a0876.tar.gz)
  FetchContent_Declare(halide DOWNLOAD_EXTRACT_TIMESTAMP ON
    URL https://github.com/halide/Halide/releases/download/v${halide_version}/${archive}
    URL_HASH SHA256=6fa8be9a556ddf3e899a0db59af84d69d0bebbf91ead90c03f90f731ab314d95)
  FetchContent_MakeAvailable(halide)
  set(halide_root ${halide_SOURCE_DIR})
else()
  # No wheel is made for Python 3.14 and later, but the library in an older one uses no Python.
  set(halide_root ${PROJECT_BINARY_DIR}/halide-${halide_version}/halide)
  if(NOT EXISTS ${halide_root})
    execute_process(
      COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --no-compile --only-binary :all:
              --python-version 3.13 --target halide-${halide_version} halide==${halide_version}
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endif()

file(GLOB halide_library ${halide_root}/lib*/libHalide.so)
if(EXISTS ${halide_root}/include/Halide.h)
  file(STRINGS ${halide_root}/include/Halide.h found_version REGEX "^#define HALIDE_VERSION_")
  string(REGEX MATCHALL "[0-9]+" found_version "${found_version}")
  list(JOIN found_version . found_version)
endif()
if(NOT halide_library OR NOT found_version STREQUAL halide_version)
  message(FATAL_ERROR "${halide_root} does not hold Halide ${halide_version}, with include/Halide.h "
                      "and lib/libHalide.so. Set Halide_ROOT to a folder that does.")
endif()
list(GET halide_library 0 halide_library)
add_library(kintile_halide SHARED IMPORTED)
set_target_properties(kintile_halide PROPERTIES IMPORTED_LOCATION ${halide_library}
                                                INTERFACE_INCLUDE_DIRECTORIES ${halide_root}/include)

# Unless Halide's wheel will be there, an install carries a copy of the library.
function(install_halide library_folder licence_folder)
  if(halide_root STREQUAL halide_wheel)
    return()
  endif()
  # A wheel can hold no links, so the one copy takes the name that the loader asks for.
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${halide_library} OUTPUT_VARIABLE headers
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" soname_line "${headers}")
  file(REAL_PATH ${halide_library} library)
  install(PROGRAMS ${library} DESTINATION ${library_folder} RENAME ${CMAKE_MATCH_1})
  install(FILES ${halide_root}/share/doc/Halide/LICENSE.txt DESTINATION ${licence_folder}
          RENAME Halide-LICENSE.txt OPTIONAL)
endfunction()
