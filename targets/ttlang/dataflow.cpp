#include "targets/ttlang/dataflow.h"

#include <ranges>

#include "compiler/memory/sharing.h"
#include "targets/ttlang/formulas.h"
#include "targets/ttlang/frames.h"
#include "targets/ttlang/holds.h"

namespace kintile::ttlang {
namespace {

using Does = Step::Kind;
using Is = Formula::Kind;

/// The buffers that a store needs. Tables stand for formulas of indices, and masks on data skip
/// nothing here, so neither's buffers count.
std::vector<bool> needed_buffers(const Program& program) {
  std::vector<bool> needed(program.buffers.size());
  for (bool grew = true; std::exchange(grew, false);) {
    const auto need = [&](int buffer) {
      grew |= !needed[buffer];
      needed[buffer] = true;
    };
    for (const Instruction& instruction : program.code | std::views::reverse) {
      if (const auto* store = instruction.as<Store>()) need(store->buffer);
      const auto* compute = instruction.as<Compute>();
      if (!compute ||
          !(needed[compute->out] || (compute->term_out() != kNone && needed[compute->term_out()])))
        continue;
      need(compute->out);
      for (const auto& [node, buffer] : compute->operands) {
        if (buffer != kNone && (program.graph[node].has_data || buffer == compute->out))
          need(buffer);
      }
    }
  }
  return needed;
}

/// The Compute that overwrites the buffer in its first block, or null.
const Compute* first_block_of(const Program& program, int buffer) {
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (compute && compute->out == buffer && compute->start() == Compute::Start::FirstBlock)
      return compute;
  }
  return nullptr;
}

class Builder {
 public:
  Builder(const MappedStage& stage, const Shapes& shapes)
      : stage_(stage),
        program_(stage.program),
        graph_(program_.graph),
        shapes_(shapes),
        frames_(stage, shapes.tile_vars) {}

  OrRefusal<Dataflow> run() {
    write_into(flow_.steps, [&] { add_scope(0, static_cast<int>(program_.code.size())); });
    if (writer_.refusal) return *writer_.refusal;
    add_holds(flow_, program_);
    return std::move(flow_);
  }

 private:
  template <typename Write>
  void write_into(std::vector<Step>& steps, Write write) {
    std::vector<Step>* outer = std::exchange(writer_.steps, &steps);
    write();
    writer_.steps = outer;
  }

  template <typename Write>
  void add_body(Does kind, int position, Write write) {
    Step step{kind, position};
    write_into(step.body, write);
    writer_.steps->push_back(std::move(step));
  }

  void add_scope(int begin, int end) {
    std::vector<Step> forwards;
    for (int at = begin; at < end; ++at) {
      if (const auto* loop = program_.code[at].as<LoopBegin>()) {
        add_body(Does::Loop, at, [&] { add_scope(at + 1, loop->end); });
        at = loop->end;
      } else if ((owners_[at] & shapes_.split) == 0) {
        add_instruction(at, forwards);
      } else {
        add_body(Does::IfOwner, at, [&] {
          for (const VarSet owners = owners_[at];
               at < end && (owners_[at] == owners || is_plain_alloc(at)); ++at)
            add_instruction(at, forwards);
          --at;
        });
      }
    }
    // A send waits for the neighbour's next step, so nothing of this one may come after it.
    std::ranges::move(forwards, std::back_inserter(*writer_.steps));
  }

  bool is_plain_alloc(int at) const {
    const auto* alloc = program_.code[at].as<Alloc>();
    return alloc && !first_block_of(program_, alloc->buffer);
  }

  void add_instruction(int at, std::vector<Step>& forwards) {
    const Instruction& instruction = program_.code[at];
    const std::vector<int> written = writes_of(instruction);
    if (const auto* alloc = instruction.as<Alloc>()) add_clear(alloc->buffer);
    if (const auto* store = instruction.as<Store>()) add_store(*store, at);
    if (written.empty() || !needed_[written[0]]) return;
    if (const auto* load = instruction.as<Load>()) add_load(*load, at, forwards);
    if (const auto* compute = instruction.as<Compute>()) add_compute(*compute, at);
    if (const auto* reduce = instruction.as<Reduce>();
        reduce && (reduce->vars & shapes_.split) != 0)
      add_combine(*reduce, at);
  }

