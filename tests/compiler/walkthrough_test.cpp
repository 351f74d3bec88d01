// Prints one kernel after each pass, and holds docs/architecture.md to those listings.
// scripts/update-walkthrough writes them into the page.
#include "compiler/loops/closed_form.h"
#include "compiler/lower/lower.h"
#include "compiler/program_printer.h"
#include "compiler/trace/trace.h"
#include "runtime/planner.h"
#include "support/files.h"
#include "tests/support.h"

namespace kintile {
namespace {

/// By the name that marks a block of the page.
using Listings = std::map<std::string, std::string>;

Plan example_plan() {
  const Dim i("i"), j("j"), d("d");
  const Input q("q", {i, d}), k("k", {j, d}), bias("bias", {d});
  const Func a("a"), dot("dot"), s("s"), m("m"), l("l"), y("y");
  a(i, d) = q(i, d) + bias(d);
  dot(i, j) = sum(d, a(i, d) * k(j, d));
  s(i, j) = select(j <= i, dot(i, j), -inf);
  m(i) = max(j, s(i, j));
  l(i) = sum(j, exp(s(i, j) - m(i)));
  y(i) = m(i) + log(l(i));
  const Algorithm lse("lse", {q, bias, k}, {y});
  const Machine mesh("dojo", {2, 2});
  // The layout depends on the CPU that block kernels are compiled for, so that is named.
  return make_plan(describe_problem(lse, mesh, {{"i", 128}, {"j", 128}, {"d", 16}}, DType::BF16),
                   *backend_for(mesh, "x86-64"),
                   Schedule(lse).distribute(i, Rows).distribute(j, Cols).tile(j, 32));
}

/// The lines of `after` that `before` lacks.
std::string changes(const std::string& before, const std::string& after) {
  std::string text;
  std::istringstream lines(after);
  for (std::string line; std::getline(lines, line);) {
    if (("\n" + before).find("\n" + line + "\n") == std::string::npos) text += line + "\n";
  }
  return text.empty() ? "(no change)\n" : text;
}

/// Aligns the columns of rows that are equally long.
std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t at = 0; at < row.size(); ++at) widths[at] = std::max(widths[at], row[at].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t at = 0; at < row.size(); ++at) text += fmt::format("{:{}}  ", row[at], widths[at]);
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

class Walkthrough {
 public:
  Listings listings() const {
    Listings all = lowering();
    all["algorithm"] = to_string(algorithm_);
    all["schedule"] = to_string(plan_.schedule) + "\n";
    all["nest"] = nest();
    all["mapping"] = mapping();
    all["layout"] = layout();
    all["memory"] = memory();
    all["plan"] = to_string(plan_);
    all["loops"] = loops();
    all["transfers"] = transfers();
    all["tasks"] = tasks(2);
    return all;
  }

 private:
  /// The first Dag and the first Program are shown whole, and later ones by what changed.
  Listings lowering() const {
    const Pipeline& pipeline = plan_.pipeline;
    const Stage& source = pipeline.stages[0];
    std::string before =
        DagPrinter(algorithm_, pipeline, source.graph).print(source, source.roots());
    Listings all{{"fuse", before}};
    const auto observe = [&](std::string_view pass, const Program& program,
                             std::span<const NodeId> roots) {
      const std::string after =
          program.code.empty()
              ? DagPrinter(algorithm_, pipeline, program.graph).print(source, roots)
              : ProgramPrinter(algorithm_, pipeline, stage_.nest, program).code();
      all[std::string(pass)] = pass == "emit" ? after : changes(before, after);
      before = after;
    };
    lower_stage(pipeline, source, stage_.nest, *plan_.target, plan_.problem.float_type, false,
                observe)
        .or_raise();
    // The passes that were watched must be those that made the Plan.
    EXPECT_EQ(before, printer().code());
    // These two write what a Program's text leaves out.
    all.at("prices") = prices();
    all.at("buffering") = buffering();
    return all;
  }

  std::string nest() const {
    std::string text;
    for (const Spread& spread : stage_.nest.spreads) {
      text += fmt::format("spread {} over {}\n",
                          join_as(spread.vars, [&](int var) { return name_of(var); }),
                          to_string(spread.axis));
    }
    for (const Loop& loop : stage_.nest.loops)
      text += fmt::format("loop over {} in blocks of {}\n", name_of(loop.var), loop.size);
    return text;
  }

