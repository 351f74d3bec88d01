#pragma once

#include "compiler/fuse/expansion.h"

namespace kintile {

/// Rewrites each long scan as short ones, which any tile can run in any order: every chunk of the
/// dim starts from a carry, and the carries are a scan over the chunks' totals. A sum that
/// contracts a linear recurrence of outer products becomes contractions, and never forms the state
/// of a step. The algorithm must have plain sweeps.
void cut_scans_into_chunks(Expansion& expansion);

}  // namespace kintile
