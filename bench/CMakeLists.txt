find_package(benchmark REQUIRED)
add_executable(kintile_bench benchmarks.cpp)
target_link_libraries(kintile_bench PRIVATE kintile::kintile benchmark::benchmark_main)

add_library(kintile_limits MODULE limits.cpp)
target_compile_options(kintile_limits PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(kintile_limits PRIVATE OpenMP::OpenMP_CXX)
add_dependencies(kintile_bench kintile_limits)

if(SKBUILD)
  add_subdirectory(fit)
endif()
