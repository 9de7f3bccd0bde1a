#include <filesystem>
#include <fstream>
#include <set>

#include "devices.hpp"
#include "temporary_folder.hpp"

namespace {

namespace fs = std::filesystem;
namespace pl = plait;
using pl::Tensor;

PLAIT_SUITE_ON_DEVICES(Files);

TEST_P(Files, HoldOneTensor) {
  const TemporaryFolder folder;
  pl::io::save(folder / "x.npy", tensor({{1, 2, 3}, {4, 5, 6}}, pl::int16).T());
  const Tensor x = pl::io::load_tensor(folder / "x.npy", device());
  EXPECT_EQ(x.dtype(), pl::int16);
  EXPECT_EQ(x.device(), device());
  EXPECT_EQ(x.shape(), (pl::Shape{3, 2}));
  EXPECT_EQ(numbers(x), (Numbers{1, 4, 2, 5, 3, 6}));
}

TEST_P(Files, HoldSparseAndDenseMatrices) {
  const TemporaryFolder folder;
  const Tensor x = tensor({{0.0, 1.5}, {-2.0, 0.0}});
  pl::io::save(folder / "a.mtx.gz", pl::sparse::from_dense(x));
  pl::io::save(folder / "x.mtx", x);
  EXPECT_TRUE(pl::io::holds_sparse(folder / "a.mtx.gz"));
  EXPECT_FALSE(pl::io::holds_sparse(folder / "x.mtx"));
  EXPECT_EQ(numbers(pl::io::load_sparse(folder / "a.mtx.gz", device()).to_dense()), numbers(x));
  EXPECT_EQ(numbers(pl::io::load_tensor(folder / "x.mtx", device())), numbers(x));
  EXPECT_THROW(pl::io::load_tensor(folder / "a.mtx.gz"), pl::ValueError);
  EXPECT_THROW(pl::io::load_sparse(folder / "x.mtx"), pl::ValueError);
}

TEST_P(Files, KeepTheirOrder) {
  const TemporaryFolder folder;
  pl::io::save_ordered(folder / "m.npz", {{"w", tensor({1})}, {"b", tensor({2})}});
  EXPECT_EQ(pl::io::load_ordered(folder / "m.npz").front().first, "w");
  EXPECT_THROW(pl::io::save_ordered(folder / "m.npz", {{"w", tensor({1})}, {"w", tensor({2})}}),
               pl::ValueError);
}

TEST_P(Files, HoldTensorsByName) {
  const TemporaryFolder folder;
  const pl::io::NamedTensors tensors{{"w", tensor({1.5, 2.5})}, {"b", tensor({7})}};
  pl::io::save(folder / "m.npz", tensors, {.compress = true});
  pl::io::save(folder / "m.safetensors", tensors, {.metadata = {{"format", "pt"}}});
  pl::io::save(folder / "m.safetensors.index.json", tensors, {.max_shard_size = 8});
  EXPECT_TRUE(fs::exists(folder / "m-00002-of-00002.safetensors"));
  for (const char* name : {"m.npz", "m.safetensors", "m.safetensors.index.json"}) {
    const pl::io::NamedTensors loaded = pl::io::load_tensors(folder / name, device());
    EXPECT_EQ(loaded.size(), 2U);
    EXPECT_EQ(numbers(loaded.at("w")), (Numbers{1.5, 2.5}));
    EXPECT_EQ(numbers(loaded.at("b")), Numbers{7});
  }
}

TEST_P(Files, HoldBlocksInShards) {
  const TemporaryFolder folder;
  const Tensor bytes = pl::arange(36).astype(pl::uint8).reshape({2, 1, 18}).to_device(device());
  pl::io::save(folder / "m.gguf",
               {{"w", pl::from_blocks(bytes, pl::quant::q4_0)}, {"b", tensor({7})}},
               {.max_shard_size = 8});
  const fs::path first = folder / "m-00001-of-00002.gguf";
  const pl::io::NamedTensors loaded =
      pl::io::load_tensors(first, device(), {.names = {{"w"}}, .mmap = true});
  ASSERT_EQ(loaded.size(), 1U);
  EXPECT_EQ(loaded.at("w").tobytes(), bytes.tobytes());
  EXPECT_EQ(pl::io::describe(first),
            (pl::io::Description{{"b", {{1}, pl::int64, "I64"}},
                                 {"w", {{2, 32}, pl::quant::q4_0, "Q4_0"}}}));
}

TEST(Gguf, HoldsARegisteredDtypeThatHasTheNameAndBlockOfOneOfItsTypes) {
  const TemporaryFolder folder;
  const auto unused = [](const Tensor& x) { return x; };
  const pl::DType ternary = pl::register_dtype({"tq2_0", 256, 66, unused, unused});
  pl::io::save(folder / "m.gguf",
               {{"w", pl::from_blocks(pl::ones({1, 66}, {pl::uint8}), ternary)}});
  EXPECT_EQ(pl::io::describe(folder / "m.gguf").front().second.stored_as, "TQ2_0");
  EXPECT_EQ(pl::io::load_tensors(folder / "m.gguf").at("w").dtype(), ternary);
}

TEST(Metadata, KeepsItsTypes) {
  using Value = pl::io::MetadataValue;
  const TemporaryFolder folder;
  const pl::io::Metadata given{
      {"name", "m"},
      {"layers", std::uint8_t{3}},
      {"epsilon", 0.5F},
      {"flags", std::vector{true, false}},
      {"nested", std::vector<Value>{std::vector<std::string>{"a"}, std::vector<Value>{}}}};
  pl::io::save(folder / "m.gguf", pl::io::NamedTensors(), {.metadata = given});
  const pl::io::Metadata read = pl::io::metadata(folder / "m.gguf");
  EXPECT_TRUE(read == given);
  EXPECT_EQ(read.at("name").get<std::string>(), "m");
  EXPECT_EQ(read.at("layers").integer(), 3);
  EXPECT_EQ(read.at("epsilon").number(), 0.5);
  EXPECT_EQ(message_of<pl::TypeError>([&] { read.at("flags").get<std::string>(); }),
            "metadata: the value's type is array of bool, not string");
  EXPECT_THROW(read.at("epsilon").integer(), pl::TypeError);
  EXPECT_THROW(Value(~std::uint64_t{0}).integer(), pl::ValueError);
  EXPECT_THROW(pl::io::save(folder / "m.gguf", pl::io::NamedTensors(),
                            {.metadata = {{"mixed", std::vector<Value>{1, "a"}}}}),
               pl::TypeError);
}

TEST(Metadata, MayBeAMapOfStrings) {
  const TemporaryFolder folder;
  const std::map<std::string, std::string> texts{{"format", "pt"}, {"step", "1"}};
  pl::io::SaveOptions options{.metadata = texts};
  options.metadata = texts;
  options.metadata["step"] = "2";
  pl::io::save(folder / "m.safetensors", pl::io::NamedTensors(), options);
  EXPECT_TRUE(pl::io::metadata(folder / "m.safetensors") ==
              (pl::io::Metadata{{"format", "pt"}, {"step", "2"}}));
}

std::set<fs::path> names_in(const fs::path& folder) {
  std::set<fs::path> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) names.insert(entry.filename());
  return names;
}

