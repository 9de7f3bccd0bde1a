#include "distributed/mpi_session.hpp"

#include <cstdlib>

#include "distributed/call.hpp"
#include "platform/process.hpp"

namespace plait::detail::cluster {
namespace {

constexpr int shim_version = 1;

}  // namespace

Shim::Shim()
    : SharedLibrary({.name = "the MPI shim",
                     .function = "init",
                     .files = chosen_or("PLAIT_MPI_SHIM", {"libplait_mpi.so"}),
                     .remedy = "compile plait_mpi.cpp with your MPI, and set PLAIT_MPI_SHIM to the "
                               "result"}) {
  if (plait_mpi_version() != shim_version)
    fail<ValueError>("init", file(), " was built from another version of Plait");
}

void check_mpi(int error, const char* function) {
  if (error != 0) fail<Error>(function, "MPI failed: ", shim().plait_mpi_describe(error));
}

std::optional<Launch> Launch::find() {
  // The innermost launcher comes first: mpirun may run within a step of Slurm's. The last is that
  // of launchers without MPI, whose processes must not each go on alone.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"}) {
    const char* value = std::getenv(variable);
    if (value == nullptr) continue;
    const int size = static_cast<int>(std::strtol(value, nullptr, 10));
    return size > 1 ? std::optional(Launch{variable, size}) : std::nullopt;
  }
  for (const char* variable : {"PMIX_RANK", "PMI_RANK"}) {
    if (std::getenv(variable) != nullptr) return Launch{variable, 0};
  }
  return std::nullopt;
}

MpiSession& MpiSession::instance() {
  static auto& session = *new MpiSession();
  return session;
}

std::intptr_t MpiSession::start(double timeout) {
  constexpr const char* function = "init";
  const Shim& mpi = shim();
  require_usable(function);
  timeout_ = timeout;
  std::call_once(is_started_, [&] {
    started_ = worker_.post([this, &mpi] {
      bool has_threads = false;
      check_mpi(mpi.plait_mpi_init(&world_, &has_threads), function);
      if (!has_threads) fail<Error>(function, "MPI does not provide MPI_THREAD_MULTIPLE");
      return true;
    });
  });
  // Handlers run in reverse order, and this one must come before those that MPI adds.
  const std::shared_ptr<void> afterwards(nullptr, [this](void*) { finish_at_exit(); });
  await(started_, function, timeout);
  return world_;
}

void MpiSession::await(const std::shared_future<void>& task, const char* function, double timeout) {
  // A longer time would overflow the clock.
  const std::chrono::duration<double> patience(std::min(timeout, 1e9));
  if (task.wait_for(patience) == std::future_status::ready) return task.get();
  state_ = State::timed_out;
  throw Error(timeout_message(function, timeout));
}

void MpiSession::require_usable(const char* function) const {
  if (state_ == State::timed_out) fail<Error>(function, "an earlier call has timed out");
  if (state_ == State::ended) fail<Error>(function, "MPI has ended with the program");
}

void MpiSession::finish_at_exit() {
  std::call_once(has_exit_handler_, [this] {
    process_ = process_id();
    if (!on_exit_with_status([](int status) { instance().finish(status); }))
      std::atexit([] { instance().finish(0); });
  });
}

// Finalizing waits for all ranks. One that has failed leaves without it, so that the launcher stops
// the others at once. A worker that is still inside MPI would not survive the library's
// destructors.
void MpiSession::finish(int status) {
  if (process_id() != process_) return;
  const bool has_timed_out = state_.exchange(State::ended) == State::timed_out;
  if (has_timed_out || !Worker::all_finish_within(status == 0 ? timeout_.load() : 0.1))
    end_process("a call to other ranks has not finished", status == 0 ? 1 : status);
  if (status != 0) return;
  worker_.post([] { return shim().plait_mpi_finalize(), true; }).wait();
}

}  // namespace plait::detail::cluster
