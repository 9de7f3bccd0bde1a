#include "distributed/mpi_comm.hpp"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "distributed/mpi_session.hpp"

namespace plait::detail::cluster {
namespace {

/// The most bytes in one call of MPI's: a whole number of elements of any dtype.
std::size_t piece_bytes() {
  static const std::size_t bytes = [] {
    constexpr long long most = 1 << 30;
    const char* setting = std::getenv("PLAIT_MPI_PIECE_BYTES");
    const long long wanted = setting == nullptr ? most : std::strtoll(setting, nullptr, 10);
    return std::clamp(wanted / 16 * 16, 16LL, most);
  }();
  return bytes;
}

/// Calls `visit(offset, length)` for each piece of so many bytes.
template <class Visit>
void for_each_piece(std::size_t bytes, const Visit& visit, std::size_t most = piece_bytes()) {
  for (std::size_t at = 0; at < bytes; at += most)
    visit(at, static_cast<int>(std::min(most, bytes - at)));
}

/// MPI allocates room for a reduction's terms at each call. With a megabyte for each rank, that
/// stays in cache and takes no page faults, while each message still outweighs its latency.
std::size_t reduced_piece_bytes(int ranks) {
  return std::min(piece_bytes(), static_cast<std::size_t>(ranks) << 20);
}

}  // namespace

/// Calls the shim's reductions for one dtype and operation.
class MpiComm::Reducer {
 public:
  Reducer(const Call& call, DType dtype)
      : function(call.function),
        op_("++*<>"[static_cast<int>(call.reduction)]),
        dtype_(real_type(dtype)) {}

  template <class... Root>
  void operator()(auto reduction, const MpiComm& comm, const std::byte* in, std::byte* out,
                  int bytes, Root... root) const {
    check_mpi(reduction(comm.handle(), in, out, bytes / dtype_.itemsize(), op_,
                        dtype_.is_floating(), dtype_.itemsize(), root...),
              function);
  }

  const char* function;

