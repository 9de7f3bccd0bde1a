// Threads take turns to read a block of lines, and parse their blocks side by side. Memory is taken
// for the entries that are there, not for those that the header claims.

#include <bit>
#include <deque>
#include <future>
#include <mutex>

#include "io/matrix_market.hpp"
#include "io/matrix_market_header.hpp"
#include "plait/autograd.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/runtime.hpp"
#include "plait/sorting.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

using std::int64_t;
using Symmetry = MarketHeader::Symmetry;

/// Entries in the order of the file, with coordinates that count from 0.
struct Entries {
  Tensor rows;
  Tensor columns;
  Tensor values;
};

/// What one block held, up to its first bad line.
struct Piece {
  /// How many lines come before one of its entries.
  int64_t lines_before(int64_t entry) const {
    return entry + (std::ranges::upper_bound(skipped, entry) - skipped.begin());
  }

  Entries entries;
  int64_t count = 0;
  /// For each blank line or comment, how many entries precede it.
  std::vector<int64_t> skipped;
  std::string fault;
};

/// One thread's parser. It reuses its memory from block to block.
class BlockParser {
 public:
  explicit BlockParser(const MarketHeader& header) : header_(header) {}

  Piece parse(std::string_view block) {
    rows_.clear();
    columns_.clear();
    words_.clear();
    Piece piece;
    try {
      for (Cursor cursor(block); !cursor.is_done(); cursor.next_line()) {
        if (cursor.has_word()) {
          read_entry(cursor);
          ++piece.count;
        } else {
          piece.skipped.push_back(piece.count);
        }
      }
    } catch (const BadLine& bad) {
      piece.fault = bad.what();
      return piece;
    }
    const Shape shape{header_.is_pattern ? 0 : piece.count};
    piece.entries = {asarray(rows_), asarray(columns_),
                     from_bytes(std::as_bytes(std::span(words_)), header_.dtype, shape)};
    return piece;
  }

 private:
  static int64_t coordinate(Cursor& cursor, const char* what, int64_t size) {
    const auto given = cursor.number<int64_t>(what);
    if (given < 1 || given > size) throw BadLine(what, ' ', given, " is not between 1 and ", size);
    return given - 1;
  }

  template <class T>
  void read_word(Cursor& cursor, const char* what) {
    words_.push_back(std::bit_cast<std::uint64_t>(cursor.number<T>(what)));
  }

  void read_entry(Cursor& cursor) {
    if (header_.is_sparse) {
      rows_.push_back(coordinate(cursor, "the row", header_.rows));
      columns_.push_back(coordinate(cursor, "the column", header_.columns));
    }
    if (header_.is_pattern) {
      // Some collections leave the values in, which a pattern ignores.
      for (int part = 0; part < 2 && cursor.has_word(); ++part) cursor.number<double>("the value");
      return cursor.require_end("the value, but a line holds one entry");
    }
    if (header_.dtype == int64) {
      read_word<int64_t>(cursor, "the integer");
    } else if (header_.dtype == uint64) {
      read_word<std::uint64_t>(cursor, "the unsigned integer");
    } else {
      read_word<double>(cursor, "the value");
      if (header_.dtype == complex128) read_word<double>(cursor, "the imaginary part");
    }
    cursor.require_end("the value, but a line holds one entry of the banner's field");
  }

  const MarketHeader& header_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;
  std::vector<std::uint64_t> words_;
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : path_(path), blocks_(path), header_(blocks_, path) {}

  const MarketHeader& header() const { return header_; }

  /// On the CPU.
  Entries read_entries() {
    std::vector<std::future<void>> helpers(blocks_.is_exhausted() ? 0 : get_num_threads() - 1);
    for (std::future<void>& helper : helpers) helper = std::async([this] { work(); });
    work();
    for (std::future<void>& helper : helpers) helper.get();
    check_pieces();
    return {joined(&Entries::rows, int64), joined(&Entries::columns, int64),
            header_.is_pattern ? ones({header_.entries}, {float64})
                               : joined(&Entries::values, header_.dtype)};
  }

