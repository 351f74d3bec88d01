#include "compiler/trace/trace.h"

#include <unordered_map>

#include "compiler/analysis/combine.h"
#include "compiler/analysis/price.h"
#include "compiler/distribute/shards.h"
#include "compiler/memory/sharing.h"
#include "compiler/trace/cursor.h"
#include "machine/topology.h"
#include "support/interrupt.h"

namespace kintile {
namespace {

using Mode = Use::Mode;

constexpr int64_t kTasksBeforeCounting = 1'000'000;

uint64_t with_region(uint64_t key, BoxView region) {
  for (const Range range : region) key = hash_step(hash_step(key, range.begin), range.end);
  return key;
}

class TraceWriter {
 public:
  TraceWriter(const Plan& plan, const StagePlan& stage, bool keep_boxes, Skip skip)
      : plan_(plan),
        stage_(stage),
        program_(stage.program),
        view_(plan.view(stage)),
        machine_(plan.machine.spec()),
        keep_boxes_(keep_boxes),
        skip_(skip) {
    trace_.tiles.resize(machine_.tile_count());
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const auto* skip = program_.code[at].as<SkipUnless>();
      for (int later = at + 1; skip && later < end_of_scope(program_, at); ++later) {
        // A block that shifts must pass through every tile.
        const auto* load = program_.code[later].as<Load>();
        if (!load || !shifts(load->buffer)) count_before_[later] = skip->buffer;
      }
      if (skip) counts_.insert(skip->buffer);
    }
  }

  Trace write() {
    for (work_ = 0; work_ < std::ssize(stage_.mapping.tiles); ++work_)
      walk(stage_.mapping.tiles[work_]);
    derive_shifts();
    for (size_t at = 0; at < trace_.transfers.size(); ++at) order_stops(trace_.transfers[at], at);
    return std::move(trace_);
  }

 private:
  /// A tile's Receive of a load in a rotated loop.
  struct Held {
    int tile;
    int task;
    int transfer;
    uint64_t key_a_step_earlier;
  };

  struct Instance {
    int slot = -1;
    int64_t origin = 0;
    bool written = false;
    int test = kNone;  ///< Of a count.
  };

  /// A tile's place in its reduction group.
  struct Member {
    int group;
    int rank;
    int size;
  };

  bool shifts(int buffer) const {
    return may_shift(view_, buffer, stage_.memory[buffer].num_stages);
  }

  void walk(const TileWork& work) {
    tile_ = machine_.index_of(work.coords.tile);
    instances_.assign(program_.buffers.size(), {});
    Cursor cursor(stage_, work, skip_);
    while (const Instruction* instruction = cursor.next()) {
      const Window* window = window_of(*instruction);
      if (window && stage_.layout.buffers[window->buffer].in_place == cursor.position()) continue;
      if (window && window->source != kNone) {
        add_copy(*instruction, cursor);
        continue;
      }
      if (const auto* alloc = instruction->as<Alloc>()) allocate(alloc->buffer, cursor);
      if (const auto* load = instruction->as<Load>())
        add_load(*load, cursor, work.coords.position(Groups));
      if (const auto* store = instruction->as<Store>()) add_store(*store, cursor);
      if (instruction->as<Gather>()) add_gather(*instruction, cursor, work.coords.position(Groups));
      if (instruction->as<Compute>()) add_compute(*instruction, cursor);
      if (const auto* reduce = instruction->as<Reduce>()) add_reduce(*reduce, cursor);
    }
  }

  void allocate(int buffer, const Cursor& cursor) {
    const BufferMemory& memory = stage_.memory[buffer];
    Instance& instance = instances_[buffer];
    instance = {(instance.slot + 1) % std::max(memory.num_stages, 1), 0, false};
    if (const int owner = stage_.layout.buffers[buffer].replaces; owner != kNone) {
      instance = {instances_[owner].slot, instances_[owner].origin, true};
      return;
    }
    region_of(program_.buffers[buffer], cursor.box(), region_);
    instance.origin = origin_of(memory, stage_.layout.buffers[buffer].type, instance.slot, region_);
  }

  /// Counting takes no memory, whereas writing the tasks up to the limit would take gigabytes.
  bool has_too_many_computes() const {
    int64_t count = 0;
    for (const TileWork& work : stage_.mapping.tiles) {
      Cursor cursor(stage_, work, skip_);
      while (const Instruction* instruction = cursor.next()) {
        if (instruction->as<Compute>() && ++count > kMaxTasks) return true;
      }
      poll_interrupt();
    }
    return false;
  }

