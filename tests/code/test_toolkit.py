from kbisect.code.toolkit import find_toolkit


def test_headers_of_another_toolkit_are_not_the_users(tmp_path):
    other = ["cuda/include/cuda_runtime.h", "cuda/include/crt/host_config.h", "cuda/include/cccl/cub/cub.cuh"]
    own = ["project/cuda_runtime.h", "project/sum.cu"]  # a shim of that name makes no toolkit
    for name in other + own:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [name for name in other + own if find_toolkit().is_system_file(str(tmp_path / name))] == other
