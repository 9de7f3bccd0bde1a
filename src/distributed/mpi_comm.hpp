#pragma once

#include <memory>

#include "distributed/call.hpp"

namespace plait::detail::cluster {

/// Which messages between a pair of ranks match each other.
enum class Tag : std::uint8_t { tensor, description, connection, exchange };

/// One of MPI's communicators, with calls that block and take any size. MPI counts in 32 bits, so
/// large tensors go in pieces.
class MpiComm {
 public:
  /// `color` for the ranks that share memory.
  static constexpr int by_host = -1;

  /// This rank's part of `whole`.
  MpiComm(std::intptr_t whole, int color, int key, const char* function);
  MpiComm(const MpiComm&) = delete;
  MpiComm& operator=(const MpiComm&) = delete;
  ~MpiComm();

  std::intptr_t handle() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Makes all-reduces go through one rank of each host.
  void add_levels(int host, const char* function);
  /// Runs a collective call on host memory.
  void run(const Call& call, const Array& input, const Array& output) const;
  /// Starts to send or receive. The result tells whether that is done, and must be called until it
  /// is, while the array lives.
  std::function<bool()> post(const Call& call, const Array& data, Tag tag) const;

 private:
  class Reducer;

  void all_reduce(const Reducer& reducer, const std::byte* in, std::byte* out,
                  std::size_t bytes) const;
  void reduce(const Reducer& reducer, const std::byte* in, std::byte* out, std::size_t bytes,
              int root) const;
  void reduce_scatter(const Reducer& reducer, const std::byte* in, std::byte* out,
                      std::size_t part) const;
  void broadcast(const char* function, const std::byte* in, std::byte* out, std::size_t bytes,
                 int root) const;
  void all_gather(const char* function, const std::byte* in, std::byte* out,
                  std::size_t part) const;
  void all_to_all(const char* function, const std::byte* in, std::byte* out,
                  std::size_t part) const;
  void shift(const char* function, const std::byte* in, std::byte* out, std::size_t bytes,
             int offset) const;
  /// Whether one part for each rank makes a single piece.
  bool is_one_piece(std::size_t part) const;

  /// Looked up beforehand, since that may throw and the destructor may not.
  int (*free_)(std::intptr_t);
  std::intptr_t handle_ = 0;
  int rank_ = 0;
  int size_ = 0;
  /// With two levels: this host's ranks, and the first of each host.
  std::unique_ptr<MpiComm> host_;
  std::unique_ptr<MpiComm> leaders_;
};

}  // namespace plait::detail::cluster
