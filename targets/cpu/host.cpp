#include "targets/cpu/host.h"

#include <cstring>

#include "compiler/trace/cursor.h"
#include "support/interrupt.h"
#include "support/memory.h"
#include "support/parallel.h"
#include "targets/cpu/layout.h"
#include "targets/cpu/pieces.h"
#include "targets/cpu/replay.h"
#include "targets/cpu/runner.h"

namespace kintile::cpu {
namespace {

/// Stays with its thread between calls, and so stays in that core's cache.
std::shared_ptr<void> thread_scratch(int64_t bytes) {
  constexpr int64_t kMostKeptBytes = int64_t{16} << 20;
  thread_local std::shared_ptr<void> scratch;
  thread_local int64_t capacity = 0;
  // It is taken if a signal handler calls a kernel from inside another.
  if (bytes > kMostKeptBytes || scratch.use_count() > 1) return allocate(bytes);
  if (bytes > capacity || !scratch) {
    scratch = allocate(bytes);
    capacity = bytes;
  }
  return scratch;
}

struct StageContext {
  const Plan& plan;
  size_t stage;
  const PlanKernels& kernels;
  const std::vector<bool>& is_steady;  ///< By scope.
  std::span<const int64_t> tensors;
  std::span<const double> params;
};

class HostTile {
 public:
  HostTile(const StageContext& context, const TileWork& work, std::shared_ptr<void> memory)
      : plan_(context.plan),
        stage_(plan_.stages[context.stage]),
        calls_(context.kernels.of_stage(context.stage).calls),
        memory_(std::move(memory)),
        cursor_(stage_, work),
        runner_(plan_, context.stage, context.kernels, context.params),
        replayer_(context.is_steady, [this] { return pause(); }) {
    runner_.replayer = &replayer_;
    cursor_.after_step = [this](int scope, int64_t step, int64_t end_step) {
      return replayer_.after_step(scope, step, end_step);
    };
    for (int at = 0; at < std::ssize(context.tensors); ++at)
      runner_.tensor_origin(at) = context.tensors[at];
  }

  /// Runs to the next Reduce, or to the end.
  void resume(const ParallelLoop& loop) {
    loop_ = &loop;
    for (unsigned steps = 1; (at_ = cursor_.next()) != nullptr && !at_->as<Reduce>(); ++steps) {
      if (steps % 32 == 0 && !pause()) return;
      execute(*at_);
    }
  }

  const Reduce* waiting_at() const { return at_ ? at_->as<Reduce>() : nullptr; }
  uint64_t moment() const { return cursor_.moment(); }
  char* data_of(int buffer) const {
    return static_cast<char*>(memory_.get()) + stage_.memory[buffer].offset;
  }

 private:
  /// False if another tile has failed.
  bool pause() const {
    poll_interrupt();
    return !loop_->has_failed();
  }

  void execute(const Instruction& instruction) {
    const int position = cursor_.position();
    if (const auto* compute = instruction.as<Compute>()) {
      const std::optional<CompiledCall>& plain = calls_[position].plain;
      const bool looks_ahead = plain && plain->call.next_block &&
                               cursor_.guess_next(plain->call.next_block->scope, region_);
      runner_.compute(position, cursor_.box(), cursor_.is_fresh(*compute),
                      cursor_.is_unmasked(*compute), looks_ahead ? BoxView(region_) : BoxView());
    } else if (const auto* alloc = instruction.as<Alloc>()) {
      if (stage_.memory[alloc->buffer].num_stages == 0) return;
      region_of(stage_.program.buffers[alloc->buffer], cursor_.box(), region_);
      runner_.buffer_origin(alloc->buffer) =
          address_of(memory_.get()) + origin_of(stage_.memory[alloc->buffer],
                                                stage_.layout.buffers[alloc->buffer].type, 0,
                                                region_);
    } else if (const auto* gather = instruction.as<Gather>()) {
      moves_boxes(stage_.program, stage_.layout, *gather)
          ? runner_.gather_boxes(position, cursor_.box())
          : runner_.gather(*gather, cursor_.box());
    } else if (const auto* skip = instruction.as<SkipUnless>()) {
      const int64_t count = runner_.count_of(*skip, cursor_.box());
      if (count <= 0) return cursor_.skip_block();
      if (skip->ends != kNone) cursor_.cut_short(skip->ends, count);
    } else if (calls_[position].plain) {
      const Window& window = *window_of(instruction);
      const Buffer& buffer = stage_.program.buffers[window.buffer];
      region_of(buffer, cursor_.box(), region_);
      clip_region(buffer, plan_.pipeline.tensors[window.tensor].shape, region_);
      if (!is_empty(region_)) runner_.copy(position, region_);
    }
  }

