"""Small programs that the tests vary."""

HEADERS = (
    "#include <cassert>\n"
    "#include <cmath>\n"
    "#include <cstdio>\n"
    "#include <cstdlib>\n"
    "#include <stdexcept>\n"
    "#include <vector>\n"
)

# Reverses 64 numbers through shared memory, with no barrier.
RACY = """\
__global__ void reverse(int* data) {
  __shared__ int box[64];
  box[threadIdx.x] = data[threadIdx.x];
  data[threadIdx.x] = box[63 - threadIdx.x];
}

int first_of_reversed() {
  int host[64], *data;
  for (int i = 0; i < 64; i++) host[i] = i;
  cudaMalloc(&data, sizeof host);
  cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);
  reverse<<<1, 64>>>(data);
  cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);
  return host[0];
}
"""
SOUND = RACY.replace("  data[threadIdx.x] = box", "  __syncthreads();\n  data[threadIdx.x] = box")
WRONG = SOUND.replace("63 - threadIdx.x", "threadIdx.x ^ 7")  # gives 7, not 63


def host_test(body, before=""):
    return f"{HEADERS}{before}\nint first_of_reversed();\n\nint main() {{\n{body}\n}}\n"


ASSERTS = host_test("  int got = first_of_reversed();\n  assert(got == 63);")


def one_file(kernels, launches, check, count=256):
    """`in` holds 0, 1, 2... and `out` zeros. The check sees them on the host."""
    return f"""{HEADERS}{kernels}
int main() {{
  const int n = {count};
  std::vector<int> host(n);
  for (int i = 0; i < n; i++) host[i] = i;
  int *in, *out;
  cudaMalloc(&in, n * sizeof(int));
  cudaMalloc(&out, n * sizeof(int));
  cudaMemcpy(in, host.data(), n * sizeof(int), cudaMemcpyHostToDevice);
  cudaMemset(out, 0, n * sizeof(int));
  {launches}
  cudaMemcpy(host.data(), out, n * sizeof(int), cudaMemcpyDeviceToHost);
  {check}
}}
"""