  std::string prices() const {
    std::vector<std::vector<std::string>> rows{{"Compute", "engine", "ops a term", "ops a result"}};
    for (const int position : computes_in_loop()) {
      const Compute& compute = *program_.code[position].as<Compute>();
      const Price& price = stage_.prices[compute];
      rows.push_back(
          {printer().block(compute.out), price.engine == Engine::Matrix ? "matrix" : "vector",
           compute.is_contraction() ? fmt::format("({} FLOP a cycle)", price.rate.flops_per_cycle)
                                    : fmt::format("{}", price.term_ops),
           fmt::format("{}", price.result_ops)});
    }
    return table(rows);
  }

  std::string buffering() const {
    std::map<int, std::vector<std::string>> by_depth;
    for (const Buffer& buffer : program_.buffers)
      by_depth[buffer.num_stages].push_back(buffer.name);
    std::string text;
    for (const auto& [depth, names] : by_depth)
      text += fmt::format("num_stages = {}: {}\n", depth, join(names));
    return text;
  }

  std::string mapping() const {
    std::vector<std::vector<std::string>> rows{{"tile", "Rows", "Cols", "work items"}};
    for (const TileWork& work : stage_.mapping.tiles) {
      rows.push_back(
          {tile_text(work.coords.tile), std::to_string(work.coords.position(Rows)),
           std::to_string(work.coords.position(Cols)),
           join_as(work.items, [&](const WorkItem& item) { return box_text(item.box); }, "; ")});
    }
    const auto group_text = [&](const std::vector<int>& group) {
      return join_as(
          group, [&](int at) { return tile_text(stage_.mapping.tiles[at].coords.tile); }, " ");
    };
    const VarSet reduced = plan_.pipeline.stages[0].reduced & stage_.nest.distributed;
    return table(rows) +
           fmt::format("reduction groups: {}\n",
                       join_as(reduction_groups(stage_.mapping, reduced), group_text, " and "));
  }

  std::string layout() const {
    std::vector<std::vector<std::string>> rows{{"buffer", "type", "contiguous along"}};
    for (int at = 0; at < std::ssize(program_.buffers); ++at) {
      const BufferLayout& layout = stage_.layout.buffers[at];
      const std::vector<BufferAxis>& axes = program_.buffers[at].axes;
      if (axes.size() < 2) continue;
      rows.push_back({printer().block(at), std::string(to_string(layout.type)),
                      name_of(axes[layout.lane_axis].form.terms[0].var)});
    }
    std::string text = table(rows);
    for (const int position : computes_in_loop()) {
      const Compute& compute = *program_.code[position].as<Compute>();
      const RegisterTiling& tiling = stage_.layout.tilings[position];
      if (!compute.is_contraction()) continue;
      text += fmt::format("register tiling of {}: {} rows of {} by {} vectors of {}\n",
                          printer().block(compute.out), tiling.rows, name_of(tiling.m),
                          tiling.vectors, name_of(tiling.lane_var()));
    }
    return text;
  }

  std::string memory() const {
    std::vector<std::vector<std::string>> rows{{"buffer", "offset", "bytes", "strides"}};
    for (int at = 0; at < std::ssize(program_.buffers); ++at) {
      const BufferMemory& memory = stage_.memory[at];
      const size_t rank = program_.buffers[at].axes.size();
      if (rank < 2) continue;
      rows.push_back({printer().block(at), std::to_string(memory.offset),
                      fmt::format("{} x {}", memory.num_stages, memory.slot_bytes),
                      shape_text({memory.strides.begin(), memory.strides.begin() + rank})});
    }
    return table(rows) +
           fmt::format("all {} buffers: {} bytes\n", program_.buffers.size(), stage_.sram_bytes);
  }

  /// With only the instructions that move a block or that the mask touches.
  std::string loops() const {
    Symbols symbols(algorithm_);
    const TileExpr tile = any_tile(stage_, symbols);
    return to_string(closed_form(stage_, tile, symbols, false), [&](int position) {
      const Instruction& instruction = program_.code[position];
      const auto* compute = instruction.as<Compute>();
      const bool is_shown = window_of(instruction) || (compute && compute->unmasked);
      return is_shown ? statement_text(plan_, 0, position) : "";
    });
  }

