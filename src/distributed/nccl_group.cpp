#include "distributed/nccl_group.hpp"

#if defined(PLAIT_WITH_CUDA) && __has_include(<nccl.h>)
#include <cuda.h>
#include <nccl.h>
#endif

// Version 2.14 is the first to tell a call in progress from a failed one.
#define PLAIT_OLDEST_NCCL 21400

#if defined(NCCL_VERSION_CODE) && NCCL_VERSION_CODE >= PLAIT_OLDEST_NCCL

#include <array>
#include <atomic>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "platform/shared_library.hpp"

namespace plait::detail::cluster {
namespace {

using Clock = std::chrono::steady_clock;

struct Nccl : SharedLibrary {
  Nccl()
      : SharedLibrary(
            {.name = "NCCL",
             .files = os::library_files("nccl", {"2"}),
             .folders = cuda_folders("NCCL_HOME"),
             .remedy = text("install it, as `pip install nvidia-nccl-cu", CUDA_VERSION / 1000,
                            "` does for Python, or set NCCL_HOME")}) {
    int version = 0;
    ncclGetVersion(&version);
    if (version < PLAIT_OLDEST_NCCL) throw ValueError(text(file(), " is older than NCCL 2.14"));
  }

  PLAIT_IMPORT(ncclGetVersion);
  PLAIT_IMPORT(ncclGetErrorString);
  PLAIT_IMPORT(ncclGetUniqueId);
  PLAIT_IMPORT(ncclCommInitRank);
  PLAIT_IMPORT(ncclCommGetAsyncError);
  PLAIT_IMPORT(ncclAllReduce);
  PLAIT_IMPORT(ncclBroadcast);
  PLAIT_IMPORT(ncclAllGather);
  PLAIT_IMPORT(ncclReduceScatter);
  PLAIT_IMPORT(ncclSend);
  PLAIT_IMPORT(ncclRecv);
  PLAIT_IMPORT(ncclGroupStart);
  PLAIT_IMPORT(ncclGroupEnd);
};

/// The calls of the CUDA driver that `Runtime` does not offer.
struct Driver : SharedLibrary {
  Driver() : SharedLibrary(cuda_driver_library()) {}

  PLAIT_IMPORT(cuDeviceGet);
  PLAIT_IMPORT(cuDeviceGetUuid);
  PLAIT_IMPORT(cuDevicePrimaryCtxRetain);
  PLAIT_IMPORT(cuCtxPushCurrent);
  PLAIT_IMPORT(cuCtxPopCurrent);
  PLAIT_IMPORT(cuEventQuery);
};

const Nccl& nccl() { return library<Nccl>(); }
const Driver& driver() { return library<Driver>(); }

std::string failure_message(ncclResult_t result, const char* function) {
  return text(function, ": NCCL failed: ", nccl().ncclGetErrorString(result));
}

void check(ncclResult_t result, const char* function) {
  if (result != ncclSuccess) throw Error(failure_message(result, function));
}

void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) fail<Error>(function, "CUDA error ", static_cast<int>(result));
}

/// NCCL works on the current device. This scope makes a GPU current, and restores the caller's.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) { driver().cuCtxPushCurrent(context); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { driver().cuCtxPopCurrent(nullptr); }
};

/// Ends the process if a call does not finish in time, on the host and then on its GPU.
class Watchdog {
 public:
  struct Entry {
    const char* function;
    double timeout;
    CUcontext context;
    /// Null while connecting.
    ncclComm_t comm;
    /// Recorded behind the call, unless that failed.
    std::shared_ptr<void> event;
    Clock::time_point start = Clock::now();
    std::atomic<bool> has_left_host{false};
  };

  /// Watches the call that the host makes while the result lives.
  [[nodiscard]] static std::shared_ptr<void> watch(std::shared_ptr<Entry> entry) {
    static Watchdog& self = *new Watchdog();
    const std::scoped_lock lock(self.mutex_);
    self.added_.push_back(entry);
    return {nullptr, [entry = std::move(entry)](void*) { entry->has_left_host = true; }};
  }

 private:
  Watchdog() {
    std::thread(&Watchdog::serve, this).detach();
    // The driver and NCCL go away during the exit.
    static Watchdog* const self = this;
    std::atexit([] {
      const std::scoped_lock lock(self->round_mutex_);
      self->is_stopped_ = true;
    });
  }

