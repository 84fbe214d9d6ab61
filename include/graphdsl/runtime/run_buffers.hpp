#pragma once

#include <algorithm>
#include <graphdsl/ir/program.hpp>
#include <graphdsl/runtime/executor.hpp>
#include <graphdsl/runtime/feed.hpp>
#include <vector>

// The host's side of a run: its buffers, its batches, and which output values are kept.
namespace graphdsl::detail {

/// The type of the host's data for a stream: a leading axis counts a run's values, if not just one.
constexpr TensorType host_type(const ir::Program& program, const ir::Stream& stream) {
  TensorType type = program.types[stream.type];
  const i64 values = stream.transfers * program.options.batches_per_run;
  if (values != 1 && stream.keep.kind != Keep::last_value &&
      stream.keep.kind != Keep::sum_of_values) {
    type.shape = type.shape.inserted(0, values / stream.keep.period);
  }
  return type;
}

/// As in "no input is named 'y'; the program has 'x', 'labels'".
template <class Declaration>
constexpr Text no_such_name(const ir::Program& program, const Vec<Declaration>& declared,
                            const char* kind, std::string_view name) {
  constexpr int most = 8;
  Text text = message("no ", kind, " is named '", name, "'; the program has ",
                      declared.empty() ? "none" : "");
  for (int i = 0; i < declared.size() && i < most; ++i)
    text << (i > 0 ? ", '" : "'") << program.text(declared[i].name) << "'";
  if (declared.size() > most) text << " and " << declared.size() - most << " more";
  return text;
}

/// Folds the values of an output that keeps fewer than all of them.
class Keeper {
 public:
  Keeper(const ir::Program& program, const ir::Stream& stream)
      : keep_{stream.keep},
        transfers_{stream.transfers},
        size_{program.types[stream.type].shape.size()},
        batch_{{program.types[stream.type].dtype, {transfers_, size_}}},
        sums_{{is_float(batch_.dtype()) ? DType::f64 : DType::i64,
               {keep_.kind == Keep::sum_of_values ? size_ : 0}}} {}

  void* batch_memory() { return batch_.data(); }

  void fold(i64 batch, std::byte* kept) {
    const auto bytes = static_cast<std::size_t>(size_ * size_of(batch_.dtype()));
    if (batch == 0) std::memset(sums_.data(), 0, sums_.byte_count());
    for (i64 slice = 0; slice < transfers_; ++slice) {
      const i64 number = batch * transfers_ + slice + 1;
      if (keep_.kind == Keep::sum_of_values) {
        is_float(batch_.dtype()) ? add<f64, f64>(slice) : add<i64, std::uint64_t>(slice);
      } else if (number % keep_.period == 0) {
        const i64 place = keep_.kind == Keep::last_value ? 0 : number / keep_.period - 1;
        std::memcpy(kept + place * bytes, batch_.data() + slice * bytes, bytes);
      }
    }
    visit_dtype(batch_.dtype(), [&]<class T>(T) {
      using Sum = std::conditional_t<FloatElement<T>, f64, i64>;
      for (const Sum sum : sums_.values<Sum>())
        *reinterpret_cast<T*>(kept) = convert<T>(sum), kept += sizeof(T);
    });
  }

 private:
  template <class Sum, class Wrapping>
  void add(i64 slice) {
    i64 i = slice * size_;
    for (Sum& sum : sums_.values<Sum>()) {
      sum =
          static_cast<Sum>(static_cast<Wrapping>(sum) + static_cast<Wrapping>(batch_.at<Sum>(i++)));
    }
  }

  Keep keep_;
  i64 transfers_;
  i64 size_;
  HostTensor batch_;
  HostTensor sums_;
};

/// Where each stream's data is during one run.
class RunBuffers {
 public:
  [[gnu::cold]] RunBuffers(const ir::Program& program, bool narrow)
      : program_{program}, narrow_{narrow} {
    for (const ir::Stream& stream : program.inputs) add("input", stream);
    for (const ir::Stream& stream : program.outputs) add("output", stream);
    cursors_.resize(static_cast<int>(streams_.size()));
  }

