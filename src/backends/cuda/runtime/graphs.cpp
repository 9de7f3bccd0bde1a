// Recording work as a CUDA graph, by capturing a stream of its own.

#include <future>
#include <semaphore>
#include <thread>

#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "core/scoped_value.hpp"

namespace plait::detail::cuda {
namespace {

/// The code of kernels that other threads are compiling.
using Compilations = std::unordered_map<KernelKey, std::future<std::string>, KeyHash>;

thread_local bool is_capturing = false;
thread_local Compilations* compilations = nullptr;

class GraphRecording final : public Recording {
 public:
  GraphRecording(CudaBackend& backend, CUgraphExec graph)
      : backend_(backend), graph_(graph, driver().cuGraphExecDestroy) {}

  void replay() override {
    const CudaBackend::Scope scope(backend_);
    check(driver().cuGraphLaunch(graph_.get(), backend_.stream()), "replay");
  }

 private:
  CudaBackend& backend_;
  std::shared_ptr<CUgraphExec_st> graph_;
};

std::string compile_in_turn(const std::string& source, int capability) {
  static std::counting_semaphore<> cores(std::max(std::thread::hardware_concurrency(), 1U));
  cores.acquire();
  const std::shared_ptr<void> turn(nullptr, [](void*) { cores.release(); });
  return compile(source, capability);
}

}  // namespace

bool CudaBackend::is_recording() { return is_capturing; }

void CudaBackend::refuse_to_record() {
  if (is_capturing) fail<Error>("replay", "work that involves the host cannot be recorded");
}

std::shared_ptr<CUgraph_st> CudaBackend::capture(const std::function<void()>& work) {
  const std::shared_ptr<void> own = create_stream();
  const auto captured = static_cast<CUstream>(own.get());
  const std::scoped_lock lock(recording_mutex_);
  // Relaxed, so that this and other threads may allocate and load kernels meanwhile.
  check(driver().cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED), "replay");
  void* const outer = current_stream();
  set_current_stream(captured);
  std::exception_ptr failure;
  try {
    const ScopedValue capturing(is_capturing, true);
    work();
  } catch (...) {
    failure = std::current_exception();  // The capture must still be ended.
  }
  set_current_stream(outer);
  CUgraph graph = nullptr;
  const CUresult ended = driver().cuStreamEndCapture(captured, &graph);
  std::shared_ptr<CUgraph_st> owner;
  if (ended == CUDA_SUCCESS) owner = {graph, driver().cuGraphDestroy};
  if (failure) std::rethrow_exception(failure);
  check(ended, "replay");
  return owner;
}

std::unique_ptr<Recording> CudaBackend::record_work(const std::function<void()>& work) {
  const Scope scope(*this);
  CUgraphExec ready = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&ready, capture(work).get(), 0), "replay");
  return std::make_unique<GraphRecording>(*this, ready);
}

// A capture that is thrown away goes through all the work's launches and runs none.
void CudaBackend::prepare_work(const std::function<void()>& work) {
  const Scope scope(*this);
  Compilations started;
  try {
    const ScopedValue collecting(compilations, &started);
    capture(work);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The remaining kernels compile when they first run, and `record_work` reports the reason.
  }
  for (auto& [key, code] : started) load_code(key, code.get());
}

bool CudaBackend::compiles_later(const KernelKey& key, const std::string& source) const {
  if (compilations == nullptr) return false;
  if (!compilations->contains(key))
    compilations->emplace(key,
                          std::async(std::launch::async, compile_in_turn, source, capability_));
  return true;
}

}  // namespace plait::detail::cuda
