// Puts schedules of one stage through the compiler and the cost model, reusing what they share.
#pragma once

#include <memory>

#include "cost/model.h"

namespace kintile {

/// Cycles of work that a schedule gives the matrix engine, the vector engine and DRAM. These are
/// counted rather than estimated, so no run is shorter than any of them. Zero under a mask.
using Loads = std::array<double, 3>;

/// A stage's calls, with every size filled in.
struct Candidate {
  Directives calls;
  double cycles = inf;  ///< By the model. Infinite if it is illegal or does not fit.
  double steps = 0;
  Loads loads{};
};

class CandidateEvaluator {
 public:
  /// `earlier` holds the nests of the stages before this one, on which placed tensors may lie.
  CandidateEvaluator(const Problem& problem, const MachineSpec& machine, const Pipeline& pipeline,
                     const Directives& place_calls, std::vector<Nest> earlier);

  /// Everything about a schedule but its block sizes.
  class Structure {
   public:
    struct Verdict {
      double cycles;
      double steps;
      /// Its memory, or on the host its longest block, over the limit. Above 1 it does not fit.
      double overflow;
      Loads loads{};
    };

    Nest nest;
    const std::vector<int64_t>& spans() const { return mapped_->mapping.spans; }
    int64_t shard_count(const Loop& loop) const { return mapped_->mapping.shard_count(loop); }
    /// For the sizes that `nest` has now. With `only_if_fits`, an overflow is not modelled.
    Verdict evaluate(bool only_if_fits);

   private:
    friend class CandidateEvaluator;
    struct Mapped {
      Mapping mapping;
      TileSample sample;
      Placements placements;
    };

    CandidateEvaluator* owner_;
    const Program* program_;
    const Layout* layout_;
    std::shared_ptr<const Mapped> mapped_;
  };

  /// Throws ScheduleError if the calls are illegal.
  Structure prepare(Directives calls);

  const Stage& stage() const { return pipeline_.stages[earlier_.size()]; }
  const MachineSpec& machine() const { return machine_; }
  int64_t modelled() const { return modelled_; }

 private:
  std::shared_ptr<const Structure::Mapped> map(const Nest& nest, const Program& program) const;

  const Problem& problem_;
  const MachineSpec& machine_;
  const Pipeline& pipeline_;
  const Directives& place_calls_;
  std::vector<Nest> earlier_;
  /// Of one member of the batch, in f32. On the host, crossing accumulators may take that much on
  /// top.
  double output_bytes_ = 0;
  int64_t modelled_ = 0;
  std::map<std::string, Program> programs_;
  std::map<std::string, Layout> layouts_;
  std::map<std::string, std::shared_ptr<const Structure::Mapped>> mappings_;
};

}  // namespace kintile