  Task& add_task(Task::Kind kind, const Cursor& cursor, double cycles) {
    if (++task_count_ % 4096 == 0) poll_interrupt();
    if (task_count_ == kTasksBeforeCounting ? has_too_many_computes() : task_count_ > kMaxTasks) {
      fail<FitError>("{} has more than the limit of {} steps; use larger blocks or smaller sizes",
                     plan_.problem.algorithm.name(), kMaxTasks);
    }
    TileTrace& tile = trace_.tiles[tile_];
    const int count = count_before_[cursor.position()];
    return tile.tasks.emplace_back(
        Task{.kind = kind,
             .position = cursor.position(),
             .skipped_by = count == kNone ? kNone : instances_[count].test,
             .first_use = static_cast<int>(tile.uses.size()),
             .cycles = cycles});
  }

  void add_use(Task& task, int buffer, Mode mode) {
    Instance& instance = instances_[buffer];
    if (mode != Mode::Read && !std::exchange(instance.written, true)) mode = Mode::Overwrite;
    trace_.tiles[tile_].uses.push_back(
        {buffer, static_cast<uint8_t>(instance.slot), mode, instance.origin});
    ++task.use_count;
  }

  int save(BoxView box) {
    trace_.ranges.insert(trace_.ranges.end(), box.begin(), box.end());
    return static_cast<int>(trace_.ranges.size() - box.size());
  }

  int add_transfer(const Cursor& cursor, int buffer, const Box& region, int home = kNone) {
    const auto bytes =
        static_cast<int64_t>(volume(region)) * element_bytes(program_.buffers[buffer].type);
    trace_.transfers.push_back({cursor.position(), buffer, save(region), home, bytes, {}, {}});
    return static_cast<int>(trace_.transfers.size()) - 1;
  }

  /// The transfer that other tiles made for the same moment and region, or a new one.
  int shared_transfer(uint64_t key, const Cursor& cursor, int buffer, const Box& region,
                      int home = kNone) {
    const auto [known, added] = by_key_.emplace(with_region(key, region), kNone);
    if (added) known->second = add_transfer(cursor, buffer, region, home);
    const Transfer& transfer = trace_.transfers[known->second];
    if (transfer.position != cursor.position() ||
        !std::ranges::equal(trace_.region_of(transfer, program_), region)) {
      fail<RunError>("two transfers of '{}' have one key", program_.buffers[buffer].name);
    }
    return known->second;
  }

  Task& join(int transfer, Task::Kind kind, const Cursor& cursor, int buffer, Mode mode) {
    Transfer& joined = trace_.transfers[transfer];
    (kind == Task::Kind::Send ? joined.senders : joined.receivers).push_back(tile_);
    Task& task = add_task(kind, cursor, machine_.network.issue_cycles);
    task.transfer = transfer;
    if (keep_boxes_) task.box = save(cursor.box());
    add_use(task, buffer, mode);
    return task;
  }

  template <typename Visit>
  void for_each_part(const Window& window, const Cursor& cursor, Visit visit) {
    const Buffer& buffer = program_.buffers[window.buffer];
    region_of(buffer, cursor.box(), region_);
    clip_region(buffer, plan_.pipeline.tensors[window.tensor].shape, region_);
    if (is_empty(region_)) return;
    const Placement* placement = plan_.placements.find(window.tensor);
    if (!placement) return visit(region_, kNone);
    split_by_shard(buffer, window, *placement, region_,
                   [&](const Box& part, Coord home) { visit(part, machine_.index_of(home)); });
  }

  /// Tiles of one group that need the same region at the same moment share one transfer.
  void add_load(const Load& load, const Cursor& cursor, int group) {
    for_each_part(load, cursor, [&](const Box& part, int home) {
      const int transfer =
          shared_transfer(hash_step(cursor.moment(), group), cursor, load.buffer, part, home);
      join(transfer, Task::Kind::Receive, cursor, load.buffer, Mode::Append);
      if (!shifts(load.buffer)) return;
      const auto task = static_cast<int>(trace_.tiles[tile_].tasks.size()) - 1;
      held_.push_back(
          {tile_, task, transfer, with_region(hash_step(cursor.moment(1), group), part)});
    });
  }

