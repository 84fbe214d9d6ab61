// fine_tune MODEL FEATURES DATA OUT: puts a new head on the value FEATURES of an ONNX ResNet-18,
// and trains all of it for a few steps. DATA has the batch and the head's first weights.
#include <graphdsl/graphdsl.hpp>
#include <graphdsl/io/onnx/import.hpp>
#include <graphdsl/io/safetensors.hpp>

namespace gd = graphdsl;
using gd::f64, gd::i64;

int main(int argc, char** argv) {
  if (argc != 5) return 1;
  const gd::onnx::Model model = gd::onnx::read(argv[1]);
  const gd::NamedTensors data = gd::io::read_safetensors(argv[3]);

  gd::Session session{gd::build([&](gd::Graph& g) {
    gd::onnx::Component backbone{g / "backbone", model};
    const gd::nn::Linear<512, 5, f64> head{g / "head"};
    const gd::AnyTensor images = g.input("images", data.at("images").type());
    const gd::AnyTensor features = backbone({{"images", images}}, {argv[2]})[0];
    const gd::Tensor loss =
        cross_entropy(head(gd::as<f64, 4, 512>(features)), g.input<i64, 4>("labels"));
    g.output("loss", loss);
    gd::minimize(loss, gd::Sgd{.lr = 1e-3});
  })};
  session.load(data, {.strict = false});

  const gd::NamedTensors batch{{"images", data.at("images")}, {"labels", data.at("labels")}};
  gd::HostTensor losses{{gd::DType::f64, {5}}};
  for (f64& loss : losses.values<f64>()) loss = session.run(batch)["loss"].item<f64>();
  gd::NamedTensors results = session.weights();
  results["losses"] = losses;
  gd::io::write_safetensors(argv[4], results);
}