 private:
  /// Parses blocks until there are no more, or the file is known to be bad.
  void work() {
    BlockParser parser(header_);
    std::string buffer;
    std::unique_lock lock(mutex_);
    while (!is_bad_) {
      // It stays set if reading throws.
      is_bad_ = true;
      const std::string_view block = blocks_.next(buffer);
      is_bad_ = false;
      if (block.empty()) return;
      Piece& piece = pieces_.emplace_back();
      lock.unlock();
      piece = parser.parse(block);
      lock.lock();
      found_ += piece.count;
      is_bad_ = is_bad_ || !piece.fault.empty() || found_ > header_.entries;
    }
  }

  /// Reports the first fault in the order of the file.
  void check_pieces() const {
    int64_t lines = header_.last_line;
    int64_t missing = header_.entries;
    for (const Piece& piece : pieces_) {
      if (piece.count > missing) {
        fail_at_line(path_, lines + piece.lines_before(missing) + 1,
                     text("there are more entries than the ", header_.entries, " that line ",
                          header_.last_line, " announces"));
      }
      lines += piece.lines_before(piece.count);
      missing -= piece.count;
      if (!piece.fault.empty()) fail_at_line(path_, lines + 1, piece.fault);
    }
    if (missing == 0) return;
    fail_at_line(path_, lines,
                 text("the file ends after ", header_.entries - missing, " of the ",
                      header_.entries, " entries that line ", header_.last_line, " announces"));
  }

  /// One part of every piece, which gives it up.
  Tensor joined(Tensor Entries::* part, DType dtype) {
    Tensors parts{empty({0}, {dtype})};
    for (Piece& piece : pieces_) parts.push_back(std::move(piece.entries.*part));
    return concat(parts);
  }

  const std::filesystem::path& path_;
  LineBlocks blocks_;
  MarketHeader header_;
  std::mutex mutex_;
  std::deque<Piece> pieces_;
  int64_t found_ = 0;
  bool is_bad_ = false;
};

/// The elements across the diagonal from these.
Tensor mirrored(const Tensor& values, Symmetry symmetry) {
  if (symmetry == Symmetry::skew) return -values;
  return symmetry == Symmetry::hermitian && values.dtype().is_complex() ? conj(values) : values;
}

Entries with_both_triangles(const Entries& given, Symmetry symmetry) {
  if (symmetry == Symmetry::general) return given;
  const Tensor off_diagonal = nonzero(given.rows != given.columns)[0];
  return {concat({given.rows, take(given.columns, off_diagonal)}),
          concat({given.columns, take(given.rows, off_diagonal)}),
          concat({given.values, mirrored(take(given.values, off_diagonal), symmetry)})};
}

/// The transpose of an array, which lists its columns, or with a symmetry their lower parts.
Tensor columns_of(const Tensor& values, const MarketHeader& header) {
  const Shape transposed{header.columns, header.rows};
  if (header.symmetry == Symmetry::general) return values.reshape(transposed);
  const Tensor is_listed =
      triu(ones(transposed, {bool_}), {header.symmetry == Symmetry::skew ? 1 : 0});
  const Tensor listed = zeros(transposed, {header.dtype});
  listed.set(is_listed, values);
  return where(is_listed, listed, mirrored(listed.T(), header.symmetry));
}

/// Text has no dtype, so a device without 64-bit floats gets the widest that it has.
Tensor placed(const Tensor& values, Device device) {
  const DType widest =
      values.dtype().is_complex() ? complex_type(widest_float(device)) : widest_float(device);
  return (values.dtype().is_inexact() ? values.astype(widest, {.copy = false}) : values)
      .to_device(device);
}

}  // namespace

bool is_sparse_matrix_market(const std::filesystem::path& path) {
  return Reader(path).header().is_sparse;
}

sparse::SparseMatrix load_sparse_matrix_market(const std::filesystem::path& path, Device device) {
  Reader reader(path);
  const MarketHeader& header = reader.header();
  if (!header.is_sparse)
    fail<ValueError>("load_sparse", path, " holds a dense array; use load_tensor");
  const Entries entries = with_both_triangles(reader.read_entries(), header.symmetry);
  return sparse::coo(placed(entries.values, device), entries.rows.to_device(device),
                     entries.columns.to_device(device), {header.rows, header.columns});
}

Tensor load_dense_matrix_market(const std::filesystem::path& path, Device device) {
  Reader reader(path);
  if (reader.header().is_sparse)
    fail<ValueError>("load_tensor", path, " holds a sparse matrix; use load_sparse");
  return placed(columns_of(reader.read_entries().values, reader.header()), device).T();
}

}  // namespace plait::detail