  void add_store(const Store& store, const Cursor& cursor) {
    for_each_part(store, cursor, [&](const Box& part, int home) {
      join(add_transfer(cursor, store.buffer, part, home), Task::Kind::Send, cursor, store.buffer,
           Mode::Read);
    });
  }

  /// Tiles that need the same region at the same moment also have the same indices.
  void add_gather(const Instruction& instruction, const Cursor& cursor, int group) {
    const int buffer = instruction.as<Gather>()->buffer;
    region_of(program_.buffers[buffer], cursor.box(), region_);
    Task& task = join(shared_transfer(hash_step(cursor.moment(), group), cursor, buffer, region_),
                      Task::Kind::Receive, cursor, buffer, Mode::Update);
    for (const int index : reads_of(instruction)) add_use(task, index, Mode::Read);
  }

  /// Its uses are the block that it fills, then what it reads, with the source last.
  void add_copy(const Instruction& instruction, const Cursor& cursor) {
    const int buffer = window_of(instruction)->buffer;
    region_of(program_.buffers[buffer], cursor.box(), region_);
    const double bytes =
        volume(region_) * static_cast<double>(element_bytes(program_.buffers[buffer].type));
    Task& task = add_task(Task::Kind::Copy, cursor, copy_cycles(machine_, bytes));
    if (keep_boxes_) task.box = save(cursor.box());
    add_use(task, buffer, Mode::Update);
    for (const int read : reads_of(instruction)) add_use(task, read, Mode::Read);
  }

  void add_compute(const Instruction& instruction, const Cursor& cursor) {
    const Compute& compute = *instruction.as<Compute>();
    Extents extents{};
    std::ranges::transform(cursor.box(), extents.begin(), &Range::size);
    const bool unmasked = cursor.is_unmasked(compute);
    Task& task = add_task(
        Task::Kind::Compute, cursor,
        compute_cycles(program_, compute, stage_.prices[compute], machine_, extents, unmasked));
    task.fresh = cursor.is_fresh(compute);
    if (counts_.contains(compute.out))
      task.test = instances_[compute.out].test = trace_.tiles[tile_].test_count++;
    task.unmasked = unmasked;
    if (keep_boxes_) task.box = save(cursor.box());
    for (const auto& [node, buffer] : compute.operands) {
      if (buffer != kNone && buffer != compute.out) add_use(task, buffer, Mode::Read);
    }
    for (const int buffer : {compute.out, compute.term_out(), compute.carry()}) {
      if (buffer != kNone) add_use(task, buffer, Mode::Update);
    }
  }

  Member member_over(VarSet vars) {
    std::vector<Member>& members = members_[vars];
    if (members.empty()) {
      members.resize(stage_.mapping.tiles.size());
      for (const std::vector<int>& group : reduction_groups(stage_.mapping, vars)) {
        for (int rank = 0; rank < std::ssize(group); ++rank)
          members[group[rank]] = {group[0], rank, static_cast<int>(group.size())};
      }
    }
    return members[work_];
  }

  /// A reduce-scatter leaves each tile with the total of one piece. The pieces then go round the
  /// ring again, or straight to the first tile.
  void add_ring(const Reduce& reduce, const Cursor& cursor, size_t axis) {
    const auto [group, rank, size] = member_over(reduce.vars);
    const Range whole = region_[axis];
    const auto message = [&, key = hash_step(cursor.moment(), group)](int step, int piece) {
      piece = (piece + 2 * size) % size;
      region_[axis] = {whole.begin + whole.size() * piece / size,
                       whole.begin + whole.size() * (piece + 1) / size};
      return shared_transfer(hash_step(key, step), cursor, reduce.buffer, region_);
    };
    const auto send = [&](int step, int piece) {
      join(message(step, piece), Task::Kind::Send, cursor, reduce.buffer, Mode::Read);
    };
    // A total lands beside the piece that is being sent, and so does not wait for that.
    const auto receive_total = [&](int step, int piece) {
      join(message(step, piece), Task::Kind::Receive, cursor, reduce.buffer, Mode::Append);
    };
    for (int step = 1; step < size; ++step) {
      send(step, rank - step);
      const int arriving = message(step, rank - step - 1);
      join(arriving, Task::Kind::Receive, cursor, reduce.incoming, Mode::Update);
      Task& merge = add_task(Task::Kind::Merge, cursor, merge_cycles(machine_, volume(region_)));
      merge.piece = trace_.transfers[arriving].region;
      if (keep_boxes_) merge.box = save(cursor.box());
      add_use(merge, reduce.incoming, Mode::Read);
      add_use(merge, reduce.buffer, Mode::Update);
    }
    for (int step = 0; reduce.to_all && step + 1 < size; ++step) {
      send(size + step, rank - step);
      receive_total(size + step, rank - step - 1);
    }
    if (reduce.to_all) return;
    if (rank > 0) return send(size, rank);
    for (int piece = 1; piece < size; ++piece) receive_total(size, piece);
  }

