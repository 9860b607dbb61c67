// Has nvcc make the kernels of CUB's device-wide reductions, scans and sorts. It is never run.
#include <cub/cub.cuh>

struct Less {
  template <class T>
  __device__ bool operator()(T a, T b) const {
    return a < b;
  }
};

template <class T>
void use(void* scratch, size_t bytes, T* in, T* out, int* keys, int* offsets, int count) {
  cub::DeviceReduce::Sum(scratch, bytes, in, out, count);
  cub::DeviceReduce::Max(scratch, bytes, in, out, count);
  cub::DeviceSegmentedReduce::Sum(scratch, bytes, in, out, count, offsets, offsets + 1);
  cub::DeviceSegmentedReduce::ArgMax(scratch, bytes, in, static_cast<cub::KeyValuePair<int, T>*>(scratch), count,
                                     offsets, offsets + 1);
  cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, count);
  cub::DeviceScan::ExclusiveSumByKey(scratch, bytes, keys, in, out, count);
  cub::DeviceRadixSort::SortPairs(scratch, bytes, in, out, keys, offsets, count);
  cub::DeviceMergeSort::SortKeys(scratch, bytes, in, count, Less());
  cub::DeviceSegmentedSort::SortKeys(scratch, bytes, in, out, count, count, offsets, offsets + 1);
  cub::DeviceSegmentedRadixSort::SortKeys(scratch, bytes, in, out, count, count, offsets, offsets + 1);
}

template void use(void*, size_t, unsigned char*, unsigned char*, int*, int*, int);
template void use(void*, size_t, int*, int*, int*, int*, int);
template void use(void*, size_t, float*, float*, int*, int*, int);
template void use(void*, size_t, double*, double*, int*, int*, int);
