// What a module's text calls things that are Triton's.
#pragma once

#include "targets/python_text.h"

namespace kintile::triton {

using python::float_literal, python::identifiers_in, python::Names, python::string_literal,
    python::torch_type, python::tuple_of, python::uppercase, python::Writer;

/// With all that Triton's launcher and the helpers have taken.
Names module_names();
/// Kernels hold an 8-bit float as its code, since few cards have these types.
std::string triton_type(DType type);

}  // namespace kintile::triton
