// A counting sort, written as Funcs, that gives each row a slot by what it chooses. Each choice has
// whole blocks of slots.
#pragma once

#include "compiler/fuse/expansion.h"

namespace kintile {

/// Rows are numbered in f32 while they are sorted.
inline constexpr int64_t kMostRows = 1 << 24;
inline constexpr const char* kRowsAreSorted = "rows are sorted by the matrix that they choose";

struct Choices {
  std::vector<Dim> rows;
  Expr choice;  ///< A row gets no slot unless this is from 0 to below `count`.
  Expr count;
};

struct SortedRows {
  std::vector<Dim> rows;
  Dim block, member;
  int64_t block_size;
  Expr owner;   ///< The choice of `block`.
  Expr source;  ///< The row in a slot, in row-major order; -1 if the slot is empty.
  Func first;   ///< By choice, its first block.
  Func place;   ///< By row, how many before it choose the same.

  /// A formula of the rows, for the row in each slot. An empty slot has the first row.
  Expr in_slots(const Expr& value) const;
  /// The block and the member of each row. A choice that is out of range is an error.
  std::vector<Expr> slot_of_row(const Expr& choice) const;
};

Expr count_of(const std::vector<Dim>& rows);

/// The new Funcs are named after `name`, but an error in a choice names `chosen_from`.
SortedRows sort_rows(Expansion& expansion, const std::string& name, const std::string& chosen_from,
                     const Choices& choices, int64_t block_size);

}  // namespace kintile
