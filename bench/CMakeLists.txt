find_package(benchmark REQUIRED)
add_executable(kintile_bench benchmarks.cpp)
target_link_libraries(kintile_bench PRIVATE kintile::kintile benchmark::benchmark_main)
