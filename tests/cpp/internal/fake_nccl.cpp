// Stands in for libnccl.so.2 beside the fake driver, so that what Plait asks of NCCL is tested with
// several ranks where there is no GPU. Messages are files in the folder FAKE_NCCL_FOLDER, calls
// block until they are done, and the only reduction is the sum of float32.

#include <nccl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <vector>

// The library's own names and signatures.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct ncclComm {
  /// The file of the next message between two ranks, for its writer or its reader.
  std::filesystem::path next(int from, int to, bool writes) {
    const std::string pair = name + '-' + std::to_string(from) + '-' + std::to_string(to) + '-';
    return std::filesystem::path(std::getenv("FAKE_NCCL_FOLDER")) /
           (pair + std::to_string(counts[{pair, writes}]++));
  }

  void send(const void* data, size_t bytes, int to) {
    const std::filesystem::path path = next(rank, to, true);
    std::ofstream(path.string() + ".part").write(static_cast<const char*>(data), bytes);
    std::filesystem::rename(path.string() + ".part", path);
  }

  void receive(void* data, size_t bytes, int from) {
    const std::filesystem::path path = next(from, rank, false);
    while (!exists(path)) usleep(1000);
    if (file_size(path) != bytes) std::abort();
    std::ifstream(path).read(static_cast<char*>(data), bytes);
  }

  /// Sums the parts that the ranks have for this one, which lie `stride` apart.
  ncclResult_t sum(const void* in, void* out, size_t count, size_t stride, bool is_known) {
    for (int to = 0; to < size; ++to)
      send(static_cast<const float*>(in) + to * stride, count * 4, to);
    std::vector<float> part(count);
    std::memset(out, 0, count * 4);
    for (int from = 0; from < size; ++from) {
      receive(part.data(), count * 4, from);
      for (size_t i = 0; i < count; ++i) static_cast<float*>(out)[i] += part[i];
    }
    return is_known ? ncclSuccess : ncclInvalidArgument;
  }

  std::string name;
  int size;
  int rank;
  std::map<std::pair<std::string, bool>, int> counts{};
};

namespace {

bool is_grouping = false;
std::vector<std::function<void()>> deferred;

ncclResult_t of_bytes(ncclDataType_t type) {
  return type == ncclUint8 ? ncclSuccess : ncclInvalidArgument;
}

/// Real communicators of one GPU deadlock unless something orders their kernels.
bool is_the_one_stream(cudaStream_t stream) {
  static const auto* const first = stream;
  return stream == first;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  const char* claimed = std::getenv("FAKE_NCCL_VERSION");
  *version = claimed != nullptr ? std::stoi(claimed) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t) { return "fake"; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) { return *state = ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  std::snprintf(id->internal, sizeof id->internal, "%d.%d", getpid(), made++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  *comm = new ncclComm{id.internal, size, rank};
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (!is_the_one_stream(stream)) return ncclInvalidUsage;
  return comm->sum(in, out, count, 0, type == ncclFloat32 && op == ncclSum);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
  return comm->sum(in, out, count, count, type == ncclFloat32 && op == ncclSum);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t) {
  for (int to = 0; comm->rank == root && to < comm->size; ++to) comm->send(in, count, to);
  comm->receive(out, count, root);
  return of_bytes(type);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t) {
  for (int to = 0; to < comm->size; ++to) comm->send(in, count, to);
  for (int from = 0; from < comm->size; ++from)
    comm->receive(static_cast<char*>(out) + from * count, count, from);
  return of_bytes(type);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int to, ncclComm_t comm,
                      cudaStream_t) {
  comm->send(in, count, to);
  return to < comm->size ? of_bytes(type) : ncclInvalidArgument;
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int from, ncclComm_t comm,
                      cudaStream_t) {
  deferred.emplace_back([=] { comm->receive(out, count, from); });
  if (!is_grouping) ncclGroupEnd();
  return of_bytes(type);
}

ncclResult_t ncclGroupStart() {
  is_grouping = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  for (const auto& receive : deferred) receive();
  deferred.clear();
  is_grouping = false;
  return ncclSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
