#include <kintile/graph.h>

#include <random>

#include "dsl/arrays.h"
#include "graph/mesh/sharding.h"
#include "graph/passes/passes.h"
#include "tests/support.h"

namespace kintile::graph {
namespace {

/// y = x @ w, and then y * y, for any number of rows.
Graph squared_product() {
  const Dim i("i"), j("j"), k("k"), rows("rows");
  const Input a("a", {i, k}), b("b", {k, j}), c("c", {i, j});
  const Func product("product"), square("square");
  product(i, j) = sum(k, a(i, k) * b(k, j));
  square(i, j) = c(i, j) * c(i, j);
  const auto matrix = [](int buffer, const Expr& height, int width) {
    return ViewOf<Expr>{buffer, 0, {height, width}, {width, 1}};
  };
  GraphData data;
  data.name = "model";
  data.symbols = {rows};
  data.usual_sizes = {{"rows", 5}};
  data.buffers = {{"x", Origin::Input, DType::F32, {rows.size(), 2}},
                  {"w", Origin::Weight, DType::F32, {2, 3}, true},
                  {"y", Origin::Computed, DType::F32, {rows.size(), 3}},
                  {"z", Origin::Computed, DType::F32, {rows.size(), 3}}};
  const ViewOf<Expr> y = matrix(2, rows.size(), 3);
  data.results = {matrix(3, rows.size(), 3)};
  data.steps = {
      {Algorithm("product", {a, b}, {product}), {matrix(0, rows.size(), 2), matrix(1, 2, 3)}, {y}},
      {Algorithm("square", {c}, {square}), {y}, data.results}};
  return make_graph(data);
}

TEST(Graph, RunsFromAFileWithoutPython) {
  const std::string path = scratch_folder() + "/graph.json";
  squared_product().save(path);
  const Graph graph = Graph::load(path);
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 6> w{1, 0, 1, 0, 1, -1};
  for (const Machine& machine : {Machine("host"), Machine("dojo", Mesh{2, 2})}) {
    const Array z =
        compile(graph, machine, {{"w", Array(w.data(), {2, 3})}})({Array(x.data(), {2, 2})})[0];
    EXPECT_THAT(std::vector(z.data<float>(), z.data<float>() + 6),
                testing::ElementsAre(1, 4, 1, 9, 16, 1));
    EXPECT_THAT(lower(graph, machine), HasSubstr("1 steps"));
  }
  EXPECT_THAT([&] { compile(graph); },
              ThrowsMessage<ValueError>(HasSubstr("needs the weight 'w'")));
}

TEST(Graph, NamesACallThatNeedsItsFramework) {
  const Graph graph = Graph::load(KINTILE_TESTS_DIR "/samples/graph-v1.json");
  std::array<float, 12> zeros{};
  const GraphKernel kernel = compile(graph, Machine("host"), {{"w", Array(zeros.data(), {4, 3})}});
  EXPECT_THAT(
      [&] { kernel({Array(zeros.data(), {3, 4})}); },
      ThrowsMessage<RunError>(HasSubstr("aten.sort.default, which only its framework can run")));
}

TEST(Graph, BuffersShareMemoryOnlyIfTheyAreNeverLiveTogether) {
  std::mt19937 draw(0);
  SizedGraph graph;
  for (int at = 0; at < 60; ++at) {
    graph.buffers.push_back(
        {"t", Origin::Computed, DType::F32, {static_cast<int64_t>(draw() % 999 + 1)}});
    Step& step = graph.steps.emplace_back(Step{Bitcast{}, {}, {whole_view(at, {1})}});
    if (at > 0)
      step.inputs = {whole_view(at - 1 - static_cast<int>(draw() % std::min(at, 5)), {1})};
  }
  const Arena arena = reuse_buffers(graph);
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
  for (int a = 0; a < 60; ++a) {
    EXPECT_LE(arena.offsets[a] + bytes_of(graph.buffers[a]), arena.bytes);
    for (int b = a + 1; b <= lifetimes[a].last; ++b) {
      EXPECT_TRUE(arena.offsets[a] + bytes_of(graph.buffers[a]) <= arena.offsets[b] ||
                  arena.offsets[b] + bytes_of(graph.buffers[b]) <= arena.offsets[a]);
    }
  }
  EXPECT_LT(arena.bytes, 30'000);
}

/// Between kernels, the emulator trusts that the writer's shards and the reader's are one memory.
TEST(Sharding, PutsEachElementOnOneTileUnderEveryView) {
  const Grid grid = make_grid(*backend_for(Machine("dojo", Mesh{3, 2})), {});
  const SizedBuffer buffer{"t", Origin::Computed, DType::F32, {7, 24}};
  const std::vector<View> views{whole_view(0, {7, 24}),        {0, 0, {6, 7, 4}, {4, 24, 1}},
                                {0, 8, {7, 2, 4}, {24, 4, 1}}, {0, 50, {3, 6, 2}, {48, 4, 1}},
                                {0, 72, {24, 5}, {1, 0}},      {0, 3, {7}, {24}}};
  size_t tried = 0;
  for (const View& other : views) {
    for (const Sharding& sharding : shardings_for(buffer, {views[0], other}, grid)) {
      std::map<int64_t, Coord> homes;
      for (const View& view : {views[0], other}) {
        const std::vector<TileShard> shards = shards_of(view, sharding, grid)->shards;
        Shape index(view.shape.size());
        do {
          const auto holds_it = [&](const TileShard& shard) {
            return std::ranges::equal(shard.box, index, [](Range range, int64_t at) {
              return range.begin <= at && at < range.end;
            });
          };
          ASSERT_EQ(std::ranges::count_if(shards, holds_it), 1);
          const Coord tile = std::ranges::find_if(shards, holds_it)->tile;
          EXPECT_EQ(homes.emplace(view.offset + offset_of(index, view.strides), tile).first->second,
                    tile);
        } while (advance(index, view.shape));
      }
      ++tried;
    }
  }
  EXPECT_GT(tried, 2 * views.size());
}

}  // namespace
}  // namespace kintile::graph
