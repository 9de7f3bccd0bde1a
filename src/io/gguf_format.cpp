#include "io/gguf_format.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/block_types.hpp"
#include "io/lines.hpp"
#include "plait/quant.hpp"
#include "platform/errors.hpp"

namespace plait::detail::gguf {
namespace {

// clang-format off
constexpr auto tensor_types = std::to_array<TensorType>({
    {0, "F32", 1, 4, float32},          {1, "F16", 1, 2, float16},
    {28, "F64", 1, 8, float64},         {30, "BF16", 1, 2, bfloat16},
    {24, "I8", 1, 1, int8},             {25, "I16", 1, 2, int16},
    {26, "I32", 1, 4, int32},           {27, "I64", 1, 8, int64},
    {2, "Q4_0", 32, 18, quant::q4_0},   {3, "Q4_1", 32, 20, quant::q4_1},
    {6, "Q5_0", 32, 22, quant::q5_0},   {7, "Q5_1", 32, 24, quant::q5_1},
    {8, "Q8_0", 32, 34, quant::q8_0},   {10, "Q2_K", 256, 84, quant::q2_k},
    {11, "Q3_K", 256, 110, quant::q3_k}, {12, "Q4_K", 256, 144, quant::q4_k},
    {13, "Q5_K", 256, 176, quant::q5_k}, {14, "Q6_K", 256, 210, quant::q6_k},
    {20, "IQ4_NL", 32, 18, quant::iq4_nl}, {23, "IQ4_XS", 256, 136, quant::iq4_xs},
    {39, "MXFP4", 32, 17, quant::mxfp4},
    {9, "Q8_1", 32, 36},      {15, "Q8_K", 256, 292},   {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},  {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {21, "IQ3_S", 256, 110},  {22, "IQ2_S", 256, 82},   {29, "IQ1_M", 256, 56},
    {34, "TQ1_0", 256, 54},   {35, "TQ2_0", 256, 66},   {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
});
// clang-format on

}  // namespace

const TensorType* TensorType::find(std::uint32_t code) {
  const auto* found = std::ranges::find(tensor_types, code, &TensorType::code);
  return found == tensor_types.end() ? nullptr : found;
}

const TensorType* TensorType::find(DType dtype) {
  const auto* found = std::ranges::find(tensor_types, std::optional(dtype), &TensorType::dtype);
  return found == tensor_types.end() ? nullptr : found;
}

std::optional<DType> TensorType::dtype() const {
  if (built_in) return built_in;
  const std::optional<DType> registered = find_block_type(lowercase(name));
  if (!registered) return std::nullopt;
  const BlockType& type = block_type(*registered);
  return type.size == block_size && type.bytes == block_bytes ? registered : std::nullopt;
}

std::optional<std::uint32_t> alignment_in(const io::Metadata& metadata, const char* function,
                                          const std::string& subject) {
  const auto found = metadata.find(alignment_key);
  if (found == metadata.end()) return std::nullopt;
  const std::optional<std::uint32_t> alignment = count_in(found->second);
  if (alignment && std::has_single_bit(*alignment)) return alignment;
  fail<ValueError>(function, subject, alignment_key,
                   " must be a power of two below 2^32, but it is ",
                   alignment ? text(*alignment) : "of type " + found->second.type_name());
}

std::optional<std::uint32_t> count_in(const io::MetadataValue& value) {
  return std::visit(
      []<class T>(const T& number) -> std::optional<std::uint32_t> {
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
          if (std::in_range<std::uint32_t>(number)) return number;
        }
        return std::nullopt;
      },
      value);
}

}  // namespace plait::detail::gguf
