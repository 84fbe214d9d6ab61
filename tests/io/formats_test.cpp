#include <doctest/doctest.h>

#if !defined(_WIN32)
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <cmath>
#include <csignal>
#include <graphdsl/io/npy.hpp>
#include <graphdsl/io/safetensors.hpp>

#include "files.hpp"

namespace gd = graphdsl;
namespace fs = std::filesystem;
using namespace io_test;
using namespace std::string_literals;
using gd::DType, gd::f32, gd::HostTensor, gd::i32, gd::i64, gd::NamedTensors;

namespace {

constexpr DType dtypes[] = {DType::f16, DType::bf16, DType::f32, DType::f64,    DType::i8,
                            DType::u8,  DType::i32,  DType::i64, DType::boolean};

HostTensor counting(DType dtype, const gd::Shape& shape) {
  HostTensor tensor{{DType::i32, shape}};
  i32 next = 0;
  for (i32& value : tensor.values<i32>()) value = next++;
  return tensor.to(dtype);
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), sizeof length} + header + data;
}

/// A file with one tensor, "w".
std::string one_tensor(std::string_view dtype, std::string_view shape, std::string_view offsets,
                       const std::string& data) {
  return safetensors(fmt::format(R"({{"w":{{"dtype":"{}","shape":{},"data_offsets":{}}}}})", dtype,
                                 shape, offsets),
                     data);
}

std::string npy(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string npy(std::string_view descr, std::string_view shape, const std::string& data) {
  return npy(fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}", descr, shape),
             data);
}

template <class Read>
void check_refused(const fs::path& file, const Read& read, std::string_view cause) {
  const std::string message = error_of<gd::io::FileError>([&] { read(file); });
  check_contains(message, file.string() + ": ");
  check_contains(message, cause);
}

constexpr auto read_safetensors = [](const fs::path& file) {
  return gd::io::read_safetensors(file);
};

#if !defined(_WIN32)
/// Runs `save` in a process that can write only 1000 bytes of a file, and returns its wait status.
/// At that point the kernel kills it or, if it is not `killed`, fails the write as on a full disk.
template <class Save>
int interrupted(bool killed, const Save& save) {
  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit limit{1000, 1000};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
    ::_exit(error_of(save).ends_with("cannot be saved: File too large") ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}
#endif

}  // namespace

TEST_CASE("safetensors keeps every dtype, scalars, empty tensors, any name and metadata") {
  NamedTensors tensors{{awkward_name, counting(DType::f32, {})},
                       {"nul\0byte"s, counting(DType::u8, {3})},
                       {"", counting(DType::i64, {2, 0})}};
  for (const DType dtype : dtypes)
    tensors[std::string{name_of(dtype)}] = counting(dtype, {3, 1, 5});
  const gd::io::Metadata metadata{{awkward_name, awkward_name}, {"dtype", "shape"}};
  const Scratch scratch;

  gd::io::write_safetensors(scratch / "a", tensors, metadata);
  gd::io::write_safetensors(scratch / "none", {});

  CHECK(gd::io::read_safetensors(scratch / "a") == tensors);
  CHECK(gd::io::read_metadata(scratch / "a") == metadata);
  CHECK(gd::io::read_safetensors(scratch / "none").empty());
}

TEST_CASE("safetensors is written as its specification lays out, with aligned elements") {
  const Scratch scratch;
  gd::io::write_safetensors(scratch / "a", {{"a", HostTensor{{1}, {true}}}, {"b", {{1}, {1.0F}}}});

  CHECK(contents_of(scratch / "a") ==
        safetensors(R"({"a":{"data_offsets":[4,5],"dtype":"BOOL","shape":[1]},)"
                    R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[1]}}    )",
                    "\0\0\x80\x3f\1"s));
}

TEST_CASE("a name that safetensors cannot hold is refused, and nothing is written") {
  const Scratch scratch;
  const auto saving = [&](const std::string& name) {
    return error_of([&] { gd::io::write_safetensors(scratch / "a", {{name, HostTensor{}}}); });
  };
  check_contains(saving("caf\xe9"), R"('caf\xe9' is not UTF-8)");
  check_contains(saving("\xed\xa0\x80"), "is not UTF-8");
  check_contains(saving("__metadata__"), "reserves");
  CHECK(scratch.file_count() == 0);
}

