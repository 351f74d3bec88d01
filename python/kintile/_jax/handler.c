// The handler that XLA calls for a kernel. It is compiled when it is first needed, against the
// header of the jaxlib that is installed, and passes XLA's buffers on to the core.
#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

// As in bindings/ffi.cpp.
typedef struct {
  void* data;
  int64_t type;
  int64_t rank;
  const int64_t* dims;
} RawBuffer;

// Set from Python. Returns null, or a message.
const char* (*kintile_call)(int64_t key, const RawBuffer* buffers, int64_t count);

// In the order of DType.
static const XLA_FFI_DataType kTypes[] = {
    XLA_FFI_DataType_F32, XLA_FFI_DataType_BF16,     XLA_FFI_DataType_F16,    XLA_FFI_DataType_S32,
    XLA_FFI_DataType_S64, XLA_FFI_DataType_PRED,     XLA_FFI_DataType_F64,    XLA_FFI_DataType_S8,
    XLA_FFI_DataType_U8,  XLA_FFI_DataType_F8E4M3FN, XLA_FFI_DataType_F8E5M2,
};

static const char* call(const XLA_FFI_CallFrame* frame, RawBuffer* buffers, int64_t count) {
  const int64_t type_count = sizeof kTypes / sizeof *kTypes;
  for (int64_t at = 0; at < count; ++at) {
    const XLA_FFI_Buffer* given =
        at < frame->args.size ? frame->args.args[at] : frame->rets.rets[at - frame->args.size];
    int64_t type = 0;
    while (type < type_count && kTypes[type] != given->dtype) ++type;
    if (type == type_count) return "an array has a type that Kintile lacks";
    buffers[at] = (RawBuffer){given->data, type, given->rank, given->dims};
  }
  const XLA_FFI_Scalar* key = frame->attrs.attrs[0];
  return kintile_call(*(const int64_t*)key->value, buffers, count);
}

XLA_FFI_Error* kintile_handler(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                  XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return NULL;
  }
  const int64_t count = frame->args.size + frame->rets.size;
  RawBuffer* buffers = malloc(count * sizeof *buffers);
  const char* message = buffers ? call(frame, buffers, count) : "out of memory";
  free(buffers);
  if (!message) return NULL;
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message,
                                     XLA_FFI_Error_Code_INVALID_ARGUMENT};
  return frame->api->XLA_FFI_Error_Create(&error);
}
