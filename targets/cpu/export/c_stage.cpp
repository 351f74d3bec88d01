#include "targets/cpu/export/c_stage.h"

#include "compiler/distribute/partition.h"
#include "compiler/pipeline.h"
#include "targets/cpu/export/c_blocks.h"

namespace kintile::cpu {
namespace {

class StagePrinter {
 public:
  StagePrinter(const Plan& plan, size_t stage, CScope& scope)
      : plan_(plan),
        index_(stage),
        stage_(plan.stages[stage]),
        source_(plan.pipeline.stages[stage]),
        vars_(stage_.program.graph.vars),
        scope_(scope),
        code_(scope.code),
        pipeline_(plan.pipeline) {}

  void print(Listings& listings) {
    const std::vector<IndexExpr> tensors = name_tensors();
    const int item_loops = take_work_items();
    ShapedStage shaped({pipeline_, source_, plan_.placements, plan_.machine.spec(), plan_.traits(),
                        stage_.nest, stage_.program, stage_.prices, stage_.mapping, stage_.layout},
                       {});
    std::vector<Slot> slots = lay_out_buffers(shaped);
    BlockPrinter blocks(scope_, shaped, listings, std::move(slots), tensors);
    print_statements(closed_form(stage_, tile_, scope_.symbols, true), blocks);
    for (int loop = 0; loop < item_loops; ++loop) code_.close();
    code_.line("return KT_OK;");
  }

 private:
  /// Gives each tensor's strides a name, and returns its address.
  std::vector<IndexExpr> name_tensors() {
    std::vector<IndexExpr> addresses;
    for (size_t at = 0; at < pipeline_.tensors.size(); ++at) {
      StoredTensor& tensor = pipeline_.tensors[at];
      addresses.push_back(
          scope_.define(tensor.name + "_at", "(intptr_t)" + scope_.tensors[at].name));
      for (size_t axis = 0; axis < tensor.steps.size(); ++axis) {
        tensor.steps[axis] = scope_.let(fmt::format("{}_{}_stride", tensor.name, tensor.dims[axis]),
                                        tensor.steps[axis]);
      }
    }
    return addresses;
  }

  IndexExpr part_of(size_t split) {
    return scope_.define(vars_[stage_.mapping.splits[split].vars[0]].name + "_part",
                         fmt::format("kt_part(tile, {})", split));
  }

  /// Fills in `tile_`. Returns the number of loops that it leaves open.
  int take_work_items() {
    const std::vector<Split>& splits = stage_.mapping.splits;
    for (const Var& var : vars_)
      tile_.item.push_back({0, scope_.let(var.name + "_size", var.extent)});
    tile_.is_first_part.resize(vars_.size(), 1);
    for (const Loop& loop : stage_.nest.loops) tile_.steps.push_back(steps_of(loop));
    int loops = 0;
    for (size_t at = 0; at < splits.size(); ++at) {
      const bool is_reduced = (splits[at].set & source_.reduced) != 0;
      is_reduced ? take_reduced_part(at) : open_items(at);
      loops += is_reduced ? 0 : 1;
    }
    for (const int var : Members{stage_.nest.distributed & ~source_.reduced})
      tile_.is_first_part[var] = is_equal(tile_.item[var].begin, 0);
    return loops;
  }

  Steps<IndexExpr> steps_of(const Loop& loop) {
    Steps<IndexExpr> steps{loop.size, stage_.mapping.shard_count(loop)};
    const std::vector<Split>& splits = stage_.mapping.splits;
    for (size_t at = 0; at < splits.size(); ++at) {
      if (std::ranges::count(loop.rotation, splits[at].axis) > 0) steps.first_shard += part_of(at);
      if (loop.block_cyclic && splits[at].set == bit(loop.var))
        steps.cyclic_parts =
            scope_.define(vars_[loop.var].name + "_parts", fmt::format("tile->parts[{}]", at));
    }
    return steps;
  }

