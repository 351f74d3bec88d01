// What the Trace's transfers become: pipe nets, and the conditions under which a core uses them.
#pragma once

#include "compiler/trace/trace.h"
#include "targets/ttlang/buffers.h"
#include "targets/ttlang/loops.h"
#include "targets/ttlang/pipes.h"

namespace kintile::ttlang {

/// A net, and the condition under which a core that is on it uses it.
using NetUses = std::vector<std::pair<int, std::string>>;

struct LoadTraffic {
  std::string from_dram = "True";
  NetUses receives{};
  NetUses passes_on{};  ///< By the reader: a multicast, or a link of a chain.
  /// Of the shifts that the writer sends: the condition for any, and then for each.
  std::string forwards = "False";
  NetUses shifts{};
};

struct CombineTraffic {
  /// A core may have several pipes of the net that goes up the tree, and takes them in order.
  int up = kNone;
  int down = kNone;
  std::vector<std::string> merges{};  ///< For each level of the tree: the cores that get a part.
};

struct Traffic {
  std::vector<PipeNet> nets;
  /// These are by position in the Program.
  std::map<int, LoadTraffic> loads;
  std::map<int, CombineTraffic> combines;
  /// Which steps a loop runs, who owns an instruction, and where a Compute is masked or is not.
  std::map<std::pair<Step::Kind, int>, std::string> conditions;
  std::string has_work;
  /// For want of nets or L1, receivers read this many of all their shared blocks from DRAM instead.
  int64_t unshared_blocks = 0;
  int64_t shared_blocks = 0;
};

/// How many nets the combines need. Loads take the rest.
int combine_nets(const Dataflow& flow);

/// `stage` must have the owners that `owners_of` gives. This may change how many blocks a loaded
/// buffer has, within `spare_bytes`: a multicast must land at one address on all its receivers, and
/// TT-Lang's compiler wants a block for each pipe that fills a buffer.
Traffic derive_traffic(const Plan& plan, const StagePlan& stage, const Dataflow& flow,
                       const Loops& loops, Coord grid, Buffers& buffers, double spare_bytes,
                       python::Names& names);

}  // namespace kintile::ttlang
