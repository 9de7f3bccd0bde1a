#include <filesystem>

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
  for (const char* name : {"m.npz", "m.safetensors", "m.safetensors.index.json"}) {
    EXPECT_THROW(pl::io::save(folder / name, {{"\xff", pl::ones({1})}}), pl::ValueError);
  }
  EXPECT_TRUE(fs::is_empty(folder / ""));
}

}  // namespace
