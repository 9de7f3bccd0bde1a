// Stands in for libcuda.so.1, so that kernels are generated and compiled where there is no GPU. It
// has two devices, of compute capability 9.0 and 8.0. Their memory starts as zeros, and no kernel
// runs.

#include <cuda.h>

#include <cstdlib>
#include <cstring>

// The driver's own names and signatures.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace {

template <class Out, class Value>
CUresult give(Out* out, Value value) {
  *out = (Out)value;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

}  // namespace

#define PLAIT_DOES_NOTHING(name, ...) \
  CUresult name(__VA_ARGS__) { return CUDA_SUCCESS; }

// clang-format off
PLAIT_DOES_NOTHING(cuInit, unsigned)
PLAIT_DOES_NOTHING(cuCtxPushCurrent, CUcontext)
PLAIT_DOES_NOTHING(cuCtxPopCurrent, CUcontext*)
PLAIT_DOES_NOTHING(cuCtxSynchronize)
PLAIT_DOES_NOTHING(cuMemsetD32, CUdeviceptr, unsigned, size_t)
PLAIT_DOES_NOTHING(cuPointerGetAttributes, unsigned, CUpointer_attribute*, void**, CUdeviceptr)
PLAIT_DOES_NOTHING(cuStreamSynchronize, CUstream)
PLAIT_DOES_NOTHING(cuStreamWaitEvent, CUstream, CUevent, unsigned)
PLAIT_DOES_NOTHING(cuEventDestroy, CUevent)
PLAIT_DOES_NOTHING(cuEventRecord, CUevent, CUstream)
PLAIT_DOES_NOTHING(cuEventSynchronize, CUevent)
PLAIT_DOES_NOTHING(cuEventQuery, CUevent)
PLAIT_DOES_NOTHING(cuStreamBeginCapture, CUstream, CUstreamCaptureMode)
PLAIT_DOES_NOTHING(cuGraphDestroy, CUgraph)
PLAIT_DOES_NOTHING(cuGraphExecDestroy, CUgraphExec)
PLAIT_DOES_NOTHING(cuGraphLaunch, CUgraphExec, CUstream)
PLAIT_DOES_NOTHING(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)
PLAIT_DOES_NOTHING(cuTensorMapEncodeTiled, CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                   const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                   CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill)
PLAIT_DOES_NOTHING(cuLaunchKernelEx, const CUlaunchConfig*, CUfunction, void**, void**)

CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "fake"); }
CUresult cuDeviceGetCount(int* count) { return give(count, 2); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return copy(name, "fake", 5); }
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return copy(uuid, &device, sizeof device); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, 1L); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, 1L); }
CUresult cuMemGetInfo(size_t* free, size_t* total) { return give(free, *total = 1 << 30); }
CUresult cuMemAlloc(CUdeviceptr* buffer, size_t bytes) { return give(buffer, std::calloc(bytes, 1)); }
CUresult cuMemHostAlloc(void** buffer, size_t bytes, unsigned) { return give(buffer, std::malloc(bytes)); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) { return copy((void*)to, from, bytes); }
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) { return copy(to, (void*)from, bytes); }
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { static long made = 0; return give(stream, ++made); }
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, 1L); }
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 0); }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) { return give(graph, 1L); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph, unsigned long long) { return give(ready, 1L); }
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule, const char*) { return give(kernel, 1L); }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return give(value, 0); }
// clang-format on

CUresult cuMemFree(CUdeviceptr buffer) {
  std::free((void*)buffer);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* code) {
  return std::memcmp(code, "\177ELF", 4) == 0 ? give(module, 1L) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, device == 0 ? 9 : 8);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, device == 0 ? 132 : 108);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, (device == 0 ? 227 : 163) * 1024);
    default:
      return give(value, 0);
  }
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