TEST(Paths, MayBeInAnyScript) {
  const TemporaryFolder parent;
  const fs::path folder = parent / u8"données 模型";
  fs::create_directory(folder);
  const auto file = [&](const char* ending) { return (folder / u8"веса🙂") += ending; };
  const Tensor x = pl::asarray({{1.5, 2.5}});
  for (const char* ending : {".npy", ".mtx.gz"}) {
    pl::io::save(file(ending), x);
    EXPECT_EQ(numbers(pl::io::load_tensor(file(ending))), numbers(x));
  }
  const pl::io::NamedTensors tensors{{"w", x}, {"b", x}};
  pl::io::save(file(".npz"), tensors);
  // The second save must find the shards of the first by their names.
  for (int save = 0; save < 2; ++save) {
    pl::io::save(file(".safetensors.index.json"), tensors, {.max_shard_size = 8});
    pl::io::save(file(".gguf"), tensors, {.max_shard_size = 8});
  }
  for (const char* ending : {".npz", ".safetensors.index.json", "-00001-of-00002.gguf"})
    EXPECT_EQ(numbers(pl::io::load_tensors(file(ending)).at("w")), numbers(x));
  EXPECT_TRUE(fs::exists(file("-00002-of-00002.safetensors")));
  EXPECT_EQ(names_in(folder).size(), 8U);
  EXPECT_NE(
      message_of<pl::OSError>([&] { pl::io::load_tensor(file("2.npy")); }).find("веса🙂2.npy"),
      std::string::npos);
}

TEST(Saving, ReplacesAFileAndLeavesNoOther) {
  const TemporaryFolder folder;
  pl::io::save(folder / "x.npy", pl::ones({100}));
  pl::io::save(folder / "x.npy", pl::zeros({1}));
  EXPECT_EQ(numbers(pl::io::load_tensor(folder / "x.npy")), Numbers{0});
  EXPECT_EQ(names_in(folder / ""), std::set<fs::path>{"x.npy"});
}

