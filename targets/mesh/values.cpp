#include "targets/mesh/values.h"

#include <cstring>

#include "support/memory.h"

namespace kintile::mesh {
namespace {

/// A NaN in every float type.
constexpr int kPoison = 0xff;

}  // namespace

Values::Values(const Plan& plan, const cpu::PlanKernels& kernels, std::vector<Array> tensors,
               std::vector<double> params)
    : plan_(plan),
      kernels_(kernels),
      tensors_(std::move(tensors)),
      params_(std::move(params)),
      arenas_(plan.machine.spec().tile_count()) {
  for (const StagePlan& stage : plan.stages)
    arena_bytes_ = std::max(arena_bytes_, stage.sram_bytes);
  copy_shards(Role::Input);
}

void Values::collect() { copy_shards(Role::Output); }

void Values::copy_shards(Role role) {
  for (const Placement& placement : plan_.placements.list) {
    const StoredTensor& tensor = plan_.pipeline.tensors[placement.tensor];
    if (tensor.role != role || placement.bytes == 0) continue;
    for (const TileShard& shard : placement.shards) {
      std::array sides{
          shard_view(placement, shard),
          cpu::View{cpu::address_of(tensors_[placement.tensor].raw_data()), tensor.strides}};
      if (role == Role::Output) std::swap(sides[0], sides[1]);
      cpu::copy_region(sides[0], sides[1], shard.box, element_bytes(tensor.type));
    }
  }
}

int64_t Values::arena(int tile) {
  if (!arenas_[tile]) {
    arenas_[tile] = allocate(arena_bytes_);
    std::memset(arenas_[tile].get(), kPoison, arena_bytes_);
  }
  return cpu::address_of(arenas_[tile].get());
}

cpu::View Values::shard_view(const Placement& placement, const TileShard& shard) {
  return cpu::view_from(arena(plan_.machine.spec().index_of(shard.tile)) + placement.offset,
                        placement.strides, shard.box,
                        element_bytes(plan_.pipeline.tensors[placement.tensor].type));
}

cpu::View Values::tensor_view(int tensor, int tile) {
  const Placement* placement = plan_.placements.find(tensor);
  if (!placement || placement->bytes == 0)
    return {cpu::address_of(tensors_[tensor].raw_data()), plan_.pipeline.tensors[tensor].strides};
  return shard_view(*placement, *placement->shard_of(plan_.machine.spec().coord_of(tile)));
}

void Values::begin_stage(size_t stage, const Trace& trace) {
  stage_ = &plan_.stages[stage];
  trace_ = &trace;
  runner_.emplace(plan_, stage, kernels_, params_);
}

void Values::poison(TaskRef ref) {
  for (const Use& use : trace_->tiles[ref.tile].uses_of(*ref.task)) {
    if (use.mode != Use::Mode::Overwrite) continue;
    std::memset(slot_data(ref.tile, use), kPoison,
                static_cast<size_t>(stage_->memory[use.buffer].slot_bytes));
  }
}

void Values::bind(TaskRef ref) {
  for (const Use& use : trace_->tiles[ref.tile].uses_of(*ref.task)) {
    if (const int in_place = stage_->layout.buffers[use.buffer].in_place; in_place != kNone) {
      const int tensor = window_of(stage_->program.code[in_place])->tensor;
      runner_->tensor_origin(tensor) = tensor_view(tensor, ref.tile).origin;
      continue;
    }
    runner_->buffer_origin(use.buffer) = arena(ref.tile) + use.origin;
  }
}

char* Values::slot_data(int tile, const Use& use) {
  return cpu::pointer_to(arena(tile) + stage_->memory[use.buffer].slot_offset(use.slot));
}

void Values::run(TaskRef ref) {
  bind(ref);
  const Task& task = *ref.task;
  if (task.kind == Task::Kind::Compute)
    return runner_->compute(task.position, trace_->box_of(task, stage_->program), task.fresh,
                            task.unmasked);
  if (task.kind == Task::Kind::Copy) return copy_on_tile(ref);
  if (task.piece != kNone) return merge_piece(ref);
  const std::span<const Use> uses = trace_->tiles[ref.tile].uses_of(task);
  merge(task.position, slot_data(ref.tile, uses[1]), slot_data(ref.tile, uses[0]));
}

bool Values::is_zero(TaskRef ref) {
  int64_t count = 0;
  std::memcpy(&count, slot_data(ref.tile, trace_->tiles[ref.tile].uses_of(*ref.task).back()),
              sizeof count);
  return count == 0;
}

/// The rest of the incoming slot is stale, so it takes the whole merge, and gives back the piece.
void Values::merge_piece(TaskRef ref) {
  const std::span<const Use> uses = trace_->tiles[ref.tile].uses_of(*ref.task);
  merge(ref.task->position, slot_data(ref.tile, uses[0]), slot_data(ref.tile, uses[1]));
  const BoxView box = trace_->box_of(*ref.task, stage_->program);
  const Buffer& buffer = stage_->program.buffers[uses[1].buffer];
  cpu::copy_region(cpu::view_of_slot(*stage_, uses[1], box, arena(ref.tile)),
                   cpu::view_of_slot(*stage_, uses[0], box, arena(ref.tile)),
                   trace_->piece_of(*ref.task, buffer), element_bytes(buffer.type));
}

/// Loads and gathers go by the tensor's strides, so the source passes through an array like it.
void Values::copy_on_tile(TaskRef ref) {
  const Program& program = stage_->program;
  const Instruction& instruction = program.code[ref.task->position];
  const Window& window = *window_of(instruction);
  const StoredTensor& tensor = plan_.pipeline.tensors[window.tensor];
  const int64_t bytes = element_bytes(tensor.type);
  std::shared_ptr<void>& memory = stand_ins_[window.tensor];
  Range reach{0, 1};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t last = (tensor.shape[axis] - 1) * tensor.strides[axis];
    (last < 0 ? reach.begin : reach.end) += last;
  }
  if (!memory) {
    memory = allocate(reach.size() * bytes);
    std::memset(memory.get(), kPoison, reach.size() * bytes);
  }
  const cpu::View stand_in{cpu::address_of(memory.get()) - reach.begin * bytes, tensor.strides};
  const auto fills_source = [&](const Instruction& at) {
    return at.as<Load>() && at.as<Load>()->buffer == window.source;
  };
  const auto load =
      static_cast<int>(std::ranges::find_if(program.code, fills_source) - program.code.begin());
  const BoxView box = trace_->box_of(*ref.task, program);
  const Use& source = trace_->tiles[ref.tile].uses_of(*ref.task).back();
  Box region;
  region_of(program.buffers[window.source], box, region);
  cpu::copy_region(cpu::view_of_window(*stage_, load, stand_in),
                   cpu::view_of_slot(*stage_, source, box, arena(ref.tile)), region, bytes);
  if (const auto* gather = instruction.as<Gather>()) {
    runner_->tensor_origin(window.tensor) = stand_in.origin;
    return runner_->gather(*gather, box);
  }
  region_of(program.buffers[window.buffer], box, region);
  cpu::copy_region(slot_view(ref), cpu::view_of_window(*stage_, ref.task->position, stand_in),
                   region, bytes);
}

