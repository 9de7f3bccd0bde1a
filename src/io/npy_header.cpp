// The format: a signature, a version as 2 bytes, the header's length (2 bytes in version 1, and 4
// later), then a Python dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.

#include "io/npy_header.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/shape.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

constexpr std::string_view signature = "\x93NUMPY";
/// Only structured arrays come near it.
constexpr std::uint64_t longest_header = 1 << 20;

struct NpyType {
  DType dtype;
  std::string_view name;
};

// clang-format off
constexpr std::array<NpyType, 14> npy_types{{
    {bool_, "b1"}, {int8, "i1"}, {int16, "i2"}, {int32, "i4"}, {int64, "i8"},
    {uint8, "u1"}, {uint16, "u2"}, {uint32, "u4"}, {uint64, "u8"},
    {float16, "f2"}, {float32, "f4"}, {float64, "f8"}, {complex64, "c8"}, {complex128, "c16"},
}};
// clang-format on

template <class... Parts>
[[noreturn]] void refuse_npy(const std::string& subject, const Parts&... cause) {
  fail<ValueError>("load", subject, " is not a valid .npy file: ", cause...);
}

/// In words, the arrays of a type code that Plait has no dtype for.
std::string_view describe(std::string_view code) {
  if (code.starts_with('O')) return "an object array, which is a pickle";
  if (code.starts_with('U') || code.starts_with('S')) return "an array of strings";
  if (code.starts_with('M') || code.starts_with('m')) return "an array of dates or durations";
  if (code.starts_with('V') || code == "f1") {
    return "an array of raw bytes, as NumPy saves bfloat16 and FP8";
  }
  if (code == "f12" || code == "f16" || code == "c24" || code == "c32") {
    return "an array of long doubles";
  }
  return "an array of an unknown dtype";
}

/// Reads the few Python literals that a header is made of.
class DictParser {
 public:
  DictParser(std::string_view source, const std::string& subject)
      : rest_(source), subject_(subject) {}

  NpyHeader parse() {
    std::set<std::string_view> seen;
    expect("{");
    read_items("}", [&] {
      const std::string_view key = read_string();
      if (!seen.insert(key).second) refuse_npy(subject_, "its header has '", key, "' twice");
      expect(":");
      read_field(key);
    });
    skip_spaces();
    if (!rest_.empty()) refuse_syntax("its end");
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!seen.contains(key)) refuse_npy(subject_, "its header has no '", key, "'");
    }
    return header_;
  }

 private:
  [[noreturn]] void refuse_syntax(std::string_view wanted) const {
    const std::string_view found = rest_.substr(0, std::min<std::size_t>(rest_.find('\0'), 20));
    refuse_npy(subject_, "its header has \"", found, "\" in place of ", wanted);
  }

  template <class... Parts>
  [[noreturn]] void refuse_dtype(const Parts&... content) const {
    fail<ValueError>("load", subject_, " holds ", content..., "; Plait has no dtype for that");
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_syntax(text('"', token, '"'));
  }

  template <class ReadItem>
  void read_items(std::string_view closing, const ReadItem& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view read_string() {
    accept("u");  // Python 2's mark of Unicode.
    const bool is_quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::size_t end = is_quoted ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) refuse_syntax("a string");
    const std::string_view content = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return content;
  }

  std::int64_t read_size() {
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc()) refuse_syntax("a size of up to 64 bits");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's mark of a long integer.
    return size;
  }

  void read_dtype() {
    if (accept("[") || accept("(")) refuse_dtype("a structured array");
    const std::string_view descr = read_string();
    const std::string_view name = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* code = std::ranges::find(npy_types, name, &NpyType::name);
    if (code == npy_types.end()) refuse_dtype(describe(name), " ('", descr, "')");
    header_.dtype = code->dtype;
    header_.is_big_endian = descr.starts_with('>');
  }

  void read_field(std::string_view key) {
    if (key == "descr") {
      read_dtype();
    } else if (key == "fortran_order") {
      header_.is_fortran_order = accept("True");
      if (!header_.is_fortran_order && !accept("False")) refuse_syntax("True or False");
    } else if (key == "shape") {
      expect("(");
      read_items(")", [&] { header_.shape.push_back(read_size()); });
    } else {
      refuse_npy(subject_, "its header has the unknown key '", key, "'");
    }
  }

  std::string_view rest_;
  const std::string& subject_;
  NpyHeader header_;
};

}  // namespace

