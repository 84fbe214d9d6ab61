#pragma once

#include <unistd.h>

#include <common/print.hpp>
#include <cstdio>

/// A bar on a terminal, and nothing elsewhere. It clears itself when it goes.
class Progress {
 public:
  Progress(std::string label, long steps) : label_{std::move(label)}, steps_{steps} {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  void advance() {
    constexpr long width = 40;
    const long filled = std::min(width, ++done_ * width / steps_);
    if (filled == shown_ || isatty(STDERR_FILENO) == 0) return;
    shown_ = filled;
    fmt::print(stderr, "\r{} [{:=<{}}{: <{}}]", label_, "", filled, "", width - filled);
  }

 private:
  std::string label_;
  long steps_;
  long done_ = 0;
  long shown_ = -1;
};
