// MPI's own errors end the job, so no call's result is checked.
#include <mpi.h>

#include <cstring>
#include <numeric>

#include <vistape/engine/ranks/link.h>

namespace vt::detail {
namespace {

bool has_failed = false;

// A process that merely left would keep the others waiting. This comes after main has told the
// cause.
void leave(int status, void*) {
  int is_ended = 0;
  MPI_Finalized(&is_ended);
  if (is_ended != 0) return;
  if (status == 0 && !has_failed)
    MPI_Finalize();
  else
    MPI_Abort(MPI_COMM_WORLD, status != 0 ? status : 1);
}

std::vector<std::string> gathered(const std::string& text, int count) {
  const int size = static_cast<int>(text.size());
  std::vector<int> sizes(count), starts(count + 1);
  MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
  std::string all(starts.back(), ' ');
  MPI_Allgatherv(text.data(), size, MPI_CHAR, all.data(), sizes.data(), starts.data(), MPI_CHAR,
                 MPI_COMM_WORLD);
  std::vector<std::string> texts(count);
  for (int i = 0; i < count; ++i) texts[i] = all.substr(starts[i], sizes[i]);
  return texts;
}

// All tensors of one type go in one message.
template <class T>
void sum_all(const std::vector<Tensor>& tensors, MPI_Datatype type, T divisor) {
  std::vector<T> values;
  for (const Tensor& x : tensors) {
    if (x.dtype() != dtype_of<T>()) continue;
    const T* first = x.data<T>(x.layout());
    values.insert(values.end(), first, first + x.numel());
  }
  require(values.size() <= INT32_MAX, "Ranks", "a sum takes under 2^31 values, got ",
          values.size());
  if (values.empty()) return;
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), type, MPI_SUM,
                MPI_COMM_WORLD);
  const T* next = values.data();
  for (const Tensor& x : tensors) {
    if (x.dtype() != dtype_of<T>()) continue;
    std::transform(next, next + x.numel(), x.mutable_data<T>(x.layout()),
                   [&](T sum) { return sum / divisor; });
    next += x.numel();
  }
}

}  // namespace

Link mpi_link() {
  int is_started = 0, threading = 0, rank = 0, count = 0;
  MPI_Initialized(&is_started);
  if (is_started == 0) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading);
    on_exit(leave, nullptr);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  return {.share = {rank, count},
          .gather = [count](const std::string& text) { return gathered(text, count); },
          .sum =
              [count](const std::vector<Tensor>& tensors, bool averages) {
                sum_all<float>(tensors, MPI_FLOAT, averages ? count : 1);
                sum_all<double>(tensors, MPI_DOUBLE, averages ? count : 1);
              },
          .end = [](bool failed) { failed ? void(has_failed = true) : leave(0, nullptr); }};
}

std::string mpi_name() {
  char name[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(name, &length);  // This does not start MPI.
  return {name, std::strcspn(name, ",\n")};
}

}  // namespace vt::detail