  void take_reduced_part(size_t split) {
    const int var = stage_.mapping.splits[split].vars[0];
    const std::string& name = vars_[var].name;
    RangeExpr& range = tile_.item[var];
    const IndexExpr part = part_of(split);
    tile_.is_first_part[var] = both(tile_.is_first_part[var], is_equal(part, 0));
    if (const Loop* loop = stage_.nest.first_loop(var); loop && loop->block_cyclic) {
      range.begin = scope_.let(name + "_from", least(range.begin + part * loop->size, range.end));
      return;
    }
    const std::string cut = scope_.names.local(name + "_range");
    code_.define(
        "kt_dim", cut,
        fmt::format("kt_reduced_part(tile, {}, {}, {}, {})", split, scope_.text(range.begin),
                    scope_.text(range.end), plan_.traits().partition_grain));
    range = {scope_.define(name + "_from", cut + ".from"),
             scope_.define(name + "_to", cut + ".to")};
  }

  /// How a mask spreads the work along a dim, at the sizes that chose the schedule.
  std::string work_table(int var) {
    constexpr int64_t kBuckets = 32;
    const Dag& graph = stage_.program.graph;
    const WorkProfile profile(graph, mask_of(stage_.program), bit(var));
    const int64_t size = vars_[var].size;
    if (profile.is_even(var) || size < kBuckets) return "NULL";
    std::vector<std::string> sums;
    for (int64_t edge = 0; edge <= kBuckets; ++edge) {
      sums.push_back(fmt::format(
          "{:.5f}f", profile.before(var, edge * size / kBuckets) / profile.before(var, size)));
    }
    std::string name = scope_.names.local(vars_[var].name + "_work");
    code_.line(fmt::format("static const float {}[] = {{{}}};", name, join(sums)));
    return name;
  }

  void open_items(size_t at) {
    const Split& split = stage_.mapping.splits[at];
    const std::vector<int64_t> blocks = cyclic_blocks(stage_.nest, split);
    std::vector<std::string> fields;
    for (size_t level = 0; level < split.vars.size(); ++level) {
      const int var = split.vars[level];
      fields.push_back(
          fmt::format("{{{}, {}, {}, {}, {}, 0, 0}}", scope_.text(tile_.item[var].begin),
                      scope_.text(tile_.item[var].end), split.cyclic ? blocks[level] : 1,
                      split.cyclic ? "NULL" : work_table(var), scope_.text(vars_[var].extent)));
    }
    const std::string dims = scope_.names.local("dims");
    const std::string items = scope_.names.local("items");
    code_.line(fmt::format("kt_dim {}[] = {{{}}};", dims, join(fields)));
    const std::string arguments = fmt::format("tile, {}, {}, {}", at, fields.size(), dims);
    code_.line(split.cyclic ? fmt::format("kt_items {} = kt_cyclic({});", items, arguments)
                            : fmt::format("kt_items {} = kt_contiguous({}, {});", items, arguments,
                                          plan_.traits().partition_grain));
    code_.open(fmt::format("while (kt_next_item(&{}))", items));
    for (size_t level = 0; level < split.vars.size(); ++level) {
      const std::string& name = vars_[split.vars[level]].name;
      tile_.item[split.vars[level]] = {
          scope_.define(name + "_from", fmt::format("{}[{}].from", dims, level)),
          scope_.define(name + "_to", fmt::format("{}[{}].to", dims, level))};
    }
  }

