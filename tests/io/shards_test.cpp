#include <graphdsl/dsl/capture.hpp>
#include <graphdsl/io/checkpoint.hpp>
#include <support/backends.hpp>

#include "files.hpp"

// Checkpoints as Hugging Face's libraries write them.
namespace gd = graphdsl;
namespace fs = std::filesystem;
using namespace io_test;
using gd::HostTensor, gd::NamedTensors;
using Names = std::vector<std::string>;

namespace {

const HostTensor one{{}, {1.0F}};
const HostTensor two{{}, {2.0F}};
const NamedTensors both{{"a", one}, {"b", two}};
constexpr const char* index_name = "model.safetensors.index.json";

gd::AnySession with_weights(const Names& names) {
  return gd::testing::backend("reference").open(gd::build([&](gd::Graph& g) {
    for (const std::string& name : names) g.variable<gd::f32>(name, gd::init::zeros);
  }));
}

NamedTensors loaded(const fs::path& path, const Names& names = {"a", "b"},
                    const gd::io::LoadOptions& options = {.allow_extra = false}) {
  auto session = with_weights(names);
  gd::io::load(path, session, options);
  return session.weights();
}

std::string refusal_of(const fs::path& path) {
  return error_of<gd::io::FileError>([&] { loaded(path); });
}

class Sharded : public Scratch {
 public:
  Sharded() {
    gd::io::write_safetensors(*this / "m-1-of-02.safetensors", {{"a", one}});
    gd::io::write_safetensors(*this / "m-2-of-02.safetensors", {{"b", two}});
    place_b("m-2-of-02.safetensors");
  }

  void place_b(const nlohmann::json& shard) const {
    const nlohmann::json index{{"metadata", {{"total_size", 8}, {"tied", "b"}}},
                               {"weight_map", {{"a", "m-1-of-02.safetensors"}, {"b", shard}}}};
    std::ofstream{*this / index_name} << index;
  }
};

}  // namespace

TEST_CASE("shards load by their index or their folder, also through links") {
  const Sharded folder;
  CHECK(loaded(folder / index_name) == both);
  CHECK(loaded(folder / "") == both);
  CHECK(loaded(folder / "", {"x.b"}, {.to = "x.", .skip = {"a"}}) == NamedTensors{{"x.b", two}});
  CHECK(loaded(folder / "", {"a", "tied"}) == NamedTensors{{"a", one}, {"tied", two}});

  if (!has_links) return;
  const Scratch latest;
  fs::create_symlink(folder / index_name, latest / "latest.json");
  CHECK(loaded(latest / "latest.json") == both);

  const Scratch snapshot;
  for (const fs::directory_entry& file : fs::directory_iterator{folder / ""})
    fs::create_symlink(file, snapshot / file.path().filename().string());
  CHECK(loaded(snapshot / "") == both);
}

TEST_CASE("a folder stands for its one checkpoint, and is refused if it has none or two") {
  const Sharded folder;
  gd::io::write_safetensors(folder / "model.safetensors", both);
  check_contains(refusal_of(folder / ""), "holds both 'model.safetensors.index.json' and 'model.s");
  fs::remove(folder / "m-1-of-02.safetensors");
  fs::rename(folder / "m-2-of-02.safetensors", folder / "adapter.safetensors");
  CHECK(loaded(folder / "") == both);

  fs::remove(folder / index_name);
  fs::rename(folder / "model.safetensors", folder / "unet.safetensors");
  check_contains(refusal_of(folder / ""),
                 "holds both 'adapter.safetensors' and 'unet.safetensors'");
  fs::remove(folder / "adapter.safetensors");
  CHECK(loaded(folder / "") == both);

  fs::rename(folder / "unet.safetensors", folder / "model-00001-of-00002.safetensors");
  check_contains(refusal_of(folder / ""), "but no index of shards");
  const Scratch empty;
  check_contains(refusal_of(empty / ""), "no .safetensors file");
}

TEST_CASE("an index that does not lead to its tensors is refused with the cause") {
  const Sharded folder;
  const std::pair<nlohmann::json, const char*> shards[] = {
      {"gone.safetensors", "gone.safetensors', which is missing"},
      {"m-1-of-02.safetensors", "says that 'b' is in"},
      {"../m-2-of-02.safetensors", "within the index's folder"},
      {(folder / "m-2-of-02.safetensors").string(), "within the index's folder"},
      {2, "the shard of 'b' is not a file name"}};
  for (const auto& [shard, cause] : shards) {
    folder.place_b(shard);
    check_contains(refusal_of(folder / ""), cause);
  }
  const std::pair<const char*, const char*> texts[] = {
      {R"({"weight_map": {"a")", "is not valid JSON"},
      {R"({"model_type": "gpt2"})", "has no 'weight_map'"},
      {"[]", "has no 'weight_map'"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"}};
  for (const auto& [text, cause] : texts) {
    std::ofstream{folder / index_name} << text;
    check_contains(refusal_of(folder / ""), cause);
  }
}

TEST_CASE("a tied weight loads under any of its names") {
  const Scratch scratch;
  const fs::path path = scratch / "tied";
  gd::io::write_safetensors(path, {{"head.w", two}},
                            {{"format", "pt"}, {"body.w", "head.w"}, {"other.w", "head.w"}});

  CHECK(loaded(path, {"body.w"}) == NamedTensors{{"body.w", two}});
  CHECK(loaded(path, {"head.w"}) == NamedTensors{{"head.w", two}});
  CHECK(loaded(path, {"body.w", "head.w"}) == NamedTensors{{"body.w", two}, {"head.w", two}});
  CHECK(loaded(path, {"w"}, {.from = "body."}) == NamedTensors{{"w", two}});
  CHECK(loaded(path, {"body.w"}, {.skip = {"head."}}) == NamedTensors{{"body.w", two}});
  check_contains(error_of([&] { loaded(path, {"body.w"}, {.skip = {"body."}}); }),
                 "missing: 'body.w'");
}
