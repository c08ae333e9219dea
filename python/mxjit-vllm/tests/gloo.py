"""vLLM's collectives over gloo. Its own manager gathers and scatters the experts' tokens."""

import torch
from vllm.distributed.device_communicators.all2all import AgRsAll2AllManager
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase


class Communicator(DeviceCommunicatorBase):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        if self.use_all2all:
            self.all2all_manager = manager = AgRsAll2AllManager(self.cpu_group)
            self.dispatch, self.combine = manager.dispatch, manager.combine

    def all_gatherv(self, tensors, dim, sizes):
        shares = [None] * self.world_size
        torch.distributed.all_gather_object(shares, tensors, self.cpu_group)
        assert [share[0].shape[dim] for share in shares] == sizes
        return [torch.cat(parts, dim) for parts in zip(*shares, strict=True)]

    def reduce_scatterv(self, tensor, dim, sizes):
        return self.all_reduce(tensor.clone()).split(sizes, dim)[self.rank_in_group]
