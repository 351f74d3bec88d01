# Sources that are made from other files of the project.

file(GLOB preset_files CONFIGURE_DEPENDS machine/presets/*.toml)
set(KINTILE_PRESETS "")
foreach(path IN LISTS preset_files)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND KINTILE_PRESETS "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
configure_file(machine/presets.cpp.in presets.cpp @ONLY)

# A change to the code generator must miss the kernel cache, even within one version.
file(GLOB generator_files CONFIGURE_DEPENDS codegen/* compiler/kernel_spec.*)
set(KINTILE_GENERATOR_HASH "")
foreach(path IN LISTS generator_files)
  file(SHA256 ${path} hash)
  string(SHA256 KINTILE_GENERATOR_HASH "${KINTILE_GENERATOR_HASH}${hash}")
endforeach()
configure_file(codegen/version.cpp.in version.cpp @ONLY)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preset_files} ${generator_files})
set(generated_sources ${PROJECT_BINARY_DIR}/presets.cpp ${PROJECT_BINARY_DIR}/version.cpp)