TEST_CASE("stored types that graphdsl lacks are widened exactly") {
  const Scratch scratch;
  const auto read = [&](std::string_view dtype, const std::string& data) {
    const std::string offsets = fmt::format("[0,{}]", data.size());
    return read_safetensors(scratch.file(one_tensor(dtype, "[2]", offsets, data))).at("w");
  };
  CHECK(read("I16", "\xff\xff\1\1") == HostTensor{{2}, {-1, 257}});
  CHECK(read("U16", "\xff\xff\1\1") == HostTensor{{2}, {65535, 257}});
  CHECK(read("U32", "\xff\xff\xff\xff\1\0\0\0"s) == HostTensor{{2}, {i64{4294967295}, i64{1}}});
  CHECK(read("BOOL", "\0\7"s) == HostTensor{{2}, {false, true}});
  CHECK(read("F8_E5M2", "\x7b\xbc").to(DType::f32) == HostTensor{{2}, {57344.0F, -1.0F}});
  CHECK(read("F8_E4M3", "\x7e\x81").to(DType::f32) == HostTensor{{2}, {448.0F, -0x1p-9F}});
  CHECK(std::isnan(read("F8_E4M3", "\x7f\xff").to(DType::f32).values<f32>()[1]));
}

TEST_CASE("safetensors skips unknown fields, null metadata and tensors outside the prefix") {
  const Scratch scratch;
  const fs::path file = scratch.file(safetensors(
      R"({"__metadata__":null,"a.x":{"more":{"shape":[-1,{}]},"dtype":"U8","shape":[],)"
      R"("data_offsets":[8,9]},"b.x":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}})",
      "12345678\7"));

  CHECK(gd::io::read_safetensors(file, "a.") == NamedTensors{{"a.x", {{}, {gd::u8{7}}}}});
  check_refused(file, read_safetensors, "'b.x' has the dtype 'C64'");
}

