// A transformer that overflows an IPU, and the changes that make it fit. Nothing is run, and no
// tensor is allocated. Usage: ipu_fit [REPORT.html]

#include <common/encoder_layer.hpp>
#include <graphdsl/ipu.hpp>

namespace gd = graphdsl;
using gd::f16, gd::f32, gd::i32, gd::i64, gd::Tensor;

constexpr i64 width = 512, length = 256, layers = 8, classes = 100;

template <class T, i64 Batch>
struct Classifier {
  bool recompute = false;

  void operator()(const gd::Graph& g) const {
    Tensor h = g.input<T, Batch, length, width>("x");
    for (i64 i = 0; i < layers; ++i) {
      const auto scope = g.scope({.recompute = recompute});
      h = EncoderLayer<width, 8, T>{g / "layer" / i}(h);
    }
    const gd::nn::Linear<width, classes, T> head{g / "head"};
    Tensor loss = cross_entropy(head(mean<1>(h)), g.input<i32, Batch>("labels"));
    g.output("loss", loss);
    gd::minimize(loss, gd::Adam{.lr = 1e-4});
  }
};

static void show(std::string_view change, const gd::ipu::Compiled& compiled) {
  const i64 needed = compiled.fullest_tile().total();
  fmt::print("{:<46} {:>5} KiB on the fullest tile, {:>3}%: {}\n", change, needed / 1024,
             100 * needed / gd::ipu::mk2.tile_bytes, compiled.fits() ? "fits" : "overflows");
}

int main(int argc, char** argv) try {
  const auto first = gd::ipu::compile(gd::build(Classifier<f32, 16>{}));
  fmt::print("{}\n\n", first.overflow());
  if (argc > 1) first.write_report(argv[1]);
  show("f32, batch 16", first);
  show("+ f16", gd::ipu::compile(gd::build(Classifier<f16, 16>{})));
  show("+ recompute each layer",
       gd::ipu::compile(gd::build(Classifier<f16, 16>{.recompute = true})));

  const Classifier<f16, 4> smaller{.recompute = true};
  const gd::Options accumulated{.accumulation = 4};
  show("+ 4 batches of 4, accumulated", gd::ipu::compile(gd::build(smaller, accumulated)));
  const auto last =
      gd::ipu::compile(gd::ipu::shard(smaller, gd::ipu::mk2.with_ipus(2), accumulated));
  show("+ sharded over 2 IPUs", last);
  last.require_fit();
} catch (const gd::Error& error) {
  fmt::print(stderr, "ipu_fit: {}\n", error.what());
  return 1;
}
