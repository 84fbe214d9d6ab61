// Trains the dense Fashion-MNIST network on every rank of an MPI job. With a checkpoint file, it
// saves after each epoch and resumes from there.
// Usage: mpirun -n RANKS data_parallel [FOLDER [CHECKPOINT]]

#include <common/dense_network.hpp>
#include <common/print.hpp>
#include <graphdsl/batches.hpp>
#include <graphdsl/io.hpp>
#include <graphdsl/mpi.hpp>

using namespace dense_network;

int main(int argc, char** argv) try {
  gd::mpi::World world;
  const char* folder = argc > 1 ? argv[1] : fashion_mnist::default_folder;
  const char* checkpoint = argc > 2 && world.rank() == 0 ? argv[2] : nullptr;
  const auto train = fashion_mnist::read(folder, "train");
  const i64 steps = epochs * std::ssize(world.batches(train.size(), batch_size));
  gd::Session trainer{gd::build([&](gd::Graph& g) { write_training(g, steps); }, world.options()),
                      gd::mpi::Executor{world}};

  // The other ranks take rank 0's variables when they next run.
  i64 done = 0;
  if (checkpoint != nullptr && std::filesystem::exists(checkpoint)) {
    gd::io::load(checkpoint, trainer);
    done = trainer["updates"].item<i32>() * epochs / steps;
  }
  for (i64 epoch = world.broadcast(done) + 1; epoch <= epochs; ++epoch) {
    for (const gd::Batch& batch : world.batches(train.size(), batch_size, epoch))
      run(trainer, batch, train);
    if (checkpoint != nullptr) gd::io::save_state(checkpoint, trainer);
    if (world.rank() == 0) fmt::print("epoch {} done on {} ranks\n", epoch, world.size());
  }
  if (world.rank() == 0) print_accuracy(trainer, fashion_mnist::read(folder, "t10k"));
} catch (const gd::Error& error) {
  fmt::print(stderr, "data_parallel: {}\n", error.what());
  return 1;
}