  int value_of(int buffer) {
    int& value = values_[buffer];
    if (value == kNone)
      value = flow_.add({program_.buffers[buffer].name, frames_.of_buffer(buffer)});
    return value;
  }

  DeviceArray array_of(const Window& window, Frame frame, int at) {
    const StoredTensor& tensor = stage_.pipeline.tensors[window.tensor];
    if (tensor.type != DType::F32 && tensor.type != DType::BF16 && tensor.type != DType::Bool)
      writer_.refusal = cannot("hold '{}' as {}; the chip has f32, bf16 and bool", tensor.name,
                               to_string(tensor.type));
    return {DeviceArray::Kind::Tensor,
            tensor.name,
            frame,
            program_.buffers[window.buffer].vars & ~shapes_.tile_vars,
            tensor.type != DType::F32,
            at};
  }

  void add_load(const Load& load, int at, std::vector<Step>& forwards) {
    const int arrived =
        writer_.fetch(array_of(load, frames_.of_buffer(load.buffer), at), load.buffer);
    const Value block = flow_.values[arrived];
    if (shapes_.shifted.contains(at)) {
      const int leaving =
          flow_.add({block.name + "_out", block.frame, Value::Role::ToWriter, block.is_bf16});
      add_body(Does::IfForwards, at, [&] { writer_.assign(leaving, flow_.read(arrived)); });
      forwards.push_back(
          {.kind = Does::IfForwards, .position = at, .body = {{Does::Forward, at, leaving}}});
    }
    if (!block.is_bf16) {
      values_[load.buffer] = arrived;
      return;
    }
    flow_.values[arrived].name += "_in";
    writer_.assign(value_of(load.buffer),
                   {Is::Cast, block.frame, "float32", {flow_.read(arrived)}});
  }

  void add_store(const Store& store, int at) {
    const DeviceArray array = array_of(store, frames_.of_window(store), at);
    const int leaving = flow_.add({.name = array.name + "_out",
                                   .frame = array.frame,
                                   .role = Value::Role::ToWriter,
                                   .is_bf16 = array.is_bf16,
                                   .depth_of = store.buffer});
    const Formula block = writer_.spread(value_of(store.buffer), array.frame);
    writer_.assign(leaving,
                   array.is_bf16 ? Formula{Is::Cast, array.frame, "bfloat16", {block}} : block);
    writer_.steps->push_back({Does::Put, at, leaving, static_cast<int>(flow_.arrays.size())});
    flow_.arrays.push_back(array);
  }

  /// No core knows which of its blocks is the first, so such an accumulator starts from the
  /// identity.
  void add_clear(int buffer) {
    const Compute* compute = first_block_of(program_, buffer);
    if (!compute || !needed_[buffer]) return;
    const double identity = identity_of(compute->op(), DType::F32).real;
    writer_.assign(value_of(buffer), FormulaWriter::constant(identity, frames_.of_buffer(buffer)));
  }

  /// The matrix unit takes f32, and a store rounds for itself.
  NodeId without_needless_rounding(NodeId id, int buffer,
                                   const std::map<NodeId, int>& operands) const {
    const auto needs_it = [&](const Instruction& at) {
      const auto* reader = at.as<Compute>();
      return reader && !reader->is_contraction() && std::ranges::count(reads_of(at), buffer) > 0;
    };
    const bool rounds = graph_.is_map(id, Op::Cast) && !operands.contains(id) &&
                        graph_[id].type == DType::BF16 &&
                        is_float(graph_[graph_[id].operands[0]].type);
    return rounds && buffer != kNone && std::ranges::none_of(program_.code, needs_it)
               ? graph_[id].operands[0]
               : id;
  }