TEST(Saving, KeepsTheOldFileIfItFails) {
  const TemporaryFolder folder;
  const fs::path path = folder / "m.npz";
  pl::io::save(path, {{"w", pl::ones({1})}});
  EXPECT_THROW(pl::io::save(path, {{"w", pl::zeros({1})}, {"\xff", pl::zeros({1})}}),
               pl::ValueError);
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_THROW(pl::io::save(path, {{"w", pl::zeros({1})}}), pl::OSError);
  fs::permissions(path, fs::perms::owner_all);
  EXPECT_EQ(numbers(pl::io::load_tensors(path).at("w")), Numbers{1});
  EXPECT_EQ(names_in(folder / ""), std::set<fs::path>{"m.npz"});
}

TEST(Saving, NeverChangesWhatAReaderHasMapped) {
  const TemporaryFolder folder;
  const fs::path path = folder / "m.safetensors";
  pl::io::save(path, {{"w", pl::ones({1})}});
  const Tensor mapped = pl::io::load_tensors(path, pl::Device(), {.mmap = true}).at("w");
  double on_disk = 2;
  try {
    pl::io::save(path, {{"w", mapped * 2}});
  } catch (const pl::OSError&) {
    // Only Windows may refuse to replace a file that is in use.
    EXPECT_TRUE(fs::path::preferred_separator == '\\');
    on_disk = 1;
  }
  EXPECT_EQ(numbers(mapped), Numbers{1});
  EXPECT_EQ(numbers(pl::io::load_tensors(path).at("w")), Numbers{on_disk});
  EXPECT_EQ(names_in(folder / ""), std::set<fs::path>{"m.safetensors"});
}

TEST(Saving, HoldsMoreThan4GiB) {
  if (std::getenv("PLAIT_TEST_LARGE") == nullptr)
    GTEST_SKIP() << "takes 4 GiB of memory and of disk; set PLAIT_TEST_LARGE";
  const TemporaryFolder folder;
  constexpr std::int64_t size = (std::int64_t{1} << 30) + 3;
  pl::io::save(folder / "x.npy", pl::arange(size, {.dtype = pl::int32}));
  const Tensor x = pl::io::load_tensor(folder / "x.npy");
  for (const std::int64_t at : {size / 4, size / 2, size - 1})
    EXPECT_EQ(x[at].item<std::int64_t>(), at);
}

TEST(MatrixMarket, ReadsNumbersInUnusualForms) {
  const TemporaryFolder folder;
  std::ofstream(folder / "x.mtx")
      << "%%MatrixMarket matrix array integer general\n2 1\n+1D3\n-7.0\n";
  EXPECT_EQ(numbers(pl::io::load_tensor(folder / "x.mtx")), (Numbers{1000, -7}));
}

TEST(FileErrors, HaveTheSystemsCode) {
  const TemporaryFolder folder;
  fs::create_directory(folder / "folder.npy");
  for (const auto& [name, code] : {std::pair("none.npy", ENOENT), {"folder.npy", EISDIR}}) {
    try {
      pl::io::load_tensor(folder / name);
      ADD_FAILURE() << name << " was loaded";
    } catch (const pl::OSError& error) {
      EXPECT_EQ(error.code(), code);
    }
  }
}

TEST(FileErrors, NameTheLoaderThatSuits) {
  EXPECT_TRUE(
      message_of<pl::ValueError>([] { pl::io::load_tensor("m.npz"); }).ends_with("load_tensors"));
  EXPECT_TRUE(
      message_of<pl::ValueError>([] { pl::io::load_tensors("x.npy"); }).ends_with("load_tensor"));
  EXPECT_EQ(pl::io::format_of("M.Safetensors.Index.JSON"), pl::io::Format::sharded_safetensors);
  EXPECT_THROW(pl::io::format_of("config.json"), pl::ValueError);
}

TEST(FileErrors, RefuseAPathThatTheSystemWouldCutShort) {
  using namespace std::string_literals;
  EXPECT_THROW(pl::io::load_tensor("x\0.npy"s), pl::ValueError);
}

TEST(FileErrors, RefuseNamesThatAreNotUtf8) {
  const TemporaryFolder folder;
  for (const char* name : {"m.npz", "m.gguf", "m.safetensors", "m.safetensors.index.json"}) {
    EXPECT_THROW(pl::io::save(folder / name, {{"\xff", pl::ones({1})}}), pl::ValueError);
  }
  EXPECT_TRUE(fs::is_empty(folder / ""));
}

}  // namespace
