#pragma once

#include <kintile/dtype.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace kintile {

using Shape = std::vector<int64_t>;

/// A handle to strided memory. Copies share the elements.
class Array {
 public:
  /// A row-major view of the caller's memory. It is read-only if `T` is const.
  template <typename T>
  Array(T* data, Shape shape)
      : Array(const_cast<std::remove_const_t<T>*>(data), dtype_of<T>(), std::move(shape)) {
    writable_ = !std::is_const_v<T>;
  }

  /// A view with strides in elements (none: row-major). `owner` lives as long as the view.
  Array(void* data, DType dtype, Shape shape, Shape strides = {}, std::shared_ptr<void> owner = {});

  /// A new row-major array whose elements are not initialised.
  static Array empty(DType dtype, Shape shape);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const;
  bool writable() const { return writable_; }
  void* raw_data() const { return data_; }

  /// The first element. Throws TypeError if `T` is not the element type.
  template <typename T>
  T* data() const {
    require(dtype_of<T>());
    return static_cast<T*>(data_);
  }

  /// One element, widened to double.
  double at(const Shape& index) const;

  /// A row-major copy, rounded to `dtype`.
  Array astype(DType dtype) const;

  /// The same memory under another shape and strides.
  Array view(Shape shape, Shape strides) const;

 private:
  template <typename T>
  static constexpr DType dtype_of() {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Plain, float>) return DType::F32;
    if constexpr (std::is_same_v<Plain, double>) return DType::F64;
    if constexpr (std::is_same_v<Plain, int8_t>) return DType::Int8;
    if constexpr (std::is_same_v<Plain, uint8_t>) return DType::UInt8;
    if constexpr (std::is_same_v<Plain, int32_t>) return DType::Int32;
    if constexpr (std::is_same_v<Plain, int64_t>) return DType::Int64;
    static_assert(std::is_same_v<Plain, float> || std::is_same_v<Plain, double> ||
                      std::is_same_v<Plain, int32_t> || std::is_same_v<Plain, int64_t> ||
                      std::is_same_v<Plain, int8_t> || std::is_same_v<Plain, uint8_t> ||
                      std::is_same_v<Plain, bool>,
                  "for other element types, pass a DType to Array");
    return DType::Bool;
  }
  void require(DType dtype) const;

  void* data_;
  DType dtype_;
  bool writable_ = true;
  Shape shape_;
  Shape strides_;
  std::shared_ptr<void> owner_;
};

}  // namespace kintile