  /// One reducing transfer where the network has them, and otherwise a ring or a binomial tree.
  void add_reduce(const Reduce& reduce, const Cursor& cursor) {
    const auto [group, rank, size] = member_over(reduce.vars);
    if (size == 1) return;
    region_of(program_.buffers[reduce.buffer], cursor.box(), region_);
    const auto longest = std::ranges::max_element(region_, {}, &Range::size);
    const auto bytes = static_cast<double>(element_bytes(program_.buffers[reduce.buffer].type));
    if (!region_.empty() && stage_.mapping.fixed_blocks.empty() &&
        combines_in_pieces(machine_, reduce, volume(region_) * bytes,
                           static_cast<double>(longest->size()), size))
      return add_ring(reduce, cursor, longest - region_.begin());
    // A message is named by the rank that sends it, or by zero for the total that comes back.
    const auto message = [&, key = hash_step(cursor.moment(), group)](int from) {
      return shared_transfer(hash_step(key, from), cursor, reduce.buffer, region_);
    };
    const bool in_network = reduce.incoming == kNone;
    if (in_network && rank == 0) {
      const int total = message(1);
      trace_.transfers[total].adds = true;
      join(total, Task::Kind::Receive, cursor, reduce.buffer, Mode::Update);
    }
    for (int distance = 1; !in_network && rank % (2 * distance) == 0 && rank + distance < size;
         distance *= 2) {
      join(message(rank + distance), Task::Kind::Receive, cursor, reduce.incoming, Mode::Update);
      Task& merge = add_task(Task::Kind::Merge, cursor, merge_cycles(machine_, volume(region_)));
      add_use(merge, reduce.incoming, Mode::Read);
      add_use(merge, reduce.buffer, Mode::Update);
    }
    if (rank > 0)
      join(message(in_network ? 1 : rank), Task::Kind::Send, cursor, reduce.buffer, Mode::Read);
    if (!reduce.to_all) return;
    join(message(0), rank == 0 ? Task::Kind::Send : Task::Kind::Receive, cursor, reduce.buffer,
         rank == 0 ? Mode::Read : Mode::Update);
  }

  /// A region that another tile held a step earlier comes from the nearest such tile.
  void derive_shifts() {
    std::unordered_map<int, std::vector<const Held*>> holders;
    for (const Held& held : held_) holders[held.transfer].push_back(&held);
    std::vector<std::multimap<int, Task>> sends(trace_.tiles.size());  // By the task they follow.
    for (const Held& held : held_) {
      const auto earlier = by_key_.find(held.key_a_step_earlier);
      if (earlier == by_key_.end()) continue;
      const Held& source =
          **std::ranges::min_element(holders.at(earlier->second), {}, [&](const Held* other) {
            return tile_distance(machine_, machine_.coord_of(other->tile),
                                 machine_.coord_of(held.tile));
          });
      if (source.tile == held.tile || trace_.transfers[held.transfer].home == held.tile) continue;
      std::erase(trace_.transfers[held.transfer].receivers, held.tile);
      const Transfer& load = trace_.transfers[held.transfer];
      trace_.transfers.push_back(
          {load.position, load.buffer, load.region, kNone, load.bytes, {source.tile}, {held.tile}});

      TileTrace& sender = trace_.tiles[source.tile];
      Task send = sender.tasks[source.task];
      send.kind = Task::Kind::Send;
      send.transfer = trace_.tiles[held.tile].tasks[held.task].transfer =
          static_cast<int>(trace_.transfers.size()) - 1;
      Use use = sender.uses[std::exchange(send.first_use, static_cast<int>(sender.uses.size()))];
      use.mode = Mode::Read;
      sender.uses.push_back(use);
      sends[source.tile].emplace(last_part(sender, source.task), send);
    }
    for (size_t tile = 0; tile < sends.size(); ++tile)
      insert_after(trace_.tiles[tile].tasks, sends[tile]);
  }

