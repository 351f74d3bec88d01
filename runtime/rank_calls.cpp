#include "runtime/rank_calls.h"

#include "dsl/arrays.h"
#include "dsl/serialize.h"
#include "dsl/signature.h"
#include "runtime/out_arrays.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/stopwatch.h"
#include "targets/mpi/executor.h"

namespace kintile {
namespace {

/// Arrays with the whole shapes and no elements of their own. Plans are made for row-major ones, so
/// that ranks agree on a plan whatever their strides are.
std::vector<Array> outlines_of(const std::vector<Shard>& shards) {
  static int64_t nothing = 0;
  std::vector<Array> outlines;
  for (const Shard& shard : shards)
    outlines.emplace_back(&nothing, shard.local.dtype(),
                          shard.whole_shape.value_or(shard.local.shape()));
  return outlines;
}

std::vector<Array> locals_of(const std::vector<Shard>& shards) {
  std::vector<Array> locals;
  for (const Shard& shard : shards) locals.push_back(shard.local);
  return locals;
}

Box box_held(const Plan& plan, int tensor, bool is_whole, int rank) {
  const StoredTensor& stored = plan.pipeline.tensors[tensor];
  Box box;
  for (const int64_t size : stored.shape) box.push_back({0, size});
  if (is_whole) return box;
  const Placement* placement = plan.placements.find(tensor);
  if (!placement) {
    fail<ValueError>(
        "'{0}' is passed as a shard, but the schedule does not place it; add place({0}, ...)",
        stored.name);
  }
  if (const TileShard* shard = placement->shard_of(plan.machine.spec().coord_of(rank)))
    return shard->box;
  for (const auto& [dim, axis] : placement->directive.as<PlaceCall>()->axes)
    box[std::ranges::find(stored.dims, dim) - stored.dims.begin()] = {};
  return box;
}

void check_shard(const StoredTensor& tensor, const Box& box, const Array& local) {
  if (local.shape() == shape_of(box) || (local.size() == 0 && volume(box) == 0)) return;
  fail<ValueError>(
      "its shard of '{}' is [{}] of {}, so it must have shape {}, not {}", tensor.name,
      join_as(box, [](Range range) { return fmt::format("{}:{}", range.begin, range.end); }),
      shape_text(tensor.shape), shape_text(shape_of(box)), shape_text(local.shape()));
}

bool is_gathered(const Plan& plan, int tensor) {
  return std::ranges::any_of(plan.stages, [&](const StagePlan& stage) {
    return std::ranges::any_of(stage.program.code, [&](const Instruction& at) {
      return at.as<Gather>() && at.as<Gather>()->tensor == tensor;
    });
  });
}

std::string describe_call(const Plan& plan, const std::vector<bool>& is_whole) {
  const Algorithm& algorithm = plan.problem.algorithm;
  std::vector<std::string> parts;
  for (size_t at = 0; at < algorithm.inputs().size() + algorithm.outputs().size(); ++at) {
    const StoredTensor& tensor = plan.pipeline.tensors[at];
    const bool is_shard = tensor.role == Role::Output && !is_whole[at];
    parts.push_back(fmt::format("{} {}{}{}", tensor.name, to_string(tensor.type),
                                shape_text(tensor.shape), is_shard ? " as a shard" : ""));
  }
  const std::string calls = join_as(
      plan.schedule.data().directives, [](const Directive& at) { return to_string(at.call); }, " ");
  return fmt::format("{}({}) on {}; formula {:.8}, machine {:.8}; {}", algorithm.name(),
                     join(parts), to_string(plan.machine), fingerprint(to_json(algorithm).dump()),
                     machine_fingerprint(plan.machine.spec()), calls);
}

}  // namespace

struct RankCalls::Prepared {
  std::shared_ptr<const Executable> executable;
  const Known* known = nullptr;
  std::vector<double> params;
  std::vector<Shard> tensors;  ///< The pipeline's.
  std::vector<cpu::View> views;
  std::shared_ptr<void> arena;
};

RankCalls::Prepared RankCalls::prepare(const std::vector<Shard>& inputs, const Params& params,
                                       const std::vector<Shard>& out, bool as_shards, int rank,
                                       int threads) {
  constexpr size_t kMostKnown = 16;
  Prepared call{find_(outlines_of(inputs)), nullptr, param_values(algorithm_, params), inputs};
  const Plan& plan = call.executable->plan();
  if (!out.empty()) check_out(plan.problem, outlines_of(out));
  const bool is_indirect = overlaps_inputs(algorithm_.name(), locals_of(inputs), locals_of(out));

  std::vector<bool> is_whole;
  for (int at = 0; at < std::ssize(plan.pipeline.tensors); ++at) {
    const StoredTensor& tensor = plan.pipeline.tensors[at];
    const Shard* given = tensor.role == Role::Input                    ? &inputs[at]
                         : tensor.role == Role::Output && !out.empty() ? &out[at - inputs.size()]
                                                                       : nullptr;
    const bool whole =
        given ? !given->whole_shape
              : !plan.placements.find(at) || (tensor.role == Role::Output && !as_shards);
    const Box box = box_held(plan, at, whole, rank);
    is_whole.push_back(whole);
    if (given) check_shard(tensor, box, given->local);
    if (tensor.role != Role::Input) {
      call.tensors.emplace_back(given && !is_indirect ? given->local
                                                      : Array::empty(tensor.type, shape_of(box)));
      if (!whole) call.tensors.back().whole_shape = tensor.shape;
    }
    Array& local = call.tensors[at].local;
    if (is_gathered(plan, at) && local.strides() != tensor.strides)
      local = local.astype(tensor.type);
    call.views.push_back(cpu::view_from(cpu::address_of(local.raw_data()),
                                        local.size() == 0 ? tensor.strides : local.strides(), box,
                                        element_bytes(tensor.type)));
  }

  if (known_.size() > kMostKnown) known_.clear();
  const std::tuple key(call.executable, is_whole, threads);
  auto known = known_.find(key);
  if (known == known_.end()) {
    Known made{{}, describe_call(plan, is_whole)};
    for (const StagePlan& stage : plan.stages)
      made.programs.push_back(mpi::compile_for_rank(plan, stage, is_whole, rank, threads));
    known = known_.emplace(key, std::move(made)).first;
  }
  call.known = &known->second;
  call.arena =
      allocate(std::ranges::max_element(plan.stages, {}, &StagePlan::sram_bytes)->sram_bytes);
  return call;
}

RankCalls::Result RankCalls::call(const std::vector<Shard>& inputs, const Params& params,
                                  const std::vector<Shard>& out, bool as_shards) {
  mpi::Job& job = mpi::Job::get();
  const std::unique_lock turn = job.take_turn();
  Prepared call;
  std::exception_ptr failure;
  try {
    const int ranks = job.messenger().size();
    if (const int tiles = machine_.spec().tile_count(); tiles != ranks)
      fail<ValueError>("{} has {} tiles, but the job has {} ranks; start it with mpiexec -n {}",
                       to_string(machine_), tiles, ranks, tiles);
    call = prepare(inputs, params, out, as_shards, job.messenger().rank(), job.threads());
  } catch (...) {
    failure = std::current_exception();
  }
  const std::string values =
      join_as(call.params, [](double value) { return fmt::format("{}", value); });
  job.agree(failure ? "" : call.known->description + (values.empty() ? "" : "; params " + values),
            failure);
  const Stopwatch watch;
  job.agree("",
            mpi::run_on_rank(job, dynamic_cast<const mesh::EmulatedExecutable&>(*call.executable),
                             call.known->programs, call.views, call.params,
                             cpu::address_of(call.arena.get())));

  const auto first = call.tensors.begin() + std::ssize(inputs);
  Result result{
      {first, first + std::ssize(algorithm_.outputs())}, call.executable, watch.seconds()};
  for (size_t at = 0; at < out.size(); ++at) {
    if (result.outputs[at].local.raw_data() != out[at].local.raw_data())
      copy_elements(result.outputs[at].local, out[at].local);
    result.outputs[at] = out[at];
  }
  return result;
}

}  // namespace kintile