  /// The Compute's formula, in `buffer` unless that is kNone. Only blocks that a mask touches read
  /// its table.
  Formula formula_of(const Compute& compute, int at, NodeId root, Frame frame, int buffer,
                     const std::map<NodeId, int>& operands) {
    const auto write = [&](NodeId id) {
      return writer_.write(without_needless_rounding(id, buffer, operands), frame, operands);
    };
    const bool has_variants = compute.unmasked && graph_[root].has_data;
    if (buffer == kNone && !has_variants) return write(root);
    const int value = buffer == kNone ? flow_.add({"term", frame}) : value_of(buffer);
    if (has_variants) {
      add_body(Does::IfMasked, at, [&] { writer_.assign(value, write(root)); });
      add_body(Does::IfUnmasked, at,
               [&] { writer_.assign(value, write(compute.unmasked->formula)); });
    } else {
      writer_.assign(value, write(root));
    }
    return flow_.read(value);
  }

  /// The reduction of one block.
  Formula block_total(const Compute& compute, int at, const std::map<NodeId, int>& operands) {
    const Frame out = frames_.of_buffer(compute.out);
    const VarSet summed = compute.op() == Op::Add ? compute.reduced() : 0;
    Formula product{Is::Product, out};
    for (const auto& [side, frame] : frames_.sides_of(compute, out))
      product.arguments.push_back(
          writer_.stored(writer_.without_padding(writer_.write(side, frame, operands), summed)));
    if (!product.arguments.empty()) return product;
    const Frame frame = frames_.of_terms(compute, out);
    const int kept =
        compute.term_out() != kNone && needed_[compute.term_out()] ? compute.term_out() : kNone;
    const Formula term = compute.finish() != kNone
                             ? writer_.write(compute.term, frame, operands)
                             : formula_of(compute, at, compute.term, frame, kept, operands);
    return writer_.reduce(compute.op(), writer_.without_padding(term, summed), out);
  }

  void add_compute(const Compute& compute, int at) {
    const Frame frame = frames_.of_buffer(compute.out);
    std::map<NodeId, int> operands;
    for (const auto& [node, buffer] : compute.operands) {
      if (buffer != kNone && needed_[buffer]) operands[node] = value_of(buffer);
    }
    if (compute.reduced() == 0) {
      formula_of(compute, at, compute.term, frame, compute.out, operands);
      return;
    }
    Formula total = block_total(compute, at, operands);
    if (compute.finish() != kNone) {
      const NodeId sum =
          std::ranges::find(compute.operands, kNone, &std::pair<NodeId, int>::second)->first;
      operands[sum] = writer_.stored(total, "product").value;
      formula_of(compute, at, compute.finish(), frame, compute.out, operands);
      return;
    }
    const int out = value_of(compute.out);
    if (compute.start() == Compute::Start::Fresh) return writer_.assign(out, total);
    // The matrix unit would cut the accumulator to 19 bits, so the vector unit adds.
    if (total.is_for_matrix()) total = writer_.stored(total, "part");
    const Formula old = compute.rescale() == kNone
                            ? flow_.read(out)
                            : writer_.write(compute.rescale(), frame, operands);
    writer_.assign(out, writer_.merge(compute.op(), old, total));
  }

  /// Up a binomial tree to the core with the first part, and from there to all.
  void add_combine(const Reduce& reduce, int at) {
    const int own = value_of(reduce.buffer);
    const Value block = flow_.values[own];
    const auto send = [&](Does kind) {
      const int leaving = flow_.add({.name = block.name + "_out",
                                     .frame = block.frame,
                                     .role = Value::Role::ToWriter,
                                     .is_sent = true});
      writer_.assign(leaving, flow_.read(own));
      writer_.steps->push_back({kind, at, leaving});
    };
    const auto receive = [&](Does kind, const char* suffix) {
      const int arrived = flow_.add({.name = block.name + suffix,
                                     .frame = block.frame,
                                     .role = Value::Role::FromReader,
                                     .parts_of = kind == Does::ReceivePart ? reduce.vars : 0});
      writer_.steps->push_back({kind, at, arrived});
      return flow_.read(arrived);
    };
    add_body(Does::EachPart, at, [&] {
      writer_.assign(
          own, writer_.merge(reduce.op, flow_.read(own), receive(Does::ReceivePart, "_part")));
    });
    add_body(Does::IfSendsPart, at, [&] {
      send(Does::SendPart);
      if (reduce.to_all) writer_.assign(own, receive(Does::ReceiveTotal, "_total"));
    });
    if (reduce.to_all) add_body(Does::IfSendsTotal, at, [&] { send(Does::SendTotal); });
  }

