#pragma once

#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {

/// Spreads prefetches of the next block evenly over a kernel, so that memory works while the core
/// does. The processor's own prefetcher runs only a few lines ahead, and only while loads wait.
class Lookahead {
 public:
  /// `pauses` is how often `fill`'s code will reach a `pause`.
  static void with(Body& body, const KernelContext& kernel, const Value& pauses,
                   const std::function<void(Body&, const Lookahead&)>& fill);

  /// Asks for the next few lines.
  void pause(Body& body) const;
  /// A loop of `count` steps, with a pause before it. If the kernel prefetches often, there is one
  /// before every `steps_between` steps.
  void loop(Body& body, const Value& count, int steps_between,
            const std::function<void(Body&, const Value& step)>& fill) const;
  /// How many pauses that loop has.
  static Value pauses_in(const KernelSpec& spec, const Value& count, int steps_between);

 private:
  explicit Lookahead(const KernelContext& kernel) : kernel_(kernel) {}

  const KernelContext& kernel_;
  std::string state_;
  Value quota_;
};

}  // namespace kintile::cpu::ir
