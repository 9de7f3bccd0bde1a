#pragma once

// NVIDIA's libraries, opened on first use so that one binary also starts where they are missing.
// Each accessor throws `ValueError`, saying what is missing, if its library cannot be opened.

#include <cuda.h>
#include <nvrtc.h>

#include <string>
#include <vector>

#include "platform/shared_library.hpp"

namespace plait::detail::cuda {

/// A library of the toolkit that Plait was built with, in this version of its interface.
/// `function` needs it, and may be null.
LibrarySearch toolkit_library(const char* name, const char* stem, int version,
                              const char* function);

inline constexpr int toolkit_major = CUDA_VERSION / 1000;

struct Driver : SharedLibrary {
  Driver() : SharedLibrary(cuda_driver_library()) {}

  PLAIT_IMPORT(cuInit);
  PLAIT_IMPORT(cuDriverGetVersion);
  PLAIT_IMPORT(cuGetErrorString);
  PLAIT_IMPORT(cuDeviceGet);
  PLAIT_IMPORT(cuDeviceGetCount);
  PLAIT_IMPORT(cuDeviceGetName);
  PLAIT_IMPORT(cuDeviceGetAttribute);
  PLAIT_IMPORT(cuDevicePrimaryCtxRetain);
  PLAIT_IMPORT(cuCtxGetCurrent);
  PLAIT_IMPORT(cuCtxPushCurrent);
  PLAIT_IMPORT(cuCtxPopCurrent);
  PLAIT_IMPORT(cuCtxSynchronize);
  PLAIT_IMPORT(cuMemGetInfo);
  PLAIT_IMPORT(cuMemAlloc);
  PLAIT_IMPORT(cuMemFree);
  PLAIT_IMPORT(cuMemHostAlloc);
  PLAIT_IMPORT(cuMemsetD32);
  PLAIT_IMPORT(cuMemcpyHtoDAsync);
  PLAIT_IMPORT(cuMemcpyDtoHAsync);
  PLAIT_IMPORT(cuPointerGetAttributes);
  PLAIT_IMPORT(cuStreamCreate);
  PLAIT_IMPORT(cuStreamSynchronize);
  PLAIT_IMPORT(cuStreamWaitEvent);
  PLAIT_IMPORT(cuEventCreate);
  PLAIT_IMPORT(cuEventDestroy);
  PLAIT_IMPORT(cuEventRecord);
  PLAIT_IMPORT(cuEventSynchronize);
  PLAIT_IMPORT(cuEventQuery);
  PLAIT_IMPORT(cuEventElapsedTime);
  PLAIT_IMPORT(cuStreamBeginCapture);
  PLAIT_IMPORT(cuStreamEndCapture);
  PLAIT_IMPORT(cuGraphDestroy);
  PLAIT_IMPORT(cuGraphInstantiateWithFlags);
  PLAIT_IMPORT(cuGraphExecDestroy);
  PLAIT_IMPORT(cuGraphLaunch);
  PLAIT_IMPORT(cuModuleLoadData);
  PLAIT_IMPORT(cuModuleGetFunction);
  PLAIT_IMPORT(cuFuncGetAttribute);
  PLAIT_IMPORT(cuFuncSetAttribute);
  PLAIT_IMPORT(cuTensorMapEncodeTiled);
  PLAIT_IMPORT(cuLaunchKernelEx);
};

struct Nvrtc : SharedLibrary {
  /// Also throws if it is older than the kernels need.
  Nvrtc();

  /// Such as "12.5". It is checked before the functions are looked up.
  std::string version = checked_version();

  PLAIT_IMPORT(nvrtcGetNumSupportedArchs);
  PLAIT_IMPORT(nvrtcGetSupportedArchs);
  PLAIT_IMPORT(nvrtcGetErrorString);
  PLAIT_IMPORT(nvrtcCreateProgram);
  PLAIT_IMPORT(nvrtcDestroyProgram);
  PLAIT_IMPORT(nvrtcCompileProgram);
  PLAIT_IMPORT(nvrtcGetProgramLogSize);
  PLAIT_IMPORT(nvrtcGetProgramLog);
  PLAIT_IMPORT(nvrtcGetCUBINSize);
  PLAIT_IMPORT(nvrtcGetCUBIN);
  PLAIT_IMPORT(nvrtcGetPTXSize);
  PLAIT_IMPORT(nvrtcGetPTX);

 private:
  std::string checked_version() const;
};

inline const Driver& driver() { return library<Driver>(); }

[[noreturn]] void fail_driver(CUresult result, const char* function);

/// Throws, naming `function`, unless a driver call succeeded.
inline void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) fail_driver(result, function);
}

}  // namespace plait::detail::cuda
