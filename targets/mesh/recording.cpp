#include "targets/mesh/recording.h"

namespace kintile::mesh {

Recorder::Recorder(Recording& recording, const Plan& plan, size_t stage, const Trace& trace)
    : recording_(recording),
      plan_(plan),
      stage_(stage),
      trace_(trace),
      origin_(recording.cycles + plan.machine.spec().launch_cycles),
      first_name_(static_cast<int>(recording.names.size())),
      started_(trace.transfers.size()) {
  const Program& program = plan.stages[stage].program;
  for (const Instruction& instruction : program.code) {
    const std::vector<int> written = writes_of(instruction);
    recording.names.push_back(written.empty() ? "" : program.buffers[written.back()].name);
  }
  recording.engine_cycles.resize(trace.tiles.size());
  const std::vector<TileWork>& tiles = plan.stages[stage].mapping.tiles;
  const size_t wanted = std::min(Recording::kMostTiles - recording.spans.size(), tiles.size());
  for (size_t at = 0; at < wanted; ++at)
    recording.spans[plan.machine.spec().index_of(tiles[at * tiles.size() / wanted].coords.tile)];
}

void Recorder::add_span(Span span) {
  const auto kept = recording_.spans.find(span.tile);
  if (kept == recording_.spans.end() || kept->second.size() >= Recording::kMostSpansEach) return;
  span.begin += origin_;
  span.end += origin_;
  kept->second.push_back(span);
}

void Recorder::add_work(int tile, Engine engine, const Task& task, double now) {
  recording_.engine_cycles[tile][static_cast<size_t>(engine)] += task.cycles;
  if (engine != Engine::Dma)
    add_span({tile, engine, now, now + task.cycles, first_name_ + task.position});
}

int Recorder::traffic_of(int number) {
  const StagePlan& stage = plan_.stages[stage_];
  const Transfer& transfer = trace_.transfers[number];
  const std::string_view kind = kind_of(stage, transfer);
  const auto [known, added] =
      traffic_.try_emplace({transfer.position, kind}, static_cast<int>(recording_.traffic.size()));
  if (added) {
    const Window* window = window_of(stage.program.code[transfer.position]);
    recording_.traffic.push_back(
        {stage_,
         window ? plan_.pipeline.tensors[window->tensor].name
                : stage.program.buffers[writes_of(stage.program.code[transfer.position])[0]].name,
         kind, cause_of(stage, transfer)});
  }
  return known->second;
}

void Recorder::finish_part(int tile, int transfer, double now) {
  if (!recording_.spans.contains(tile)) return;
  add_span({tile, Engine::Dma, started_[transfer], now, traffic_of(transfer),
            trace_.transfers[transfer].bytes});
}

void Recorder::finish_transfer(int transfer, double now) {
  const int at = traffic_of(transfer);
  Traffic& traffic = recording_.traffic[at];
  ++traffic.count;
  traffic.bytes += static_cast<double>(trace_.transfers[transfer].bytes);
  traffic.cycles += now - started_[transfer];
}

void Recorder::finish(const Links& links, double cycles) {
  links.for_each_between([&](Coord from, Coord to, int link) {
    recording_.link_cycles[{from, to}] += links[link].busy_cycles;
  });
  recording_.cycles += cycles;
}

}  // namespace kintile::mesh