  /// The last Receive of the block that `task` receives a part of.
  static int last_part(const TileTrace& tile, int task) {
    while (task + 1 < std::ssize(tile.tasks) &&
           tile.uses[tile.tasks[task + 1].first_use].mode == Mode::Append)
      ++task;
    return task;
  }

  static void insert_after(std::vector<Task>& tasks, const std::multimap<int, Task>& extra) {
    if (extra.empty()) return;
    std::vector<Task> merged;
    auto next = extra.begin();
    for (int at = 0; at < std::ssize(tasks); ++at) {
      merged.push_back(tasks[at]);
      for (; next != extra.end() && next->first == at; ++next) merged.push_back(next->second);
    }
    tasks = std::move(merged);
  }

  /// Packets start beside their source. From DRAM they enter at each receiver in turn, which
  /// spreads the load over the mesh's columns; but a relay is always the first tile.
  void order_stops(Transfer& transfer, size_t number) const {
    const auto before = [&](int a, int b) {
      return snake_order(machine_.coord_of(a), machine_.coord_of(b));
    };
    std::ranges::sort(transfer.senders, [&](int a, int b) { return before(b, a); });
    std::vector<int>& stops = transfer.receivers;
    if (stops.size() < 2) return;
    std::ranges::sort(stops, before);
    const int source = transfer.senders.empty() ? transfer.home : transfer.senders.back();
    if (source == kNone && machine_.dram.relayed) return;
    const auto turn = static_cast<std::ptrdiff_t>(hash_step(1, number) % stops.size());
    std::ranges::rotate(stops, source == kNone ? stops.begin() + turn
                                               : std::ranges::lower_bound(stops, source, before));
  }

  const Plan& plan_;
  const StagePlan& stage_;
  const Program& program_;
  LaidOutStage view_;
  const MachineSpec& machine_;
  bool keep_boxes_;
  Skip skip_;
  Trace trace_;
  int64_t task_count_ = 0;
  std::unordered_map<uint64_t, int> by_key_;
  std::vector<Held> held_;
  std::map<VarSet, std::vector<Member>> members_;
  /// The buffers that a SkipUnless tests, and by instruction the innermost that may skip it.
  std::set<int> counts_;
  std::vector<int> count_before_ = std::vector<int>(program_.code.size(), kNone);

  // Of the tile that is being walked.
  int work_ = 0;
  int tile_ = 0;
  std::vector<Instance> instances_;
  Box region_;
};

}  // namespace

Trace make_trace(const Plan& plan, const StagePlan& stage, bool keep_boxes, Skip skip) {
  return TraceWriter(plan, stage, keep_boxes, skip).write();
}

std::string_view kind_of(const StagePlan& stage, const Transfer& transfer) {
  const Instruction& instruction = stage.program.code[transfer.position];
  if (instruction.as<Reduce>()) return "combine";
  if (instruction.as<Store>()) return "store";
  if (instruction.as<Gather>()) return "gather";
  if (!transfer.senders.empty()) return "shift";
  return transfer.receivers.size() > 1 ? "multicast" : "load";
}

int cause_of(const StagePlan& stage, const Transfer& transfer) {
  const Program& program = stage.program;
  const Buffer& buffer = program.buffers[transfer.buffer];
  const std::string_view kind = kind_of(stage, transfer);
  const Loop* loop =
      buffer.scope == 0 ? nullptr : &stage.nest.loops[program.scopes[buffer.scope].loop];
  if (kind == "shift" && loop) return loop->rotated_by;
  const auto* reduce = program.code[transfer.position].as<Reduce>();
  if (!reduce && kind != "multicast" && loop && loop->directive != kNone) return loop->directive;
  int cause = kNone;
  for (const Split& split : stage.mapping.splits) {
    const bool cuts_it = (split.set & (reduce ? reduce->vars : buffer.vars)) != 0;
    if (cuts_it != (kind == "multicast")) cause = split.directive;
  }
  return cause;
}

}  // namespace kintile
