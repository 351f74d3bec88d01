#pragma once

#include <gmock/gmock.h>
#include <kintile/kintile.h>

#include "compiler/pipeline.h"
#include "runtime/backends.h"

namespace kintile {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Seeded by the shape and `seed`, from -1 to 1.
Array random_array(const Shape& shape, uint64_t seed = 0);

double largest_difference(const Array& a, const Array& b);

Algorithm textbook_attention();

/// The schedule must be whole. The type is f32.
Plan plan_of(const Schedule& schedule, const Machine& machine, const Sizes& sizes);

/// A new folder, which is removed at exit.
std::string scratch_folder();

}  // namespace kintile