  void serve() {
    while (true) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const std::scoped_lock round(round_mutex_);
      if (is_stopped_) return;
      {
        const std::scoped_lock lock(mutex_);
        watched_.splice(watched_.end(), added_);
      }
      watched_.remove_if([](const std::shared_ptr<Entry>& entry) { return is_over(*entry); });
    }
  }

  static bool is_over(const Entry& entry) {
    if (entry.has_left_host) {
      const ContextScope scope(entry.context);
      // A failed device reports itself through the caller's next use of it.
      if (driver().cuEventQuery(static_cast<CUevent>(entry.event.get())) != CUDA_ERROR_NOT_READY)
        return true;
      ncclResult_t state = ncclSuccess;
      nccl().ncclCommGetAsyncError(entry.comm, &state);
      if (state != ncclSuccess && state != ncclInProgress)
        end_process(failure_message(state, entry.function));
    }
    if (std::chrono::duration<double>(Clock::now() - entry.start).count() > entry.timeout)
      end_process(timeout_message(entry.function, entry.timeout));
    return false;
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> added_;
  std::mutex round_mutex_;
  std::list<std::shared_ptr<Entry>> watched_;
  bool is_stopped_ = false;
};

/// Keeps a call's memory from being used again before the call is over.
struct Loan {
  ~Loan() {
    try {
      input.runtime().queue_wait_for_event(done.get(), owner_stream);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The device has failed or the process is exiting, so no more work will run.
    }
  }

  Array input;
  Array output;
  std::shared_ptr<void> done;
  void* owner_stream;
};

/// The one stream of a GPU on which all its communicators queue. NCCL's kernels wait for their
/// peers, so two that ran in different orders on two GPUs would wait for each other for ever.
struct CollectiveQueue {
  static CollectiveQueue& of(Runtime& gpu) {
    static std::mutex mutex;
    static auto& queues = *new std::map<const Runtime*, CollectiveQueue>();
    const std::scoped_lock lock(mutex);
    return queues.try_emplace(&gpu, gpu).first->second;
  }
  explicit CollectiveQueue(Runtime& gpu) : stream(gpu.create_stream()) {}

  std::shared_ptr<void> stream;
  std::mutex mutex;
};

/// Destroying one of NCCL's communicators may wait for other ranks or cut off what they still need,
/// so it lasts as long as the process.
class Connected final : public NcclGroup {
 public:
  Connected(Runtime& gpu, CUdevice device, int rank, int size, const ncclUniqueId& id,
            double timeout, const char* function)
      : gpu_(gpu), rank_(rank), size_(size), timeout_(timeout), queue_(CollectiveQueue::of(gpu)) {
    check(driver().cuDevicePrimaryCtxRetain(&context_, device), function);
    const ContextScope scope(context_);
    const auto watched = watch(function, gpu.create_event());
    check(nccl().ncclCommInitRank(&comm_, size, id, rank), function);
  }

  Completion start(const Call& call, const Array& input, const Array& output) override {
    const std::scoped_lock lock(queue_.mutex);
    const auto loan =
        std::make_shared<Loan>(input, output, gpu_.create_event(), gpu_.current_stream());
    gpu_.order_after(stream(), loan->owner_stream);
    {
      const ContextScope context(context_);
      const StreamScope current(Stream::wrap(stream(), gpu_.device()));
      const auto watched = watch(call.function, loan->done);
      run_profiled(call, input, output, [&] { check(queue(call, input, output), call.function); });
      gpu_.record_event(loan->done.get(), stream());
    }
    return [loan] {
      Runtime& gpu = loan->input.runtime();
      gpu.queue_wait_for_event(loan->done.get(), gpu.current_stream());
    };
  }

 private:
  std::shared_ptr<void> watch(const char* function, std::shared_ptr<void> event) const {
    return Watchdog::watch(
        std::make_shared<Watchdog::Entry>(function, timeout_, context_, comm_, std::move(event)));
  }

  cudaStream_t stream() const { return static_cast<cudaStream_t>(queue_.stream.get()); }

