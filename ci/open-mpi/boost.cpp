// Boost.MPI's serialized messages, operations, groups and exceptions.
#include <boost/mpi.hpp>
#include <boost/mpi/cartesian_communicator.hpp>
#include <boost/serialization/string.hpp>
#include <boost/serialization/vector.hpp>
#include <iostream>

namespace mpi = boost::mpi;

struct Add {
    int operator()(int a, int b) const { return a + b + 1; }
};

int main(int argc, char **argv) {
    mpi::environment environment(argc, argv);
    mpi::communicator world;
    int rank = world.rank(), size = world.size();
    std::vector<std::string> out(rank + 1, std::string(1 + 20000 * rank, 'a' + rank)), in;
    mpi::request requests[] = {world.isend((rank + 1) % size, 1, out), world.irecv(mpi::any_source, 1, in)};
    mpi::wait_all(requests, requests + 2);

    mpi::communicator half = world.split(rank % 2);
    mpi::cartesian_communicator ring(world, mpi::cartesian_topology({{size, true}}));
    std::string line = std::to_string(in.size() * in[0].size()) + " " +
                       mpi::all_reduce(world, in[0].substr(0, 1), std::plus<std::string>()) + " " +
                       std::to_string(mpi::all_reduce(half, rank, Add())) + " " +
                       std::to_string(mpi::scan(world, rank + 1.5, std::multiplies<double>())) + " " +
                       std::to_string(ring.shifted_ranks(0, 1).first);
    try {
        world.send(size, 0, rank);
    } catch (mpi::exception &error) {
        line += " " + std::to_string(error.error_class());
    }
    std::vector<std::string> lines;
    mpi::gather(world, line, lines, 0);
    for (auto &each : lines) std::cout << "result " << each << "\n";
}
