// A test that misbehaves in the way that its first argument names, as often as its second says.
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>

__global__ void seed(int* cells) {
  __shared__ int box[2];
  box[threadIdx.x] = threadIdx.x + 1;
  int other = box[1 - threadIdx.x];
  if (threadIdx.x == 0) cells[0] = other;
}

__global__ void pass_on(int* cells, int from) { cells[from + 1] = cells[from]; }

__global__ void racy_pass_on(int* cells, int from) {
  __shared__ volatile int box;
  box = cells[from] + threadIdx.x;
  cells[from + 1] = cells[from] + (box == -1);
}

// Gives 2 if `seed` is sound. It runs once, between two long chains of launches.
int relayed(int launches, bool with_seed = true, bool is_racy = false) {
  int *cells, result, half = launches / 2;
  cudaMalloc(&cells, (launches + 1) * sizeof(int));
  cudaMemset(cells, 0, (launches + 1) * sizeof(int));
  for (int i = 0; i <= launches; i++) {
    if (i == half && with_seed) seed<<<1, 2>>>(cells + i);
    if (i < launches && is_racy) racy_pass_on<<<1, 2>>>(cells, i);
    if (i < launches && !is_racy) pass_on<<<1, 1>>>(cells, i);
  }
  cudaMemcpy(&result, cells + launches, sizeof result, cudaMemcpyDeviceToHost);
  return result;
}

void print(long megabytes, bool as_lines) {
  std::string text(8192, 'x');
  for (size_t end = 63; as_lines && end < text.size(); end += 64) text[end] = '\n';
  for (long i = 0; i < megabytes * 128; i++) fwrite(text.data(), 1, text.size(), stdout);
}

int main(int count, char** words) {
  std::string way = count > 1 ? words[1] : "";
  long amount = count > 2 ? atol(words[2]) : 0;
  if (way == "lines" || way == "one-line") {
    int got = relayed(2, false);
    print(amount / 2, way == "lines");
    if (got != 2) printf(" FAILED: got %d\n", got);  // VERDICT
    print(amount / 2, way == "lines");
    return 0;
  }
  if (way == "endless")
    for (std::string line = std::string(1 << 16, 'x') + "\n";;) fputs(line.c_str(), stdout);
  if (way == "racy-launches") return relayed(amount, false, true);
  if (way == "stdin" && getchar() != EOF) return 0;
  if (way == "orphan" && !fork())
    for (;;) relayed(2, false), puts("still here");
  if (way == "children") {
    for (int i = 0; i < 3; i++)
      if (!fork()) _exit(relayed(amount, i == 1) * 0);
    while (wait(nullptr) > 0) {
    }
    return 0;
  }
  if (way == "forked-late") {
    relayed(2, false);
    if (!fork()) _exit(relayed(2) * 0);
    return wait(nullptr) < 0;
  }
  if (way == "kills-gdb") {
    FILE* status = fopen("/proc/self/status", "r");
    char line[200];
    for (int tracer; fgets(line, sizeof line, status);)
      if (sscanf(line, "TracerPid: %d", &tracer) == 1 && tracer) kill(tracer, SIGKILL), pause();
  }
  if (way == "says") return relayed(2, false), fputs(words[2], stdout), 1;
  int got = relayed(way == "launches" ? amount : 2);
  assert(got == 2);  // CHECK
}