  ncclResult_t queue(const Call& call, const Array& input, const Array& output) const {
    const std::byte* in = input.data();
    std::byte* out = output.data();
    const std::size_t bytes = (call.pattern == Pattern::send ? input : output).byte_count();
    if (bytes == 0) return ncclSuccess;
    switch (call.pattern) {
      case Pattern::all_reduce:
        return reduce(nccl().ncclAllReduce, call, in, output);
      case Pattern::reduce_scatter:
        return reduce(nccl().ncclReduceScatter, call, in, output);
      case Pattern::broadcast:
        return nccl().ncclBroadcast(in, out, bytes, ncclUint8, call.peer, comm_, stream());
      case Pattern::all_gather:
        return nccl().ncclAllGather(in, out, bytes / size_, ncclUint8, comm_, stream());
      case Pattern::send:
        return nccl().ncclSend(in, bytes, ncclUint8, call.peer, comm_, stream());
      case Pattern::recv:
        return nccl().ncclRecv(out, bytes, ncclUint8, call.peer, comm_, stream());
      default:
        return exchange(call, in, out, bytes);
    }
  }

  ncclResult_t reduce(decltype(&ncclAllReduce) reduction, const Call& call, const std::byte* in,
                      const Array& output) const {
    constexpr std::array ops{ncclSum, ncclSum, ncclProd, ncclMin, ncclMax};
    const DType dtype = real_type(output.dtype);
    const ncclDataType_t type = dtype == float32   ? ncclFloat32
                                : dtype == float64 ? ncclFloat64
                                : dtype == int32   ? ncclInt32
                                                   : ncclInt64;
    return reduction(in, output.data(), output.byte_count() / dtype.itemsize(), type,
                     ops[static_cast<std::size_t>(call.reduction)], comm_, stream());
  }

  /// A shift or an all-to-all, as sends and receives that run together.
  ncclResult_t exchange(const Call& call, const std::byte* in, std::byte* out,
                        std::size_t bytes) const {
    ncclResult_t result = nccl().ncclGroupStart();
    const auto keep_first = [&](ncclResult_t next) { result = result ? result : next; };
    const auto add = [&](int to, int from, std::size_t at, std::size_t length) {
      keep_first(nccl().ncclSend(in + at, length, ncclUint8, to, comm_, stream()));
      keep_first(nccl().ncclRecv(out + at, length, ncclUint8, from, comm_, stream()));
    };
    if (call.pattern == Pattern::shift) {
      add((rank_ + call.peer) % size_, (rank_ + size_ - call.peer) % size_, 0, bytes);
    } else {
      for (int peer = 0; peer < size_; ++peer) add(peer, peer, bytes / size_ * peer, bytes / size_);
    }
    keep_first(nccl().ncclGroupEnd());
    return result;
  }

  Runtime& gpu_;
  int rank_;
  int size_;
  double timeout_;
  CollectiveQueue& queue_;
  CUcontext context_ = nullptr;
  ncclComm_t comm_ = nullptr;
};

/// What NCCL refuses to have twice in a group: a GPU, on what it takes to be one host.
std::string identity_of(CUdevice device, const char* function) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, device), function);
  const char* host = std::getenv("NCCL_HOSTID");
  return std::string(uuid.bytes, sizeof uuid.bytes) + (host != nullptr ? host : "");
}

}  // namespace

NcclGroup::Connection NcclGroup::connect(Runtime& gpu, int rank, const Share& share, double timeout,
                                         const char* function) {
  CUdevice device = 0;
  std::string note;
  try {
    nccl();
    check(driver().cuDeviceGet(&device, gpu.index()), function);
    note = '+' + identity_of(device, function);
  } catch (const Error& error) {
    note = text('-', error.what());
  }
  const std::vector<std::string> notes = share(note);
  for (const std::string& other : notes) {
    if (other.starts_with('-')) return {nullptr, other.substr(1)};
  }
  if (std::set(notes.begin(), notes.end()).size() < notes.size())
    return {nullptr, "ranks share a GPU"};

  ncclUniqueId id{};
  if (rank == 0) check(nccl().ncclGetUniqueId(&id), function);
  share({id.internal, sizeof id.internal}).front().copy(id.internal, sizeof id.internal);
  return {std::make_unique<Connected>(gpu, device, rank, notes.size(), id, timeout, function), ""};
}

}  // namespace plait::detail::cluster

#else

namespace plait::detail::cluster {

NcclGroup::Connection NcclGroup::connect(Runtime&, int, const Share& share, double, const char*) {
  const std::string reason = "this Plait was built without the header of NCCL 2.14 or later";
  share('-' + reason);
  return {nullptr, reason};
}

}  // namespace plait::detail::cluster

#endif
