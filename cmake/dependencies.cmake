# Each library comes from the system if it is there, and otherwise from its pinned release.
include(FetchContent)

function(kintile_dependency name repository tag)
  find_package(${name} CONFIG QUIET GLOBAL)
  if(NOT ${name}_FOUND)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git
                         GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(${name})
  endif()
endfunction()

kintile_dependency(fmt fmtlib/fmt 9.1.0)
kintile_dependency(nlohmann_json nlohmann/json v3.11.2)
kintile_dependency(tomlplusplus marzer/tomlplusplus v3.3.0)
kintile_dependency(CLI11 CLIUtils/CLI11 v2.1.2)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  FetchContent_Declare(xxhash GIT_REPOSITORY https://github.com/Cyan4973/xxHash.git
                       GIT_TAG v0.8.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(xxhash)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()

# What code that includes the private headers needs.
add_library(kintile_private INTERFACE)
target_include_directories(kintile_private INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(kintile_private SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_link_libraries(kintile_private INTERFACE fmt::fmt nlohmann_json::nlohmann_json
                                                OpenMP::OpenMP_CXX)

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/halide.cmake)
