#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "distributed/mpi_shim.hpp"
#include "distributed/worker.hpp"
#include "platform/shared_library.hpp"

namespace plait::detail::cluster {

/// The shim, from `PLAIT_MPI_SHIM` or else from where the system looks.
struct Shim : SharedLibrary {
  Shim();

  PLAIT_IMPORT(plait_mpi_version);
  PLAIT_IMPORT(plait_mpi_describe);
  PLAIT_IMPORT(plait_mpi_init);
  PLAIT_IMPORT(plait_mpi_finalize);
  PLAIT_IMPORT(plait_mpi_split);
  PLAIT_IMPORT(plait_mpi_free);
  PLAIT_IMPORT(plait_mpi_barrier);
  PLAIT_IMPORT(plait_mpi_all_reduce);
  PLAIT_IMPORT(plait_mpi_reduce);
  PLAIT_IMPORT(plait_mpi_reduce_scatter);
  PLAIT_IMPORT(plait_mpi_broadcast);
  PLAIT_IMPORT(plait_mpi_all_gather);
  PLAIT_IMPORT(plait_mpi_all_to_all);
  PLAIT_IMPORT(plait_mpi_exchange);
  PLAIT_IMPORT(plait_mpi_post);
  PLAIT_IMPORT(plait_mpi_test);
};

inline const Shim& shim() { return library<Shim>(); }

/// Throws `Error`, naming `function`, unless the shim's call succeeded.
void check_mpi(int error, const char* function);

/// What a launcher of several processes has left in the environment.
struct Launch {
  /// Nothing if this process runs alone.
  static std::optional<Launch> find();

  const char* variable;
  /// 0 if it does not say.
  int size;
};

/// This process's use of MPI, from its start to the exit.
///
/// MPI cannot give up a call. So calls run on workers, and the caller waits for those with a
/// time-out. After one, later calls fail at once, and the process exits with a failure.
class MpiSession {
 public:
  static MpiSession& instance();

  /// Starts MPI the first time, and returns the communicator of all ranks.
  std::intptr_t start(double timeout);
  /// The thread that starts and ends MPI, and meanwhile follows messages between pairs.
  Worker& main_worker() { return worker_; }
  /// Throws what the task did, or `Error` if it is not done in time.
  void await(const std::shared_future<void>& task, const char* function, double timeout);
  /// Throws `Error` if a call has timed out, or MPI has ended.
  void require_usable(const char* function) const;
  bool is_usable() const { return state_ == State::usable; }

 private:
  enum class State : std::uint8_t { usable, timed_out, ended };

  void finish_at_exit();
  void finish(int status);

  Worker worker_;
  std::once_flag is_started_;
  std::shared_future<void> started_;
  std::once_flag has_exit_handler_;
  std::atomic<State> state_{State::usable};
  /// The latest that `start` was given, for the calls that nothing waits for.
  std::atomic<double> timeout_{0};
  std::intptr_t world_ = 0;
  int process_ = 0;
};

}  // namespace plait::detail::cluster
