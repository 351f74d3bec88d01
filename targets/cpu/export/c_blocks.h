// The C for each instruction's work on one block.
#pragma once

#include "targets/cpu/calls.h"
#include "targets/cpu/export/c_scope.h"
#include "targets/cpu/listings.h"

namespace kintile::cpu {

/// Where a buffer's one slot is.
struct Slot {
  IndexExpr address;
  IndexExpr bytes;
};

class BlockPrinter {
 public:
  /// It defines the values that its kernels take, so it must be made where those are in scope.
  /// `tensors` are addresses.
  BlockPrinter(CScope& scope, const ShapedStage& stage, Listings& listings, std::vector<Slot> slots,
               const std::vector<IndexExpr>& tensors);

  /// `loops` are those around the instruction, outermost first.
  void print(const Do& step, const std::vector<const For*>& loops);

 private:
  std::string address_at(const Address& address, const BoxExpr& box);
  /// The same, but for the lookups.
  std::string address_by_steps(const Address& address, const BoxExpr& box);
  /// An lvalue.
  std::string element(int buffer, const BoxExpr& point);
  /// Loops over the points of some variables, with `innermost` last, and calls `fill` inside.
  void for_points(VarSet vars, int innermost, BoxExpr box,
                  const std::function<void(BoxExpr)>& fill);

  void compute(const Do& step, const std::vector<const For*>& loops);
  void copy(const Window& window, const KernelCall& call, const BoxExpr& box);
  std::string aim(const NextBlock& block, const BoxExpr& box, const std::vector<const For*>& loops);
  void call(const KernelCall& call, const BoxExpr& box, const std::vector<std::string>& dim_names,
            IndexExpr is_fresh, const std::string& prefetch);
  std::string kernel_of(const KernelCall& call);
  void gather(const Gather& gather, const BoxExpr& box);
  void gather_boxes(const Gather& gather, const std::optional<KernelCall>& copy,
                    const BoxExpr& box);
  void keep_top(const Compute& compute, const Do& step);
  std::vector<std::string> variable_names() const;
  void scatter(const Compute& compute, const Do& step);
  void reduce(const Reduce& reduce);
  int lane_var_of(int buffer) const;

  CScope& scope_;
  const ShapedStage& stage_;
  const Program& program_;
  Listings& listings_;
  std::vector<Slot> slots_;
  std::vector<IndexExpr> tensors_;
  std::vector<BoxExpr> held_;  ///< By buffer: the ranges where it was last allocated.
  std::vector<InstructionCalls> calls_;
  std::map<NodeId, std::string> uniforms_;
  IndexExpr largest_size_;
};

}  // namespace kintile::cpu
