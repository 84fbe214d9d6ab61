#pragma once

// The C++ bindings were removed from MPI, and would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <graphdsl/ir/program.hpp>
#include <graphdsl/runtime/batches.hpp>

namespace graphdsl::mpi {
namespace detail {

namespace ir = graphdsl::detail::ir;
namespace ops = graphdsl::detail::ops;
using namespace graphdsl::detail;

/// The ranks' own channel. Before anything that they do together they compare what it is, so a
/// rank that goes another way is an error and not a hang.
class Channel {
 public:
  Channel() {
    int ended = 0, started = 0, threading = 0;
    MPI_Finalized(&ended);
    if (ended != 0) throw Error{"MPI has ended, and cannot start again; make one World"};
    MPI_Initialized(&started);
    owns_mpi_ = started == 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    MPI_Comm_dup(MPI_COMM_WORLD, &communicator_);
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
    plans_.resize(static_cast<std::size_t>(size_));
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  ~Channel() {
    if (!broken_ && std::uncaught_exceptions() == exceptions_ && compare(leaving, false) < 0) {
      MPI_Comm_free(&communicator_);
      if (owns_mpi_) MPI_Finalize();
      return;
    }
    // Finalizing would wait for the others. Aborting at exit lets a handler print the cause first.
    std::atexit([] {
      std::fflush(nullptr);
      MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    });
  }

  MPI_Comm communicator() const { return communicator_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Throws on every rank unless all give the same `plan`. Tells whether any raised its `flag`.
  bool agree(std::uint64_t plan, const char* doing, bool flag = false) {
    if (broken_) throw Error{"this rank has failed, so the job must end"};
    if (const int other = compare(plan | 1U, flag); other >= 0) {
      broken_ = std::ranges::any_of(plans_, [](const Plan& each) { return each.what == leaving; });
      throw Error{message("rank ", rank_, " is ", doing, ", but rank ", other,
                          plans_[other].what == leaving
                              ? " has ended"
                              : " has a different program or is at another point in it")};
    }
    return std::ranges::any_of(plans_, [](const Plan& each) { return each.flag != 0; });
  }

  /// The others are now in a collective that this rank will never join.
  void give_up() { broken_ = true; }

  void broadcast(void* memory, i64 bytes, int root = 0) const {
    constexpr i64 most = i64{1} << 30;
    for (i64 done = 0; done < bytes; done += most) {
      MPI_Bcast(static_cast<std::byte*>(memory) + done,
                static_cast<int>(std::min(most, bytes - done)), MPI_BYTE, root, communicator_);
    }
  }

 private:
  struct Plan {
    std::uint64_t what;
    std::uint64_t flag;
  };
  static constexpr std::uint64_t leaving = 0;

  /// The first rank with another plan, or -1.
  int compare(std::uint64_t what, bool flag) {
    const Plan own{what, flag ? 1U : 0U};
    MPI_Allgather(&own, 2, MPI_UINT64_T, plans_.data(), 2, MPI_UINT64_T, communicator_);
    for (int rank = 0; rank < size_; ++rank)
      if (plans_[rank].what != what) return rank;
    return -1;
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int exceptions_ = std::uncaught_exceptions();
  bool owns_mpi_ = false;
  bool broken_ = false;
  std::vector<Plan> plans_;
};

}  // namespace detail

template <class Local>
struct Executor;

/// This process's part in the job. It starts and ends MPI, unless the program has started it.
/// It must outlive its sessions, and only one thread at a time may use any of them.
class World {
 public:
  int rank() const { return channel_.rank(); }
  int size() const { return channel_.size(); }

  /// `base`, with one replica for each rank.
  Options options(Options base = {}) const {
    base.replicas = size();
    base.unroll_replicas = false;
    return base;
  }

  /// This rank's batches of one epoch. Every rank gets as many, all of them full, so fewer than
  /// `size() * batch_size` samples are left out.
  auto batches(i64 samples, i64 batch_size, std::optional<i64> shuffle = {}) const {
    const auto all =
        graphdsl::batches(samples, batch_size, {.shuffle = shuffle, .drop_last = true});
    return ::ranges::views::iota(0, static_cast<int>(all.size()) / size()) |
           ::ranges::views::transform([all, first = rank(), stride = size()](int step) {
             return all[first + step * stride];
           });
  }

  /// Gives every rank the value that rank 0 has.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  T broadcast(T value) {
    channel_.agree(2 * sizeof value, "broadcasting");
    channel_.broadcast(&value, sizeof value);
    return value;
  }

 private:
  template <class Local>
  friend struct Executor;

  detail::Channel channel_;
};

}  // namespace graphdsl::mpi
