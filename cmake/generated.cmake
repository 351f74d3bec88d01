# Sources that are made from other files of the project.

file(GLOB preset_files CONFIGURE_DEPENDS machine/presets/*.toml)
set(KINTILE_PRESETS "")
foreach(path IN LISTS preset_files)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND KINTILE_PRESETS "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
configure_file(machine/presets.cpp.in presets.cpp @ONLY)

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

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preset_files})
set(generated_sources ${PROJECT_BINARY_DIR}/presets.cpp ${PROJECT_BINARY_DIR}/version.cpp)