  const MappedStage& stage_;
  const Program& program_;
  const Dag& graph_;
  const Shapes& shapes_;
  Frames frames_;
  std::vector<bool> needed_ = needed_buffers(program_);
  std::vector<VarSet> owners_ = owners_of(program_);
  Dataflow flow_;
  FormulaWriter writer_{flow_, graph_, shapes_};
  std::vector<int> values_ = std::vector<int>(program_.buffers.size(), kNone);
};

}  // namespace

Shapes shapes_of(const MappedStage& stage, const Blocking& blocking, VarSet tile_vars) {
  const Program& program = stage.program;
  const std::vector<int64_t>& blocks = stage.mapping.fixed_blocks;
  Shapes shapes{tile_vars};
  for (const int var : Members{tile_vars})
    shapes.ragged |= program.graph.vars[var].size % blocks[var] != 0 ? bit(var) : 0;
  for (const Split& split : stage.mapping.splits) {
    for (const int var : split.vars)
      shapes.split |= split.parts > 1 && program.graph.vars[var].size > blocks[var] ? bit(var) : 0;
  }
  // A send waits for the neighbour's next step. With other pipes in the loop, TT-Lang's compiler
  // would see a deadlock, so such a loop reads its blocks from DRAM.
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const int scope = program.code[at].scope;
    const auto shifts = [&](const Instruction& other) {
      return other.as<Load>() && !other.as<Load>()->clipped &&
             may_shift(stage, other.as<Load>()->buffer,
                       blocking.num_stages(other.as<Load>()->buffer));
    };
    const auto interferes = [&](const Instruction& other) {
      return program.is_within(other.scope, scope) &&
             (other.as<Reduce>() || (other.scope != scope && shifts(other)));
    };
    if (shifts(program.code[at]) && std::ranges::none_of(program.code, interferes))
      shapes.shifted.insert(at);
  }
  return shapes;
}

std::vector<VarSet> owners_of(const Program& program) {
  const auto count = static_cast<int>(program.code.size());
  std::vector<VarSet> owners;
  for (const Instruction& instruction : program.code)
    owners.push_back(instruction.as<LoopBegin>() || instruction.as<LoopEnd>() ||
                             instruction.as<Alloc>()
                         ? 0
                         : instruction.first_part_only);
  const auto is_alloc = [&](int at) {
    return program.code[at].as<Alloc>() &&
           !first_block_of(program, program.code[at].as<Alloc>()->buffer);
  };
  for (bool changed = true; std::exchange(changed, false);) {
    // Runs are numbered by their first instruction, and pass over the Allocs in them.
    std::vector<int> run(count);
    for (int at = 0, last = kNone; at < count; ++at) {
      run[at] = last != kNone && (is_alloc(at) || owners[at] == owners[last]) ? run[last] : at;
      if (!is_alloc(at)) last = at;
    }
    for (int at = 0; at < count; ++at) {
      for (const int buffer : owners[at] == 0 || program.code[at].as<Reduce>()
                                  ? std::vector<int>()
                                  : writes_of(program.code[at])) {
        for (int other = 0; other < count && owners[at] != 0; ++other) {
          if (run[other] == run[at] ||
              std::ranges::count(reads_of(program.code[other]), buffer) == 0)
            continue;
          owners[at] = 0;
          changed = true;
        }
      }
    }
  }
  return owners;
}

OrRefusal<Dataflow> make_dataflow(const MappedStage& stage, const Shapes& shapes) {
  return Builder(stage, shapes).run();
}

}  // namespace kintile::ttlang
