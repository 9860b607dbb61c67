from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="smoothing",
    ext_modules=[CUDAExtension("smoothing", ["smoothing.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
