#include "targets/triton/names.h"

namespace kintile::triton {

Names module_names() {
  return Names(
      "Any INDEX ON_NVIDIA PRECISION TensorDescriptor EIGHTS libdevice out params plan program "
      "programs run tl torch triton "
      "backend debug enable_fp_fusion enable_reflect_ftz grid num_ctas num_stages num_warps "
      "options sanitize_overflow specialization specialize_impl stream warmup");
}

std::string triton_type(DType type) {
  switch (type) {
    case DType::F32: return "tl.float32";
    case DType::F64: return "tl.float64";
    case DType::BF16: return "tl.bfloat16";
    case DType::F16: return "tl.float16";
    case DType::Int8: return "tl.int8";
    case DType::F8E4M3:
    case DType::F8E5M2:
    case DType::UInt8: return "tl.uint8";
    case DType::Int32: return "tl.int32";
    case DType::Int64: return "tl.int64";
    case DType::Bool: break;
  }
  return "tl.int1";
}

}  // namespace kintile::triton
