// What differs between systems in saving and loading.
#include <atomic>
#include <graphdsl/backends/xla/plugin.hpp>
#include <graphdsl/dsl.hpp>
#include <graphdsl/io.hpp>
#include <io/files.hpp>
#include <support/backends.hpp>
#include <thread>

namespace gd = graphdsl;
namespace fs = std::filesystem;
using namespace io_test;
using gd::HostTensor, gd::NamedTensors;

namespace {

const HostTensor earlier{{2}, {1.0F, 2.0F}};
const HostTensor later{{3}, {3.0F, 4.0F, 5.0F}};

std::string refusal_to_save(const fs::path& file) {
  return error_of<gd::io::FileError>([&] { gd::io::write_npy(file, later); });
}

}  // namespace

TEST_CASE("a save replaces a file, leaves no draft, and changes no line ending") {
  const Scratch scratch;
  const std::string bytes{"\n\r\n\x1a\0\n", 6};  // 1a ends a text file on Windows.
  const fs::path file = scratch.file("a longer previous file");

  gd::io::detail::write_file(file, bytes);

  CHECK(fs::file_size(file) == 6);
  CHECK(contents_of(file) == bytes);
  CHECK(scratch.file_count() == 1);
}

TEST_CASE("a save that is given up leaves the previous file and no draft") {
  const Scratch scratch;
  const fs::path file = scratch.file("previous");

  gd::io::detail::AtomicFile{file}.write("half");

  CHECK(contents_of(file) == "previous");
  CHECK(scratch.file_count() == 1);
}

TEST_CASE("threads that save to one path leave one whole file") {
  const Scratch scratch;
  std::atomic<int> saves = 0;
  const auto save = [&] {
    for (int i = 0; i < 20; ++i) saves += refusal_to_save(scratch / "a") == "no error";
  };
  std::thread other{save};
  save();
  other.join();

  CHECK(saves == 40);
  CHECK(gd::io::read_npy(scratch / "a") == later);
  CHECK(scratch.file_count() == 1);
}

TEST_CASE("a path may be in any script, and errors name it in UTF-8") {
  const Scratch scratch;
  const fs::path folder = scratch / "" / u8"é中\U0001F600";
  check_contains(refusal_to_save(folder / "a"), "é中\U0001F600");
  check_contains(refusal_to_save(folder / "a"), "a: cannot be saved: No such file or directory");
  fs::create_directory(folder);
  check_contains(refusal_to_save(folder), "\U0001F600: cannot be saved: it is a folder");
  auto session = gd::testing::backend("reference").open(gd::build([](gd::Graph& g) {
    g.output("y", g.variable<gd::f32, 2>("w", gd::init::zeros) * 2);
  }));

  gd::io::write_safetensors(folder / u8"重.safetensors", {{"w", earlier}});
  SUBCASE("found in a folder") { gd::io::load(folder, session); }
  SUBCASE("named by an index") {
    gd::io::detail::write_file(folder / "a.json", R"({"weight_map": {"w": "重.safetensors"}})");
    gd::io::load(folder / "a.json", session);
  }
  gd::onnx::write(folder / u8"模.onnx", session, {.external_data = true});

  CHECK(gd::onnx::read(folder / u8"模.onnx").graph.initializers.at(0).value == earlier);
  check_contains(contents_of(folder / u8"模.onnx"), "模.onnx.");
}

TEST_CASE("a file may pass 4 GiB, and a tensor 2 GiB") {
  const Scratch scratch;
  constexpr gd::i64 size = (gd::i64{1} << 31) + 5;
  {
    NamedTensors tensors;
    for (const char* name : {"a", "b"}) {
      tensors[name] = HostTensor{{gd::DType::u8, {size}}};
      tensors[name].set(size - 1, gd::i64{name[0]});
    }
    tensors["c"] = earlier.to(gd::DType::u8);
    gd::io::write_safetensors(scratch / "large", tensors);
  }

  const NamedTensors read = gd::io::read_safetensors(scratch / "large");

  CHECK(read.at("a").at<gd::i64>(size - 1) == 'a');
  CHECK(read.at("b").at<gd::i64>(size - 1) == 'b');
  CHECK(read.at("c") == earlier.to(gd::DType::u8));
}

TEST_CASE("a file may ask for no more memory than the machine has") {
  const gd::io::detail::Source source{"", "empty"};
  CHECK_NOTHROW(source.require_memory(1 << 30));
  check_contains(error_of([&] { source.require_memory(std::uint64_t{1} << 50); }), "too large");
}

TEST_CASE("a plug-in that is missing is refused by its path") {
  check_contains(error_of([] { gd::xla::detail::Plugin{"./absent-é"}; }),
                 "cannot load the plug-in './absent-é': ");
}

#if defined(_WIN32)
TEST_CASE("a library that is no plug-in is refused") {
  check_contains(error_of([] { gd::xla::detail::Plugin{"kernel32.dll"}; }), "no GetPjrtApi");
}

TEST_CASE("a file that is open or read-only is kept, and a device is refused") {
  const Scratch scratch;
  const fs::path file = scratch / "a";
  gd::io::write_npy(file, earlier);
  {
    const std::ifstream reader{file};
    check_contains(refusal_to_save(file), "a: cannot be saved: ");
  }
  fs::permissions(file, fs::perms::owner_read);
  check_contains(refusal_to_save(file), "a: cannot be saved: Permission denied");
  fs::permissions(file, fs::perms::owner_all);

  CHECK(gd::io::read_npy(file) == earlier);
  CHECK(scratch.file_count() == 1);
  check_contains(refusal_to_save("NUL"), "a pipe or a device");
  check_contains(error_of([] { gd::io::read_npy("NUL"); }), "a pipe or a device");
}

TEST_CASE("a save waits for a reader who is about to finish") {
  const Scratch scratch;
  std::ifstream reader{scratch.file("previous")};
  std::thread finishing{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    reader.close();
  }};

  CHECK(refusal_to_save(scratch / "given") == "no error");
  finishing.join();
}

TEST_CASE("a name that is not Unicode still gives the library's own errors") {
  check_contains(error_of([] { gd::io::read_npy(std::wstring(1, 0xD800)); }), "cannot be opened");
  check_contains(error_of([] { gd::onnx::parse("x", "\xff"); }), "cannot be read as ONNX");
}
#endif
