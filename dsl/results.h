// Lets a caller supply the memory of results, without knowing their shapes beforehand.
#pragma once

#include <kintile/array.h>

namespace kintile {

/// While one lives, it makes the results of the calls on its thread. The newest one counts.
class ResultMaker {
 public:
  ResultMaker();
  virtual ~ResultMaker();
  ResultMaker(const ResultMaker&) = delete;
  ResultMaker& operator=(const ResultMaker&) = delete;

  /// Row-major, and not initialised.
  virtual Array make(DType dtype, Shape shape) = 0;

 private:
  ResultMaker* outer_;
};

/// From this thread's ResultMaker, or else `Array::empty`.
Array new_result(DType dtype, Shape shape);

}  // namespace kintile
