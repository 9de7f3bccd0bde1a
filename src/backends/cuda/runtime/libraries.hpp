#pragma once

// NVIDIA's libraries, opened on first use so that one binary also starts where they are missing.
// Each accessor throws `ValueError`, saying what is missing, if its library cannot be opened.

#include <cuda.h>
#include <nvrtc.h>

#include <string>
#include <vector>

#include "platform/shared_library.hpp"

namespace plait::detail::cuda {

/// Where the toolkit's libraries usually are, when they are not in the system's search path.
std::vector<std::string> toolkit_folders();

struct Driver : SharedLibrary {
  Driver() : SharedLibrary("libcuda.so.1", "the NVIDIA driver", toolkit_folders()) {}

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
  Nvrtc();

  PLAIT_IMPORT(nvrtcVersion);
  PLAIT_IMPORT(nvrtcGetErrorString);
  PLAIT_IMPORT(nvrtcCreateProgram);
  PLAIT_IMPORT(nvrtcDestroyProgram);
  PLAIT_IMPORT(nvrtcCompileProgram);
  PLAIT_IMPORT(nvrtcGetProgramLogSize);
  PLAIT_IMPORT(nvrtcGetProgramLog);
  PLAIT_IMPORT(nvrtcGetCUBINSize);
  PLAIT_IMPORT(nvrtcGetCUBIN);
};

inline const Driver& driver() { return library<Driver>(); }

/// `name` with the major version of the toolkit that Plait was built with: "libnvrtc.so.13".
std::string toolkit_file(const char* name);

[[noreturn]] void fail_driver(CUresult result, const char* function);

/// Throws, naming `function`, unless a driver call succeeded.
inline void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) fail_driver(result, function);
}

}  // namespace plait::detail::cuda
