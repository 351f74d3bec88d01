#include "dsl/results.h"

namespace kintile {
namespace {

thread_local ResultMaker* newest = nullptr;

}  // namespace

ResultMaker::ResultMaker() : outer_(std::exchange(newest, this)) {}
ResultMaker::~ResultMaker() { newest = outer_; }

Array new_result(DType dtype, Shape shape) {
  return newest ? newest->make(dtype, std::move(shape)) : Array::empty(dtype, std::move(shape));
}

}  // namespace kintile