  /// Each work item lays its buffers out for its own largest blocks.
  std::vector<Slot> lay_out_buffers(ShapedStage& shaped) {
    const std::vector<Buffer>& buffers = stage_.program.buffers;
    const int64_t alignment = plan_.traits().alignment_bytes;
    std::vector<Slot> slots(buffers.size());
    std::vector<std::string> bytes{"0"};
    for (int at = 0; at < std::ssize(buffers); ++at) {
      const Buffer& buffer = buffers[at];
      const BufferLayout& layout = stage_.layout.buffers[at];
      BufferShape<IndexExpr>& shape = shaped.shapes.emplace_back();
      if (layout.in_place != kNone) continue;
      if (layout.replaces != kNone) {
        shape = shaped.shapes[layout.replaces];
        continue;
      }
      shape = shape_of(shaped, at, block_extents(buffer), [&](const IndexExpr& stride, int axis) {
        const VarSet vars = axis == kNone ? 0 : buffer.axes[axis].form.vars();
        const std::string along = vars == 0 ? "panel" : vars_[*Members{vars}].name;
        return let_once(fmt::format("{}_{}_pitch", buffer.name, along), stride);
      });
      slots[at].bytes =
          let_once(buffer.name + "_bytes",
                   ceil_div(shape.elements * element_bytes(layout.type), alignment) * alignment);
      bytes.push_back(scope_.text(slots[at].bytes));
    }
    if (bytes.size() > 1) bytes.erase(bytes.begin());
    const IndexExpr all = scope_.define("scratch_bytes", join(bytes, " + "));
    code_.line(fmt::format("if (!kt_reserve(tile, {})) return KT_NO_MEMORY;", scope_.text(all)));
    std::string next = "tile->scratch";
    for (size_t at = 0; at < buffers.size(); ++at) {
      const BufferLayout& layout = stage_.layout.buffers[at];
      if (layout.replaces != kNone) slots[at] = slots[layout.replaces];
      if (layout.replaces != kNone || layout.in_place != kNone) continue;
      slots[at].address = scope_.define(buffers[at].name + "_block", next);
      next = scope_.text(slots[at].address) + " + " + scope_.text(slots[at].bytes);
    }
    return slots;
  }

  /// Many buffers are alike, and share the names of the first.
  IndexExpr let_once(const std::string& name, const IndexExpr& value) {
    const auto [known, is_new] = layout_values_.try_emplace(scope_.text(value));
    if (is_new) known->second = scope_.let(name, value);
    return known->second;
  }

  std::vector<IndexExpr> block_extents(const Buffer& buffer) {
    std::vector<IndexExpr> extents = extents_in(stage_, tile_, buffer.scope);
    for (const int var : Members{buffer.vars})
      extents[var] = let_once(vars_[var].name + "_most", extents[var]);
    return extents;
  }

  void print_statements(const Statements& statements, BlockPrinter& blocks) {
    const Overloaded print{
        [&](const Let& let) {
          code_.define("int64_t", scope_.text(let.symbol), scope_.text(let.value));
        },
        [&](const SkipIf& skip) {
          code_.line("if (" + scope_.text(skip.condition) + ") continue;");
        },
        [&](const Do& step) {
          const std::string statement = statement_text(plan_, index_, step.position);
          if (!statement.empty() && !stage_.program.code[step.position].as<Alloc>())
            code_.comment(statement);
          blocks.print(step, loops_);
        },
        [&](const For& loop) {
          scope_.open_loop(loop.step, loop.steps);
          loops_.push_back(&loop);
          print_statements(loop.body, blocks);
          loops_.pop_back();
          code_.close();
        }};
    for (const Statement& statement : statements) std::visit(print, statement.what);
  }

  const Plan& plan_;
  size_t index_;
  const StagePlan& stage_;
  const Stage& source_;
  const std::vector<Var>& vars_;
  CScope& scope_;
  CWriter& code_;
  Pipeline pipeline_;  ///< With names for its tensors' strides.
  TileExpr tile_;
  std::map<std::string, IndexExpr> layout_values_;
  std::vector<const For*> loops_;
};

}  // namespace

std::string print_stage(const Plan& plan, size_t stage, CScope scope, Listings& listings) {
  scope.code.open("");
  StagePrinter(plan, stage, scope).print(listings);
  scope.code.close();
  return scope.code.text();
}

}  // namespace kintile::cpu
