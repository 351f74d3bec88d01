#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Work that needs every loop over `vars` open.
struct Sink {
  VarSet vars;
  std::function<void(int scope)> emit;
};

/// A Program under construction. A loop joins its parent's body when it is closed, so whatever is
/// hoisted out of it meanwhile lands ahead of it.
class LoopTree {
 public:
  LoopTree(Program& program, const Nest& nest);

  int open(int parent, int loop, bool in_reduction);
  void close(int scope, NodeId fully_masked = kNone);

  /// Opens the loops that each sink needs, and emits it there. Sinks that need the same loop next
  /// share it.
  void place(const std::vector<Sink>& sinks, int scope, bool in_reduction);

  template <typename What>
  void append(int scope, What what) {
    bodies_[scope].push_back({std::move(what), scope});
  }

  /// Appends the Alloc too. Without `axes` it has one for each of `vars`.
  int add_buffer(const Label& label, DType type, VarSet vars, int scope,
                 std::vector<BufferAxis> axes = {});

  /// The buffer that holds a node in this scope or around it, or kNone.
  int find(NodeId id, int scope) const;
  void remember(NodeId id, int scope, int buffer) { values_[scope][id] = buffer; }
  /// Forgets what was computed from a fused loop's accumulators, once those have moved on. Buffers
  /// before `first_buffer` belong to a fused loop around it.
  void forget_running(int scope, int first_buffer);

  bool is_open(int loop, int scope) const;
  /// The outermost loop over one of `vars` that is not open, or kNone.
  int next_loop(VarSet vars, int scope) const;
  /// The outermost scope, but not outside `limit`, in which `vars` have the ranges they have here.
  int hoisted(VarSet vars, int scope, int limit = 0) const;
  /// The scope around every open loop from `loop` inwards in the nest's order.
  int outside(int loop, int scope) const;

  /// Writes the instructions to the Program, unless a buffer was illegal.
  std::optional<Refusal> finish();

 private:
  void flatten(int scope);

  Program& program_;
  const Nest& nest_;
  std::vector<std::vector<Instruction>> bodies_;
  std::vector<std::map<NodeId, int>> values_;
  std::optional<Refusal> refusal_;  ///< The first.
  int compute_count_ = 0;
};

}  // namespace kintile
