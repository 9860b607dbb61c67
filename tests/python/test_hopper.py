"""Triton's compiler is an independent user of wgmma, tensor copies and mbarriers."""

import sys

from support import execute

PRODUCTS = """
    import torch, triton, triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def by_pointers(a, b, c, K: tl.constexpr):
        side, k = tl.arange(0, 64), tl.arange(0, 32)
        total = tl.zeros((64, 64), tl.float32)
        for at in range(0, K, 32):
            left = tl.load(a + side[:, None] * K + at + k[None, :])
            total += tl.dot(left, tl.load(b + (at + k[:, None]) * 64 + side[None, :]))
        tl.store(c + side[:, None] * 64 + side[None, :], total)

    @triton.jit
    def by_descriptors(a, b, c, K: tl.constexpr):
        right = tl.make_tensor_descriptor(b, [K, 64], [64, 1], [32, 64])
        total = tl.zeros((64, 64), tl.float32)
        for at in range(0, K, 32):
            total = tl.dot(a.load([0, at]), right.load([at, 0]), total)
        c.store([0, 0], total)

    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    a, b = (torch.randint(-3, 4, shape).half().cuda() for shape in ((64, 256), (256, 64)))
    first, second = torch.empty(2, 64, 64, device="cuda")
    tiles = TensorDescriptor.from_tensor
    left, out = tiles(a, [64, 32]), tiles(second, [64, 64])
    kernels = by_pointers[1,](a, b, first, 256), by_descriptors[1,](left, b, out, 256)
    for kernel, product in zip(kernels, (first, second)):
        print("wgmma" in kernel.asm["ptx"], product.cpu().equal(a.cpu().float() @ b.cpu().float()))
"""


def test_tritons_products_for_sm_90_are_right_and_have_no_hazard(project, monkeypatch):
    monkeypatch.setenv("KBISECT_GPU_ARCH", "sm_90")
    project.write({"products.py": PRODUCTS})
    done = execute(sys.executable, project.root / "products.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "True True\n" * 2, "")