  const Plan& plan_;
  const StagePlan& stage_;
  const std::vector<StageKernels::Pair>& calls_;
  std::shared_ptr<void> memory_;
  Cursor cursor_;
  BlockRunner runner_;
  Replayer replayer_;
  Box region_;
  const ParallelLoop* loop_ = nullptr;
  const Instruction* at_ = nullptr;
};

void reduce_group(const StagePlan& stage, const std::vector<int>& group,
                  const std::vector<std::unique_ptr<HostTile>>& tiles) {
  const Reduce& reduce = *tiles[group[0]]->waiting_at();
  const auto bytes = static_cast<int64_t>(stage.memory[reduce.buffer].slot_bytes);
  char* accumulator = tiles[group[0]]->data_of(reduce.buffer);
  const std::span others = std::span(group).subspan(1);
  for (const int other : others)
    merge_slot(stage, reduce, accumulator, tiles[other]->data_of(reduce.buffer));
  for (const int other : others.first(reduce.to_all ? others.size() : 0))
    std::memcpy(tiles[other]->data_of(reduce.buffer), accumulator, bytes);
}

/// In rounds: every tile runs until it must reduce, then each reduction group that has all arrived
/// does so.
void run_in_rounds(const StageContext& context,
                   const std::map<VarSet, std::vector<std::vector<int>>>& groups) {
  const StagePlan& stage = context.plan.stages[context.stage];
  std::vector<std::unique_ptr<HostTile>> tiles;
  std::vector<int> ready;
  for (int work = 0; work < std::ssize(stage.mapping.tiles); ++work) {
    tiles.push_back(
        std::make_unique<HostTile>(context, stage.mapping.tiles[work], allocate(stage.sram_bytes)));
    ready.push_back(work);
  }
  for (ParallelLoop loop; !ready.empty();) {
    loop.for_each(std::ssize(ready), [&](int64_t at) { tiles[ready[at]]->resume(loop); });
    poll_interrupt();
    std::vector<const std::vector<int>*> arrived;
    ready.clear();
    for (const auto& [vars, of_vars] : groups) {
      for (const std::vector<int>& group : of_vars) {
        const HostTile& first = *tiles[group[0]];
        const auto is_there = [&](int tile) {
          return tiles[tile]->waiting_at() && tiles[tile]->moment() == first.moment();
        };
        if (!std::ranges::all_of(group, is_there) || first.waiting_at()->vars != vars) continue;
        arrived.push_back(&group);
        ready.insert(ready.end(), group.begin(), group.end());
      }
    }
    std::ranges::sort(ready);
    loop.for_each(std::ssize(arrived),
                  [&](int64_t at) { reduce_group(stage, *arrived[at], tiles); });
  }
  for (size_t work = 0; work < tiles.size(); ++work) {
    if (!tiles[work]->waiting_at()) continue;
    fail<RunError>("deadlock: tile {} waits to combine '{}'",
                   to_string(stage.mapping.tiles[work].coords.tile),
                   stage.program.buffers[tiles[work]->waiting_at()->buffer].name);
  }
}

/// Each thread runs its own tile's pieces, and then what is left of its neighbours'.
void run_pieces(const StageContext& context, const std::vector<std::vector<TileWork>>& pieces) {
  struct alignas(kLineBytes) Counter {
    std::atomic<size_t> next = 0;
  };
  const int64_t sram_bytes = context.plan.stages[context.stage].sram_bytes;
  const auto is_cut = [](const std::vector<TileWork>& own) { return own.size() > 1; };
  std::vector<Counter> counters(std::ranges::any_of(pieces, is_cut) ? pieces.size() : 0);
  ParallelLoop loop;
  const auto run = [&](const TileWork& piece) {
    HostTile(context, piece, thread_scratch(sram_bytes)).resume(loop);
  };
  loop.for_each(std::ssize(pieces), [&](size_t own) {
    if (counters.empty()) return run(pieces[own].front());
    for (size_t step = 0; step < pieces.size(); ++step) {
      const size_t tile = (own + step) % pieces.size();
      for (size_t at = 0; !loop.has_failed() && (at = counters[tile].next++) < pieces[tile].size();)
        run(pieces[tile][at]);
    }
  });
}

class HostExecutable final : public Executable {
 public:
  explicit HostExecutable(Plan made) : Executable(std::move(made)), kernels_(plan()) {
    for (const StagePlan& stage : plan().stages) {
      Prepared& prepared = stages_.emplace_back(Prepared{find_steady_loops(stage), {}, {}});
      for (const Instruction& instruction : stage.program.code) {
        const auto* reduce = instruction.as<Reduce>();
        if (reduce && !prepared.groups.contains(reduce->vars))
          prepared.groups[reduce->vars] = reduction_groups(stage.mapping, reduce->vars);
      }
      if (prepared.groups.empty()) prepared.pieces = cut_into_pieces(plan().view(stage));
    }
  }

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           const std::vector<double>& params) const override {
    const std::vector<Array> temporaries = new_temporaries();
    std::vector<int64_t> addresses;
    addresses.reserve(plan().pipeline.tensors.size());
    for (const std::vector<Array>* arrays : {&inputs, &outputs, &temporaries}) {
      for (const Array& array : *arrays) addresses.push_back(address_of(array.raw_data()));
    }
    for (size_t at = 0; at < stages_.size(); ++at) {
      const StageContext context{plan(), at, kernels_, stages_[at].is_steady, addresses, params};
      stages_[at].groups.empty() ? run_pieces(context, stages_[at].pieces)
                                 : run_in_rounds(context, stages_[at].groups);
    }
  }

 private:
  struct Prepared {
    std::vector<bool> is_steady;
    std::map<VarSet, std::vector<std::vector<int>>> groups;
    std::vector<std::vector<TileWork>> pieces;
  };

  PlanKernels kernels_;
  std::vector<Prepared> stages_;
};

}  // namespace

std::unique_ptr<Executable> build_for_host(Plan plan) {
  return std::make_unique<HostExecutable>(std::move(plan));
}

}  // namespace kintile::cpu
