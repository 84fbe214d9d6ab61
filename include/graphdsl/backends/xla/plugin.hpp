#pragma once

#include <graphdsl/backends/xla/c_api.hpp>
#include <graphdsl/core/throw.hpp>
#include <graphdsl/runtime/os.hpp>
#include <map>
#include <memory>
#include <variant>
#include <vector>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::xla {

/// A plug-in's own settings, by its own names.
using ClientOptions = std::map<std::string, std::variant<bool, i64, f64, std::string>>;

// A PJRT plug-in: its table of functions, its errors, and who frees what it makes.
namespace detail {

using namespace graphdsl::detail;

/// A zeroed struct of the C API. Its size tells the plug-in which fields this header has.
#define GRAPHDSL_PJRT_STRUCT(Type) \
  graphdsl::xla::detail::sized<Type>(Type##_STRUCT_SIZE)  // NOLINT(bugprone-macro-parentheses)

template <class Struct>
Struct sized(std::size_t size) {
  Struct made{};
  made.struct_size = size;
  return made;
}

class Plugin {
 public:
  /// The oldest version of the API that this has been tested with.
  static constexpr int oldest_minor = 81;

  /// The library stays loaded, since XLA cannot be unloaded.
  explicit Plugin(const std::string& path) : api_{&load(path)} {
    const PJRT_Api_Version& version = api_->pjrt_api_version;
    constexpr std::size_t needed = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Compile);
    if (version.major_version != PJRT_API_MAJOR || version.minor_version < oldest_minor) {
      throw_error<Error>({"xla: the plug-in '", path, "' has version ", version.major_version, ".",
                          version.minor_version, " of the PJRT API, but this program needs ",
                          PJRT_API_MAJOR, ".", oldest_minor, " or a later ", PJRT_API_MAJOR, ".x"});
    }
    if (api_->struct_size < needed) {
      throw_error<Error>({"xla: the plug-in '", path, "' has too old a version of the PJRT API: ",
                          api_->struct_size, " bytes of functions, where ", needed, " are needed"});
    }
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Plugin_Initialize_Args);
    call(api_->PJRT_Plugin_Initialize, args, "starting the plug-in");
  }

  const PJRT_Api* operator->() const { return api_; }

  /// Throws the function's error, if it has one. `doing` is as in "compiling the program".
  template <class Args>
  void call(PJRT_Error* (*function)(Args*), Args& args, std::string_view doing) const {
    if (function == nullptr) throw_error<Error>({"xla: the plug-in has no function for ", doing});
    if (PJRT_Error* error = function(&args)) fail(error, doing);
  }

  /// Frees an error that nobody can act on.
  void ignore(PJRT_Error* error) const {
    if (error == nullptr) return;
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Error_Destroy_Args);
    args.error = error;
    api_->PJRT_Error_Destroy(&args);
  }

  void wait_for(PJRT_Event* event, std::string_view doing) const {
    if (PJRT_Error* error = outcome_of(event)) fail(error, doing);
  }

  /// As the deleter of an `Owned`. An event is waited for, as its work may use the caller's memory.
  void operator()(PJRT_Event* event) const {
    ignore(outcome_of(event));
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Event_Destroy_Args);
    args.event = event;
    ignore(api_->PJRT_Event_Destroy(&args));
  }
  void operator()(PJRT_Buffer* buffer) const {
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Buffer_Destroy_Args);
    args.buffer = buffer;
    ignore(api_->PJRT_Buffer_Destroy(&args));
  }
  void operator()(PJRT_LoadedExecutable* executable) const {
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_LoadedExecutable_Destroy_Args);
    args.executable = executable;
    ignore(api_->PJRT_LoadedExecutable_Destroy(&args));
  }
  void operator()(PJRT_Executable* executable) const {
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Executable_Destroy_Args);
    args.executable = executable;
    ignore(api_->PJRT_Executable_Destroy(&args));
  }
  void operator()(PJRT_Client* client) const {
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Client_Destroy_Args);
    args.client = client;
    ignore(api_->PJRT_Client_Destroy(&args));
  }

 private:
  static const PJRT_Api& load(const std::string& path) {
    std::string cause;
    void* const library = os::load_library(path, cause);
    if (library == nullptr) {
      throw_error<Error>({"xla: cannot load the plug-in '", path, "': ", cause});
    }
    const auto get_api =
        reinterpret_cast<const PJRT_Api* (*)()>(os::find_symbol(library, "GetPjrtApi"));
    if (const PJRT_Api* api = get_api != nullptr ? get_api() : nullptr) return *api;
    os::unload_library(library);
    throw_error<Error>({"xla: '", path, "' is not a PJRT plug-in: it has no GetPjrtApi"});
  }

  PJRT_Error* outcome_of(PJRT_Event* event) const {
    auto args = GRAPHDSL_PJRT_STRUCT(PJRT_Event_Await_Args);
    args.event = event;
    return api_->PJRT_Event_Await(&args);
  }

  [[noreturn]] void fail(PJRT_Error* error, std::string_view doing) const {
    auto words = GRAPHDSL_PJRT_STRUCT(PJRT_Error_Message_Args);
    words.error = error;
    api_->PJRT_Error_Message(&words);
    const std::string cause{words.message, words.message_size};
    auto kind = GRAPHDSL_PJRT_STRUCT(PJRT_Error_GetCode_Args);
    kind.error = error;
    ignore(api_->PJRT_Error_GetCode(&kind));
    ignore(error);
    const bool is_full = kind.code == PJRT_Error_Code_RESOURCE_EXHAUSTED;
    throw_error<Error>({"xla: ", doing, is_full ? " ran out of memory: " : " failed: ", cause});
  }

  const PJRT_Api* api_;
};