 private:
  char op_;
  DType dtype_;
};

MpiComm::MpiComm(std::intptr_t whole, int color, int key, const char* function)
    : free_(shim().plait_mpi_free) {
  check_mpi(shim().plait_mpi_split(whole, color, key, &handle_, &rank_, &size_), function);
}

MpiComm::~MpiComm() {
  if (MpiSession::instance().is_usable()) free_(handle_);
}

void MpiComm::add_levels(int host, const char* function) {
  host_ = std::make_unique<MpiComm>(handle_, host, 0, function);
  leaders_ = std::make_unique<MpiComm>(handle_, host_->rank() == 0 ? 0 : 1, 0, function);
  if (host_->rank() != 0) leaders_ = nullptr;
}

void MpiComm::run(const Call& call, const Array& input, const Array& output) const {
  const std::byte* in = input.data();
  std::byte* out = output.data();
  const std::size_t bytes = output.byte_count();
  switch (call.pattern) {
    case Pattern::all_reduce:
      return all_reduce({call, input.dtype}, in, out, bytes);
    case Pattern::reduce_scatter:
      return reduce_scatter({call, input.dtype}, in, out, bytes);
    case Pattern::broadcast:
      return broadcast(call.function, in, out, bytes, call.peer);
    case Pattern::all_gather:
      return all_gather(call.function, in, out, bytes / size_);
    case Pattern::all_to_all:
      return all_to_all(call.function, in, out, bytes / size_);
    case Pattern::shift:
      return shift(call.function, in, out, bytes, call.peer);
    default:
      return check_mpi(shim().plait_mpi_barrier(handle_), call.function);
  }
}

void MpiComm::all_reduce(const Reducer& reducer, const std::byte* in, std::byte* out,
                         std::size_t bytes) const {
  if (host_) {
    host_->reduce(reducer, in, out, bytes, 0);
    if (leaders_) leaders_->all_reduce(reducer, out, out, bytes);
    return host_->broadcast(reducer.function, out, out, bytes, 0);
  }
  const auto reduce_piece = [&](std::size_t at, int length) {
    reducer(shim().plait_mpi_all_reduce, *this, in + at, out + at, length);
  };
  for_each_piece(bytes, reduce_piece, reduced_piece_bytes(size_));
}

void MpiComm::reduce(const Reducer& reducer, const std::byte* in, std::byte* out, std::size_t bytes,
                     int root) const {
  const auto reduce_piece = [&](std::size_t at, int length) {
    std::byte* result = rank_ == root ? out + at : nullptr;
    reducer(shim().plait_mpi_reduce, *this, in + at, result, length, root);
  };
  for_each_piece(bytes, reduce_piece, reduced_piece_bytes(size_));
}

void MpiComm::reduce_scatter(const Reducer& reducer, const std::byte* in, std::byte* out,
                             std::size_t part) const {
  if (is_one_piece(part)) return reducer(shim().plait_mpi_reduce_scatter, *this, in, out, part);
  for (int root = 0; root < size_; ++root) reduce(reducer, in + root * part, out, part, root);
}

void MpiComm::broadcast(const char* function, const std::byte* in, std::byte* out,
                        std::size_t bytes, int root) const {
  if (rank_ == root && in != out) std::copy_n(in, bytes, out);
  for_each_piece(bytes, [&](std::size_t at, int length) {
    check_mpi(shim().plait_mpi_broadcast(handle_, out + at, length, root), function);
  });
}

void MpiComm::all_gather(const char* function, const std::byte* in, std::byte* out,
                         std::size_t part) const {
  if (is_one_piece(part))
    return check_mpi(shim().plait_mpi_all_gather(handle_, in, out, part), function);
  for (int root = 0; root < size_; ++root) broadcast(function, in, out + root * part, part, root);
}

void MpiComm::all_to_all(const char* function, const std::byte* in, std::byte* out,
                         std::size_t part) const {
  if (is_one_piece(part))
    return check_mpi(shim().plait_mpi_all_to_all(handle_, in, out, part), function);
  for (int offset = 0; offset < size_; ++offset) {
    shift(function, in + (rank_ + offset) % size_ * part,
          out + (rank_ + size_ - offset) % size_ * part, part, offset);
  }
}

void MpiComm::shift(const char* function, const std::byte* in, std::byte* out, std::size_t bytes,
                    int offset) const {
  for_each_piece(bytes, [&](std::size_t at, int length) {
    check_mpi(shim().plait_mpi_exchange(handle_, in + at, out + at, length,
                                        (rank_ + offset) % size_, (rank_ + size_ - offset) % size_,
                                        static_cast<int>(Tag::exchange)),
              function);
  });
}

bool MpiComm::is_one_piece(std::size_t part) const {
  return part > 0 && part * size_ <= piece_bytes();
}

std::function<bool()> MpiComm::post(const Call& call, const Array& data, Tag tag) const {
  struct Piece {
    std::intptr_t request;
    int bytes;
  };
  const bool sends = call.pattern == Pattern::send;
  std::deque<Piece> pieces;
  const auto post_piece = [&](std::size_t at, int length) {
    Piece& piece = pieces.emplace_back(Piece{0, length});
    check_mpi(shim().plait_mpi_post(handle_, sends, data.data() + at, length, call.peer,
                                    static_cast<int>(tag), &piece.request),
              call.function);
  };
  for_each_piece(data.byte_count(), post_piece);
  if (pieces.empty()) post_piece(0, 0);

  // MPI uses the memory until the last piece is over, so an error waits for that.
  return [=, failure = 0, is_short = false]() mutable {
    bool is_done = false;
    const auto [request, expected] = pieces.front();
    int received = expected;
    const int error = shim().plait_mpi_test(request, &is_done, sends ? nullptr : &received);
    failure = failure != 0 ? failure : error;
    is_short = is_short || received != expected;
    if (is_done || error != 0) pieces.pop_front();
    if (!pieces.empty()) return false;
    check_mpi(failure, call.function);
    if (is_short) fail<Error>(call.function, "rank ", call.peer, " sent a smaller tensor");
    return true;
  };
}

}  // namespace plait::detail::cluster
