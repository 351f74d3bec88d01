#include "compiler/lower/reuse.h"

namespace kintile {
namespace {

/// The variable that the form is, or kNone.
int plain_var(const Affine& form) {
  return form.terms.size() == 1 && form == Affine::of(form.terms[0].var) ? form.terms[0].var
                                                                         : kNone;
}

/// True if the first load's block, wherever both are, has all of the second's.
bool covers(const Program& program, const Nest& nest, const Load& first, const Load& second) {
  if (first.tensor != second.tensor || first.clipped || second.clipped || first.source != kNone ||
      !program.is_within(program.buffers[second.buffer].scope, program.buffers[first.buffer].scope))
    return false;
  const Buffer& held = program.buffers[first.buffer];
  return std::ranges::equal(first.index, second.index, [&](const Affine& a, const Affine& b) {
    const int whole = plain_var(a);
    const int part = plain_var(b);
    return a == b ||
           (whole != kNone && part != kNone && !has(nest.distributed, whole) &&
            program.scopes[held.scope].innermost[whole] == kNone &&
            std::ranges::count_if(
                first.index, [&](const Affine& form) { return has(form.vars(), whole); }) == 1 &&
            program.graph.vars[whole].size >= program.graph.vars[part].size);
  });
}

/// The scope of the outermost loop that changes only which rows are gathered, or kNone.
int picking_loop(const Program& program, const Nest& nest, const Gather& gather, int scope) {
  VarSet direct = 0;
  for (const Affine& form : gather.index) direct |= form.vars();
  int found = kNone;
  for (; scope != 0; scope = program.scopes[scope].parent) {
    const int var = nest.loops[program.scopes[scope].loop].var;
    if (has(direct, var)) break;
    if (has(gather.indirect, var)) found = scope;
  }
  return found;
}

bool is_worth_keeping(const Dag& graph, const Gather& gather, const StoredTensor& table) {
  double rows = 1;
  for (size_t axis = 0; axis < gather.index.size(); ++axis) {
    if (gather.index_buffers[axis] != kNone) {
      rows *= static_cast<double>(table.shape[axis]);
    } else if (plain_var(gather.index[axis]) == kNone ||
               has(gather.indirect, plain_var(gather.index[axis]))) {
      return false;
    }
  }
  return gather.is_boxed && gather.wanted == kNone &&
         2 * rows <= volume(graph.whole_box(), gather.indirect) &&
         graph.vars.size() + gather.index.size() <= kMaxVars;
}

/// Adds the table's buffer, and returns the load that fills it.
Load table_load(Program& program, const Gather& gather, const StoredTensor& table, int scope) {
  Load load{{static_cast<int>(program.buffers.size()), gather.tensor, gather.index}};
  Buffer buffer{
      program.buffers[gather.buffer].name + ".table", table.name, table.type, {}, 0, scope};
  for (size_t axis = 0; axis < load.index.size(); ++axis) {
    if (gather.index_buffers[axis] != kNone) {
      load.index[axis] = Affine::of(static_cast<int>(program.graph.vars.size()));
      program.graph.vars.push_back(
          {table.dims[axis] + ".all", table.dims[axis] + ".all", table.shape[axis]});
      for (Scope& each : program.scopes) each.innermost.push_back(kNone);
    }
    if (is_subset(load.index[axis].vars(), buffer.vars)) continue;
    buffer.axes.push_back({load.index[axis]});
    buffer.vars |= load.index[axis].vars();
  }
  program.buffers.push_back(std::move(buffer));
  return load;
}

}  // namespace

void reuse_loads(Program& program, const Nest& nest) {
  for (auto second = program.code.begin(); second != program.code.end(); ++second) {
    auto* load = std::get_if<Load>(&second->what);
    for (auto first = program.code.begin(); load && first != second; ++first) {
      if (first->as<Load>() && is_subset(first->first_part_only, second->first_part_only) &&
          covers(program, nest, *first->as<Load>(), *load))
        load->source = first->as<Load>()->buffer;
    }
  }
}

void keep_tables(Program& program, const Pipeline& pipeline, const Nest& nest) {
  for (int at = 0; at < std::ssize(program.code); ++at) {
    auto* gather = std::get_if<Gather>(&program.code[at].what);
    if (!gather || !is_worth_keeping(program.graph, *gather, pipeline.tensors[gather->tensor]))
      continue;
    const int loop = picking_loop(program, nest, *gather, program.code[at].scope);
    if (loop == kNone) continue;
    const int scope = program.scopes[loop].parent;
    const VarSet owners = program.code[at].first_part_only;
    const Load load = table_load(program, *gather, pipeline.tensors[gather->tensor], scope);
    gather->source = load.buffer;
    int begin = at;
    while (!program.code[begin].as<LoopBegin>() ||
           program.code[begin].as<LoopBegin>()->body != loop)
      --begin;
    insert_instruction(program, begin, {load, scope, owners});
    insert_instruction(program, begin, {Alloc{load.buffer}, scope, owners});
    at += 2;
  }
}

}  // namespace kintile