NpyHeader read_npy_header(const ByteSource& source, std::uint64_t size,
                          const std::string& subject) {
  std::uint64_t left = size;
  const auto take = [&](std::uint64_t count) {
    if (count > left) refuse_npy(subject, "it is truncated within its header, at ", size, " bytes");
    std::string characters(count, '\0');
    source(std::as_writable_bytes(std::span(characters)));
    left -= count;
    return characters;
  };
  const auto take_number = [&](std::uint64_t count) {
    std::uint64_t number = 0;
    take(count).copy(reinterpret_cast<char*>(&number), count);
    return number;
  };

  if (const std::string start = take(signature.size()); start != signature) {
    refuse_npy(subject, start.starts_with("PK") ? "it is a ZIP archive, as an .npz file is"
                                                : "it does not start with NumPy's signature");
  }
  const std::uint64_t major = take_number(1);
  const std::uint64_t minor = take_number(1);
  if (major < 1 || major > 3 || minor != 0) {
    refuse_npy(subject, "its version is ", major, '.', minor, ", and not 1.0, 2.0 or 3.0");
  }
  const std::uint64_t length = take_number(major == 1 ? 2 : 4);
  if (length > longest_header) {
    refuse_npy(subject, "its header claims ", length, " bytes, over the limit of ", longest_header);
  }
  NpyHeader header = DictParser(take(length), subject).parse();

  check_shape(header.shape, text("load: ", subject).c_str());
  const std::uint64_t bytes = element_count(header.shape) * header.dtype.itemsize();
  if (bytes != left) {
    refuse_npy(subject,
               bytes > left ? "it is truncated: " : "it goes on after its array: ", header.dtype,
               ' ', header.shape, " takes ", bytes, " bytes, and there are ", left);
  }
  return header;
}

io::TensorInfo NpyHeader::info() const {
  const char order = dtype.itemsize() == 1 ? '|' : (is_big_endian ? '>' : '<');
  return {shape, dtype, text(order, std::ranges::find(npy_types, dtype, &NpyType::dtype)->name)};
}

std::string npy_header_of(const Tensor& x, const std::string& subject) {
  const auto* code = std::ranges::find(npy_types, x.dtype(), &NpyType::dtype);
  if (code == npy_types.end()) {
    fail<TypeError>("save", "NumPy's files cannot hold ", subject, ", which is ", x.dtype(), "; ",
                    advice_for(x.dtype(), "use .safetensors, or cast it to float32"));
  }
  std::string sizes;
  for (const std::int64_t size : x.shape()) sizes += text(sizes.empty() ? "" : ", ", size);
  if (x.ndim() == 1) sizes += ',';
  std::string dict = text("{'descr': '", x.dtype().itemsize() == 1 ? '|' : '<', code->name,
                          "', 'fortran_order': False, 'shape': (", sizes, "), }");

  // Spaces and a line feed bring the elements to a multiple of 64 bytes.
  constexpr std::int64_t prefix_size = std::ssize(signature) + 4;
  dict.resize(round_up(prefix_size + std::ssize(dict) + 1, 64) - prefix_size, ' ');
  dict.back() = '\n';
  return text(signature, '\1', '\0', static_cast<char>(dict.size() & 0xff),
              static_cast<char>(dict.size() >> 8), dict);
}

}  // namespace plait::detail