  void clear() {
    for (Slot& slot : streams_) slot.memory = nullptr;
  }

  template <class Data>
  void feed(int input, Data& data) {
    Slot& slot = unbound(input);
    bind(slot, const_cast<void*>(elements_for(data, slot.port, narrow_)));
  }
  template <class Buffer>
  void fetch(int output, Buffer& buffer) {
    Slot& slot = unbound(program_.inputs.size() + output);
    bind(slot, memory_for(buffer, slot.port));
  }
  /// `memory` is known to fit.
  void fetch_into(int output, void* memory) {
    bind(unbound(program_.inputs.size() + output), memory);
  }
  bool is_fetched(int output) const {
    return streams_[program_.inputs.size() + output].memory != nullptr;
  }

  /// Checks that the feeds are complete, and keeps fetched outputs from overwriting them.
  void seal() {
    const int inputs = program_.inputs.size(), count = cursors_.size();
    for (int i = 0; i < count; ++i) {
      Slot& slot = streams_[i];
      if (i < inputs && slot.memory == nullptr)
        throw DataError{message("the input '", slot.port.name, "' is not fed")};
      for (int output = std::max(inputs, i + 1); output < count; ++output) {
        if (!overlap(slot, streams_[output])) continue;
        if (i >= inputs)
          slot.port.refuse("its buffer overlaps that of '", streams_[output].port.name, "'");
        slot.memory =
            static_cast<std::byte*>(std::memcpy(slot.port.stage(), slot.memory, slot.bytes));
      }
    }
  }

  /// Calls `run(streams)` for each batch.
  template <class Run>
  void for_each_batch(Run run) {
    for (i64 batch = 0; batch < program_.options.batches_per_run; ++batch) {
      void** cursor = cursors_.data();
      for (Slot& slot : streams_)
        *cursor++ =
            slot.keeper ? slot.keeper->batch_memory() : slot.memory + batch * slot.batch_bytes;
      run(Streams{cursors_.data(), cursors_.data() + program_.inputs.size()});
      for (Slot& slot : streams_)
        if (slot.keeper) slot.keeper->fold(batch, slot.memory);
    }
  }

 private:
  struct Slot {
    Port port;
    i64 bytes;
    i64 batch_bytes;
    std::unique_ptr<Keeper> keeper;
    std::byte* memory;
  };

  void add(const char* kind, const ir::Stream& stream) {
    const TensorType type = host_type(program_, stream);
    const bool folds = stream.keep.kind != Keep::all_values;
    streams_.push_back({{kind, program_.text(stream.name), type},
                        type.bytes(),
                        stream.transfers * program_.types[stream.type].bytes(),
                        folds ? std::make_unique<Keeper>(program_, stream) : nullptr,
                        nullptr});
    // So that feeding a double to an f32 does not allocate during the first run.
    if (type.bytes() <= 4096) streams_.back().port.stage();
  }

  Slot& unbound(int stream) {
    Slot& slot = streams_[stream];
    if (slot.memory != nullptr)
      throw DataError{message("the ", slot.port.kind, " '", slot.port.name, "' is given twice")};
    return slot;
  }

  static void bind(Slot& slot, void* memory) {
    slot.memory = static_cast<std::byte*>(slot.bytes == 0 ? slot.port.stage() : memory);
  }

  static bool overlap(const Slot& a, const Slot& b) {
    const auto first = reinterpret_cast<std::uintptr_t>(a.memory),
               second = reinterpret_cast<std::uintptr_t>(b.memory);
    return first < second + b.bytes && second < first + a.bytes;
  }

  const ir::Program& program_;
  bool narrow_;
  std::vector<Slot> streams_;
  Vec<void*> cursors_;
};

}  // namespace graphdsl::detail
