NVCC ?= nvcc
CXXFLAGS ?= -O1 -g -std=c++17
CUDA_ARCH ?= -gencode arch=compute_80,code=sm_80

cu-sparse-matrix-test: cu-sparse-matrix-test.o libcumatrix.a
	$(NVCC) $(CUDA_ARCH) $^ -o $@

libcumatrix.a: cu-matrix.o cu-kernels.o
	$(AR) rcs $@ $^

cu-kernels.o: cu-kernels.cu cu-kernels.h
	$(NVCC) $(CUDA_ARCH) -g -c $< -o $@

cu-matrix.o: cu-matrix.cc cu-matrix.h cu-kernels.h
	$(NVCC) $(CXXFLAGS) -c $< -o $@

cu-sparse-matrix-test.o: cu-sparse-matrix-test.cc cu-matrix.h
	$(CXX) $(CXXFLAGS) -c $< -o $@

test: cu-sparse-matrix-test
	./cu-sparse-matrix-test

clean:
	rm -f *.o *.a cu-sparse-matrix-test

.PHONY: test clean
