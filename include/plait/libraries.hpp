#pragma once

// The libraries that Plait opens when it first needs them: LAPACK, SuiteSparse, wgpu-native,
// CUDA's, NCCL and the MPI shim.

#include <filesystem>
#include <map>
#include <string>

#pragma GCC visibility push(default)
namespace plait {

/// Adds a folder in which those libraries are looked for, before the system's own paths. It has no
/// effect on one that is open, or on a type of device that has been looked for. Throws `ValueError`
/// if there is no such folder.
void add_library_folder(const std::filesystem::path& folder);

/// The file of each library that Plait has opened so far, by a name such as "LAPACK".
std::map<std::string, std::filesystem::path> loaded_libraries();

}  // namespace plait
#pragma GCC visibility pop