TEST_CASE("a faulty safetensors file is refused with its name and the cause") {
  const std::string byte = R"({"dtype":"U8","shape":[1],"data_offsets":[0,1]})";
  const std::pair<std::string, std::string_view> cases[] = {
      {"", "it is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"PK\3\4\0\0\10\10"s, "zip archive"},
      {"<!DOCTYPE html>", "web page"},
      {"\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9", "a pickle"},
      {"\x08\x08\x12\7pytorch", "it is an ONNX model"},
      {"\x1f\x8b\10\0\0\0\0\0"s + std::string(600000, '\3'), "gzip"},
      {std::string(16, '\xff'), "18446744073709551615 bytes, of 100000000 allowed"},
      {"\0\0\0\1\0\0\0\0{}"s, "its header claims 16777216 bytes, but 2 follow"},
      {safetensors(""), "not valid JSON"},
      {safetensors("{} x"), "not valid JSON"},
      {safetensors("{}\0x"s), "NUL"},
      {safetensors("{\"\xff\":1}"), "ill-formed UTF-8"},
      {safetensors("[]"), "not a JSON object"},
      {safetensors(R"({"w\n":3})"), R"('w\n' is not a JSON object)"},
      {safetensors(R"({"w":{"x":)" + std::string(100000, '[')), "nests more than 16 deep"},
      {safetensors(R"({"__metadata__":{"step":3}})"), "'step' is not a string"},
      {safetensors(R"({"w":{"dtype":"U8","shape":[1]}})"), "'w' has no data_offsets"},
      {safetensors(R"({"w":{"shape":[1],"shape":[2]}})"), "'w' has 'shape' twice"},
      {safetensors("{\"w\":" + byte + ",\"\\u0077\":" + byte + "}", "1"), "has 'w' twice"},
      {safetensors("{\"a\":" + byte + ",\"b\":" + byte + "}", "1"), "'a' and 'b' overlap"},
      {one_tensor("U8", "[-1]", "[0,1]", "1"), "shape of 'w' is not a list of whole numbers"},
      {one_tensor("U8", "[1.5]", "[0,1]", "1"), "shape of 'w' is not a list of whole numbers"},
      {one_tensor("U8", "[[1]]", "[0,1]", "1"), "shape of 'w' is not a list of whole numbers"},
      {one_tensor("U8", "[1]", "[0,18446744073709551615]", "1"),
       "data_offsets of 'w' is not a list"},
      {one_tensor("U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]", "1"), "more than 8 entries"},
      {one_tensor("U8", "[4294967296,4294967296]", "[0,0]", ""), "too large"},
      {one_tensor("U8", "[1]", "[1,0]", "1"), "not a begin and an end"},
      {one_tensor("F32", "[2]", "[0,4]", "1234"), "needs 8 bytes, but its data_offsets span 4"},
      {one_tensor("U8", "[1000000000000]", "[0,1000000000000]", "1"), "is truncated in 'w'"},
      {one_tensor("U8", "[1]", "[1,2]", "12"), "1 bytes before 'w' belong to no tensor"},
      {one_tensor("U8", "[1]", "[0,1]", "123"), "last 2 bytes belong to no tensor"},
      {one_tensor("U64", "[1]", "[0,8]", std::string(8, '\xff')), "too large for i64"}};
  const Scratch scratch;
  for (const auto& [bytes, cause] : cases)
    check_refused(scratch.file(bytes), read_safetensors, cause);

  check_refused(scratch / "absent", read_safetensors, "No such file");
  check_refused(scratch / "", read_safetensors, "is a folder");
#if !defined(_WIN32)
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  check_refused(scratch / "pipe", read_safetensors, "is a pipe");
#endif
}

TEST_CASE("a file cut at any byte is refused as truncated") {
  const Scratch scratch;
  gd::io::write_safetensors(scratch / "a", {{"w", counting(DType::f32, {3})}});
  gd::io::write_npy(scratch / "b", counting(DType::f32, {3}));
  const std::string a = contents_of(scratch / "a");
  const std::string b = contents_of(scratch / "b");

  for (std::size_t size = 1; size < a.size(); ++size)
    check_refused(scratch.file(a.substr(0, size)), read_safetensors, "truncated");
  for (std::size_t size = 1; size < b.size(); ++size)
    check_refused(scratch.file(b.substr(0, size)), gd::io::read_npy, "truncated");
}

#if !defined(_WIN32)  // MinGW cannot make one.
TEST_CASE("a sparse file larger than memory is refused before anything is allocated") {
  constexpr i64 size = i64{1} << 43;
  const Scratch scratch;
  const auto padded = [&](const std::string& header) {
    fs::resize_file(scratch.file(header), header.size() + size);
    return scratch / "given";
  };
  check_refused(
      padded(one_tensor("U8", fmt::format("[{}]", size), fmt::format("[0,{}]", size), "")),
      read_safetensors, "bytes of memory");
  check_refused(padded(npy("'|u1'", fmt::format("({},)", size), "")), gd::io::read_npy,
                "bytes of memory");
}
#endif

TEST_CASE("npy keeps every dtype and shape in either order and byte order") {
  const Scratch scratch;
  for (const DType dtype : dtypes) {
    if (dtype == DType::bf16) continue;
    for (const gd::Shape& shape : {gd::Shape{}, {3}, {2, 0}, {2, 3, 4}}) {
      for (const gd::io::NpyLayout layout :
           {gd::io::NpyLayout{}, {true}, {false, std::endian::big}, {true, std::endian::big}}) {
        std::string bytes;  // In memory, since each save to a disk waits for it.
        gd::io::detail::npy::write("a", counting(dtype, shape), layout,
                                   [&](const void* data, std::size_t count) {
                                     bytes.append(static_cast<const char*>(data), count);
                                   });
        CHECK(gd::io::read_npy(scratch.file(bytes)) == counting(dtype, shape));
      }
    }
  }
  check_contains(error_of([&] { gd::io::write_npy(scratch / "a", counting(DType::bf16, {1})); }),
                 "NumPy has no bf16");
}

TEST_CASE("a big-endian column-major npy file is read as row-major") {
  const Scratch scratch;
  const fs::path file =
      scratch.file(npy("{\"shape\":(2L,3L),'fortran_order':True,'descr':'>i2'} \n",
                       "\0\1\0\4\0\2\0\5\0\3\xff\xfa"s));
  CHECK(gd::io::read_npy(file) == HostTensor{{2, 3}, {1, 2, 3, 4, 5, -6}});
}

TEST_CASE("a faulty npy file is refused with its name and the cause") {
  const std::pair<std::string, std::string_view> cases[] = {
      {"PK\3\4", "zip archive"},
      {safetensors(R"({"w":1})"), "it is a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"1,2,3\n", "is not an npy file"},
      {"\x93NUMPY\4\0"s, "version 4.0"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "4294967295 bytes, of 10000 allowed"},
      {npy("{'descr': '<f4'}"), "lacks one of"},
      {npy("{'shape': (), 'shape': ()}"), "repeated key 'shape'"},
      {npy("{'fortran_order': 1}"), "True or False"},
      {npy("{'descr"), "a quoted string"},
      {npy("'|O'", "()", ""), "pickled"},
      {npy("[('a', '<f4')]", "()", ""), "structured"},
      {npy("'<c8'", "()", "12345678"), "'<c8'"},
      {npy("''", "()", "12"), "has the dtype ''"},
      {npy("'|u1'", "(-1,)", ""), "an extent"},
      {npy("'|u1'", "(99999999999999999999,)", ""), "an extent"},
      {npy("'|u1'", "(1,1,1,1,1,1,1,1,1)", "1"), "more than 8 axes"},
      {npy("'|u1'", "(4294967296, 4294967296)", ""), "too large"},
      {npy("'<f4'", "(1000000000,)", "1"), "needs 4000000000 bytes, but 1 follow"},
      {npy("'|u1'", "(1,)", "12"), "more than one array"}};
  const Scratch scratch;
  for (const auto& [bytes, cause] : cases)
    check_refused(scratch.file(bytes), gd::io::read_npy, cause);
}

#if !defined(_WIN32)
TEST_CASE("a full disk or a kill in the middle of a save leaves the previous file whole") {
  const Scratch scratch;
  const NamedTensors previous{{"w", counting(DType::f32, {4})}};
  const HostTensor large = counting(DType::f32, {1000});
  gd::io::write_safetensors(scratch / "a", previous);

  for (const bool killed : {false, true}) {
    for (const int status :
         {interrupted(killed,
                      [&] {
                        gd::io::write_safetensors(scratch / "a", {{"w", large}});
                      }),
          interrupted(killed, [&] { gd::io::write_npy(scratch / "a", large); })}) {
      CHECK((killed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0));
    }
    CHECK(gd::io::read_safetensors(scratch / "a") == previous);
    if (!killed) CHECK(scratch.file_count() == 1);
  }
}

TEST_CASE("a save keeps permissions and symbolic links, and replaces only a file") {
  const Scratch scratch;
  const HostTensor tensor = counting(DType::f32, {2});
  const auto shared = fs::perms::owner_all | fs::perms::group_write;
  fs::permissions(scratch.file("old"), shared);
  fs::create_symlink("given", scratch / "latest");
  fs::create_symlink("loop", scratch / "loop");
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);

  gd::io::write_npy(scratch / "latest", tensor);

  CHECK(fs::is_symlink(scratch / "latest"));
  CHECK(gd::io::read_npy(scratch / "given") == tensor);
  CHECK(fs::status(scratch / "given").permissions() == shared);
  const auto write = [&](const fs::path& file) { gd::io::write_npy(file, tensor); };
  check_refused(scratch / "pipe", write, "a pipe");
  check_refused(scratch / "loop", write, "form a loop");
  check_refused(scratch / "absent/a", write, "No such file or directory");
}

TEST_CASE("a save keeps the owner and the group that the process may give") {
  const Scratch scratch;
  const fs::path file = scratch.file("old");
  const bool is_root = ::geteuid() == 0;
  std::vector<gid_t> groups(::getgroups(0, nullptr));
  REQUIRE(::getgroups(static_cast<int>(groups.size()), groups.data()) >= 0);
  std::erase(groups, ::getegid());
  const uid_t owner = is_root ? 1234 : ::geteuid();
  const gid_t group = is_root ? 5678 : groups.empty() ? ::getegid() : groups[0];
  REQUIRE(::chown(file.c_str(), owner, group) == 0);

  gd::io::write_npy(file, counting(DType::f32, {2}));

  struct stat saved {};
  REQUIRE(::stat(file.c_str(), &saved) == 0);
  CHECK(saved.st_uid == owner);
  CHECK(saved.st_gid == group);
}
#endif

TEST_CASE("a safetensors file whose length reads as another format's signature is still read") {
  const Scratch scratch;
  const std::string header = "{" + std::string(0x280 - 2, ' ') + "}";  // 80 02 starts a pickle.
  CHECK(read_safetensors(scratch.file(safetensors(header))).empty());
}