  std::string transfers() const {
    const auto tiles_text = [&](const std::vector<int>& tiles) {
      const auto text_of = [&](int tile) { return tile_text(plan_.machine.spec().coord_of(tile)); };
      return tiles.empty() ? "DRAM" : join_as(tiles, text_of, " ");
    };
    std::vector<std::vector<std::string>> rows{{"#", "kind", "block", "from", "to"}};
    for (const Transfer& transfer : trace_.transfers) {
      rows.push_back({std::to_string(rows.size() - 1), std::string(kind_of(stage_, transfer)),
                      fmt::format("{}[{}]", program_.buffers[transfer.buffer].name,
                                  join_as(trace_.region_of(transfer, program_), range_text)),
                      tiles_text(transfer.senders), tiles_text(transfer.receivers)});
    }
    return table(rows);
  }

  /// With a line for each task that moves data, and for each run of Computes between those.
  std::string tasks(int tile) const {
    std::string text = "tile " + tile_text(plan_.machine.spec().coord_of(tile));
    bool after_compute = false;
    for (const Task& task : trace_.tiles[tile].tasks) {
      const Instruction& instruction = program_.code[task.position];
      if (const auto* compute = instruction.as<Compute>()) {
        text += (after_compute ? ", " : "\n  compute ") + program_.buffers[compute->out].name +
                (task.unmasked ? " (unmasked)" : "");
      } else if (task.kind == Task::Kind::Merge) {
        text += "\n  merge into " + program_.buffers[instruction.as<Reduce>()->buffer].name;
      } else {
        text += fmt::format("\n  {} #{}", task.kind == Task::Kind::Send ? "send" : "receive",
                            task.transfer);
      }
      after_compute = instruction.as<Compute>() != nullptr;
    }
    return text + "\n";
  }

  std::vector<int> computes_in_loop() const {
    std::vector<int> positions;
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      if (program_.code[at].as<Compute>() && program_.code[at].scope != 0) positions.push_back(at);
    }
    return positions;
  }

  ProgramPrinter printer() const { return {algorithm_, plan_.pipeline, stage_.nest, program_}; }
  const std::string& name_of(int var) const { return program_.graph.vars[var].name; }
  static std::string tile_text(Coord tile) { return fmt::format("({},{})", tile.row, tile.col); }
  static std::string range_text(Range range) {
    return fmt::format("{}:{}", range.begin, range.end);
  }
  std::string box_text(BoxView box) const {
    std::vector<std::string> parts;
    for (int var = 0; var < std::ssize(box); ++var)
      parts.push_back(name_of(var) + " = " + range_text(box[var]));
    return join(parts);
  }

  const Plan plan_ = example_plan();
  const Algorithm& algorithm_ = plan_.problem.algorithm;
  const StagePlan& stage_ = plan_.stages[0];
  const Program& program_ = stage_.program;
  const Trace trace_ = make_trace(plan_, stage_, true);
};

TEST(Walkthrough, ShowsWhatEachPassMakes) {
  const std::string path = KINTILE_TESTS_DIR "/../docs/architecture.md";
  const std::string page = read_text_file(path);
  const Listings listings = Walkthrough().listings();
  const std::string opening = "```text listing=";
  std::string fresh;
  size_t copied = 0;
  for (size_t at = page.find(opening); at != std::string::npos; at = page.find(opening, copied)) {
    const size_t body = page.find('\n', at) + 1;
    const std::string name = page.substr(at + opening.size(), body - 1 - at - opening.size());
    ASSERT_TRUE(listings.contains(name)) << "nothing prints the page's listing '" << name << "'";
    fresh += page.substr(copied, body - copied) + listings.at(name);
    copied = page.find("```", body);
    ASSERT_NE(copied, std::string::npos) << "the listing '" << name << "' is not closed";
  }
  fresh += page.substr(copied);
  for (const auto& [name, text] : listings) {
    EXPECT_NE(page.find(opening + name + "\n"), std::string::npos)
        << "the page needs a block that opens with " << opening << name;
  }
  if (std::getenv("KINTILE_UPDATE_WALKTHROUGH")) {
    write_file(path, fresh);
  } else {
    EXPECT_TRUE(page == fresh) << "run scripts/update-walkthrough, and reread the text around:\n"
                               << changes(page, fresh);
  }
}

}  // namespace
}  // namespace kintile
