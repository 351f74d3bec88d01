#include "compiler/fuse/sorted_rows.h"

namespace kintile {
namespace {

/// Each of `dims` at one place of their row-major order.
std::map<std::string, Expr> unflattened(const std::vector<Dim>& dims, Expr place) {
  std::map<std::string, Expr> indices;
  for (size_t at = dims.size(); at-- > 1;) {
    indices.emplace(dims[at].name(), place % dims[at].size());
    place = floordiv(place, dims[at].size());
  }
  indices.emplace(dims[0].name(), place);
  return indices;
}

Expr exclusive_sum(const Dim& dim, const Expr& term) {
  return make_scan({Op::Add, dim, false, true}, {term, 0});
}

}  // namespace

Expr SortedRows::in_slots(const Expr& value) const {
  return substituted(value, unflattened(rows, maximum(source, 0)));
}

std::vector<Expr> SortedRows::slot_of_row(const Expr& choice) const {
  Expr row = rows[0];
  for (const Dim& dim : std::span(rows).subspan(1)) row = row * dim.size() + dim;
  const Expr slot = first(choice) * block_size + place(row);
  return {floordiv(slot, block_size), slot % block_size};
}

Expr count_of(const std::vector<Dim>& rows) {
  Expr count = rows[0].size();
  for (const Dim& dim : std::span(rows).subspan(1)) count = count * dim.size();
  return count;
}

SortedRows sort_rows(Expansion& expansion, const std::string& name, const std::string& chosen_from,
                     const Choices& choices, int64_t block_size) {
  const std::vector<Dim>& rows = choices.rows;
  const auto dim = [&](const char* role, const Expr& size) {
    return expansion.add_dim(rows[0].name() + role, size);
  };
  const auto stored = [&](const std::string& own, const Dim& along, const Expr& body) {
    Func func = expansion.names.define(own, {along}, body);
    expansion.stored[func.name()] = kRowsAreSorted;
    return func;
  };
  const Dim row = dim(".row", count_of(rows)), group = dim(".group", choices.count);
  const Dim block = dim(".block", floordiv(count_of(rows), block_size) + choices.count);
  const Dim member = dim(".member", block_size), slot = dim(".slot", block.size() * block_size);
  expansion.whole.insert(member.name());

  const Func choice =
      stored(name + ".choice", row, substituted(choices.choice, unflattened(rows, row)));
  const Expr chooses = choice(row) == group;
  const Func counted = expansion.names.define(name + ".chooses", {row, group}, chooses);
  const Func earlier = expansion.names.define(name + ".earlier", {row, group},
                                              exclusive_sum(row, counted(row, group)));
  const Func place =
      stored(name + ".place", row, sum(group, select(chooses, earlier(row, group), 0)));
  const Func blocks =
      stored(name + ".blocks", group, floordiv(sum(row, chooses) + (block_size - 1), block_size));
  const Func first = stored(chosen_from + ".groups", group, exclusive_sum(group, blocks(group)));
  const Expr lands = select((choice(row) >= 0) & (choice(row) < choices.count),
                            first(choice(row)) * block_size + place(row), -1);
  const Func source = stored(name + ".source", slot,
                             cast(DType::Int64, scatter_add({row}, slot, lands, row + 1.0)) - 1);
  const Func owner = stored(name + ".owner", block, sum(group, first(group) <= block) - 1);
  return {rows,  block, member, block_size, owner(block), source(block * block_size + member),
          first, place};
}

}  // namespace kintile