template <class T>
using Owned = std::unique_ptr<T, Plugin>;

/// These point into `options`.
inline std::vector<PJRT_NamedValue> named_values(const ClientOptions& options) {
  std::vector<PJRT_NamedValue> values;
  for (const auto& [name, given] : options) {
    auto& value = values.emplace_back(GRAPHDSL_PJRT_STRUCT(PJRT_NamedValue));
    value.name = name.data();
    value.name_size = name.size();
    value.value_size = 1;
    if (const auto* flag = std::get_if<bool>(&given)) {
      value.type = PJRT_NamedValue_kBool;
      value.bool_value = *flag;
    } else if (const auto* integer = std::get_if<i64>(&given)) {
      value.type = PJRT_NamedValue_kInt64;
      value.int64_value = *integer;
    } else if (const auto* real = std::get_if<f64>(&given)) {
      value.type = PJRT_NamedValue_kFloat;
      value.float_value = static_cast<f32>(*real);
    } else {
      value.type = PJRT_NamedValue_kString;
      value.string_value = std::get<std::string>(given).data();
      value.value_size = std::get<std::string>(given).size();
    }
  }
  return values;
}

/// It points into `text`.
inline PJRT_Program mlir_program(std::string& text) {
  constexpr std::string_view format = "mlir";
  auto program = GRAPHDSL_PJRT_STRUCT(PJRT_Program);
  program.code = text.data();
  program.code_size = text.size();
  program.format = format.data();
  program.format_size = format.size();
  return program;
}

/// A CompileOptionsProto, by the field numbers of XLA's compile_options.proto.
inline std::string compile_options(i64 replicas, std::string_view platform) {
  const auto varint = [](std::size_t number) {
    std::string bytes;
    for (; number >= 128; number /= 128) bytes += static_cast<char>(number % 128 + 128);
    return bytes + static_cast<char>(number);
  };
  const auto number = [&](std::size_t field, i64 value) {
    return varint(8 * field) + varint(value);
  };
  const auto nested = [&](std::size_t field, const std::string& bytes) {
    return varint(8 * field + 2) + varint(bytes.size()) + bytes;
  };
  constexpr std::size_t executable_build_options = 3;
  constexpr std::size_t env_option_overrides = 7;
  constexpr std::size_t device_ordinal = 1;
  constexpr std::size_t num_replicas = 4;
  constexpr std::size_t num_partitions = 5;
  constexpr std::size_t string_field = 1;
  constexpr std::size_t bool_field = 2;
  const auto flag = [&](const char* name, const std::string& value) {
    return nested(env_option_overrides, nested(1, name) + nested(2, value));
  };
  std::string options =
      nested(executable_build_options, number(device_ordinal, -1) + number(num_replicas, replicas) +
                                           number(num_partitions, 1));
  // These would lose NaNs in a maximum, and skip roundings to 16 bits.
  for (const char* name :
       {"xla_cpu_enable_fast_min_max", "xla_gpu_enable_fast_min_max", "xla_allow_excess_precision"})
    options += flag(name, number(bool_field, 0));
  // For CPUs, XLA drops barriers before it last merges equal ops, which would undo recomputation.
  if (platform == "cpu")
    options += flag("xla_disable_hlo_passes", nested(string_field, "cse_barrier_expander"));
  return options;
}

}  // namespace detail
}  // namespace graphdsl::xla
GRAPHDSL_IEEE_END
