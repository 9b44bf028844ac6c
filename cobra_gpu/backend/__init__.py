"""The devices: which one computes, and the few primitives that exist once for each."""

from cobra_gpu.backend.blocks import Array, Block, Csr, SparseWeights, Weights
from cobra_gpu.backend.choice import Device, choose, cpu
from cobra_gpu.backend.interface import Backend

__all__ = ["Array", "Backend", "Block", "Csr", "Device", "SparseWeights", "Weights", "choose", "cpu"]
