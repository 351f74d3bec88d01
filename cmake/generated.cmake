# Sources that are made from other files of the project.

# Sets `result` to a C++ list of each file's name and text. `part` is STEM or FILENAME.
function(embed_files result part pattern)
  file(GLOB paths CONFIGURE_DEPENDS ${pattern})
  set(all "")
  foreach(path IN LISTS paths)
    cmake_path(GET path ${part} name)
    file(READ ${path} text)
    string(APPEND all "{\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
endfunction()

embed_files(KINTILE_PRESETS STEM machine/presets/*.toml)
configure_file(machine/presets.cpp.in presets.cpp @ONLY)
embed_files(KINTILE_C_SUPPORT FILENAME targets/cpu/export/kintile_*.h)
configure_file(targets/cpu/export/support_files.cpp.in support_files.cpp @ONLY)
embed_files(KINTILE_TRITON_SUPPORT STEM targets/triton/support/*.py)
file(READ targets/triton/worker.py KINTILE_TRITON_WORKER)
configure_file(targets/triton/support_text.cpp.in triton_support_text.cpp @ONLY)
file(READ targets/ttlang/support.py KINTILE_TTLANG_SUPPORT)
# The first imports serve only mypy.
string(REGEX REPLACE "^(from [^\n]*\n)+\n" "" KINTILE_TTLANG_SUPPORT "${KINTILE_TTLANG_SUPPORT}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS targets/ttlang/support.py)
configure_file(targets/ttlang/support_text.cpp.in ttlang_support_text.cpp @ONLY)

function(hash_sources result)
  file(GLOB_RECURSE paths CONFIGURE_DEPENDS ${ARGN})
  set(all "")
  foreach(path IN LISTS paths)
    file(SHA256 ${path} hash)
    string(SHA256 all "${all}${hash}")
  endforeach()
  set(${result} ${all} PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
endfunction()

# A change to the code that fills a part of the cache must miss it, even within one version.
hash_sources(KINTILE_GENERATOR_HASH targets/cpu/codegen/* dsl/scalar.* machine/cpu.*)
hash_sources(KINTILE_SEARCH_HASH compiler/* cost/* search/* targets/* dsl/scalar.* machine/*.cpp machine/*.h)
configure_file(support/version.cpp.in version.cpp @ONLY)

set(generated_sources ${PROJECT_BINARY_DIR}/presets.cpp ${PROJECT_BINARY_DIR}/version.cpp
                      ${PROJECT_BINARY_DIR}/support_files.cpp
                      ${PROJECT_BINARY_DIR}/triton_support_text.cpp ${PROJECT_BINARY_DIR}/ttlang_support_text.cpp)
