// Reverses a block of numbers.
#define BLOCK_SYNC() __syncthreads()

__global__ void reverse(int* data) {
  __shared__ int box[64];
  box[threadIdx.x] = data[threadIdx.x];
  BLOCK_SYNC();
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
