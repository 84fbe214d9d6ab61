#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

// This folder is a test double for the calls that the executor makes, and no part of the SDK.
// Whatever is in the namespace `stand_in` has no counterpart there.
namespace stand_in {
struct Memory;
}

namespace poplar {

struct poplar_error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// It owns a copy, so that nothing dangles.
template <class T>
struct ArrayRef : std::vector<T> {
  ArrayRef() = default;
  ArrayRef(const std::vector<T>& all) : std::vector<T>(all) {}
  ArrayRef(std::initializer_list<T> all) : std::vector<T>(all) {}
};

struct Type {
  char code = '?';
  bool operator==(const Type&) const = default;
};
inline constexpr Type BOOL{'b'}, HALF{'h'}, FLOAT{'f'}, INT{'i'}, UNSIGNED_INT{'u'};

class Tensor {
 public:
  Type elementType() const { return stand_in.type; }
  std::vector<std::size_t> shape() const { return stand_in.shape; }
  unsigned rank() const { return stand_in.shape.size(); }
  std::size_t dim(unsigned axis) const;
  std::size_t numElements() const;

  Tensor operator[](std::size_t i) const;
  Tensor reshape(const ArrayRef<std::size_t>& shape) const;
  Tensor flatten() const { return reshape({numElements()}); }
  Tensor expand(const ArrayRef<std::size_t>& axes) const;
  Tensor dimShuffle(const ArrayRef<unsigned>& order) const;
  Tensor dimRoll(unsigned axis, unsigned to) const;
  Tensor slice(std::size_t begin, std::size_t end, unsigned axis) const;
  Tensor subSample(unsigned stride, unsigned axis) const;
  Tensor reverse(unsigned axis) const;
  Tensor broadcast(unsigned times, unsigned axis) const;

  struct {
    std::shared_ptr<::stand_in::Memory> memory;
    std::shared_ptr<const std::vector<unsigned>> cells;  ///< In row-major order.
    std::vector<std::size_t> shape;
    Type type;
  } stand_in;
};

Tensor concat(const ArrayRef<Tensor>& parts, unsigned axis = 0);
inline Tensor concat(const Tensor& first, const Tensor& second) { return concat({first, second}); }

}  // namespace poplar
