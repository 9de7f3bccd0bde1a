#include "parsers.hpp"

#include <fstream>
#include <sstream>

#include "plait/plait.hpp"
#include "temporary_folder.hpp"

namespace pl = plait;
namespace fs = std::filesystem;
using pl::Tensor;

namespace {

/// A file in a folder that goes when the process ends.
fs::path scratch_file(const std::string& extension) {
  static const TemporaryFolder folder;
  return folder / ("input." + extension);
}

template <class Data>
std::string saved(const std::string& extension, const Data& data,
                  const pl::io::SaveOptions& options = {}) {
  pl::io::save(scratch_file(extension), data, options);
  std::ostringstream bytes;
  bytes << std::ifstream(scratch_file(extension), std::ios::binary).rdbuf();
  return bytes.str();
}

/// With an operand for each term, of as many axes as it has letters, and one more for an ellipsis.
void contract(std::string_view subscripts) {
  std::vector<Tensor> operands;
  std::istringstream terms{std::string(subscripts.substr(0, subscripts.find('-')))};
  for (std::string term; operands.size() < 12 && std::getline(terms, term, ',');) {
    const auto letters =
        std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c); });
    pl::Shape shape(std::min<std::size_t>(letters + (term.find('.') != term.npos ? 1 : 0), 17), 1);
    if (!shape.empty()) shape.back() = 2;
    operands.push_back(pl::ones(shape));
  }
  pl::einsum(subscripts, operands).tobytes();
}

void load(const fs::path& path) {
  if (path.extension() == ".mtx" && pl::io::holds_sparse(path)) {
    pl::io::load_sparse(path).sum().tobytes();
  } else if (path.extension() == ".mtx" || path.extension() == ".npy") {
    pl::io::load_tensor(path).tobytes();
  } else {
    for (const auto& [name, x] : pl::io::load_tensors(path)) x.tobytes();
    for (const auto& [name, x] : pl::io::load_tensors(path, {}, {.mmap = true})) x.tobytes();
  }
}

std::vector<std::string> gguf_seeds(const Tensor& matrix) {
  using Value = pl::io::MetadataValue;
  const pl::io::NamedTensors named{
      {"a", matrix / 2},
      {"é", pl::from_blocks(pl::ones({2, 1, 18}, {pl::uint8}), pl::quant::q4_0)},
      {"", pl::zeros({0, 2})}};
  const pl::io::Metadata metadata{
      {"general.alignment", 8U},
      {"flag", true},
      {"tokens", std::vector<std::string>{"a", "", "bc"}},
      {"nested", std::vector<Value>{std::vector{0.5F}, std::vector<Value>{std::vector{-1, 2}}}}};
  return {saved("gguf", named), saved("gguf", named, {.metadata = metadata})};
}

}  // namespace

const std::vector<std::string>& parser_names() {
  static const std::vector<std::string> names{"npy", "npz", "safetensors", "gguf", "mtx", "einsum"};
  return names;
}

std::vector<std::string> seeds_for(const std::string& parser) {
  const Tensor matrix = pl::arange(6).reshape({2, 3});
  const pl::io::NamedTensors named{{"a", matrix / 2}, {"é", matrix > 1}, {"", pl::zeros({0, 2})}};
  if (parser == "npy") return {saved(parser, matrix), saved(parser, matrix.astype(pl::complex64))};
  if (parser == "npz") return {saved(parser, named), saved(parser, named, {.compress = true})};
  if (parser == "safetensors") return {saved(parser, named, {.metadata = {{"key", "value"}}})};
  if (parser == "gguf") return gguf_seeds(matrix);
  if (parser == "einsum") return {"ij,kj->ik", "...j,j", "a,b,c,ab->", " iij -> ji"};
  const std::string banner = "%%MatrixMarket matrix ";
  return {
      saved(parser, matrix), saved("mtx.gz", pl::sparse::from_dense(matrix / 2)),
      banner + "coordinate complex hermitian\r\n% note\r\n2 2 2\r\n1 1 1e0 0\r\n2 1 1.5D+00 -2\r\n",
      banner + "coordinate pattern symmetric\n3 3 1\n3 1\n",
      banner + "array integer skew-symmetric\n3 3\n1\n2\n3\n"};
}

bool feed(const std::string& parser, std::string_view input) {
  try {
    if (parser == "einsum") {
      contract(input);
    } else {
      std::ofstream(scratch_file(parser), std::ios::binary) << input;
      load(scratch_file(parser));
    }
    return true;
  } catch (const pl::Error&) {
    return false;
  }
}