void Values::merge(int position, void* accumulator, const void* incoming) const {
  const Reduce& reduce = *stage_->program.code[position].as<Reduce>();
  cpu::merge_slot(*stage_, reduce, accumulator, incoming);
}

const Use& Values::moved_by(TaskRef ref) const {
  return trace_->tiles[ref.tile].uses[ref.task->first_use];
}

cpu::View Values::slot_view(TaskRef ref) {
  const Use& use = moved_by(ref);
  if (const int in_place = stage_->layout.buffers[use.buffer].in_place; in_place != kNone)
    return window_view(in_place, ref.tile);
  return cpu::view_of_slot(*stage_, use, trace_->box_of(*ref.task, stage_->program),
                           arena(ref.tile));
}

cpu::View Values::window_view(int position, int home) {
  return cpu::view_of_window(*stage_, position,
                             tensor_view(window_of(stage_->program.code[position])->tensor, home));
}

void Values::move(const Transfer& transfer, std::span<const TaskRef> parties) {
  const auto* gather = stage_->program.code[transfer.position].as<Gather>();
  for (const TaskRef ref : parties) bind(ref);
  if (gather) {
    bind(parties[0]);
    runner_->tensor_origin(gather->tensor) = tensor_view(gather->tensor, kNone).origin;
    runner_->gather(*gather, trace_->box_of(*parties[0].task, stage_->program));
  }
  const BoxView region = trace_->region_of(transfer, stage_->program);
  const int64_t bytes = element_bytes(stage_->program.buffers[transfer.buffer].type);
  const std::span senders = parties.first(gather ? 1 : transfer.senders.size());
  if (transfer.adds) {
    for (const TaskRef sender : senders) {
      merge(transfer.position, slot_data(parties.back().tile, moved_by(parties.back())),
            slot_data(sender.tile, moved_by(sender)));
    }
    return;
  }
  cpu::View source =
      senders.empty() ? window_view(transfer.position, transfer.home) : slot_view(senders[0]);
  const auto deliver = [&](const cpu::View& target) {
    cpu::copy_region(target, source, region, bytes);
    source = target;
  };
  if (transfer.receivers.empty()) deliver(window_view(transfer.position, transfer.home));
  for (const TaskRef receiver : parties.subspan(senders.size())) deliver(slot_view(receiver));
}

}  // namespace kintile::mesh
