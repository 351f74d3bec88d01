#include "compiler/fuse/expansion.h"

#include "compiler/fuse/chunks.h"
#include "compiler/fuse/groups.h"
#include "compiler/fuse/mask_data.h"
#include "dsl/signature.h"
#include "dsl/sweeps.h"

namespace kintile {

Expansion::Expansion(const Problem& given, std::set<std::string> staged_funcs)
    : problem{with_plain_sweeps(given.algorithm),
              given.sizes,
              given.float_type,
              given.strides,
              given.any_sizes,
              given.narrow_temporaries,
              given.cuts_blocks_short,
              given.surroundings},
      staged(std::move(staged_funcs)),
      names(problem.algorithm) {
  store_mask_data(*this);
  group_routed_products(*this);
  cut_scans_into_chunks(*this);
}

Dim Expansion::add_dim(const std::string& name, const Expr& size) {
  Dim dim(names.fresh(name), size);
  problem.sizes[dim.name()] = evaluate_size(size, problem.sizes);
  return dim;
}

double Expansion::elements(const std::vector<Dim>& dims) const {
  double count = 1;
  for (const Dim& dim : dims) count *= static_cast<double>(size_of(dim));
  return count;
}

}  // namespace kintile
